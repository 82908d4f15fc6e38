"""Copies a model that is in memory. A module may compute anything, so the copy is checked against its forward pass."""

import copy
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import torch
import transformers
from torch import Tensor

from w2c.models.pretrained.checkpoints import COMPILED
from w2c.models.pretrained.copying import TOLERANCE, copy_network, relative_gap, unwrapped
from w2c.models.small.architecture import ASSUMED, check_architecture
from w2c.models.small.importers.checkpoint import CONFIG_ENTRIES, Checkpoint, config_fields
from w2c.models.small.importers.hugging_face import HuggingFaceNetwork
from w2c.models.small.importers.loading import open_state_dict
from w2c.models.small.importers.saved_model import SavedModel, checked_network, probe
from w2c.models.small.network import Network
from w2c.runs.errors import UserError

NAME = "The model"
ROUNDING = 1e-5  # A smaller difference comes from single precision, so no other reading can do better.


def from_memory(model: object, device: torch.device) -> Network:
    """Return a copy of a torch module or a state dict, and leave the original as it is."""
    if isinstance(model, Mapping):
        return open_state_dict(model, device).load()
    if not isinstance(model, torch.nn.Module):
        raise UserError(
            f"A {type(model).__name__} is not a model for this command. `w2c list` shows which go with which."
        )
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        if isinstance(inner := unwrapped(model), transformers.PreTrainedModel):
            check_architecture(inner.config.to_dict() | {"architectures": [type(inner).__name__]}, NAME)
            if inner.get_output_embeddings() is None:
                raise UserError(f"{NAME} is a {type(inner).__name__}. Decompiling needs a model that predicts tokens.")
            copied = copy.deepcopy(copy_network(model)).to(device, torch.float32)
            return checked_network(HuggingFaceNetwork(copied), NAME)
        module: Any = getattr(model, COMPILED, model)
        config = _config_of(module)
        saved = SavedModel(Checkpoint(module.state_dict(), config), NAME, device, {})
        difference = _difference_from(module, device)
        difference(saved.load(saved.first_guess))  # A model that cannot be run is refused here, with the cause.
        padding = [config[key] for key in ("pad_token_id", "pad_token") if isinstance(config.get(key), int)]
        network = saved.load(saved.search(difference, ROUNDING, padding)[0])
        if not difference(network) <= TOLERANCE:
            raise UserError(
                "The model's own logits differ from those that w2c computes from its weights and its config. So it has "
                "a hook, a forward method or an option that w2c does not know, and it cannot be decompiled."
            )
    network.config = {**network.config, ASSUMED: {}}  # The comparison has confirmed what the config left open.
    return network


def _config_of(module: torch.nn.Module) -> dict[str, Any]:
    """Return the config of the module, or of the first one inside it that has a config."""
    configs = (
        config_fields({key: getattr(part, key) for key in CONFIG_ENTRIES if hasattr(part, key)})
        for part in module.modules()
    )
    return next(filter(None, configs), {})


def _difference_from(module: Any, device: torch.device) -> Callable[[Network], float]:
    """Return a function that gives the largest difference of a network's logits from the module's, as a share.

    The module runs as a copy in single precision.
    """

    @cache
    def twin() -> torch.nn.Module:
        own = copy.deepcopy(module)
        for part in own.modules():
            if hasattr(getattr(part, "cfg", None), "dtype"):  # TransformerLens casts its activations to this.
                part.cfg.dtype = torch.float32
        return torch.nn.Module.to(own, device, torch.float32).eval()  # TransformerLens gives `to` other arguments.

    returned: dict[int, Tensor] = {}

    def own_logits(ids: Tensor) -> Tensor:
        if (length := ids.shape[1]) not in returned:
            try:
                output = twin()(ids)
                output = output[0] if isinstance(output, tuple | list) else output
                logits = output["logits"] if isinstance(output, Mapping) else getattr(output, "logits", output)
                returned[length] = logits.reshape(len(ids), -1, logits.shape[-1])
            except Exception as error:  # The user's forward method may raise anything.
                raise UserError(
                    f"{NAME} cannot be checked, since a copy of it does not give logits for a batch of token ids: "
                    f"{error!r:.300}. Pass its state_dict() to decompile the weights unchecked."
                ) from error
        return returned[length]

    def difference(network: Network) -> float:
        tokens = probe(network)
        full = tokens.ids.shape[1]
        # nanoGPT returns logits for the last token only, so shorter inputs must show the other positions.
        lengths = {full} if own_logits(tokens.ids).shape[1] == full else {min(2, full), (full + 1) // 2, full}
        worst = 0.0
        for length in lengths:
            batch = type(tokens)(*(token[:, :length] for token in tokens))
            own = own_logits(batch.ids)
            ours = network.logits(batch, batch.positions)[:, -own.shape[1] :]
            if own.shape != ours.shape or not own.isfinite().all() or not ours.isfinite().all():
                return float("inf")
            worst = max(worst, relative_gap(ours, own))
        return worst

    return difference
