"""Gives the embeddings, each head and each MLP a block of the residual stream, just wide enough for what is read."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from w2c.compile.lowering.factors import factorise
from w2c.compile.lowering.wiring import ONE, Signal, WiredHead, Wiring, times_matrix


@dataclass(frozen=True, eq=False)
class StreamBlock:
    """Some dimensions of the stream, to which `features @ basis` is written."""

    features: Sequence[int]
    basis: np.ndarray
    dimensions: slice


@dataclass(frozen=True, eq=False)
class PlacedHead:
    """A head that computes just the values that its block holds."""

    head: WiredHead
    values: Sequence[Signal]
    block: StreamBlock


@dataclass
class PlacedLayer:
    """One layer of the compiled model: its heads, and the block that its MLP writes, if any."""

    heads: list[PlacedHead] = field(default_factory=list)
    mlp: StreamBlock | None = None


class Layout:
    """The layers of a wiring, without what the logits do not depend on.

    It works back from the logits, since what a block must hold is known once all its readers are.
    """

    def __init__(self, wiring: Wiring, logits: Sequence[Signal]) -> None:
        self.width = 0
        self._readers: dict[int, dict[Signal, float]] = defaultdict(dict)  # The weight of each feature in each reader.
        self._weights: dict[Signal, list[tuple[slice, np.ndarray]]] = defaultdict(list)
        self._note(logits)
        last = max((wiring.features[feature].time for feature in self._readers), default=0)
        self.layers = [PlacedLayer() for _ in range(max(1, (last + 1) // 2))]
        for index, layer in reversed(list(enumerate(self.layers))):
            neurons = [
                one for one in wiring.neurons if wiring.features[one].time == 2 * index + 2 and self._readers[one]
            ]
            # A threshold reads its first layer steeply, and relies on an exact 0 there.
            layer.mlp = self._place(neurons, may_mix=False) if neurons else None
            self._note([wiring.neurons[neuron] for neuron in neurons])
            for head in wiring.heads:
                if wiring.features[head.outputs[0]].time == 2 * index + 1 and any(map(self._readers.get, head.outputs)):
                    block = self._place(head.outputs)
                    layer.heads.append(PlacedHead(head, values := times_matrix(head.values, block.basis), block))
                    self._note([*head.queries, *head.keys, *values])
        self.token, self.pos = (self._place([min(one.terms) for one in given]) for given in (wiring.token, wiring.pos))

    def _note(self, readers: Sequence[Signal]) -> None:
        for reader in readers:
            for feature, weight in reader.terms.items():
                self._readers[feature][reader] = weight

    def _place(self, features: Sequence[int], may_mix: bool = True) -> StreamBlock:
        """Give these features the next free block of the stream, just wide enough for what their readers take."""
        readers = list(dict.fromkeys(reader for feature in features for reader in self._readers[feature]))
        columns = {reader: column for column, reader in enumerate(readers)}
        matrix = np.zeros((len(features), len(readers)))
        for row, feature in enumerate(features):
            matrix[row, [columns[reader] for reader in self._readers[feature]]] = list(self._readers[feature].values())
        basis, weights = factorise(matrix, may_mix)
        dimensions = slice(self.width, self.width + len(weights))
        self.width = dimensions.stop
        for reader, column in zip(readers, weights.T, strict=True):
            self._weights[reader].append((dimensions, column))
        return StreamBlock(features, basis, dimensions)

    def reading(self, readers: Sequence[Signal]) -> tuple[np.ndarray, np.ndarray]:
        """Return the matrix (width, readers) and the bias that compute these signals from the stream."""
        matrix = np.zeros((self.width, len(readers)))
        for index, reader in enumerate(readers):
            for dimensions, column in self._weights[reader]:
                matrix[dimensions, index] = column
        return matrix, np.array([reader.terms.get(ONE, 0.0) for reader in readers])
