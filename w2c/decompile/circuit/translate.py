"""A GPT-2 as a circuit, exact for the model whose attention and final LayerNorms are linear."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from w2c.decompile.circuit.evidence import ObservedBatch
from w2c.decompile.circuit.graph import ONE, OUTPUT, POS, TOKEN, Circuit, FunctionOutput, HeadOutput, Port, Read
from w2c.decompile.circuit.rewrites import tidy
from w2c.decompile.model.architecture import ACTIVATIONS
from w2c.decompile.model.network import hidden_states
from w2c.tasks.tokens.base import Alphabet

FINAL_NORM = "ln_f"


@dataclass(frozen=True, eq=False)
class Mlp:
    """A layer's MLP with its real LayerNorm, whose gain and bias are folded into the first matrix."""

    up: Tensor
    up_bias: Tensor
    down: Tensor
    down_bias: Tensor
    activation: str
    epsilon: float

    def __call__(self, stream: Tensor) -> Tensor:
        hidden = F.linear(F.layer_norm(stream, stream.shape[-1:], eps=self.epsilon), self.up.T, self.up_bias)
        if self.activation == "relu":
            hidden = hidden.relu()
        elif self.activation == "silu":
            hidden = F.silu(hidden)
        else:
            hidden = F.gelu(hidden, approximate="tanh" if self.activation == "gelu_tanh" else "none")
        return F.linear(hidden, self.down.T, self.down_bias)


@dataclass(frozen=True)
class NormScale:
    """What a LayerNorm divides by: the mean, and the standard deviation over positions as a share of it."""

    mean: float
    variation: float


@torch.no_grad()
def norm_scales(model: Any, batches: Sequence[ObservedBatch]) -> dict[str, NormScale]:
    """The scale of each LayerNorm that the translation makes linear. A variation of 0 means that it already is."""
    body = model.transformer
    norms = {f"h.{layer}.ln_1": block.ln_1 for layer, block in enumerate(body.h)} | {FINAL_NORM: body.ln_f}
    seen: dict[Any, list[Tensor]] = {norm: [] for norm in norms.values()}

    def record(norm: Any, inputs: tuple[Tensor, ...]) -> None:
        seen[norm].append((inputs[0].var(-1, correction=0) + norm.eps).sqrt())

    hooks = [norm.register_forward_pre_hook(record) for norm in norms.values()]
    try:
        for batch in batches:
            hidden_states(model, batch.ids, batch.positions)
    finally:
        for hook in hooks:
            hook.remove()
    scales = {}
    for name, norm in norms.items():
        pairs = zip(seen[norm], batches, strict=True)
        values = torch.cat([b.at_rows(s)[b.scored] if name == FINAL_NORM else s[b.real] for s, b in pairs])
        scales[name] = NormScale(float(values.mean()), float(values.std(correction=0) / values.mean()))
    return scales


@torch.no_grad()
def translate(
    model: Any, alphabet: Alphabet, scales: Mapping[str, float], embeddings: Mapping[str, Tensor] | None = None
) -> Circuit:
    """The circuit in which each LayerNorm divides by its entry in `scales`.

    `embeddings`, from `normalised_embeddings`, stand in for the first LayerNorm's centring and division.
    """
    body, config, device = model.transformer, model.config, model.device
    # The residual stream is the sum of `variable @ stream[variable]`.
    stream = {TOKEN: body.wte.weight.detach(), POS: body.wpe.weight.detach()}
    stream[ONE] = torch.zeros(1, config.n_embd, device=device)
    variables: dict[str, HeadOutput | FunctionOutput] = {}
    reads: dict[Port, Read] = {}
    size = config.n_embd // config.n_head
    for layer, block in enumerate(body.h):
        normal = embeddings if layer == 0 and embeddings else _normalised(stream, scales[f"h.{layer}.ln_1"])
        temperature = (size**0.5 if config.scale_attn_weights else 1) * (
            layer + 1 if config.scale_attn_by_inverse_layer_idx else 1
        )
        matrices = block.attn.c_attn.weight.view(config.n_embd, 3, config.n_head, size)
        biases = block.attn.c_attn.bias.view(3, config.n_head, size)
        for head in range(config.n_head):
            name = f"L{layer}H{head}"
            for index, port in enumerate((Port(name, "query"), Port(name, "key"), Port(name, "value"))):
                factor = 1 / temperature if port.role == "query" else 1
                reads[port] = _read(normal, block.ln_1, matrices[:, index, head] * factor, biases[index, head] * factor)
            variables[name] = HeadOutput(name, frozenset({name}))
            stream[name] = block.attn.c_proj.weight[head * size : (head + 1) * size].detach()
        stream[ONE] = stream[ONE] + block.attn.c_proj.bias
        name = f"L{layer}MLP"
        variables[name] = FunctionOutput(_mlp(block, ACTIVATIONS[config.activation_function]), config.n_embd)
        reads[Port(name, "input")] = Read(dict(stream), config.n_embd)
        stream[name] = torch.eye(config.n_embd, device=device)
    unembedding = model.lm_head.weight.T
    no_bias = torch.zeros(unembedding.shape[1], device=device)
    reads[OUTPUT] = _read(_normalised(stream, scales[FINAL_NORM]), body.ln_f, unembedding, no_bias)
    return tidy(Circuit(alphabet, variables, reads, device))


def _normalised(stream: Mapping[str, Tensor], scale: float) -> dict[str, Tensor]:
    return {name: (rows - rows.mean(-1, keepdim=True)) / scale for name, rows in stream.items()}


def _read(normal: Mapping[str, Tensor], norm: Any, matrix: Tensor, bias: Tensor) -> Read:
    weights = {name: (rows * norm.weight) @ matrix for name, rows in normal.items()}
    return Read(weights, matrix.shape[1]).plus(ONE, (norm.bias @ matrix + bias)[None])


def _mlp(block: Any, activation: str) -> Mlp:
    norm, up, down = block.ln_2, block.mlp.c_fc, block.mlp.c_proj
    up_bias = norm.bias @ up.weight + up.bias
    return Mlp(
        norm.weight[:, None] * up.weight, up_bias, down.weight.detach(), down.bias.detach(), activation, norm.eps
    )


@torch.no_grad()
def normalised_embeddings(model: Any, batches: Sequence[ObservedBatch]) -> dict[str, Tensor]:
    """The first LayerNorm's normalised input as a token term plus a position term, in the least-squares sense.

    It sees nothing but the token and the position, so this fits better than one scale and costs no statement.
    """
    body = model.transformer
    tokens, positions = (rows - rows.mean(-1, keepdim=True) for rows in (body.wte.weight, body.wpe.weight))
    squares = tokens.square().sum(-1)[:, None] + 2 * tokens @ positions.T + positions.square().sum(-1)
    gain = (squares.clamp(min=0) / tokens.shape[1] + body.ln_f.eps).rsqrt()  # tokens × positions

    def shares(indices: list[Tensor], size: int) -> Tensor:
        counts = torch.cat(indices).bincount(minlength=size).to(gain.dtype)
        return counts / counts.sum()

    by_token = shares([batch.ids[batch.real] for batch in batches], len(tokens))
    by_position = shares([batch.positions[batch.real] for batch in batches], len(positions))
    token_term = (gain @ by_position)[:, None] * tokens + (gain * by_position) @ positions
    position_term = (by_token @ gain)[:, None] * positions + (gain.T * by_token) @ tokens
    return {TOKEN: token_term, POS: position_term, ONE: -(by_token @ token_term)[None]}
