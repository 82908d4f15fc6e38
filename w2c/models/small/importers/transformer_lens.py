"""TransformerLens state dicts: those of version 4, of `HookedTransformer`, and of the grokking papers."""

import re
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from w2c.models.small.architecture import LENS, LIMITS, check_architecture, config_changes
from w2c.models.small.importers.checkpoint import unused_tensors
from w2c.models.small.importers.lens_network import LensNetwork
from w2c.models.small.network import Network

HOOKED_KEY = re.compile(
    r"embed\.W_E|pos_embed\.W_pos|unembed\.(W_U|b_U)|ln_final\.[wb]|(attn_)?blocks\.\d+\.(ln[12]\.[wb]|"
    r"attn\.(_?[Wb]_[QKVO]|mask|IGNORE|rotary_sin|rotary_cos)|mlp\.(W_in|W_gate|W_out|b_in|b_out))"
)
BRIDGE_KEY = re.compile(
    r"(pos_)?embed\.weight|blocks\.\d+\.mlp\.gate\.weight|"
    r"(unembed|ln_final|blocks\.\d+\.(ln[12]|attn\.[qkvo]|mlp\.(in|out)))\.(weight|bias)"
)
_ROTARY_OPTIONS = {"rotary_base": 10000.0, "rotary_dim": None, "rotary_pairs": "neighbours"}


def _has(weights: Mapping[str, Tensor], pattern: str) -> bool:
    return any(re.search(pattern, key) for key in weights)


def usual_lens_options(weights: Mapping[str, Tensor]) -> dict[str, Any]:
    """Return the usual value of each option that these weights leave open.

    Among readings that fit equally well, a search takes the one that changes the earliest option here. So those that
    only change a number or a function come before those that add a layer or a mask.
    """
    usual: dict[str, Any] = {"attention_scale": None}
    if _has(weights, "mlp"):
        usual |= {"activation": "silu" if _has(weights, "gate") else "relu", "parallel": False}
    if not _has(weights, r"ln\w+\.b"):
        usual["norm"] = _shown_norm(weights)
    usual |= {"causal": True, "epsilon": 1e-5}
    if _has(weights, r"blocks\.1\."):
        usual["inverse_layer_scale"] = False
    if not _has(weights, "ln_final"):
        usual["final_norm"] = None
    if _has(weights, "pos_embed"):
        usual["positions"] = "learnt"
    if "embed.weight" in weights:
        usual |= {"heads": None} | ({} if "positions" in usual else {"positions": "rotary"} | _ROTARY_OPTIONS)
    return usual | {"window": 0}


def _shown_norm(weights: Mapping[str, Tensor]) -> str:
    return "layer" if _has(weights, r"ln\w+\.b") else "rms" if _has(weights, r"ln\w+\.w") else "none"


def hooked_network(weights: Mapping[str, Tensor], options: Mapping[str, Any], name: str) -> Network:
    """Return the network of weights from a `HookedTransformer`, or in the transposed layout of the grokking papers."""
    weights = {key.removeprefix("attn_"): value for key, value in weights.items()}
    heads = len(weights["blocks.0.attn.W_Q"])
    for key in [key for key in weights if "._" in key]:  # Grouped queries share these keys and values.
        shared = weights.pop(key)
        weights[key.replace("._", ".")] = shared.repeat_interleave(heads // len(shared), 0)
    if weights["blocks.0.attn.W_O"].ndim == 2:
        turned = ("W_E", "W_Q", "W_K", "W_V", "W_O", "W_in", "W_out")
        weights = {key: value.mT if key.endswith(turned) else value for key, value in weights.items()}
        weights = {
            key: tensor.unflatten(0, (heads, -1)) if key.endswith("W_O") else tensor for key, tensor in weights.items()
        }
    config = _lens_config(weights) | {key: options[key] for key in _ROTARY_OPTIONS if "rotary_pairs" in options}
    config |= config_changes(options, config)
    check_architecture(config, name)
    if config["norm"] == "layer" != _shown_norm(weights):  # These are LayerNorms that were trained without a bias.
        weights |= {f"{key[:-1]}b": torch.zeros_like(gain) for key, gain in weights.items() if key.endswith(".w")}
    network = LensNetwork(config, weights)
    if unread := network.unread_weights():
        raise unused_tensors(name, unread)
    return network


def _lens_config(weights: Mapping[str, Tensor]) -> dict[str, Any]:
    """Return the sizes that the weights show, with the usual value of each option that they do not."""
    vocabulary, width = weights["embed.W_E"].shape
    positions = weights.get("pos_embed.W_pos", weights.get("blocks.0.attn.rotary_sin"))
    if positions is None:
        raise ValueError("it has neither learnt nor rotary positions")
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
        "norm": _shown_norm(weights),
        "parallel": False,
        "temperature": weights["blocks.0.attn.W_Q"].shape[-1] ** 0.5,
    }


def bridge_network(weights: Mapping[str, Tensor], options: Mapping[str, Any], name: str) -> Network:
    """Return the network of weights from TransformerLens 4, whose layers are plain `nn.Linear` modules."""
    size, rest = divmod(len(weights["blocks.0.attn.q.weight"]), options["heads"])
    if rest:
        raise ValueError(f"its queries cannot be shared among {options['heads']} heads")
    hooked = {}
    for key, value in weights.items():
        module, kind = key.rsplit(".", 1)
        parent, _, part = module.rpartition(".")
        letter, turned = ("W", value.mT) if value.ndim == 2 else ("b", value)
        if part in ("embed", "pos_embed"):
            hooked[f"{part}.W_{'E' if part == 'embed' else 'pos'}"] = value
        elif part == "unembed":
            hooked[f"unembed.{letter}_U"] = turned
        elif part.startswith("ln"):
            hooked[f"{module}.{kind[0]}"] = value
        elif part in ("q", "k", "v"):
            shared = "" if part == "q" else "_"
            hooked[f"{parent}.{shared}{letter}_{part.upper()}"] = turned.unflatten(-1, (-1, size)).movedim(-2, 0)
        elif part == "o":
            hooked[f"{parent}.{letter}_O"] = turned.unflatten(0, (-1, size)) if letter == "W" else value
        else:
            hooked[f"{parent}.{letter}_{part}"] = turned
            if letter == "W" and part != "gate":  # A gated MLP has no biases.
                hooked.setdefault(f"{parent}.b_{part}", value.new_zeros(len(value)))
    if "pos_embed.weight" not in weights:
        angles = _rotary_angles(options, size).to(weights["embed.weight"].device)
        for layer in [key.removesuffix("W_Q") for key in hooked if key.endswith("W_Q")]:
            hooked |= {f"{layer}rotary_sin": angles.sin(), f"{layer}rotary_cos": angles.cos()}
    return hooked_network(hooked, options, name)


def _rotary_angles(options: Mapping[str, Any], head_size: int) -> Tensor:
    """Return the angle of each rotated coordinate at each position, which TransformerLens 4 does not save."""
    rotated = options["rotary_dim"] or head_size
    frequencies = 1 / options["rotary_base"] ** (torch.arange(0, rotated, 2) / rotated)
    angles = torch.outer(torch.arange(float(LIMITS["positions"])), frequencies)
    return angles.repeat_interleave(2, -1) if options["rotary_pairs"] == "neighbours" else angles.repeat(1, 2)
