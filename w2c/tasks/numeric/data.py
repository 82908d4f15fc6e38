"""The form in which every numeric task hands over its data."""

from dataclasses import dataclass, field
from typing import Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from w2c.expr.words import Vocabulary
from w2c.runs.reading import FileReading


@dataclass(frozen=True, eq=False)
class Sequences:
    """A batch of sequences. Shorter ones are padded at the end: inputs with 0, outputs with NaN."""

    inputs: NDArray[np.float64]  # [sequence, step, input]
    outputs: NDArray[np.float64]  # [sequence, step, output], NaN where unknown
    lengths: NDArray[np.int64]  # [sequence]
    scored_from: NDArray[np.int64]  # [sequence]; the steps before it are context only
    places: NDArray[np.int64] | None = None  # [sequence, step]: where the user finds each row in their file

    @classmethod
    def whole(cls, inputs: NDArray[np.float64], outputs: NDArray[np.float64]) -> "Sequences":
        """Return sequences of one length, each scored from its first step."""
        count, length, _ = inputs.shape
        return cls(inputs, outputs, np.full(count, length, dtype=np.int64), np.zeros(count, dtype=np.int64))

    def __len__(self) -> int:
        return len(self.lengths)

    @property
    def scored(self) -> NDArray[np.bool_]:
        """A mask of shape [sequence, step, output], true where an output is known and is more than context."""
        steps = np.arange(self.outputs.shape[1])
        counted = (steps >= self.scored_from[:, None]) & (steps < self.lengths[:, None])
        return np.asarray(counted[:, :, None] & ~np.isnan(self.outputs))


@dataclass(frozen=True, eq=False)
class Dataset:
    """Three splits that share no scored step.

    `validation` and `test` hold one part for each length: the training length first, then a longer one if there is one.
    `generated` is true when a rule made the data, so that more can be drawn and all before the start is known to be 0.
    """

    input_names: tuple[str, ...]
    output_names: tuple[str, ...]
    train: Sequences
    validation: tuple[Sequences, ...]
    test: tuple[Sequences, ...]
    generated: bool
    notes: tuple[str, ...] = ()  # What the user should know about how their file was read.
    # Every row of a table, in unbroken series, for the verdict. By default the three splits stand for it.
    whole: tuple[Sequences, ...] = ()
    row_unit: str = "row"  # What `Sequences.places` counts.
    words: Vocabulary = field(default_factory=Vocabulary)  # Columns of words hold their codes.
    flow: bool = False  # The first input is the time, and the outputs are the state of a differential equation.
    long_train: Sequences | None = None  # More of the training split than `train` holds, once that has been cut.
    reading: FileReading = field(default_factory=FileReading)


@runtime_checkable
class NumericTask(Protocol):
    """What `train-discrete` needs of a task."""

    @property
    def name(self) -> str:
        """A label for reports."""

    def load(self, seed: int) -> Dataset:
        """Return the task's data, which is the same for the same seed."""
