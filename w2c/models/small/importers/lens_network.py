"""The forward pass of a TransformerLens model. It reads the weights themselves, and nothing of the description."""

from collections import UserDict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from transformers.activations import ACT2FN

from w2c.drasp.learnt import NormKind
from w2c.models.small.architecture import ACTIVATIONS, CAUSAL, MASKED_TOKEN
from w2c.models.small.batching import TokenBatch
from w2c.models.small.description import Affine, Attention, Block, FeedForward, Norm, Transformer
from w2c.models.small.network import Network


class _WatchedWeights(UserDict[str, Tensor]):
    """A state dict that remembers which of its keys have been read."""

    def __init__(self, weights: Mapping[str, Tensor]) -> None:
        super().__init__(weights)
        self.read: set[str] = set()

    def __getitem__(self, key: str) -> Tensor:
        self.read.add(key)
        return super().__getitem__(key)


class LensNetwork(Network):
    """A model whose weights are laid out as `HookedTransformer` saves them, with a key and a value for each head."""

    def __init__(self, config: Mapping[str, Any], weights: Mapping[str, Tensor]) -> None:
        super().__init__(config, weights)
        self._layers = [f"blocks.{layer}." for layer in range(config["num_hidden_layers"])]
        self._windows: Mapping[str, int] = config.get("windows", {})
        self._shortformer = config.get("positions") == "shortformer"
        self._head_readers = [torch.nn.Identity() for _ in self._layers]
        self._attention_tap = torch.nn.Identity()  # Each layer's attention weights pass through it.

    def unread_weights(self) -> list[str]:
        """Return the keys of the weights that a forward pass does not read."""
        watched, first = _WatchedWeights(self.weights), torch.zeros(1, 1, dtype=torch.long, device=self.device)
        twin = LensNetwork(self.config, watched)
        twin._unembed(twin.hidden(TokenBatch(first, first, first == 0)))
        return [key for key in self.weights if key not in watched.read]

    def _unembed(self, stream: Tensor) -> Tensor:
        return stream @ self.weights["unembed.W_U"] + self.weights.get("unembed.b_U", 0)

    def hidden(self, tokens: TokenBatch, /) -> Tensor:
        weights, length = self.weights, tokens.ids.shape[1]
        visible = (tokens.real & (tokens.ids != self.config.get(MASKED_TOKEN, -1)))[:, None, None, :]
        itself = torch.eye(length, dtype=torch.bool, device=self.device)
        visible = visible & torch.ones_like(itself).tril() if self.config[CAUSAL] else visible
        visible = visible | (itself & ~visible.any(-1, keepdim=True))
        stream = weights["embed.W_E"][tokens.ids]
        if not self.config["rotary"] and not self._shortformer:
            stream = stream + weights["pos_embed.W_pos"][tokens.positions]
        for layer, tap in zip(self._layers, self._head_readers, strict=True):
            before, fetched = stream, tap(self._attend(layer, stream, tokens.positions, visible))
            stream = stream + fetched @ weights[f"{layer}attn.W_O"].flatten(0, 1) + weights.get(f"{layer}attn.b_O", 0)
            if f"{layer}mlp.W_in" in weights:
                stream = stream + self._feed_forward(layer, before if self.config["parallel"] else stream)
        return self._normalise("ln_final", stream)

    def _kind(self, name: str) -> NormKind:
        """Return a norm's kind. A gain without a bias belongs to an RMSNorm, as in a model with `final_rms`."""
        if name == "ln_final" and self.config.get("final_norm"):
            return self.config["final_norm"]
        is_rms = self.config["norm"] == "layer" and f"{name}.w" in self.weights and f"{name}.b" not in self.weights
        return "rms" if is_rms else self.config["norm"]

    def _normalise(self, name: str, x: Tensor) -> Tensor:
        if self._kind(name) == "none":
            return x
        normalise = F.layer_norm if self._kind(name) == "layer" else F.rms_norm
        x = normalise(x, x.shape[-1:], eps=self.config["epsilon"])
        return x * self.weights.get(f"{name}.w", 1) + self.weights.get(f"{name}.b", 0)

    def _attend(self, layer: str, stream: Tensor, positions: Tensor, visible: Tensor) -> Tensor:
        """Return the outputs of a layer's heads side by side, (sequences, tokens, heads × head size)."""
        weights, x = self.weights, self._normalise(f"{layer}ln1", stream)
        placed = x + weights["pos_embed.W_pos"][positions] if self._shortformer else x
        q, k, v = (
            torch.einsum("btd,hds->bths", y, weights[f"{layer}attn.W_{part}"]) + weights.get(f"{layer}attn.b_{part}", 0)
            for part, y in zip("QKV", (placed, placed, x), strict=True)
        )
        if self.config["rotary"]:
            sin, cos = (weights[f"{layer}attn.rotary_{part}"][positions][:, :, None] for part in ("sin", "cos"))
            first, second = self._pairs(layer)
            for vectors in (q, k):
                x, y = vectors[..., first], vectors[..., second]
                vectors[..., first] = x * cos[..., first] - y * sin[..., first]
                vectors[..., second] = y * cos[..., second] + x * sin[..., second]
        if layer in self._windows:
            steps = torch.arange(stream.shape[1], device=self.device)
            gaps = (steps[:, None] - steps).abs()
            visible = visible & (gaps < self._windows[layer])
            visible = visible | ((gaps == 0) & ~visible.any(-1, keepdim=True))
        scores = torch.einsum("bihs,bjhs->bhij", q, k) / self._temperature(layer)
        attention = self._attention_tap(scores.masked_fill(~visible, -torch.inf).softmax(-1))
        return torch.einsum("bhij,bjhs->bihs", attention, v).flatten(2)

    def _attention_weights(self, tokens: TokenBatch) -> Sequence[Tensor]:
        layers: list[Tensor] = []
        with self._attention_tap.register_forward_hook(lambda _, __, weights: layers.append(weights)):
            self.hidden(tokens)
        return layers

    def _temperature(self, layer: str) -> float:
        depth = self._layers.index(layer) + 1
        return self.config["temperature"] * (depth if self.config.get("inverse_layer_scale") else 1)

    def _pairs(self, layer: str) -> tuple[list[int], list[int]]:
        """Return the coordinates that rotate together: neighbours if their angles are equal, or else the halves."""
        sin = self.weights[f"{layer}attn.rotary_sin"][1]
        turned = list(range(len(sin)))
        return (turned[::2], turned[1::2]) if sin[0] == sin[1] else (turned[: len(sin) // 2], turned[len(sin) // 2 :])

    def _feed_forward(self, layer: str, stream: Tensor) -> Tensor:
        weights, x, activation = self.weights, self._normalise(f"{layer}ln2", stream), ACT2FN[self.config["hidden_act"]]
        up, bias = x @ weights[f"{layer}mlp.W_in"], weights[f"{layer}mlp.b_in"]
        gate = weights.get(f"{layer}mlp.W_gate")
        hidden = activation(up + bias) if gate is None else activation(x @ gate) * up + bias
        return hidden @ weights[f"{layer}mlp.W_out"] + weights[f"{layer}mlp.b_out"]

    def _describe(self) -> Transformer:
        weights, config = self.weights, self.config
        return Transformer(
            weights["embed.W_E"],
            weights.get("pos_embed.W_pos"),
            [Block(self._attention(layer), self._mlp(layer), config["parallel"]) for layer in self._layers],
            self._norm("ln_final"),
            Affine.of(weights["unembed.W_U"], weights.get("unembed.b_U")),
            config[CAUSAL],
            config.get(MASKED_TOKEN),
        )

    def _norm(self, name: str) -> Norm:
        ones = torch.ones(self.config["hidden_size"], device=self.device)
        gain, bias = self.weights.get(f"{name}.w", ones), self.weights.get(f"{name}.b", 0 * ones)
        return Norm(self._kind(name), gain, bias, self.config["epsilon"])

    def _attention(self, layer: str) -> Attention:
        weights, frequencies = self.weights, None
        query, key, value = (Affine.of(weights[f"{layer}attn.W_{x}"], weights.get(f"{layer}attn.b_{x}")) for x in "QKV")
        if self.config["rotary"]:
            first, second = self._pairs(layer)
            frequencies = torch.atan2(*(weights[f"{layer}attn.rotary_{part}"][1, first] for part in ("sin", "cos")))
            order = [*first, *second, *range(2 * len(first), query.bias.shape[1])]
            query, key = (Affine(affine.matrix[..., order], affine.bias[..., order]) for affine in (query, key))
        output = Affine.of(weights[f"{layer}attn.W_O"].flatten(0, 1), weights.get(f"{layer}attn.b_O"))
        norm, window = self._norm(f"{layer}ln1"), self._windows.get(layer)
        return Attention(norm, query, key, value, output, self._temperature(layer), frequencies, window)

    def _mlp(self, layer: str) -> FeedForward | None:
        weights = self.weights
        if f"{layer}mlp.W_in" not in weights:
            return None
        up, down = (Affine.of(weights[f"{layer}mlp.W_{x}"], weights[f"{layer}mlp.b_{x}"]) for x in ("in", "out"))
        mlp = FeedForward(self._norm(f"{layer}ln2"), up, down, ACTIVATIONS[self.config["hidden_act"]])
        if (gate := weights.get(f"{layer}mlp.W_gate")) is None:
            return mlp
        # TransformerLens adds the bias after the gate, where it is one more bias of the output.
        down = Affine(down.matrix, down.bias + up.bias @ down.matrix)
        return replace(mlp, up=Affine.of(up.matrix), down=down, gate=Affine.of(gate))
