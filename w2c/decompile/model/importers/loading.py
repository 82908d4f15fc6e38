"""From a folder, a Hub id, a file or a model in memory to a `Network`."""

import copy
import pickle
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from w2c.decompile.model.architecture import (
    LENS,
    NOTHING_UNSAID,
    WRAPPER_PREFIX,
    Unsaid,
    check_architecture,
    read_config,
)
from w2c.decompile.model.batching import TokenBatch
from w2c.decompile.model.importers.hugging_face import copy_pretrained, is_hugging_face, load_pretrained
from w2c.decompile.model.importers.nanogpt import nanogpt_config, nanogpt_network, understands_nanogpt
from w2c.decompile.model.importers.transformer_lens import (
    LensNetwork,
    in_todays_layout,
    lens_config,
    lens_masks,
    lens_settings,
    understands_lens,
)
from w2c.decompile.model.network import Network
from w2c.decompile.record import WEIGHTS
from w2c.lm.source import Pretrained
from w2c.runs.errors import UserError
from w2c.runs.store import damaged

SHOWN_KEYS = 8
MAX_FILE_BYTES = 2 << 30  # A model at every limit, with its optimiser's state, is under a third of this.
TOLERANCE = 1e-3  # A model in memory must give its logits to within this share of the largest.
WEIGHT_ENTRIES = ("model", "state_dict", "model_state_dict")  # Where training scripts put the weights.


def load_network(location: str | Path, device: torch.device, unsaid: Unsaid = NOTHING_UNSAID) -> Network:
    """The model at a folder, a Hub id or a file. Refuses one that cannot be decompiled, or has infinite weights."""
    name = str(location)
    if Path(location).is_file():
        return from_state(_read_file(Path(location)), name, device, unsaid)
    config = read_config(name, unsaid.revision)
    changes = unsaid.changes(config)
    check_architecture(config | changes, name)
    if config["model_type"] != LENS:
        try:
            source = Pretrained(path=name, revision=unsaid.revision, lora_alpha=unsaid.lora_alpha)
            return _finite(load_pretrained(source, changes, device), name)
        except UserError as error:
            if isinstance(error.__cause__, pickle.UnpicklingError):
                raise _not_plain_data(f"The pytorch_model.bin of {name}", error.__cause__) from error
            raise
    try:
        weights = safetensors.torch.load_file(Path(location) / WEIGHTS, device=str(device))
        return _runnable(LensNetwork(config | changes, weights), name)
    except (safetensors.SafetensorError, OSError, KeyError, RuntimeError, TypeError, ValueError) as error:
        raise damaged(Path(location) / WEIGHTS, f"{error!r}") from error


def from_memory(model: object, device: torch.device) -> Network:
    """A copy of a Hugging Face model, of a `HookedTransformer` or nanoGPT's `GPT`, or of a state dict."""
    model, name = getattr(model, "_orig_mod", model), "The model"
    if is_hugging_face(model):
        return _finite(copy_pretrained(model, device), name)
    if isinstance(model, Mapping):
        return from_state(model, name, device)
    if not isinstance(model, torch.nn.Module):
        raise UserError(
            f"A {type(model).__name__} is not a model for this command. `w2c list` shows which go with which."
        )
    saved = {
        "model": model.state_dict(),
        "model_args": {"n_head": getattr(getattr(model, "config", None), "n_head", None)},
    }
    network = from_state(saved, name, device, settings=lens_settings(model.cfg) if hasattr(model, "cfg") else {})
    _check_against(copy.deepcopy(model).to(device, torch.float32).eval(), network)
    return network


def from_state(
    saved: object,
    name: str,
    device: torch.device,
    unsaid: Unsaid = NOTHING_UNSAID,
    settings: Mapping[str, Any] | None = None,
) -> Network:
    """The model in a state dict, or in a checkpoint that holds one. Its keys tell its layout."""
    weights = _weights(saved, name, device)
    understands = max((understands_lens, understands_nanogpt), key=lambda known: sum(map(known, weights)))
    if unknown := [key for key in weights if not understands(key)]:
        more = f" and {len(unknown) - SHOWN_KEYS} more" if len(unknown) > SHOWN_KEYS else ""
        raise UserError(
            f"{name} is not laid out as TransformerLens or nanoGPT saves a model, and a Hugging Face model is given "
            f"as its folder. These keys were not understood: {', '.join(unknown[:SHOWN_KEYS])}{more}."
        )
    try:
        if understands is understands_lens:
            masks, weights = lens_masks(weights), in_todays_layout(weights)
            config = lens_config(weights) | masks | dict(settings or {})
        else:
            config = nanogpt_config(weights, _nanogpt_heads(saved, name, unsaid))
        config |= unsaid.changes(config)
        check_architecture(config, name)
        is_lens = config["model_type"] == LENS
        return _runnable(LensNetwork(config, weights) if is_lens else nanogpt_network(weights, config, device), name)
    except KeyError as error:
        raise UserError(f"{name} lacks the weight {error.args[0]}.") from None
    except (RuntimeError, ValueError, IndexError) as error:
        raise UserError(f"{name} cannot be run: {' '.join(str(error).split())[:300]}.") from error


