"""Encodes the training rows for a state head, as traces with one input symbol and one answer at each step."""

import math
from dataclasses import dataclass

import numpy as np

from w2c.discrete.network.machine import symbols_of
from w2c.discrete.sizes import Size, Training
from w2c.tasks.numeric.data import Dataset

MOST_SYMBOLS = 128  # The limit on combinations of the inputs' values, which allows two decimal digits.
MOST_ANSWERS = 200  # A state head is not tried on an output with more distinct values.
MOST_TRACE_STEPS = 65_536  # Some transitions are rare, so a state head reads far more rows than other modules.


@dataclass(frozen=True, eq=False)
class Traces:
    """The training data of a state head, with its architecture and training settings."""

    size: Size
    training: Training
    levels: tuple[tuple[int, ...], ...]  # The values that each input takes.
    answer_values: np.ndarray
    symbols: np.ndarray  # [sequence, step]
    answers: np.ndarray  # [sequence, step]: places in `answer_values`, or -1 where there is none.

    @property
    def symbol_count(self) -> int:
        """The number of combinations of the inputs' levels."""
        return math.prod(map(len, self.levels))


def input_levels(data: Dataset) -> tuple[tuple[int, ...], ...] | None:
    """Return the values of each input, or None if a state head cannot read the data.

    It can if there is one output, and every column holds words or a few integers.
    """
    train = data.long_train or data.train
    inputs = train.inputs[np.arange(train.inputs.shape[1]) < train.lengths[:, None]]
    answers = train.outputs[train.scored]
    if data.flow or len(data.output_names) > 1 or not data.input_names or np.any(inputs % 1) or np.any(answers % 1):
        return None
    levels = tuple(
        tuple(data.words.codes[word] for word in data.words.of_input(index)) or tuple(map(int, np.unique(column)))
        for index, column in enumerate(inputs.T)
    )
    return levels if math.prod(map(len, levels)) <= MOST_SYMBOLS and len(np.unique(answers)) <= MOST_ANSWERS else None


def traces_of(data: Dataset, size: Size, training: Training) -> Traces | None:
    """Return the training traces, or None if a state head cannot read the data."""
    if (levels := input_levels(data)) is None:
        return None
    train = data.long_train or data.train
    outputs, scored = train.outputs[..., 0], train.scored[..., 0]
    values = np.unique(outputs[scored])
    symbols = symbols_of(levels, list(np.moveaxis(train.inputs, -1, 0))).clip(0)
    return Traces(size, training, levels, values, symbols, np.where(scored, np.searchsorted(values, outputs), -1))
