"""Loading a `Network` from a folder, a Hub id, a file or a state dict."""

import pickle
from collections.abc import Mapping
from pathlib import Path

import safetensors.torch
import torch

from w2c.models.pretrained.source import Pretrained
from w2c.models.small.architecture import (
    ASSUMED,
    FAMILY_KEYS,
    LENS,
    NOTES,
    check_architecture,
    config_changes,
    is_checkpoint_file,
    read_config,
)
from w2c.models.small.importers.checkpoint import not_plain_data, read_checkpoint, unpack
from w2c.models.small.importers.hugging_face import load_pretrained
from w2c.models.small.importers.lens_network import LensNetwork
from w2c.models.small.importers.saved_model import Reading, SavedModel, checked_network, overruled, probe
from w2c.models.small.network import Network
from w2c.models.small.options import WEIGHTS
from w2c.runs.errors import UserError
from w2c.runs.store import damaged, is_finished


def open_file(path: Path, device: torch.device, options: Reading) -> SavedModel:
    """Return the model in a checkpoint file, with the `model.` options that the user has given."""
    return SavedModel(read_checkpoint(path), str(path), device, options)


def open_state_dict(saved: object, device: torch.device, options: Reading | None = None) -> SavedModel:
    """Return the model in a state dict, or in a dictionary that holds one."""
    return SavedModel(unpack(saved, "The model"), "The model", device, options or {})


def load_network(location: str | Path, device: torch.device, options: Reading | None = None) -> Network:
    """Return the model at a folder, a Hub id or a file, or refuse one that cannot be decompiled.

    Args:
        location: Where the model is. A run directory is a model folder too.
        device: Where to put the weights.
        options: The `model.` options that the user has given. What a file leaves open gets its usual value.
    """
    path, options = Path(location), options or {}
    if is_checkpoint_file(path):
        return open_file(path, device, options).load()
    name = str(path.parent if path.is_file() else location)
    source = Pretrained(path=name, revision=options.get("revision"), lora_alpha=options.get("lora_alpha"))
    config = read_config(name, source.revision)
    changes = config_changes(options, config)
    check_architecture(config | changes, name)
    if config["model_type"] == LENS:
        try:
            weights = safetensors.torch.load_file(Path(name) / WEIGHTS, device=str(device))
            network = checked_network(LensNetwork(config | changes, weights), name)
        except (safetensors.SafetensorError, OSError, KeyError, RuntimeError, TypeError, ValueError) as error:
            raise damaged(Path(name) / WEIGHTS, f"{error!r}") from error
    else:
        try:
            network = checked_network(load_pretrained(source, changes, device), name)
        except UserError as error:
            if isinstance(error.__cause__, pickle.UnpicklingError):
                raise not_plain_data(f"The pytorch_model.bin of {name}", error.__cause__) from error
            raise
    assumed = config.get(ASSUMED, {})
    said = {
        option: config[entry]
        for option in options.keys() - assumed.keys()
        for entry in config_changes({option: options[option]}, config)
        if entry in config and config[entry] != changes[entry]
    }
    record = {
        ASSUMED: {option: value for option, value in assumed.items() if option not in options},
        NOTES: [*config.get(NOTES, ()), *overruled(said, options)],
    }
    if assumed or record[NOTES]:
        network.config = {**network.config, **record}
    return network


def check_unchanged(model: str | SavedModel | Network, run: Path, options: Reading, device: torch.device) -> None:
    """Refuse a model that differs from the copy in the run that `checkpoint=` names, since either could be meant."""
    stored = load_network(run, device)
    name = model if isinstance(model, str) else "The model"
    if isinstance(model, str) and is_checkpoint_file(Path(model)):
        heads = stored.config[FAMILY_KEYS[stored.config["model_type"]].heads]
        model = open_file(Path(model), device, {**options, "heads": heads})
    if isinstance(model, SavedModel):
        model = model.load({key: value for key, value in stored.config.get(ASSUMED, {}).items() if key in model.open})
    elif isinstance(model, str):
        model = load_network(model, device, options)
    same = _same_weights(model.weights, stored.weights)
    # Only a file that a finished run has read is read anew. Elsewhere the copy is used, so its config must fit too.
    if same and not (is_finished(run) and is_checkpoint_file(Path(name))):
        stored, tokens = load_network(run, device, options), probe(stored)
        now, then = (network.logits(tokens, tokens.positions) for network in (model, stored))
        same = torch.allclose(now, then, rtol=1e-4, atol=1e-4)
    if not same:
        raise UserError(
            f"{name} has changed since the run in {run} read it. Leave out checkpoint= to decompile it as it is now, "
            f"or start a new run with model.path={run} for the model of that run."
        )


def _same_weights(first: Mapping[str, torch.Tensor], second: Mapping[str, torch.Tensor]) -> bool:
    """Compare learnt weights. A reading may add rotary tables and biases of 0, which do not count."""
    keys = [key for key in first.keys() | second.keys() if "rotary_" not in key]
    return all(
        first[key].equal(second[key]) if key in first and key in second else not {**first, **second}[key].any()
        for key in keys
    )
