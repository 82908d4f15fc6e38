"""Translates a transformer into a circuit, which is step 1 of arXiv 2602.08857.

The paper treats each norm as linear. A norm's scale can also stay a variable, which makes the translation exact.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor

from w2c.decompile.circuit.evidence import ObservedBatch
from w2c.decompile.circuit.forward import ForwardPass
from w2c.decompile.circuit.graph import (
    ONE,
    OUTPUT,
    POS,
    TOKEN,
    Circuit,
    CircuitNode,
    FunctionOutput,
    HeadOutput,
    Port,
    Read,
    ScaledOutput,
)
from w2c.decompile.circuit.mlp import Mlp
from w2c.decompile.circuit.rewrites import tidy
from w2c.models.small.description import Affine, Attention, Norm, Transformer
from w2c.tasks.tokens.base import Alphabet

FINAL_NORM = "ln_f"

Stream = dict[str, Tensor]  # The residual stream, as the sum of `variable @ stream[variable]`.


@torch.no_grad()
def translate(
    model: Transformer, alphabet: Alphabet, scales: Mapping[str, float] | None = None, embeddings: Stream | None = None
) -> Circuit:
    """Return the model's circuit. It is exact, unless `scales` or `embeddings` make some norms linear.

    Args:
        model: The transformer.
        alphabet: Its tokens and positions.
        scales: For each norm that is to divide by a constant, that constant.
        embeddings: The result of `normalised_embeddings`, which replaces the first norm's centring and division.
    """
    empty = Circuit(alphabet, {}, {}, model.embedding.device, causal=model.causal, padding=model.padding)
    builder, width = _Builder(empty, scales or {}), model.embedding.shape[1]
    stream = {TOKEN: model.embedding} | ({} if model.positions is None else {POS: model.positions})
    stream[ONE] = model.embedding.new_zeros(1, width)
    for layer, block in enumerate(model.blocks):
        attention, before = block.attention, dict(stream)
        first = embeddings if layer == 0 else None
        normal = first or builder.normalise(f"h.{layer}.ln_1", attention.norm, stream)
        for head, rows in enumerate(attention.output.matrix.chunk(len(attention.query.matrix))):
            stream[builder.add_head(layer, head, attention, normal)] = rows
        # Attention weights sum to 1, so a value's bias reaches the stream whatever a head looks at.
        value_bias = attention.norm.before(attention.value).bias.flatten()
        stream[ONE] = stream[ONE] + attention.output.bias + value_bias @ attention.output.matrix
        if block.mlp is not None:
            read = Read(before if block.parallel else dict(stream), width)
            builder.add(name := f"L{layer}MLP", FunctionOutput(Mlp.of(block.mlp), width), read)
            stream[name] = torch.eye(width, device=empty.device)
    normal = builder.normalise(FINAL_NORM, model.final_norm, stream)
    return tidy(builder.circuit.with_reads({OUTPUT: _read(normal, model.final_norm.before(model.unembedding))}))


class _Builder:
    """Adds heads and norms to a circuit."""

    def __init__(self, circuit: Circuit, scales: Mapping[str, float]) -> None:
        self.circuit, self._scales = circuit, scales

    def add(self, name: str, node: CircuitNode, read: Read) -> None:
        self.circuit = self.circuit.with_variable(name, node, read)

    def normalise(self, name: str, norm: Norm, stream: Stream) -> Stream:
        """Return the residual stream after a norm, but before the norm's gain and bias."""
        if norm.kind == "none":
            return dict(stream)
        stream = {source: _centred(rows, norm) for source, rows in stream.items()}
        if name in self._scales:
            return {source: rows / self._scales[name] for source, rows in stream.items()}
        # One more coordinate stands for epsilon, so that the scale is a plain root mean square.
        width = stream[ONE].shape[1]
        widened = {source: F.pad(rows, (0, 1)) * (1 + 1 / width) ** 0.5 for source, rows in stream.items()}
        widened[ONE][0, -1] = (norm.epsilon * (width + 1)) ** 0.5
        node, normal = ScaledOutput(name), {}
        self.circuit = self.circuit.with_reads({node.norm_port: Read(widened, width + 1)})
        for source, rows in stream.items():
            if len(rows) > width:  # It is scaled in the stream's narrower space, which is faster.
                self.add(f"{name}/{source}", node, Read({source: rows}, width))
                normal[f"{name}/{source}"] = torch.eye(width, device=rows.device)
            elif rows.any():
                self.add(f"{name}({source})", node, self.circuit.plain_read([source]))
                normal[f"{name}({source})"] = rows
        return normal

    def add_head(self, layer: int, head: int, attention: Attention, normal: Stream) -> str:
        """Add a head that reads the normalised stream, and return its name."""
        name = f"L{layer}H{head}"

        def read(linear: Affine, own: Norm | None = None, role: str = "", factor: float = 1) -> Read:
            folded = attention.norm.before(Affine(linear.matrix[head], linear.bias[head]))
            if own is None:
                return _read(normal, folded, factor)
            inner = self.normalise(f"h.{layer}.{role}_norm.{head}", own, dict(_read(normal, folded).weights))
            return _read(inner, Affine(own.gain.diag(), own.bias), factor)

        query = read(attention.query, attention.query_norm, "q", 1 / attention.temperature)
        key = read(attention.key, attention.key_norm, "k")
        self.circuit = self.circuit.with_reads({Port(name, "query"): query, Port(name, "key"): key})
        if attention.frequencies is not None:
            self.circuit = replace(self.circuit, rotations={**self.circuit.rotations, name: attention.frequencies})
        # A window that spans every input is none, and would only keep uniform heads apart.
        window = attention.window if (attention.window or 0) < self.circuit.alphabet.positions else None
        value = Affine.of(attention.norm.gain[:, None] * attention.value.matrix[head])
        self.add(name, HeadOutput(name, frozenset({name}), window), _read(normal, value))
        return name


