"""Fits the weights of a fixed set of terms to one head's attention.

The loss is the absolute error, which determines the intersection over union (IoU), plus some cross-entropy. Without the
cross-entropy, attention that a program misses altogether would give no gradient, and rare but strong attention would be
ignored.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from w2c.fit.rules.pairs import FlatRows

RIDGE = 0.02  # This keeps the weight of a rule finite when the rule never misses.
_MAX_STEP = 3.0  # A longer step in a weight saturates the softmax.
_MAX_SCORE = 40.0  # Scores are clipped here, so that their exponentials fit in float32.
_ABSOLUTE_ERROR_CURVATURE = 1.5  # This is approximate, and a multiple of the Fisher information.


@dataclass(frozen=True)
class Target:
    """One head's attention (pairs,), and the loss's weights: on cross-entropy, and on each row (with a mean of 1)."""

    pairs: FlatRows
    attention: np.ndarray
    cross_entropy: float
    row_weights: np.ndarray | None = None

    @cached_property
    def pair_weights(self) -> np.ndarray | None:
        """The weight of each pair's row."""
        return None if self.row_weights is None else self.pairs.spread(self.row_weights)

    def on_rows(self, values: np.ndarray) -> np.ndarray:
        """Return `values` (..., rows) times the rows' weights."""
        return values if self.row_weights is None else values * self.row_weights

    def on_pairs(self, values: np.ndarray) -> np.ndarray:
        """Return `values` (..., pairs) times the weights of the pairs' rows."""
        return values if self.pair_weights is None else values * self.pair_weights

    @property
    def stiffness(self) -> float:
        """The curvature of the loss, as a multiple of the Fisher information."""
        return _ABSOLUTE_ERROR_CURVATURE + self.cross_entropy


class RuleFit:
    """The predicted attention and the loss of one setting of `weights` (terms,) for `columns` (terms, pairs)."""

    def __init__(self, target: Target, columns: np.ndarray, weights: np.ndarray) -> None:
        self.target, self.columns, self.weights = target, columns, weights
        scores = (weights.astype(np.float32) @ columns).clip(-_MAX_SCORE, _MAX_SCORE)
        self.predicted = np.exp(scores)
        totals = target.pairs.row_sums(self.predicted)
        self.predicted *= target.pairs.spread(1 / totals)
        self._error = target.attention - self.predicted
        self.absolute_error = float(target.on_pairs(np.abs(self._error)).sum())
        cross_entropy = float(target.on_rows(np.log(totals)).sum() - target.on_pairs(target.attention) @ scores)
        self.loss = self.absolute_error + target.cross_entropy * cross_entropy + RIDGE * float(weights @ weights) / 2

    @cached_property
    def pull(self) -> np.ndarray:
        """The negative gradient of the loss with respect to each pair's score, with shape (pairs,)."""
        signed = np.copysign(self.predicted, self._error)
        signed -= self.predicted * self.target.pairs.spread(self.target.pairs.row_sums(signed))
        return self.target.on_pairs(signed + self.target.cross_entropy * self._error)

    @cached_property
    def descent(self) -> np.ndarray:
        """The negative gradient of the loss with respect to the weights, with shape (terms,)."""
        return np.asarray(self.columns @ self.pull - RIDGE * self.weights)

    def curvature(self, columns: np.ndarray) -> np.ndarray:
        """Estimate the Hessian (terms, terms) of the loss with respect to the weights of `columns` (terms, pairs)."""
        root = np.sqrt(self.predicted)
        scaled = columns * np.sqrt(self.target.on_pairs(self.predicted))
        squares = (scaled @ scaled.T).astype(np.float64)
        scaled *= root
        means = self.target.pairs.row_sums(scaled).astype(np.float64)
        # This diagonal outweighs float32 rounding, which could otherwise make the matrix indefinite.
        safety = np.diag(RIDGE + 1e-4 * squares.diagonal())
        return np.asarray(self.target.stiffness * (squares - means @ means.T) + safety)


def improve(fit: RuleFit, curvature: np.ndarray, evaluations: int) -> RuleFit:
    """Return the fit after at most `evaluations` BFGS steps from the Hessian `curvature`. The loss never rises."""
    inverse, scale = np.linalg.inv(curvature), 1.0
    for _ in range(evaluations):
        step = inverse @ fit.descent
        if scale * (step @ fit.descent) < 2e-5 * fit.target.pairs.rows:
            break
        step *= scale * min(1.0, _MAX_STEP / np.abs(step).max())
        trial = RuleFit(fit.target, fit.columns, fit.weights + step)
        if trial.loss >= fit.loss:
            scale /= 3
            continue
        change = fit.descent - trial.descent
        if (along := change @ step) > 0:
            projection = np.eye(len(step)) - np.outer(step, change) / along
            inverse = projection @ inverse @ projection.T + np.outer(step, step) / along
        fit, scale = trial, min(1.0, 2 * scale)
    return fit


def expected_gain(descent: np.ndarray, curvature: np.ndarray) -> np.ndarray:
    """Estimate how far one weight can lower the loss: Newton's estimate, reduced for long steps, which saturate."""
    step = np.abs(descent) / curvature
    return np.asarray(curvature * ((1 + step) * np.log1p(step) - step))
