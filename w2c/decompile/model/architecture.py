"""Whether a model can be decompiled: decided from its config, before any weight is loaded."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from w2c.decompile.record import MODEL_CONFIG
from w2c.runs.errors import UserError
from w2c.tasks.tokens.base import Alphabet, TokenTask

# Hugging Face's name for each supported activation, and D-RASP's.
ACTIVATIONS = {
    **dict.fromkeys(("gelu_new", "gelu_pytorch_tanh", "gelu_fast", "gelu_accurate"), "gelu_tanh"),
    **dict.fromkeys(("gelu", "gelu_python"), "gelu"),
    **dict.fromkeys(("silu", "swish"), "silu"),
    "relu": "relu",
}
OTHER_HEADS = ("GPT2ForSequenceClassification", "GPT2ForTokenClassification", "GPT2ForQuestionAnswering")
GPT2_DEFAULTS = {"n_layer": 12, "n_head": 12, "n_embd": 768, "vocab_size": 50257, "n_positions": 1024}
LIMITS = {"layers": 8, "heads": 32, "residual dimensions": 512, "MLP neurons": 4096, "tokens": 1024, "positions": 1024}
ROTARY_FAMILIES = ("llama", "mistral", "qwen2", "qwen3", "gpt_neox", "gptj", "gemma", "phi")


def read_config(location: str) -> dict[str, Any]:
    """The `config.json` of a model folder or a Hub id."""
    path = Path(location) / MODEL_CONFIG if Path(location).is_dir() else _download_config(location)
    try:
        config = json.loads(path.read_text(encoding="utf-8-sig"))
    except FileNotFoundError:
        raise UserError(f"The model folder {location} has no {MODEL_CONFIG}.") from None
    except (OSError, ValueError) as error:
        raise UserError(f"{path} cannot be read: {error}") from None
    if not isinstance(config, dict):
        raise UserError(f"{path} is not a model's config.")
    if Path(location).is_dir() and not any(Path(location).glob("*.safetensors")):
        check_architecture(config, location)
        raise UserError(f"{location} has no safetensors file. Pickled weights are never loaded.")
    return config


def _download_config(name: str) -> Path:
    if Path(name).exists() or name.startswith((".", "/")) or name.count("/") > 1:
        raise UserError(f"The model {name} is not a folder or a Hub id.")
    import huggingface_hub

    try:
        return Path(huggingface_hub.hf_hub_download(name, MODEL_CONFIG))
    except Exception as error:  # The Hub's client has no common base class for network, access and name errors.
        cause = " ".join(str(error).split())[:300]
        raise UserError(f"The model {name} is not a folder, and cannot be fetched from the Hub: {cause}") from error


def check_architecture(config: Mapping[str, Any], name: str) -> dict[str, int]:
    """Refuse what the translation cannot handle. Returns the sizes that `LIMITS` names."""
    family = config.get("model_type")
    if family in ROTARY_FAMILIES or any("rope" in key.split("_") or "rotary" in key for key in config):
        raise UserError(f"{name} has rotary positions. Decompiling needs a GPT-2, whose positions are learnt vectors.")
    if family != "gpt2":
        raise UserError(f"{name} has the architecture {family}. The only one that can be decompiled is gpt2.")
    # These would load without complaint, with the embeddings as a head that was never trained.
    if head := next((head for head in OTHER_HEADS if head in str(config.get("architectures"))), None):
        raise UserError(f"{name} is a {head}. Decompiling needs a GPT2LMHeadModel, which predicts tokens.")
    if (activation := config.get("activation_function", "gelu_new")) not in ACTIVATIONS:
        raise UserError(f"{name} uses the activation {activation}. The supported ones are {', '.join(ACTIVATIONS)}.")
    given = {key: config.get(key, default) for key, default in GPT2_DEFAULTS.items()}
    for key, value in (given | {"n_inner": config.get("n_inner") or 1}).items():
        if type(value) is not int or value < 1:
            raise UserError(f"The config of {name} gives {key} as {value!r}, which is not a size.")
    layers, heads, width, vocabulary, positions = given.values()
    found = (layers, layers * heads, width, config.get("n_inner") or 4 * width, vocabulary, positions)
    sizes = dict(zip(LIMITS, found, strict=True))
    if over := [
        f"{size:,} {what} (the limit is {LIMITS[what]:,})" for what, size in sizes.items() if size > LIMITS[what]
    ]:
        raise UserError(f"{name} is too large to decompile: it has {', '.join(over)}.")
    return sizes


def alphabet_of(config: Mapping[str, Any], task: TokenTask, name: str) -> Alphabet:
    """The tokens and positions that model and task share. Refuses a model that is unsupported or does not fit."""
    sizes = check_architecture(config, name)
    named = (config.get(f"{role}_token_id") for role in ("bos", "sep", "eos", "pad"))
    markers = [index for index in named if isinstance(index, int) and 0 <= index < sizes["tokens"]]
    return task.alphabet(sizes["tokens"], sizes["positions"], markers)
