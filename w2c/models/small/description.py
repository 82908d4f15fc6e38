"""One description of a small transformer, whatever its family. Importers write it, and translation reads it.

Every matrix has its inputs as rows. D is the stream's width, H the number of heads, and S a head's size.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from w2c.drasp.learnt import NormKind
from w2c.models.sites import Head


@dataclass(frozen=True, eq=False)
class Affine:
    """The affine map `x @ matrix + bias`. Both tensors may have a leading axis of heads."""

    matrix: Tensor
    bias: Tensor

    @classmethod
    def of(cls, matrix: Tensor, bias: Tensor | None = None) -> "Affine":
        """Return the map with these weights, detached. A missing bias is 0."""
        return cls(matrix.detach(), torch.zeros_like(matrix[..., 0, :]) if bias is None else bias.detach())


@dataclass(frozen=True, eq=False)
class Norm:
    """The map `x / rms(x) * gain + bias`. The kind `layer` first subtracts the mean, and `none` does not divide."""

    kind: NormKind
    gain: Tensor
    bias: Tensor
    epsilon: float

    def before(self, linear: Affine) -> Affine:
        """Return `linear` with this norm's gain and bias folded into it."""
        return Affine(self.gain[:, None] * linear.matrix, self.bias @ linear.matrix + linear.bias)


@dataclass(frozen=True, eq=False)
class Attention:
    """The attention heads of one layer. Heads that share a key and a value each have their own copy."""

    norm: Norm
    query: Affine  # H × D × S
    key: Affine
    value: Affine
    output: Affine  # (H · S) × D
    temperature: float  # Attention scores are divided by this.
    # The rotary frequencies, in radians per position. With F of them, coordinates f and F + f rotate together,
    # and those from 2 F on do not rotate.
    frequencies: Tensor | None = None
    window: int | None = None  # Keys at this distance or more are not seen.
    query_norm: Norm | None = None  # These two norms act within each head, before the rotation.
    key_norm: Norm | None = None


@dataclass(frozen=True, eq=False)
class FeedForward:
    """An MLP, which computes `down(activation(up(x)))`, or with a gate `down(activation(gate(x)) * up(x))`."""

    norm: Norm
    up: Affine
    down: Affine
    activation: str
    gate: Affine | None = None


@dataclass(frozen=True, eq=False)
class Block:
    """One layer. In a `parallel` block, the MLP reads the residual stream as it was before attention."""

    attention: Attention
    mlp: FeedForward | None
    parallel: bool = False


@dataclass(frozen=True, eq=False)
class Transformer:
    """A whole model. `positions` is None if it has no position embedding. No head attends to the token `padding`."""

    embedding: Tensor  # tokens × D
    positions: Tensor | None  # positions × D
    blocks: Sequence[Block]
    final_norm: Norm
    unembedding: Affine  # D × outputs
    causal: bool = True
    padding: int | None = None

    @property
    def heads(self) -> dict[str, Head]:
        """Each head, by a name such as `L1H0`."""
        counts = [len(block.attention.query.matrix) for block in self.blocks]
        heads = (Head(layer, number) for layer, count in enumerate(counts) for number in range(count))
        return {str(head): head for head in heads}
