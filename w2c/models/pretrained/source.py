"""The `model` settings of the commands that read a language model."""

from dataclasses import field
from difflib import get_close_matches
from pathlib import Path
from typing import Any, Literal

from w2c.runs.catalog import names, resolve
from w2c.runs.errors import UserError
from w2c.runs.settings import settings

_SLIP = 0.75  # How alike a word and a name must be for the one to pass as a slip for the other.


@settings
class Pretrained:
    """A model in a folder or on the Hub. For `replace-eval`, no path means the one that the programs were made for."""

    path: str | None = None
    revision: str | None = None
    bos: Literal["auto", "always", "never"] = "auto"
    dtype: Literal["float32", "bfloat16"] = "float32"
    lora_alpha: float | None = None  # For LoRA weights that were saved without their adapter_config.json.
    ignore_custom_code: bool = False  # Whether transformers' class may stand in for the code that `auto_map` names.


@settings
class InMemory(Pretrained):
    """A transformers model and its tokenizer that are loaded already. `path` is where they say they came from."""

    parts: tuple[Any, Any] = field(repr=False)


# A model is given as settings, a name from `w2c list`, a folder, a Hub id, or a transformers model and its tokenizer.
ModelArgument = Pretrained | str | Path | tuple[Any, Any]


def model_source(given: ModelArgument) -> Pretrained:
    """Return the settings that a `model` argument of the Python interface stands for."""
    if isinstance(given, tuple):
        network, tokenizer = given
        if not (hasattr(network, "get_input_embeddings") and hasattr(tokenizer, "all_special_ids")):
            raise UserError("A model in memory is a pair: a transformers model, and then its tokenizer.")
        dtype: Any = "bfloat16" if str(network.dtype) == "torch.bfloat16" else "float32"
        return InMemory(path=network.name_or_path or type(network).__name__, dtype=dtype, parts=given)
    if hasattr(given, "get_input_embeddings"):
        raise UserError("A model in memory needs its tokenizer too, as in model=(model, tokenizer).")
    if isinstance(given, Path) or (isinstance(given, str) and given not in names("model") and _is_place(given)):
        return Pretrained(path=str(given))
    source: Pretrained = resolve("model", given, Pretrained)
    return source


def _is_place(text: str) -> bool:
    """Return whether `text` is a folder or a Hub id. A bare word close to a name from `w2c list` counts as a typo."""
    return "/" in text or Path(text).is_dir() or not get_close_matches(text, names("model"), cutoff=_SLIP)
