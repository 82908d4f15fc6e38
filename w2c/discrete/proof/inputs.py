"""The inputs that a proof covers: at each step, any combination of the values that each input has in training."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from w2c.discrete.network.graph import HardNetwork
from w2c.expr.words import Vocabulary
from w2c.tasks.numeric.data import Dataset

# If an input has at most this many values, each this often, then those in the gaps between them are taken not to occur.
FEW_VALUES, WELL_SEEN = 16, 5
GRID = 1000  # The range of a real input is cut into this many parts.
MOST_LISTED = 8  # A sentence lists at most this many values, or inputs.
MOST_SYMBOLS = 1024  # The search for counterexamples is given at most this many different steps.


@dataclass(frozen=True)
class CoveredInputs:
    """The values that each input may take, in rising order. An input of words takes their codes."""

    names: tuple[str, ...]
    levels: tuple[Sequence[float], ...]
    words: Vocabulary

    @classmethod
    def of(cls, data: Dataset, network: HardNetwork) -> "CoveredInputs":
        """Return the inputs of the training split. An input of real numbers is given a grid over its range."""
        train = data.long_train or data.train
        steps = train.inputs[np.arange(train.inputs.shape[1]) < train.lengths[:, None]]
        levels: list[Sequence[float]] = []
        for index, column in enumerate(steps.T):
            values, counts = np.unique(column, return_counts=True)
            listed = bool(network.machines) or (len(values) <= FEW_VALUES and counts.min() >= WELL_SEEN)
            if words := data.words.of_input(index):
                levels.append(sorted(data.words.codes[word] for word in words))
            elif np.any(values % 1) or np.abs(values).max() >= 2**53:
                levels.append((values if listed else np.linspace(values[0], values[-1], GRID + 1)).tolist())
            elif listed and len(values) <= np.ptp(values):
                levels.append(values.astype(int).tolist())
            else:
                levels.append(range(int(values[0]), int(values[-1]) + 1))
        return cls(data.input_names, tuple(levels), data.words)

    @property
    def are_whole(self) -> bool:
        """Whether every input is a whole number or a word."""
        return all(isinstance(own[0], int) for own in self.levels)

    @property
    def count(self) -> int:
        """The number of different steps."""
        return math.prod(map(len, self.levels))

    def every_step(self) -> np.ndarray:
        """Return all the different steps, [step, input]."""
        return np.array(list(product(*self.levels)), dtype=float)

    def draw(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """Return random steps [step, input], in which an input is often at an end of its range."""
        steps = np.zeros((count, len(self.levels)))
        for index, own in enumerate(self.levels):
            ends = rng.choice([0, len(own) - 1], count)
            steps[:, index] = [
                own[i] for i in np.where(rng.random(count) < 0.25, ends, rng.integers(len(own), size=count))
            ]
        return steps

    def symbols(self, rng: np.random.Generator) -> list[tuple[float, ...]]:
        """Return all the different steps, or a sample with both extremes if they are many. Small ones come first."""
        steps = self.every_step() if self.count <= MOST_SYMBOLS else self.draw(rng, MOST_SYMBOLS)
        found = {*map(tuple, steps.tolist()), *(tuple(float(own[end]) for own in self.levels) for end in (0, -1))}
        return sorted(found, key=lambda step: (sum(map(abs, step)), step))

    def __str__(self) -> str:
        if len(self.names) > MOST_LISTED:
            return "every input among its values in training"
        return " and ".join(map(self._described, range(len(self.names)))) or "no input"

    def _described(self, index: int) -> str:
        name, own = self.names[index], self.levels[index]
        if self.words.of_input(index):
            return f"{name} among its {len(own):,} words"
        if isinstance(own, range):
            return f"{name} from {own[0]} to {own[-1]}"
        return f"{name} among {list(own) if len(own) <= MOST_LISTED else f'its {len(own):,} values in training'}"
