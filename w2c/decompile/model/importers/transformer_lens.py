"""TransformerLens state dicts, in today's layout and in the older one of the grokking papers.

The forward pass here reads the weights as they were saved, and nothing of the description.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from transformers.activations import ACT2FN

from w2c.decompile.model.architecture import ACTIVATIONS, CAUSAL, LENS, MASKED_TOKEN
from w2c.decompile.model.batching import TokenBatch
from w2c.decompile.model.description import Attention, Block, FeedForward, Linear, Norm, Transformer
from w2c.decompile.model.network import Network
from w2c.drasp.learnt import NormKind

EPSILON = 1e-5  # TransformerLens's default, which a state dict does not hold.
_KEY = re.compile(
    r"embed\.W_E|pos_embed\.W_pos|unembed\.(W_U|b_U)|ln_final\.[wb]|blocks\.\d+\.(ln[12]\.[wb]|"
    r"attn\.(_?[Wb]_[QKVO]|mask|IGNORE|rotary_sin|rotary_cos)|mlp\.(W_in|W_gate|W_out|b_in|b_out))"
)


def understands_lens(key: str) -> bool:
    """Whether a TransformerLens state dict can have this key."""
    return bool(_KEY.fullmatch(key))


def in_todays_layout(weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The weights with inputs as rows, and a key and a value for each head. `lens_masks` reads the masks."""
    weights = {key: value for key, value in weights.items() if not key.endswith((".mask", ".IGNORE"))}
    heads = len(weights["blocks.0.attn.W_Q"])
    for key in [key for key in weights if "._" in key]:
        shared = weights.pop(key)
        weights[key.replace("._", ".")] = shared.repeat_interleave(heads // len(shared), 0)
    if weights["blocks.0.attn.W_O"].ndim == 3:
        return weights
    turned = ("W_E", "W_Q", "W_K", "W_V", "W_O", "W_in", "W_out")
    weights = {key: value.mT if key.endswith(turned) else value for key, value in weights.items()}
    return {key: value.unflatten(0, (heads, -1)) if key.endswith("W_O") else value for key, value in weights.items()}


def lens_config(weights: Mapping[str, Tensor]) -> dict[str, Any]:
    """The sizes of weights in today's layout, and the usual value of all that they do not say."""
    vocabulary, width = weights["embed.W_E"].shape
    positions = weights.get("pos_embed.W_pos", weights.get("blocks.0.attn.rotary_sin"))
    if positions is None:
        raise ValueError("it has neither learnt nor rotary positions")
    has_norm, has_bias = (any(re.search(rf"ln\w+\.{part}$", key) for key in weights) for part in "wb")
    return {
        "model_type": LENS,
        "num_hidden_layers": sum(key.endswith("W_Q") for key in weights),
        "num_attention_heads": len(weights["blocks.0.attn.W_Q"]),
        "hidden_size": width,
        "intermediate_size": len(weights.get("blocks.0.mlp.b_in", ())) or None,
        "vocab_size": vocabulary,
        "max_position_embeddings": len(positions),
        "outputs": weights["unembed.W_U"].shape[1],
        "rotary": "pos_embed.W_pos" not in weights,
        "hidden_act": "relu",
        "norm": "layer" if has_bias else "rms" if has_norm else "none",
        "epsilon": EPSILON,
        "parallel": False,
        "temperature": weights["blocks.0.attn.W_Q"].shape[-1] ** 0.5,
        CAUSAL: True,
    }


def lens_masks(weights: Mapping[str, Tensor]) -> dict[str, Any]:
    """Each layer's window, as a change to `lens_config`. A model that looks both ways keeps a causal mask, unused."""
    windows: dict[str, int] = {}
    for key, mask in weights.items():
        if key.endswith(".mask") and mask.numel() and not mask.all():
            seen, window = mask.bool(), int(mask[-1].count_nonzero())
            if not seen.equal(torch.ones_like(seen).tril().triu(1 - window)):
                raise ValueError(f"{key} is neither a causal mask nor a window")
            windows |= {key.removesuffix("attn.mask"): window} if window < len(mask) else {}
    return {"windows": windows}


def lens_settings(cfg: Any) -> dict[str, Any]:
    """What the `cfg` of a `HookedTransformer` says and its weights do not, as changes to `lens_config`."""
    kind = str(getattr(cfg, "normalization_type", None))
    settings = {
        "hidden_act": getattr(cfg, "act_fn", None),
        "norm": "layer" if kind.startswith("LN") else "rms" if kind.startswith("RMS") else "none",
        "epsilon": getattr(cfg, "eps", None),
        "parallel": getattr(cfg, "parallel_attn_mlp", None),
        "temperature": None if getattr(cfg, "use_attn_scale", True) else 1.0,
        CAUSAL: getattr(cfg, "attention_dir", "causal") == "causal",
    }
    return {key: value for key, value in settings.items() if value is not None}


class LensNetwork(Network):
    """Weights in today's layout, with a config from `lens_config`."""

    def __init__(self, config: Mapping[str, Any], weights: Mapping[str, Tensor]) -> None:
        super().__init__(config, weights)
        self._layers = [f"blocks.{layer}." for layer in range(config["num_hidden_layers"])]
        self._windows: Mapping[str, int] = config.get("windows", {})
        self._taps = [torch.nn.Identity() for _ in self._layers]

    def _head_readers(self) -> Sequence[torch.nn.Module]:
        return self._taps

    def _unembed(self, stream: Tensor) -> Tensor:
        return stream @ self.weights["unembed.W_U"] + self.weights.get("unembed.b_U", 0)

    def _final_stream(self, tokens: TokenBatch) -> Tensor:
        weights, length = self.weights, tokens.ids.shape[1]
        visible = (tokens.real & (tokens.ids != self.config.get(MASKED_TOKEN, -1)))[:, None, None, :]
        itself = torch.eye(length, dtype=torch.bool, device=self.device)
        visible = visible & torch.ones_like(itself).tril() if self.config[CAUSAL] else visible
        visible = visible | (itself & ~visible.any(-1, keepdim=True))
        stream = weights["embed.W_E"][tokens.ids]
        if not self.config["rotary"]:
            stream = stream + weights["pos_embed.W_pos"][tokens.positions]
        for layer, tap in zip(self._layers, self._taps, strict=True):
            before, fetched = stream, tap(self._attend(layer, stream, tokens.positions, visible))
            stream = stream + fetched @ weights[f"{layer}attn.W_O"].flatten(0, 1) + weights.get(f"{layer}attn.b_O", 0)
            if f"{layer}mlp.W_in" in weights:
                stream = stream + self._feed_forward(layer, before if self.config["parallel"] else stream)
        return self._normalise("ln_final", stream)

    def _kind(self, name: str) -> NormKind:
        """A gain without a bias is an RMSNorm's, as the last norm of a model with `final_rms` has."""
        is_rms = self.config["norm"] == "layer" and f"{name}.w" in self.weights and f"{name}.b" not in self.weights
        return "rms" if is_rms else self.config["norm"]

    def _normalise(self, name: str, x: Tensor) -> Tensor:
        if self.config["norm"] == "none":
            return x
        normalise = F.layer_norm if self._kind(name) == "layer" else F.rms_norm
        x = normalise(x, x.shape[-1:], eps=self.config["epsilon"])
        return x * self.weights.get(f"{name}.w", 1) + self.weights.get(f"{name}.b", 0)

    def _attend(self, layer: str, stream: Tensor, positions: Tensor, visible: Tensor) -> Tensor:
        weights, x = self.weights, self._normalise(f"{layer}ln1", stream)
        q, k, v = (
            torch.einsum("btd,hds->bths", x, weights[f"{layer}attn.W_{part}"]) + weights.get(f"{layer}attn.b_{part}", 0)
            for part in "QKV"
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
        scores = torch.einsum("bihs,bjhs->bhij", q, k) / self.config["temperature"]
        return torch.einsum("bhij,bjhs->bihs", scores.masked_fill(~visible, -torch.inf).softmax(-1), v).flatten(2)

    def _pairs(self, layer: str) -> tuple[list[int], list[int]]:
        """The coordinates that turn together: neighbours if their angles are the same, and else the two halves."""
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
            Linear.of(weights["unembed.W_U"], weights.get("unembed.b_U")),
            config[CAUSAL],
            config.get(MASKED_TOKEN),
        )

    def _norm(self, name: str) -> Norm:
        ones = torch.ones(self.config["hidden_size"], device=self.device)
        gain, bias = self.weights.get(f"{name}.w", ones), self.weights.get(f"{name}.b", 0 * ones)
        return Norm(self._kind(name), gain, bias, self.config["epsilon"])

    def _attention(self, layer: str) -> Attention:
        weights, frequencies = self.weights, None
        query, key, value = (Linear.of(weights[f"{layer}attn.W_{x}"], weights.get(f"{layer}attn.b_{x}")) for x in "QKV")
        if self.config["rotary"]:
            first, second = self._pairs(layer)
            frequencies = torch.atan2(*(weights[f"{layer}attn.rotary_{part}"][1, first] for part in ("sin", "cos")))
            order = [*first, *second, *range(2 * len(first), query.bias.shape[1])]
            query, key = (Linear(one.matrix[..., order], one.bias[..., order]) for one in (query, key))
        output = Linear.of(weights[f"{layer}attn.W_O"].flatten(0, 1), weights.get(f"{layer}attn.b_O"))
        norm, window = self._norm(f"{layer}ln1"), self._windows.get(layer)
        return Attention(norm, query, key, value, output, self.config["temperature"], frequencies, window)

    def _mlp(self, layer: str) -> FeedForward | None:
        weights = self.weights
        if f"{layer}mlp.W_in" not in weights:
            return None
        up, down = (Linear.of(weights[f"{layer}mlp.W_{x}"], weights[f"{layer}mlp.b_{x}"]) for x in ("in", "out"))
        mlp = FeedForward(self._norm(f"{layer}ln2"), up, down, ACTIVATIONS[self.config["hidden_act"]])
        if (gate := weights.get(f"{layer}mlp.W_gate")) is None:
            return mlp
        # TransformerLens adds the bias after the gate, where it is one more bias of the output.
        down = Linear(down.matrix, down.bias + up.bias @ down.matrix)
        return replace(mlp, up=Linear.of(up.matrix), down=down, gate=Linear.of(gate))
