"""What a saved config and saved attention masks say about the forward pass, in terms of the `model.` keys."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from w2c.models.config_fields import is_on, unusual_fields

# The config fields that give an option's value as it is.
_FIELDS = {
    "heads": ("n_heads", "n_head", "num_heads", "nhead", "num_attention_heads"),
    "activation": ("act_fn", "act_type", "activation", "activation_function", "hidden_act"),
    "causal": ("causal", "is_causal"),
    "parallel": ("parallel_attn_mlp", "use_parallel_residual"),
    "epsilon": ("layer_norm_eps", "layer_norm_epsilon", "norm_eps", "rms_norm_eps"),
    "inverse_layer_scale": ("scale_attn_by_inverse_layer_idx",),
    "window": ("sliding_window",),
}
_ROTARY_FLAGS = ("rope", "rotary", "use_rope", "use_rotary")  # These are refused beside a position embedding.
# TransformerLens 4 keeps these fields in the config of its own models, whose forward pass does not read them.
_IDLE_IN_LENS_4 = ("parallel_attn_mlp", "scale_attn_by_inverse_layer_idx", "use_local_attn", "use_attn_scale")
_NORMS = {"ln": "layer", "lnpre": "layer", "rms": "rms", "rmspre": "rms", "none": "none"}


def config_options(config: Mapping[str, Any], lens_4: bool, rotary: bool) -> dict[str, Any]:
    """Return the options that a config settles. A `ValueError` names a field that cannot be translated.

    Args:
        config: The fields saved with the weights, which may include training settings.
        lens_4: Whether the weights are laid out as TransformerLens 4 saves them.
        rotary: Whether the weights hold no position embedding.
    """
    for field in (*unusual_fields(config), *(flag for flag in _ROTARY_FLAGS if is_on(config.get(flag)) and not rotary)):
        raise ValueError(f"its config has {field}={config[field]}, which w2c cannot translate")
    if config.get("use_yarn_rope") and config.get("yarn_attention_factor", 1) != 1:
        raise ValueError("its config has a yarn_attention_factor, which w2c cannot translate")
    options = _lens_options(config, lens_4)
    for option, fields in _FIELDS.items():
        for field in fields:
            if isinstance(config.get(field), str | int | float) and not (
                lens_4 and field in _IDLE_IN_LENS_4 and config[field]
            ):
                options[option] = config[field].lower() if isinstance(config[field], str) else config[field]
    if "bidirectional" in config:
        options["causal"] = not config["bidirectional"]
    if "scale_attn_weights" in config:
        options["attention_scale"] = None if config["scale_attn_weights"] else 1.0
    if lens_4 and rotary:
        options |= {field: config[field] for field in ("rotary_base", "rotary_dim") if field in config}
    return options


def _lens_options(config: Mapping[str, Any], lens_4: bool) -> dict[str, Any]:
    """Return the options that follow from the fields of a TransformerLens config."""
    options: dict[str, Any] = {}
    if "attention_dir" in config:
        options["causal"] = config["attention_dir"] == "causal"
    if kind := config.get("positional_embedding_type"):
        options["positions"] = "learnt" if kind == "standard" else kind
    if "normalization_type" in config:
        kind = str(config["normalization_type"]).lower()
        options["norm"] = _NORMS.get(kind, kind)
        is_rms = config.get("final_rms") and (lens_4 or kind != "none")
        options["final_norm"] = "rms" if is_rms else options["norm"]
    if "eps" in config and ("normalization_type" in config or "d_head" in config):  # Elsewhere it is the optimiser's.
        options["epsilon"] = config["eps"]
    if not config.get("use_attn_scale", True):
        options |= {} if lens_4 else {"attention_scale": 1.0}
    elif "use_attn_scale" in config or "attn_scale" in config:
        options["attention_scale"] = config["attn_scale"] if (config.get("attn_scale") or 0) > 0 else None
    if config.get("use_local_attn") and not lens_4:
        if not (config.get("window_size") and config.get("attn_types")):
            raise ValueError("its config has use_local_attn without window_size and attn_types")
        is_windowed = options.get("causal", True)  # Without the causal mask, TransformerLens applies no window either.
        options["window"] = [config["window_size"] * (is_windowed and kind == "local") for kind in config["attn_types"]]
    elif config.get("use_local_attn") is False:
        options["window"] = 0
    elif "use_local_attn" not in config and config.get("window_size"):
        options["window"] = config["window_size"]
    return options


def mask_options(masks: Mapping[str, Tensor]) -> dict[str, Any]:
    """Return the windows or the direction that the layers' mask buffers show, which are given in order.

    A causal mask does not settle the direction, since TransformerLens saves one for bidirectional models too.
    """
    masks = {key: mask.bool().reshape(mask.shape[-2:]) for key, mask in masks.items() if mask.numel() > 1}
    if all(mask.all() for mask in masks.values()):
        return {"causal": False} if masks else {}
    windows = []
    for key, mask in masks.items():
        window = int(mask[-1].count_nonzero())
        if not mask.equal(torch.ones_like(mask).tril().triu(1 - window)):
            raise ValueError(f"{key} is neither a causal mask nor a window")
        windows.append(window if window < len(mask) else 0)
    return {"window": windows if any(windows) else 0}
