"""Hardens one seed of a population: every choice goes to its argmax, and the weights to the data's own units.

This ends the annealing of arXiv 2601.05770, and gives the discrete network from which a program is extracted.
"""

from dataclasses import dataclass

import numpy as np
import torch

from w2c.discrete.network.graph import upstream
from w2c.discrete.network.modules import ContentHead, Curve, Module, OffsetHead, SubMLP
from w2c.discrete.train.batches import Batches
from w2c.discrete.train.population import KNOTS, LEAST_VARIANCE, MANY_LAYERS, ContentHeads, Layer, Population, SubMLPs
from w2c.discrete.train.space import SearchSpace

# A network of MANY_LAYERS keeps at most this many sub-MLPs for each output. Annealing needs far more, but the time
# to refit them grows with the square of their number.
MOST_SUB_MLPS = 12
IDLE = 1e-3  # It also drops a sub-MLP that explains less than this share of the outputs' variance.


@dataclass(frozen=True)
class _Column:
    """A hardened module, with the standardisation under which the soft model saw its values."""

    module: Module
    mean: float = 0.0  # The soft model saw (value - mean) / spread.
    spread: float = 1.0


def harden(population: Population, batches: Batches, seed: int) -> list[Module]:
    """Return the hardened modules of one seed that the linear head may read."""
    stream = [_Column(source, *batches.scale(source)) for source in batches.space.sources]
    for layer in population.stack:
        stream += _heads(layer, stream, batches, seed)
        if layer.sub_mlps is not None:
            stream += _sub_mlps(layer.sub_mlps, stream, batches, seed)
    readable = (column.module for column in stream if batches.space.training.allows(column.module.kind, "output"))
    columns = list(dict.fromkeys(readable))
    return without_spares(columns, batches.space) if len(population.stack) >= MANY_LAYERS else columns


def without_spares(columns: list[Module], space: SearchSpace) -> list[Module]:
    """Drop the sub-MLPs that the linear head misses least, while they are idle or too many. Nothing is rewired."""
    both = np.nan_to_num(np.column_stack([space.values(columns), space.target]), posinf=0.0, neginf=0.0)
    both = (both - both.mean(axis=0)) / np.maximum(both.std(axis=0), 1e-30)
    correlation = both.T @ both / len(both) + LEAST_VARIANCE * np.eye(both.shape[1])
    kept, idle = list(range(len(columns))), IDLE
    while mlps := [place for place, index in enumerate(kept) if columns[index].kind == "mlp"]:
        inverse, with_target = np.linalg.inv(correlation[np.ix_(kept, kept)]), correlation[kept, len(columns) :]
        head = inverse @ with_target
        idle = min(idle, 1 - np.sum(head * with_target, axis=0).mean())  # A close fit shows fainter effects.
        added_loss = np.mean(head**2, axis=1) / inverse.diagonal()
        least = min(mlps, key=added_loss.__getitem__)
        count = sum(module.kind == "mlp" for module in upstream(columns[index] for index in kept))
        if added_loss[least] > idle and count <= MOST_SUB_MLPS * len(space.whole):
            break
        del kept[least]
    return [columns[index] for index in kept]


def _array(tensor: torch.Tensor) -> np.ndarray:
    return np.nan_to_num(tensor.detach().cpu().numpy().astype(np.float64), posinf=0.0, neginf=0.0)


def _heads(layer: Layer, stream: list[_Column], batches: Batches, seed: int) -> list[_Column]:
    """Return the columns of a layer's heads, with each choice at its argmax."""
    columns = []
    for heads in layer.picking:
        for option in heads.choice.chosen(seed):
            if layer.first:
                module = batches.options[heads.kind][option]
                columns.append(_Column(module, *batches.scale(module)))
            else:
                source = stream[layer.routed["offset"][option // (layer.width - 1)]]
                head = OffsetHead((source.module,), 1 + option % (layer.width - 1))
                columns.append(_Column(head, source.mean, source.spread))
    if layer.content is not None:
        columns += _content_heads(layer.content, [stream[index] for index in layer.routed["content"]], seed)
    return columns


def _content_heads(heads: ContentHeads, routable: list[_Column], seed: int) -> list[_Column]:
    """Return the columns of the content heads, with their score curves in the data's own units."""

    def curve(column: _Column, slopes: np.ndarray) -> Curve:
        knots = column.mean + column.spread * _array(KNOTS)
        return Curve(tuple(knots.tolist()), (0.0, *np.cumsum(slopes).tolist()))

    columns = []
    picks = np.reshape(heads.choice.chosen(seed), (heads.count, -1))
    for picked, slopes, bias in zip(picks, _array(heads.slopes[seed]), _array(heads.bias[seed]).tolist(), strict=True):
        key, value, *query = (routable[index] for index in picked)
        matching = (curve(query[0], slopes[1]), curve(key, slopes[2])) if query else (None, None)
        sources = tuple(column.module for column in (key, value, *query))
        head = ContentHead(sources, curve(key, slopes[0]), tuple(bias[:-2]), bias[-2], bias[-1], *matching)
        columns.append(_Column(head, value.mean, value.spread))
    return columns


def _sub_mlps(mlps: SubMLPs, stream: list[_Column], batches: Batches, seed: int) -> list[_Column]:
    """Return the columns of a layer's sub-MLPs, with the standardisation of their inputs folded into the weights."""
    columns = []
    for index, picked in enumerate(np.reshape(mlps.choice.chosen(seed), (mlps.count, -1))):
        rows: dict[Module, np.ndarray] = {}  # A column that is picked twice is read once.
        bias = _array(mlps.bias[seed, index, :, 0])
        for place, weights in zip(picked, _array(mlps.weights[seed, index]).T, strict=True):
            source = stream[place]
            rows[source.module] = rows.get(source.module, 0.0) + weights / source.spread
            bias = bias - weights * source.mean / source.spread
        mlp = SubMLP(tuple(rows), np.stack([*rows.values(), bias]), _array(mlps.mix[seed, index, 0]))
        if mlps.standardises:
            values = batches.space.values([mlp])
            columns.append(_Column(mlp, float(values.mean()), float(np.sqrt(values.var() + LEAST_VARIANCE))))
        else:
            columns.append(_Column(mlp))
    return columns
