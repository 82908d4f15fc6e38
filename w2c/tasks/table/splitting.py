"""Grouping rows into sequences, and dividing them into the training, validation and test splits."""

from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from w2c.expr.words import Vocabulary
from w2c.runs.errors import UserError
from w2c.tasks.numeric.data import Sequences

SHARES = (0.6, 0.8)  # Where training and validation end.
STRETCHES = (0.3, 0.4, 0.5, 0.8, 0.9)  # Where a flow's series is cut: training, test, validation, and the same again.
MIN_KNOWN_ROWS = 30  # A table with fewer rows that have a target is refused.
MIN_SEQUENCES_TO_HOLD_OUT = 5
MAX_PADDED_CELLS = 100_000_000
_MIN_PART_ROWS = 5  # The fewest scored rows that a split may have.


@dataclass(frozen=True, eq=False)
class Series:
    """The rows of all sequences, one sequence after another and each from oldest to newest."""

    source: str
    inputs: NDArray[np.float64]  # [row, input]
    outputs: NDArray[np.float64]  # [row, output], NaN where unknown
    lengths: NDArray[np.int64]  # [sequence]
    places: NDArray[np.int64] | None = None  # [row]: where the user finds it, counted in `unit`
    unit: str = "row"
    words: Vocabulary = field(default_factory=Vocabulary)
    flow: bool = False  # The first input is the time.

    @property
    def starts(self) -> NDArray[np.int64]:
        return np.cumsum(self.lengths) - self.lengths

    def padded(self, lengths: NDArray[np.int64], scored_from: NDArray[np.int64] | None = None) -> Sequences:
        """Return the first `lengths` steps of each sequence, leaving out sequences with no step to score."""
        scored_from = np.zeros_like(lengths) if scored_from is None else scored_from
        kept = lengths > scored_from
        lengths, longest = lengths[kept], lengths[kept].max(initial=0)
        if len(lengths) * longest * (self.inputs.shape[1] + self.outputs.shape[1]) > MAX_PADDED_CELLS:
            raise UserError(
                f"{self.source}: {len(lengths):,} sequences, padded to the longest of {longest:,} rows, make more than "
                f"{MAX_PADDED_CELLS:,} values, which is the limit. Leave out the very long or the very short ones."
            )
        steps = np.arange(longest)
        inside = steps < lengths[:, None]
        rows = (self.starts[kept][:, None] + steps)[inside]
        inputs = np.zeros((*inside.shape, self.inputs.shape[1]))
        outputs = np.full((*inside.shape, self.outputs.shape[1]), np.nan)
        inputs[inside], outputs[inside] = self.inputs[rows], self.outputs[rows]
        return Sequences(inputs, outputs, lengths, scored_from[kept])

    def whole(self) -> tuple[Sequences, ...]:
        """Return every row with its place. Sequences of similar length share a part, so padding at most doubles it."""
        octaves = np.log2(self.lengths).astype(int)
        parts = []
        for octave in np.unique(octaves):
            part = self.padded(self.lengths * (octaves == octave))
            rows = self.starts[octaves == octave, None] + np.arange(part.inputs.shape[1])
            parts.append(part if self.places is None else replace(part, places=self.places.take(rows, mode="clip")))
        return tuple(parts)


def split(series: Series) -> tuple[Sequences, Sequences, Sequences]:
    """Return the three splits. The last sequences are held out if there are enough, and else the end of each."""
    known = np.asarray(~np.isnan(series.outputs).any(axis=1))
    if known.sum() < MIN_KNOWN_ROWS:
        raise UserError(
            f"{series.source} has too few rows: {known.sum()} with a value for every target. "
            f"At least {MIN_KNOWN_ROWS} are needed, to hold some out."
        )
    for hold_out in (_by_sequence, _by_stretches if series.flow else _by_time):
        parts = hold_out(series, known)
        if parts and all(part.scored.all(axis=2).sum() >= _MIN_PART_ROWS for part in parts):
            return parts
    raise UserError(f"{series.source}: the sequences are too few, or too short, to hold some rows out.")


def _by_sequence(series: Series, known: NDArray[np.bool_]) -> tuple[Sequences, Sequences, Sequences] | None:
    counts = np.add.reduceat(known.astype(np.int64), series.starts)
    useful = np.flatnonzero(counts)
    if len(useful) < MIN_SEQUENCES_TO_HOLD_OUT:
        return None
    middles = (np.cumsum(counts) - counts / 2) / counts.sum()
    part = np.searchsorted(SHARES, middles)
    train, validation, test = (series.padded(series.lengths * (part == index) * (counts > 0)) for index in range(3))
    return train, validation, test


def _by_stretches(series: Series, known: NDArray[np.bool_]) -> tuple[Sequences, Sequences, Sequences]:
    """Hold out stretches from the middle of each series too, since a flow often ends at rest."""
    cuts = np.round(series.lengths[:, None] * np.array([0, *STRETCHES, 1])).astype(np.int64)
    stretches = replace(series, lengths=np.diff(cuts).ravel())
    part = np.arange(len(stretches.lengths)) % 3
    train, test, validation = (stretches.padded(stretches.lengths * (part == index)) for index in range(3))
    return train, validation, test


def _by_time(series: Series, known: NDArray[np.bool_]) -> tuple[Sequences, Sequences, Sequences]:
    """Hold out the end of each series. Only rows with a target count, so a long warm-up leaves enough to train on."""
    seen = np.concatenate([[0], np.cumsum(known)])  # Known rows before each row.
    before, total = seen[series.starts], seen[series.starts + series.lengths] - seen[series.starts]
    first, second = (
        np.maximum(np.searchsorted(seen, before + np.round(share * total)) - series.starts, 0) for share in SHARES
    )
    return series.padded(first), series.padded(second, first), series.padded(series.lengths * (total > 0), second)
