"""One description of a small transformer, whatever its family. Importers write it, and translation reads it.

Every matrix has its inputs as rows. D is the stream's width, H the number of heads, and S a head's size.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from w2c.drasp.learnt import NormKind


@dataclass(frozen=True, eq=False)
class Linear:
    """`x @ matrix + bias`, perhaps with a leading axis of heads."""

    matrix: Tensor
    bias: Tensor

    @classmethod
    def of(cls, matrix: Tensor, bias: Tensor | None = None) -> "Linear":
        """The same, where a missing bias is 0."""
        return cls(matrix.detach(), torch.zeros_like(matrix[..., 0, :]) if bias is None else bias.detach())


@dataclass(frozen=True, eq=False)
class Norm:
    """`x / rms(x) * gain + bias`. The kind `layer` first subtracts the mean, and `none` does not divide."""

    kind: NormKind
    gain: Tensor
    bias: Tensor
    epsilon: float

    def before(self, linear: Linear) -> Linear:
        """`linear` with this norm's gain and bias folded into it."""
        return Linear(self.gain[:, None] * linear.matrix, self.bias @ linear.matrix + linear.bias)


@dataclass(frozen=True, eq=False)
class Attention:
    """A layer's heads. Heads that share a key and a value each have their own copy."""

    norm: Norm
    query: Linear  # H × D × S
    key: Linear
    value: Linear
    output: Linear  # (H · S) × D
    temperature: float  # What scores are divided by.
    # Radians for each position. With F of them, coordinates f and F + f turn together, and those from 2 F on stay.
    frequencies: Tensor | None = None
    window: int | None = None  # Keys at this distance or more are not seen.
    query_norm: Norm | None = None  # Within each head, before the turn.
    key_norm: Norm | None = None


@dataclass(frozen=True, eq=False)
class FeedForward:
    """`down(activation(up(x)))`, or with a gate `down(activation(gate(x)) * up(x))`."""

    norm: Norm
    up: Linear
    down: Linear
    activation: str
    gate: Linear | None = None


@dataclass(frozen=True, eq=False)
class Block:
    """In a `parallel` block, the MLP reads the stream as it was before the heads."""

    attention: Attention
    mlp: FeedForward | None
    parallel: bool = False


@dataclass(frozen=True, eq=False)
class Transformer:
    """`positions` is None if none are added to the stream. No head attends to the token `padding`."""

    embedding: Tensor  # tokens × D
    positions: Tensor | None  # positions × D
    blocks: Sequence[Block]
    final_norm: Norm
    unembedding: Linear  # D × outputs
    causal: bool = True
    padding: int | None = None

    @property
    def heads(self) -> dict[str, tuple[int, int]]:
        """The layer and index of each head, by a name such as `L1H0`."""
        counts = [len(block.attention.query.matrix) for block in self.blocks]
        return {f"L{layer}H{head}": (layer, head) for layer, count in enumerate(counts) for head in range(count)}