def _read_file(path: Path) -> object:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise UserError(f"{path} is larger than {MAX_FILE_BYTES >> 30} GB, so its model is too large to decompile.")
    try:
        if path.suffix == ".safetensors":
            return safetensors.torch.load_file(path)
        return torch.load(path, weights_only=True, map_location="cpu")
    except pickle.UnpicklingError as error:
        raise _not_plain_data(path, error) from error
    except Exception as error:  # A damaged archive fails in many ways, which have no common base class.
        raise UserError(f"{path} cannot be read as weights: {' '.join(repr(error).split())[:300]}") from error


def _not_plain_data(path: str | Path, error: pickle.UnpicklingError) -> UserError:
    """In place of torch's own message, which advises running the file."""
    found = re.search(r"GLOBAL ([\w.]+)", str(error))
    return UserError(
        f"{path} is not a file of tensors and plain data{f': it holds a {found[1]}' if found else ''}. So it is not "
        "loaded. Save the weights alone, with torch.save(model.state_dict(), FILE)."
    )


def _weights(saved: object, name: str, device: torch.device) -> dict[str, Tensor]:
    if isinstance(saved, Mapping):
        saved = next((saved[key] for key in WEIGHT_ENTRIES if isinstance(saved.get(key), Mapping)), saved)
    if not isinstance(saved, Mapping) or not saved:
        raise UserError(f"{name} holds no state dict.")
    if other := [str(key) for key, value in saved.items() if not isinstance(value, Tensor)]:
        raise UserError(f"{name} holds no state dict. These keys were not understood: {', '.join(other[:SHOWN_KEYS])}.")
    return {
        re.sub(WRAPPER_PREFIX, "", str(key)): value.detach().to(device, torch.float32, copy=True)
        for key, value in saved.items()
    }


def _nanogpt_heads(saved: Any, name: str, unsaid: Unsaid) -> int:
    arguments = saved.get("model_args")
    if (heads := (isinstance(arguments, Mapping) and arguments.get("n_head")) or unsaid.heads) is None:
        raise UserError(
            f"{name} has no model_args, and its shapes hide the number of heads. "
            "Give model.heads, with the file as model.path."
        )
    return heads


def _finite(network: Network, name: str) -> Network:
    if not all(weight.isfinite().all() for weight in network.weights.values()):
        raise UserError(f"{name} has weights that are not finite numbers.")
    return network


def _runnable(network: Network, name: str) -> Network:
    """Weights whose shapes do not fit each other fail here, before a run has begun."""
    tokens = _some_tokens(network)
    _finite(network, name).logits(tokens, tokens.positions)
    return network


def _some_tokens(network: Network) -> TokenBatch:
    """One input of every position, which is longer than any window."""
    shape = check_architecture(network.config, "The model")
    positions = torch.arange(shape.positions, device=network.device)[None]
    return TokenBatch(positions % shape.vocabulary, positions, torch.ones_like(positions, dtype=torch.bool))


@torch.no_grad()
def _check_against(model: torch.nn.Module, network: Network) -> None:
    """A module may compute anything from familiar weights. nanoGPT's returns its logits first, and only the last."""
    tokens = _some_tokens(network)
    returned = model(tokens.ids)
    own = returned[0] if isinstance(returned, tuple) else returned
    ours = network.logits(tokens, tokens.positions)[:, -own.shape[1] :]
    if own.shape != ours.shape or not (own - ours).abs().max() <= TOLERANCE * (1 + ours.abs().max()):
        raise UserError(
            "The model's own logits differ from those that w2c computes from its weights, so it has a hook or an "
            "option that w2c does not know, such as TransformerLens's shortformer positions or soft caps."
        )
