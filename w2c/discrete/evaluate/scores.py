"""How well outputs match: the definition of "exact", in one place."""

import math
from collections.abc import Sequence

import numpy as np

from w2c.discrete.figures import Score
from w2c.discrete.network.graph import Network, Stream
from w2c.tasks.numeric.data import Sequences

REAL_TOLERANCE = 1e-6  # Of the output's standard deviation.


def output_scale(expected: np.ndarray) -> np.ndarray:
    """Each output's standard deviation; for one that never varies, its size."""
    spread, size = expected.std(axis=0), np.abs(expected).max(axis=0)
    return np.where(spread > 1e-13 * size, spread, np.where(size > 0, size, 1.0))


def wrong_steps(given: np.ndarray, expected: np.ndarray, whole: Sequence[bool]) -> np.ndarray:
    """[sequence, step]: where an output is off. Those marked in `whole` must be equal, and the others within the
    tolerance. A step with NaN on either side is not judged.
    """
    judged = ~np.isnan(given).any(axis=-1) & ~np.isnan(expected).any(axis=-1)
    wrong = np.zeros(judged.shape, dtype=bool)
    if judged.any():
        with np.errstate(all="ignore"):
            limit = np.where(whole, 0.0, REAL_TOLERANCE * output_scale(expected[judged]))
            wrong[judged] = ~np.all(np.abs(given[judged] - expected[judged]) <= limit, axis=-1)
    return wrong


def score(given: np.ndarray, expected: np.ndarray, whole: Sequence[bool]) -> Score:
    """Compare `given` with `expected`, both [sequence, step, output]. `whole` marks the outputs that must be equal."""
    judged = ~np.isnan(given).any(axis=-1) & ~np.isnan(expected).any(axis=-1)
    if not judged.any():
        return Score(steps=0, agreement=0.0, error=np.inf, exact=False)
    with np.errstate(all="ignore"):
        errors = np.sqrt(np.mean((given[judged] - expected[judged]) ** 2, axis=0)) / output_scale(expected[judged])
    errors = np.nan_to_num(errors, nan=np.inf, posinf=np.inf)
    agreement = 1 - wrong_steps(given, expected, whole).sum() / judged.sum()
    exact = np.all(np.where(whole, errors == 0, errors < REAL_TOLERANCE))
    return Score(steps=judged.sum(), agreement=agreement, error=errors.max(), exact=bool(exact))


def labels(data: Sequences) -> np.ndarray:
    """The known outputs on the scored steps, and NaN elsewhere: [sequence, step, output]."""
    return np.where(data.scored, data.outputs, np.nan)


def network_outputs(network: Network, data: Sequences, shown: np.ndarray) -> np.ndarray:
    """The network's outputs when its feedback columns show `shown`, and before those begin, the data's outputs.

    Shown a program's outputs, it agrees with them at every step exactly when the two agree running free. And one slip
    counts as one, instead of spoiling the rest of the sequence.
    """
    outputs = network.forward(Stream(data.inputs, np.where(np.isnan(shown), data.outputs, shown)))
    return np.where(np.isnan(shown), np.nan, outputs)


def varies(data: Sequences) -> bool:
    """Whether every output takes more than one value on the scored steps."""
    values = data.outputs[data.scored.all(axis=-1)]
    return bool(np.all(np.any(values != values[:1], axis=0)))


def resolution(data: Sequences) -> float:
    """The step to which real outputs were rounded, as a share of their spread; 0 if they were not."""
    values = data.outputs[data.scored.all(axis=-1)]
    if not len(values):
        return 0.0
    return max(
        _rounding_step(column[:500]) / scale for column, scale in zip(values.T, output_scale(values), strict=True)
    )


def decimal_step(values: np.ndarray) -> float:
    """The last decimal place that `values` were written with, or 0 if they have more than 12."""
    return next((10.0**-places for places in range(1, 13) if np.array_equal(np.round(values, places), values)), 0.0)


def _rounding_step(values: np.ndarray) -> float:
    """From decimal places, significant digits or single precision, whichever is coarsest."""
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