def _centred(rows: Tensor, norm: Norm) -> Tensor:
    return rows - rows.mean(-1, keepdim=True) if norm.kind == "layer" else rows


def _read(normal: Stream, linear: Affine, factor: float = 1) -> Read:
    weights = {name: rows @ linear.matrix * factor for name, rows in normal.items()}
    return Read(weights, linear.matrix.shape[1]).plus(ONE, linear.bias[None] * factor)


@dataclass(frozen=True)
class NormScale:
    """What a norm divides by: its mean, and its standard deviation over positions as a fraction of the mean."""

    mean: float
    variation: float


@torch.no_grad()
def norm_scales(circuit: Circuit, batches: Sequence[ObservedBatch]) -> dict[str, NormScale]:
    """Return the scale of each norm that is a variable of the circuit. A variation of 0 means that it is linear."""
    passes, scales = [ForwardPass(circuit, batch) for batch in batches], {}
    for norm in circuit.norms:
        values = torch.cat([1 / one.scale(norm)[one.mask(Port(norm, "norm"))] for one in passes])
        scales[norm] = NormScale(float(values.mean()), float(values.std(correction=0) / values.mean()))
    return scales


@torch.no_grad()
def normalised_embeddings(model: Transformer, batches: Sequence[ObservedBatch]) -> Stream | None:
    """Approximate the first norm's normalised input as a token term plus a position term, by least squares.

    That norm sees only the token and the position, so this fits better than a constant scale and costs no statement.
    The result is None if there is no such norm or no position embedding, since the exact translation is then a lookup.
    """
    norm = model.blocks[0].attention.norm
    if norm.kind == "none" or model.positions is None:
        return None
    tokens, positions = _centred(model.embedding, norm), _centred(model.positions, norm)
    squares = tokens.square().sum(-1)[:, None] + 2 * tokens @ positions.T + positions.square().sum(-1)
    gain = (squares.clamp(min=0) / tokens.shape[1] + norm.epsilon).rsqrt()  # tokens × positions

    def shares(indices: list[Tensor], size: int) -> Tensor:
        counts = torch.cat(indices).bincount(minlength=size).to(gain.dtype)
        return counts / counts.sum()

    by_token = shares([batch.ids[batch.real] for batch in batches], len(tokens))
    by_position = shares([batch.positions[batch.real] for batch in batches], len(positions))
    token_term = (gain @ by_position)[:, None] * tokens + (gain * by_position) @ positions
    position_term = (by_token @ gain)[:, None] * positions + (gain.T * by_token) @ tokens
    return {TOKEN: token_term, POS: position_term, ONE: -(by_token @ token_term)[None]}
