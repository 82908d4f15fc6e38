"""Whether a model can be decompiled: decided from its config, before any weight is loaded."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from w2c.drasp.learnt import NormKind
from w2c.lm.locations import read_model_config
from w2c.lm.source import Pretrained
from w2c.runs.errors import UserError

LENS = "transformer_lens"  # The `model_type` of the config that w2c writes for such a model.
CAUSAL, MASKED_TOKEN = "is_causal", "masked_token_id"  # Keys of any family's config.
WRAPPER_PREFIX = r"^(?:_orig_mod\.|module\.)+"  # What `torch.compile` and `DataParallel` put before each weight's name.
FILE_ENDINGS = (".pt", ".pth", ".ckpt", ".safetensors")
# Hugging Face's name for each supported activation, and D-RASP's.
ACTIVATIONS = {
    **dict.fromkeys(("gelu_new", "gelu_pytorch_tanh", "gelu_fast", "gelu_accurate"), "gelu_tanh"),
    **dict.fromkeys(("gelu", "gelu_python"), "gelu"),
    **dict.fromkeys(("silu", "swish"), "silu"),
    "relu": "relu",
}
OTHER_HEADS = ("ForSequenceClassification", "ForTokenClassification", "ForQuestionAnswering")
LIMITS = {"layers": 8, "heads": 32, "residual dimensions": 512, "MLP neurons": 4096, "tokens": 1024, "positions": 1024}


class ConfigKeys(NamedTuple):
    """What a family's config calls each thing."""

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


@dataclass(frozen=True)
class Unsaid:
    """What the user says of a model where its file may not. None leaves the file's word, or the usual value."""

    heads: int | None = None
    activation: str | None = None
    causal: bool | None = None
    pad_token: int | None = None
    norm: NormKind | None = None
    parallel: bool | None = None
    revision: str | None = None
    lora_alpha: float | None = None

    def changes(self, config: Mapping[str, Any]) -> dict[str, Any]:
        """The entries of `config` that this overrides."""
        family = str(config.get("model_type"))
        if family != LENS and (self.norm, self.parallel) != (None, None):
            raise UserError(
                "model.norm and model.parallel describe a TransformerLens file. This model says both itself."
            )
        activation = FAMILY_KEYS.get(family, ConfigKeys()).activation
        given = {
            activation: self.activation,
            CAUSAL: self.causal,
            MASKED_TOKEN: self.pad_token,
            "norm": self.norm,
            "parallel": self.parallel,
        }
        return {key: value for key, value in given.items() if value is not None}


NOTHING_UNSAID = Unsaid()


@dataclass(frozen=True)
class ModelShape:
    """What a task must know of a model. `markers` are the special tokens that its config names."""

    vocabulary: int
    outputs: int
    positions: int
    markers: Sequence[int]
    rotary: bool


def read_config(location: str, revision: str | None = None) -> dict[str, Any]:
    """Return the `config.json` of a model folder or a Hub id. For a LoRA adapter, it is that of the base model."""
    is_path = location.startswith((".", "/")) or location.endswith(FILE_ENDINGS) or location.count("/") > 1
    if not Path(location).is_dir() and (is_path or Path(location).exists()):
        raise UserError(f"The model {location} is not a folder, a file or a Hub id.")
    return read_model_config(Pretrained(path=location, revision=revision))


def check_architecture(config: Mapping[str, Any], name: str) -> ModelShape:
    """The model's shape. Refuses what the translation cannot handle."""
    family = str(config.get("model_type"))
    if (keys := FAMILY_KEYS.get(family)) is None:
        raise UserError(
            f"{name} has the architecture {family}. Those that can be decompiled are {', '.join(FAMILY_KEYS)}."
        )
    # These would load without complaint, with the embeddings as a head that was never trained.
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
