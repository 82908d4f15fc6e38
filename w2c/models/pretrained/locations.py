"""Finding the files of a Hugging Face model, in a folder or on the Hub. This module does not import torch."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from w2c.models.messages import cause, damaged_file
from w2c.models.pretrained.source import Pretrained
from w2c.runs.errors import UserError

CONFIG, ADAPTER_CONFIG = "config.json", "adapter_config.json"


def find_file(source: Pretrained, name: str) -> Path | None:
    """Return the model's file of this name, downloaded if need be, or None if the model has no such file."""
    if (folder := Path(str(source.path))).is_dir():
        return folder / name if (folder / name).is_file() else None
    from huggingface_hub import _CACHED_NO_EXIST, hf_hub_download, try_to_load_from_cache
    from huggingface_hub.errors import EntryNotFoundError

    try:
        # The config is always asked for, and first. That tells the cache which commit the revision stands for.
        if (
            name != CONFIG
            and try_to_load_from_cache(str(source.path), name, revision=source.revision) is _CACHED_NO_EXIST
        ):
            return None
        return Path(hf_hub_download(str(source.path), name, revision=source.revision))
    except EntryNotFoundError:
        return None
    except Exception as error:  # The Hub's client has no common base class for network, access and name errors.
        missing = f"The model {source.path} is not a folder, and cannot be fetched from the Hub"
        raise UserError(f"{missing}: {cause(error)}") from error


def read_settings(source: Pretrained, name: str) -> dict[str, Any] | None:
    """Return the content of one of the model's JSON files, or None if the model has no such file."""
    if (file := find_file(source, name)) is None:
        return None
    try:
        content = json.loads(file.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise damaged_file(file, error) from None
    if not isinstance(content, dict):
        raise UserError(f"{file} is not a model's config.")
    return content


def find_base(source: Pretrained) -> Pretrained:
    """Return where the model's config and weights are: `source` itself, unless it holds only an adapter."""
    if find_file(source, CONFIG):
        return source
    if (adapter := read_settings(source, ADAPTER_CONFIG)) is None:
        if Path(str(source.path)).is_dir():
            raise UserError(f"The model folder {source.path} has no {CONFIG}.")
        raise UserError(f"The model {source.path} is not a folder, and cannot be fetched from the Hub.")
    name = str(adapter.get("base_model_name_or_path") or "")
    advice = f"Set base_model_name_or_path in its {ADAPTER_CONFIG} to the base model's full path or Hub id."
    # The path was relative to where the adapter was trained, which is here or else some folder around the adapter.
    starts = [Path(), *([folder, *folder.parents] if (folder := Path(str(source.path)).resolve()).is_dir() else [])]
    folders = sorted({one for start in starts if ((one := (start / name).resolve()) / CONFIG).is_file()})
    if not name or len(folders) > 1:
        choices = " or ".join(map(str, folders)) if name else "any model"
        raise UserError(f"{source.path} is a LoRA adapter, and its base could be {choices}. {advice}")
    base = Pretrained(path=str(folders[0])) if folders else Pretrained(path=name, revision=adapter.get("revision"))
    with suppress(UserError):
        if find_file(base, CONFIG):
            return base
    raise UserError(f"{source.path} is a LoRA adapter, and its base model {name} is not here or on the Hub. {advice}")


def read_model_config(source: Pretrained) -> dict[str, Any]:
    """Return the model's config.json, or that of its base model if `source` holds only an adapter."""
    return read_settings(find_base(source), CONFIG) or {}
