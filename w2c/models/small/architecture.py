"""Reading a model's config, applying the user's options to it, and checking that the model can be decompiled."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from w2c.models.pretrained.locations import read_model_config
from w2c.models.pretrained.source import Pretrained
from w2c.models.small.options import FILE_ENDINGS, LOADER_KEYS, MODEL_CONFIG, WEIGHTS
from w2c.runs.errors import UserError

LENS = "transformer_lens"  # The `model_type` of the config that w2c writes for such a model.
CAUSAL, MASKED_TOKEN = "is_causal", "masked_token_id"  # The config of any family may have these keys.
# The keys under which a run's copy of the config keeps the options that were assumed, and notes on how it was read.
ASSUMED, NOTES = "w2c_assumed", "w2c_notes"
# This maps Hugging Face's name for each supported activation to D-RASP's.
ACTIVATIONS = {
    **dict.fromkeys(("gelu_new", "gelu_pytorch_tanh", "gelu_fast", "gelu_accurate"), "gelu_tanh"),
    **dict.fromkeys(("gelu", "gelu_python"), "gelu"),
    **dict.fromkeys(("silu", "swish"), "silu"),
    "relu": "relu",
}
OTHER_HEADS = ("ForSequenceClassification", "ForTokenClassification", "ForQuestionAnswering")
LIMITS = {"layers": 8, "heads": 36, "residual dimensions": 512, "MLP neurons": 4096, "tokens": 1024, "positions": 1024}


class ConfigKeys(NamedTuple):
    """The names that one family's config gives to the sizes and to the activation."""

    layers: str = "num_hidden_layers"
    heads: str = "num_attention_heads"
    width: str = "hidden_size"
    neurons: str = "intermediate_size"
    positions: str = "max_position_embeddings"
    activation: str = "hidden_act"


ROTARY_FAMILIES = ("gpt_neox", "llama", "mistral", "qwen2", "qwen3")
FAMILY_KEYS = {
    "gpt2": ConfigKeys("n_layer", "n_head", "n_embd", "n_inner", "n_positions", "activation_function"),
    "gpt_neo": ConfigKeys("num_layers", "num_heads", activation="activation_function"),
    **dict.fromkeys((*ROTARY_FAMILIES, LENS), ConfigKeys()),
}
GPT2_DEFAULTS = {"n_layer": 12, "n_head": 12, "n_embd": 768, "vocab_size": 50257, "n_positions": 1024}


# The config entry that each of these options sets, beside the three that every family has.
_OPTION_ENTRIES = {
    "gpt2": {"epsilon": "layer_norm_epsilon", "inverse_layer_scale": "scale_attn_by_inverse_layer_idx"},
    LENS: {key: key for key in ("norm", "final_norm", "parallel", "epsilon", "inverse_layer_scale")}
    | {"attention_scale": "temperature"},
}
_FIXED_IN_GPT2 = {"norm": "layer", "final_norm": "layer", "parallel": False, "window": 0, "positions": "learnt"}


def config_changes(options: Mapping[str, Any], config: Mapping[str, Any]) -> dict[str, Any]:
    """Return the entries of `config` that give the model these `model.` options. Refuses one that it cannot have."""
    family = str(config.get("model_type"))
    keys = FAMILY_KEYS.get(family, ConfigKeys())
    entries = {"activation": keys.activation, "causal": CAUSAL, "pad_token": MASKED_TOKEN}
    entries |= _OPTION_ENTRIES.get(family, {})
    fixed = {**config, "heads": config.get(keys.heads)} | (_FIXED_IN_GPT2 if family == "gpt2" else {})
    changes = {}
    for option, value in options.items():
        if value is None or option in LOADER_KEYS:
            continue
        if option in entries:
            changes[entries[option]] = value
        elif (family, option) == (LENS, "window"):
            sizes = [value] * config[keys.layers] if isinstance(value, int) else value
            if len(sizes) != config[keys.layers]:
                raise UserError(f"model.window has {len(sizes)} entries, for {config[keys.layers]} layers.")
            changes["windows"] = {f"blocks.{layer}.": size for layer, size in enumerate(sizes) if size}
        elif (family, option) == (LENS, "positions") and (value == "rotary") == config["rotary"]:
            changes[option] = value
        elif (family, option) == ("gpt2", "attention_scale") and _is_gpt2_scale(value, config):
            changes["scale_attn_weights"] = value != 1
        elif value != fixed.get(option):
            has = f", which has {fixed[option]}" if fixed.get(option) is not None else ""
            raise UserError(f"model.{option}={value} does not fit the weights of this {family} model{has}.")
    return changes


