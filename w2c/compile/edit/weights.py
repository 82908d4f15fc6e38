"""The rows of weights by which a model's heads and neurons write."""

import hashlib
from collections.abc import Iterable, Mapping

import numpy as np
import torch
from torch import nn
from transformers.pytorch_utils import Conv1D

from w2c.models.patching import hook_input
from w2c.models.pretrained.batches import padded
from w2c.models.pretrained.model import LanguageModel
from w2c.models.sites import NAME, Site, parse_head, parse_neuron
from w2c.runs.errors import UserError


def rows_of(model: LanguageModel, name: str) -> torch.Tensor:
    """Return a view of the weights (rows, width) by which a head or a neuron writes to the residual stream."""
    if not NAME.fullmatch(name):
        site = parse_neuron(name)
        return _by_input(model.neurons[site.whole])[site.index][None]
    head = parse_head(name)
    return _by_input(_output_projection(model, head.layer)).unflatten(0, (model.heads_per_layer, -1))[head.number]


def copy_rows(model: LanguageModel, names: Iterable[str]) -> dict[str, np.ndarray]:
    """Return the rows of these heads and neurons as they now stand."""
    return {name: rows_of(model, name).float().cpu().numpy().copy() for name in names}


def exchange_rows(model: LanguageModel, rows: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Put `rows` into the model, and return those that were there. Doing it twice changes nothing."""
    replaced = copy_rows(model, rows)
    for name, values in rows.items():
        own = rows_of(model, name)
        own.copy_(torch.from_numpy(values).reshape(own.shape))
    return replaced


def weights_hash(model: LanguageModel) -> str:
    """Return a hash of every weight. The model's own fingerprint samples them, and could miss a row."""
    digest = hashlib.sha256()
    for _, weight in sorted(model.network.named_parameters()):
        digest.update(weight.detach().float().cpu().contiguous().numpy().data)
    return digest.hexdigest()


def _by_input(layer: nn.Module) -> torch.Tensor:
    """Return a view of a linear layer's weights with a row for each input."""
    assert isinstance(layer, nn.Linear | Conv1D)
    return layer.weight.data if isinstance(layer, Conv1D) else layer.weight.data.T


def _output_projection(model: LanguageModel, layer: int) -> nn.Module:
    """Return the linear layer that reads the outputs of a layer's heads, side by side."""
    site, batch = Site("head", layer), padded([model.tokenizer.encode("Anna gave Tom")], causal=True)
    inputs: list[torch.Tensor] = []

    def keep(values: torch.Tensor) -> torch.Tensor:
        inputs.append(values)
        return values

    for module in model.blocks[layer].modules():
        if isinstance(module, nn.Linear | Conv1D):
            inputs.clear()
            with hook_input(module, keep):
                heads = model.run(batch, record=[site]).activations[site].transpose(1, 2).flatten(2)
            if inputs and inputs[0].shape == heads.shape and inputs[0].equal(heads):
                return module
    raise UserError(f"No linear layer of {model.name} reads its heads' outputs directly, so they cannot be scaled.")
