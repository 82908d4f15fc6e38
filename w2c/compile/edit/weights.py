"""The rows of weights by which a model's heads and neurons write."""

import hashlib
from collections.abc import Iterable, Mapping

import numpy as np
import torch
from torch import nn
from transformers.pytorch_utils import Conv1D

from w2c.models.pretrained.model import LanguageModel
from w2c.models.sites import NAME, parse_head, parse_neuron


def rows_of(model: LanguageModel, name: str) -> torch.Tensor:
    """Return a view of the weights (rows, width) by which a head or a neuron writes to the residual stream."""
    if not NAME.fullmatch(name):
        site = parse_neuron(name)
        return _by_input(model.neurons[site.whole])[site.index][None]
    head = parse_head(name)
    return _by_input(model.output_projection(head.layer)).unflatten(0, (model.heads_per_layer, -1))[head.number]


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
