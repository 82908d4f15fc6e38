"""Standardises the columns of a search space as tensors, and draws random training batches from their rows."""

from collections.abc import Sequence

import numpy as np
import torch

from w2c.discrete.network.modules import Module, OffsetHead, complexity
from w2c.discrete.sizes import Kind
from w2c.discrete.train.population import DEEP_REACH, StreamLayout, TrainingBatch
from w2c.discrete.train.space import SearchSpace

ROWS = 192  # A batch has several rows for each column that the linear head is solved for.
DEEP_WINDOW = 24  # Heads in later layers need windows of this many consecutive steps.
PICKING_KINDS: tuple[Kind, ...] = ("offset", "sum", "count", "register", "smooth")
PRIOR_STRENGTH = 1.5  # How far the initial logits, whose noise is 1, are tilted towards simple columns.


class Batches:
    """Holds the columns of a search space on a device, and draws training batches from them."""

    def __init__(self, space: SearchSpace, device: torch.device) -> None:
        self.space, self.device = space, device
        self.options = {
            kind: modules for kind in PICKING_KINDS if (modules := [m for m in space.options if m.kind == kind])
        }
        self.length = space.scored.shape[1]
        self.steps = min(self.length, DEEP_WINDOW) if space.size.deep_heads and space.size.layers > 1 else 1
        self._scales: dict[Module, tuple[float, float]] = {}
        self._rows = torch.from_numpy(np.flatnonzero(space.scored))
        self._scored = torch.from_numpy(space.scored.ravel()).float().to(device)
        self._sources = self._matrix(space.sources)
        self._options = {kind: self._matrix(modules) for kind, modules in self.options.items()}
        self._past = None
        if space.size.content_heads:
            inputs = [source for source in space.sources if source.kind == "input"]
            lags = [OffsetHead((source,), offset) for source in inputs for offset in range(space.reach + 1)]
            self._past = self._matrix(lags).unflatten(1, (len(inputs), -1))
        target = (space.stream.outputs - space.target.mean(axis=0)) / np.maximum(space.target.std(axis=0), 1e-30)
        self._target = self._tensor(target)

    def scale(self, module: Module) -> tuple[float, float]:
        """Return the mean and standard deviation that standardise a column. A lag shares those of its source."""
        if isinstance(module, OffsetHead):
            return self.scale(module.sources[0])
        if module not in self._scales:
            values = self.space.stream[module][self.space.scored]
            self._scales[module] = float(values.mean()), float(values.std()) or 1.0
        return self._scales[module]

    def layout(self) -> StreamLayout:
        """Return the description of these columns from which a population is built."""
        return StreamLayout(
            sources=tuple(source.kind for source in self.space.sources),
            zeros=tuple(-mean / spread for mean, spread in map(self.scale, self.space.sources)),
            priors={
                kind: -PRIOR_STRENGTH * torch.tensor([complexity(m) for m in ms]) for kind, ms in self.options.items()
            },
            reach=self.space.reach,
            outputs=len(self.space.whole),
        )

    def draw(self, generator: torch.Generator) -> TrainingBatch:
        """Return a batch of random rows that count in the loss."""
        rows = self._rows[torch.randint(len(self._rows), (ROWS // self.steps,), generator=generator)]
        # Each window ends at a scored row, or starts with its sequence.
        start = rows - (rows % self.length).clamp_max(self.steps - 1)
        inside = torch.arange(self.steps)
        rows = (start[:, None] + inside).flatten().to(self.device)
        weight = self._scored[rows]
        if self.steps > 1:
            # In a window from the middle, the first steps cannot see what lies before them.
            seen = (inside >= DEEP_REACH) | (start % self.length == 0)[:, None]
            weight = weight * seen.flatten().to(self.device)
        return TrainingBatch(
            sources=self._sources[rows],
            options={kind: matrix[rows] for kind, matrix in self._options.items()},
            past=None if self._past is None else self._past[rows],
            step=rows % self.length,
            target=self._target[rows],
            weight=weight / weight.sum(),
            steps=self.steps,
        )

    def _matrix(self, modules: Sequence[Module]) -> torch.Tensor:
        columns = [(self.space.stream[module] - self.scale(module)[0]) / self.scale(module)[1] for module in modules]
        return self._tensor(np.stack(columns, axis=-1, dtype=np.float32))

    def _tensor(self, values: np.ndarray) -> torch.Tensor:
        flat = np.nan_to_num(values.reshape(-1, values.shape[-1])).clip(-1e4, 1e4)
        return torch.from_numpy(flat).float().to(self.device)
