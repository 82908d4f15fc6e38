"""Tests whether a program's errors are noise. If it missed part of the rule, similar rows have similar errors."""

import numpy as np

from w2c.discrete.network.modules import delayed
from w2c.tasks.numeric.data import Sequences

LEAST_ROWS, MOST_ROWS = 50, 1000  # The fewest rows on which noise is judged, and the most that are used.
ALIKE = 3.5  # Errors are alike if their correlation is this many standard errors above 0.
LAGS = 3  # This many steps of inputs and outputs count as recent.


def scatters(data: Sequences, one_step: np.ndarray) -> bool:
    """Return whether the errors of real outputs, one step ahead, are unrelated between rows that are neighbours.

    Rows are neighbours in time, in one column, in the present inputs, or in all the recent inputs and outputs.
    """
    errors = one_step - data.outputs
    rows = tuple(np.argwhere(np.isfinite(errors).all(axis=-1))[:MOST_ROWS].T)
    errors = errors[rows]
    if len(errors) < LEAST_ROWS or not np.any(data.outputs[rows] % 1):
        return False
    known = np.nan_to_num(data.outputs)
    recent = [np.dstack([delayed(data.inputs, lag), delayed(known, lag + 1)])[rows] for lag in range(LAGS)]
    columns = np.hstack(recent)
    views = [np.arange(len(errors))[:, None], *columns.T[:, :, None], data.inputs[rows], recent[0], columns]
    worst = errors[:, np.argmax(errors.std(axis=0) / np.maximum(data.outputs[rows].std(axis=0), 1e-300))]
    signs = np.sign(worst - np.median(worst))
    likeness = (np.mean(signs * signs[_neighbours(view)]) for view in views if view.size)
    return bool(signs.any()) and max(likeness) < ALIKE / np.sqrt(len(signs))


def _neighbours(points: np.ndarray) -> np.ndarray:
    """Return the index of each row's nearest other row."""
    if points.shape[1] == 1:
        order = np.argsort(points[:, 0], kind="stable")
        return np.roll(order, 1)[np.argsort(order)]
    scaled = (points - points.mean(axis=0)) / np.maximum(points.std(axis=0), 1e-300)
    distances = np.sum(scaled**2, axis=1) - 2 * scaled @ scaled.T
    np.fill_diagonal(distances, np.inf)
    return np.asarray(distances.argmin(axis=1))
