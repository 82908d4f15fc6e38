"""Scores how well two sets of outputs match. This is the one place that defines "exact"."""

import math
from dataclasses import dataclass

import numpy as np

from w2c.discrete.evaluate.flows import integrated
from w2c.discrete.metrics import FLOW_TOLERANCE, REAL_TOLERANCE, Score
from w2c.discrete.network.graph import HardNetwork, Stream
from w2c.tasks.numeric.data import Dataset, Sequences


def output_scale(expected: np.ndarray) -> np.ndarray:
    """Return the standard deviation of each output in `expected` [row, output], or its size if it never varies."""
    spread, size = expected.std(axis=0), np.abs(expected).max(axis=0)
    return np.where(spread > 1e-13 * size, spread, np.where(size > 0, size, 1.0))


@dataclass(frozen=True, eq=False)
class Comparison:
    """How the outputs of some data are compared."""

    whole: tuple[bool, ...]  # Whether each output must match exactly, as integers and words must.
    words: tuple[bool, ...] = ()  # Whether each output holds words.
    # The standard deviations of a flow's variables in training, since a held-out stretch may lie at rest.
    flow_spread: np.ndarray | None = None

    @classmethod
    def of(cls, network: HardNetwork, data: Dataset) -> "Comparison":
        """Return the comparison for a network that was trained on `data`."""
        spread = output_scale(data.train.outputs[data.train.scored.all(axis=-1)]) if data.flow else None
        return cls(network.whole, tuple(map(bool, data.words.outputs)), spread)

    @property
    def flow(self) -> bool:
        """Whether the outputs are the state of a flow."""
        return self.flow_spread is not None

    @property
    def tolerance(self) -> np.ndarray:
        """The error that each output may have, as a share of its scale."""
        return np.where(self.whole, 0.0, FLOW_TOLERANCE if self.flow else REAL_TOLERANCE)

    def scale(self, expected: np.ndarray) -> np.ndarray:
        """Return the unit of each output's error: the error of the best constant on `expected` [row, output]."""
        if self.flow_spread is not None:
            return self.flow_spread
        columns = [column[~np.isnan(column)] for column in expected.T]
        scale = np.array([output_scale(column[:, None])[0] if len(column) else 1.0 for column in columns])
        for index in np.flatnonzero(self.words):
            scale[index] = np.sqrt(np.mean(columns[index] != commonest(columns[index]))) or 1.0
        return scale

    def misses(self, given: np.ndarray, expected: np.ndarray) -> np.ndarray:
        """Return how far each output is off. Any wrong word is off by 1, and NaN stays NaN."""
        with np.errstate(all="ignore"):
            distance = np.abs(given - expected)
        return np.where(self.words or False, np.sign(distance), distance)


def commonest(values: np.ndarray) -> float:
    """Return the value that occurs most often."""
    levels, counts = np.unique(values, return_counts=True)
    return float(levels[np.argmax(counts)])


def wrong_steps(given: np.ndarray, expected: np.ndarray, by: Comparison) -> np.ndarray:
    """Return where an output is off by more than its tolerance, [sequence, step]. A step with NaN is not judged."""
    judged = ~np.isnan(given).any(axis=-1) & ~np.isnan(expected).any(axis=-1)
    wrong = np.zeros(judged.shape, dtype=bool)
    if judged.any():
        with np.errstate(all="ignore"):
            limit = np.where(by.whole, 0.0, by.tolerance * by.scale(expected[judged]))
        wrong[judged] = ~np.all(by.misses(given[judged], expected[judged]) <= limit, axis=-1)
    return wrong


def score(given: np.ndarray, expected: np.ndarray, by: Comparison) -> Score:
    """Return the error and the agreement of `given` against `expected`, both [sequence, step, output]."""
    judged = ~np.isnan(given).any(axis=-1) & ~np.isnan(expected).any(axis=-1)
    if not judged.any():
        return Score(steps=0, agreement=0.0, error=np.inf, exact=False)
    with np.errstate(all="ignore"):
        errors = np.sqrt(np.mean(by.misses(given[judged], expected[judged]) ** 2, axis=0)) / by.scale(expected[judged])
    errors = np.nan_to_num(errors, nan=np.inf, posinf=np.inf)
    agreement = 1 - wrong_steps(given, expected, by).sum() / judged.sum()
    exact = np.all(np.where(by.whole, errors == 0, errors < by.tolerance))
    return Score(steps=judged.sum(), agreement=agreement, error=errors.max(), exact=bool(exact))


def labels(data: Sequences) -> np.ndarray:
    """Return the known outputs on the scored steps and NaN elsewhere, with shape [sequence, step, output]."""
    return np.where(data.scored, data.outputs, np.nan)


def network_outputs(network: HardNetwork, data: Sequences, shown: np.ndarray, flow: bool) -> np.ndarray:
    """Return the network's outputs when its feedback columns show `shown`, or the data's outputs where that is NaN.

    When it is shown a program's outputs, the network agrees with them at every step exactly when the two agree running
    free. A single slip then counts once, instead of spoiling the rest of the sequence. A flow's network runs on its
    own, in the same stretches as its program.
    """
    stream = Stream(data.inputs, np.where(np.isnan(shown), data.outputs, shown))
    outputs = integrated(network, data) if flow else network.forward(stream)
    return np.where(np.isnan(shown), np.nan, outputs)


def varies(data: Sequences) -> bool:
    """Return whether every output takes more than one value on the scored steps."""
    values = data.outputs[data.scored.all(axis=-1)]
    return bool(np.all(np.any(values != values[:1], axis=0)))


def resolution(data: Sequences) -> float:
    """Return the step to which real outputs were rounded, as a share of their spread, or 0 if they were not."""
    values = data.outputs[data.scored.all(axis=-1)]
    if not len(values):
        return 0.0
    return max(
        _rounding_step(column[:500]) / scale for column, scale in zip(values.T, output_scale(values), strict=True)
    )


def decimal_step(values: np.ndarray) -> float:
    """Return the last decimal place that `values` were written with, or 0 if they have more than 12."""
    return next((10.0**-places for places in range(1, 13) if np.array_equal(np.round(values, places), values)), 0.0)


def _rounding_step(values: np.ndarray) -> float:
    """Return the coarsest rounding that `values` show: decimal places, significant digits or single precision."""
    largest = float(np.abs(values).max())
    if largest < 2**53 and np.all(values % 1 == 0):
        return 0.0
    steps = [decimal_step(values)]
    for digits in range(1, 13):
        if all(float(f"{value:.{digits}g}") == value for value in values):
            steps.append(10.0 ** (math.floor(math.log10(largest)) + 1 - digits))
    if largest < 1e38 and all(value in (float(np.float32(value)), float(str(np.float32(value)))) for value in values):
        steps.append(4 * float(np.finfo(np.float32).eps) * largest)
    return max(steps)