def _is_gpt2_scale(scale: float, config: Mapping[str, Any]) -> bool:
    sizes = GPT2_DEFAULTS | dict(config)
    return scale == 1 or math.isclose(scale**2, sizes["n_embd"] / sizes["n_head"], rel_tol=1e-3)


@dataclass(frozen=True)
class ModelShape:
    """The sizes of a model that a task must fit. `markers` are the special tokens that its config names."""

    vocabulary: int
    outputs: int
    positions: int
    markers: Sequence[int]
    rotary: bool


def is_checkpoint_file(path: Path) -> bool:
    """Return whether `path` is a file that stands alone. A model folder's weights are read with its config."""
    in_folder = path.name in (WEIGHTS, "pytorch_model.bin") and (path.parent / MODEL_CONFIG).is_file()
    return path.is_file() and not (in_folder and read_config(str(path.parent)).get("model_type"))


def read_config(location: str, revision: str | None = None) -> dict[str, Any]:
    """Return the `config.json` of a model folder or a Hub id. For a LoRA adapter, it is that of the base model."""
    is_path = location.startswith((".", "/")) or location.endswith(FILE_ENDINGS) or location.count("/") > 1
    if not Path(location).is_dir() and (is_path or Path(location).exists()):
        raise UserError(f"The model {location} is not a folder, a file or a Hub id.")
    return read_model_config(Pretrained(path=location, revision=revision))


def check_architecture(config: Mapping[str, Any], name: str) -> ModelShape:
    """Return the shape of the model with this config, or refuse a model that cannot be translated."""
    family = str(config.get("model_type"))
    if (keys := FAMILY_KEYS.get(family)) is None:
        raise UserError(
            f"{name} has the architecture {family}. Those that can be decompiled are {', '.join(FAMILY_KEYS)}."
        )
    # A classifier would load without complaint, with its embeddings as an output layer that was never trained.
    if head := re.search(rf"\w+({'|'.join(OTHER_HEADS)})", str(config.get("architectures"))):
        wanted = "GPT2LMHeadModel" if family == "gpt2" else "causal language model"
        raise UserError(f"{name} is a {head[0]}. Decompiling needs a {wanted}, which predicts tokens.")
    if (activation := str(config.get(keys.activation, "gelu"))) not in ACTIVATIONS:
        raise UserError(f"{name} uses the activation {activation}. The supported ones are {', '.join(ACTIVATIONS)}.")

    def size(key: str, default: int | None = None) -> int:
        value = config.get(key, GPT2_DEFAULTS.get(key) if family == "gpt2" else None) or default
        if type(value) is not int or value < 1:
            raise UserError(f"The config of {name} gives {key} as {config.get(key)!r}, which is not a size.")
        return value

    layers, heads, width, vocabulary = map(size, (keys.layers, keys.heads, keys.width, "vocab_size"))
    rotary, outputs = family in ROTARY_FAMILIES or bool(config.get("rotary")), size("outputs", vocabulary)
    # A rotary model's positions cost no weights, so configs name thousands that no input uses.
    positions = min(size(keys.positions), LIMITS["positions"]) if rotary else size(keys.positions)
    found = (layers, layers * heads, width, size(keys.neurons, 4 * width), max(vocabulary, outputs), positions)
    if over := [
        f"{count:,} {what} (the limit is {limit:,})"
        for (what, limit), count in zip(LIMITS.items(), found, strict=True)
        if count > limit
    ]:
        raise UserError(f"{name} is too large to decompile: it has {', '.join(over)}.")
    if config.get(MASKED_TOKEN, 0) not in range(vocabulary):
        raise UserError(f"model.pad_token is {config[MASKED_TOKEN]}, and the vocabulary ends at {vocabulary - 1}.")
    named = (config.get(f"{role}_token_id") for role in ("bos", "sep", "eos", "pad", "masked"))
    markers = [index for index in named if isinstance(index, int) and 0 <= index < vocabulary]
    return ModelShape(vocabulary, outputs, positions, markers, rotary)
