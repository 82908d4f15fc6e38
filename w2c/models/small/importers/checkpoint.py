"""Opening a checkpoint file safely, and finding the weights and the config among all that it holds."""

import json
import pickle
import re
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from w2c.models.messages import cause, listed
from w2c.models.small.architecture import read_config
from w2c.models.small.options import MODEL_CONFIG
from w2c.runs.errors import UserError

MAX_FILE_BYTES = 2 << 30  # A model at every limit, with its optimiser's state, is under a third of this.
WEIGHT_ENTRIES = ("model", "state_dict", "model_state_dict")  # Where training scripts put the weights.
# Where they put the config. If two entries disagree, the later one is nearer to the model, and counts.
CONFIG_ENTRIES = ("args", "hparams", "hyper_parameters", "config", "cfg", "model_cfg", "model_config", "model_args")
_TRAINING_STATE = re.compile(r"opt($|_|im)|sched|scaler|rng|random|callbacks|loops", re.IGNORECASE)


@dataclass(frozen=True)
class Checkpoint:
    """A state dict, the config fields that were saved with it, and what the user should know of the rest."""

    weights: Mapping[str, Tensor]
    config: Mapping[str, Any]
    notes: tuple[str, ...] = ()


class _PickledConfig:
    """Takes the fields of a pickled config object, so that the object's own class is never imported or run."""


def _numpy_scalar(dtype: np.dtype, data: bytes) -> object:
    """Rebuild a pickled NumPy number. Unlike NumPy's own function for this, it cannot make an object."""
    return np.frombuffer(data, dtype).item()


def read_checkpoint(path: Path) -> Checkpoint:
    """Read a `.safetensors` file or one written by `torch.save`, without running any code from it."""
    if path.stat().st_size > MAX_FILE_BYTES:
        raise UserError(f"{path} is larger than {MAX_FILE_BYTES >> 30} GB, so its model is too large to decompile.")
    try:
        saved = _read_safetensors(path) if path.suffix == ".safetensors" else _unpickle(path)
    except pickle.UnpicklingError as error:
        raise not_plain_data(path, error) from error
    except Exception as error:  # A damaged archive fails in many ways, which have no common base class.
        raise UserError(f"{path} cannot be read as weights: {cause(repr(error))}") from error
    found = unpack(saved, str(path))
    with suppress(UserError):  # Most files have no config beside them.
        # TransformerLens models are published with such a file. One of another width belongs to another model.
        beside = read_config(str(path.parent.resolve()))
        width = beside.get("d_model", beside.get("n_embd"))
        if any(
            width in tensor.shape[-1:] for key, tensor in found.weights.items() if re.search("W_pos|wpe|pos_emb", key)
        ):
            note = f"The {MODEL_CONFIG} beside the file was read as the model's config."
            return Checkpoint(found.weights, beside | dict(found.config), (*found.notes, note))
    return found


def _read_safetensors(path: Path) -> dict[str, Any]:
    with safetensors.safe_open(path, "pt") as file:
        config = json.loads((file.metadata() or {}).get("config", "{}"))
    return {"model": safetensors.torch.load_file(path), "config": config}


def _unpickle(path: Path) -> object:
    named = torch.serialization.get_unsafe_globals_in_checkpoint(path) if zipfile.is_zipfile(path) else []
    allowed: list[Any] = [np.dtype, *(type(np.dtype(code)) for code in "?ilefd")]
    allowed += [(_numpy_scalar, f"numpy.{core}.multiarray.scalar") for core in ("core", "_core")]
    allowed += [(_PickledConfig, name) for name in named if name.endswith(("Config", "Namespace"))]
    with torch.serialization.safe_globals(allowed):
        return torch.load(path, weights_only=True, map_location="cpu")


def not_plain_data(path: str | Path, error: pickle.UnpicklingError) -> UserError:
    """Return the refusal that replaces torch's own message, which advises running the file."""
    found = re.search(r"GLOBAL ([\w.]+)", str(error))
    return UserError(
        f"{path} is not a file of tensors and plain data{f': it holds a {found[1]}' if found else ''}. So it is not "
        "loaded. Save the weights alone, with torch.save(model.state_dict(), FILE)."
    )


def unpack(saved: object, name: str) -> Checkpoint:
    """Split a state dict, or a dictionary that holds one, into weights and config. No other weights may be in it."""
    if not isinstance(saved, Mapping) or not saved:
        raise UserError(f"{name} holds no state dict.")
    if _is_state_dict(saved):
        return Checkpoint(saved, {})
    entries = [key for key, value in saved.items() if _is_state_dict(value)]
    entry = next((key for key in WEIGHT_ENTRIES if key in entries), entries[0] if len(entries) == 1 else None)
    if entry is None:
        raise UserError(
            f"{name} holds no state dict, or several and none under {' or '.join(WEIGHT_ENTRIES)}. These keys were not "
            f"understood: {listed([str(key) for key, value in saved.items() if not isinstance(value, Tensor)])}."
        )
    rest = {str(key): value for key, value in saved.items() if key != entry and not _TRAINING_STATE.match(str(key))}
    others = [(path, tensor) for path, tensor in _tensors(rest) if tensor.ndim and tensor.is_floating_point()]
    if matrices := [".".join(path) for path, tensor in others if tensor.ndim > 1 and path[-1] not in saved[entry]]:
        raise unused_tensors(name, matrices)
    unread = list(dict.fromkeys(path[0] for path, _ in others))
    note = f"The weights under `{entry}` were read, and not the tensors under {listed(unread)}."
    return Checkpoint(saved[entry], config_fields(saved), (note,) if unread else ())


def _is_state_dict(value: object) -> bool:
    return isinstance(value, Mapping) and bool(value) and all(isinstance(item, Tensor) for item in value.values())


def _tensors(value: object, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Tensor]]:
    if isinstance(value, Tensor):
        yield path, value
    elif isinstance(value, Mapping | list | tuple):
        for key, inner in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _tensors(inner, (*path, str(key)))


def config_fields(holder: object) -> dict[str, Any]:
    """Return the fields of a dictionary or a config object, together with those of the configs inside it."""
    if isinstance(holder, str):
        with suppress(ValueError):
            holder = json.loads(holder)
    own = dict(holder) if isinstance(holder, Mapping) else dict(getattr(holder, "__dict__", {}))
    fields = {str(key): value.item() if isinstance(value, np.generic) else value for key, value in own.items()}
    for entry in ("model", *CONFIG_ENTRIES):
        if entry in own and not _is_state_dict(own[entry]) and not isinstance(own[entry], torch.nn.Module):
            fields |= config_fields(own[entry])
    return fields


def unused_tensors(name: str, keys: list[str]) -> UserError:
    """Return the refusal of a model that has tensors which w2c's forward pass would leave out."""
    if adapters := [key for key in keys if "lora" in key.lower()]:
        return UserError(
            f"{name} has LoRA weights that are not merged: {listed(adapters)}. Merge them into the model, as "
            "peft's merge_and_unload() does, and give the result."
        )
    return UserError(
        f"{name} has tensors that w2c would not use: {listed(keys)}. If they are no part of the forward pass, save "
        "the model's weights without them."
    )
