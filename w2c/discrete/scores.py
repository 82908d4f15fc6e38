"""How well outputs match: the definition of "exact", in one place."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from w2c.discrete.network import Network, Stream
from w2c.tasks.numeric.data import Sequences

REAL_TOLERANCE = 1e-6  # Of the output's standard deviation.


@dataclass(frozen=True)
class Score:
    steps: int
    agreement: float  # The share of steps with every output right: equal, or for reals within the tolerance.
    error: float  # Root mean square, as a share of the standard deviation, for the worst output.
    exact: bool


def _scale(expected: np.ndarray) -> np.ndarray:
    spread = np.nanstd(expected, axis=0)
    return np.where(spread > 0, spread, np.maximum(np.nanmax(np.abs(expected), axis=0), 1.0))


def wrong_steps(given: np.ndarray, expected: np.ndarray, whole: Sequence[bool]) -> np.ndarray:
    """[sequence, step]. A step with NaN on either side is not judged."""
    judged = ~np.isnan(given).any(axis=-1) & ~np.isnan(expected).any(axis=-1)
    wrong = np.zeros(judged.shape, dtype=bool)
    if judged.any():
        with np.errstate(all="ignore"):
            limit = np.where(whole, 0.0, REAL_TOLERANCE * _scale(expected[judged]))
            wrong[judged] = ~np.all(np.abs(given[judged] - expected[judged]) <= limit, axis=-1)
    return wrong


def score(given: np.ndarray, expected: np.ndarray, whole: Sequence[bool]) -> Score:
    """Both are [sequence, step, output]."""
    judged = ~np.isnan(given).any(axis=-1) & ~np.isnan(expected).any(axis=-1)
    if not judged.any():
        return Score(0, 0.0, np.inf, False)
    with np.errstate(all="ignore"):
        errors = np.sqrt(np.mean((given[judged] - expected[judged]) ** 2, axis=0)) / _scale(expected[judged])
    errors = np.nan_to_num(errors, nan=np.inf, posinf=np.inf)
    agreement = 1 - wrong_steps(given, expected, whole).sum() / judged.sum()
    exact = np.all(np.where(whole, errors == 0, errors < REAL_TOLERANCE))
    return Score(int(judged.sum()), float(agreement), float(errors.max()), bool(exact))


def labels(data: Sequences) -> np.ndarray:
    return np.where(data.scored, data.outputs, np.nan)


def network_outputs(network: Network, data: Sequences, shown: np.ndarray) -> np.ndarray:
    """The network's outputs when its feedback columns show `shown`, and before those begin, the data's outputs.

    Shown a program's outputs, it agrees with them at every step exactly when the two agree running free. And one slip
    counts as one, instead of spoiling the rest of the sequence.
    """
    outputs = network.forward(Stream(data.inputs, np.where(np.isnan(shown), data.outputs, shown)))
    return np.where(np.isnan(shown), np.nan, outputs)


def resolution(data: Sequences) -> float:
    """The step to which real outputs were rounded when saved, as a share of their spread; 0 if they were not."""
    values = data.outputs[data.scored.all(axis=-1)]
    for digits in range(13):
        if np.array_equal(np.round(values, digits), values):
            return float(np.max(10.0**-digits / _scale(values))) if digits else 0.0
    return 0.0
