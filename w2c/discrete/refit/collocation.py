"""Decides from the training samples how each input of a flow moves between two rows, and follows the state there.

The equations of `train/rates.py` lay a polynomial through neighbouring samples, which is wrong where an input jumps or
bends at a row. Gauss collocation integrates each step on its own instead, from a few points inside it. The state at
those points is not measured, so it comes from rates that are fitted to the samples, and the two are refined in turn.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cache
from itertools import combinations_with_replacement

import numpy as np
from scipy import sparse

from w2c.discrete.network.modules import Input, Module
from w2c.discrete.network.smooth import ONE, product
from w2c.discrete.refit.smooth_sums import sampled
from w2c.discrete.train.rates import RateEquations, Samples

# The three-point Gauss-Legendre rule on a step of length 1. Its error falls with the sixth power of the step.
POINTS = 0.5 + np.sqrt(0.15) * np.array([-1, 0, 1])
WEIGHTS = np.array([5, 8, 5]) / 18
# The Butcher matrix [point, point] gives the integral from the step's start to each point.
BUTCHER = (POINTS[:, None] ** [1, 2, 3] / [1, 2, 3]) @ np.linalg.inv(POINTS[:, None] ** [0, 1, 2])
REFINEMENTS = 6  # Each one shrinks the error of the states inside a step by a factor of ten or more.
MOST_TERMS, STEPS_PER_TERM = 64, 3  # Limits on the terms of the fitted rates, which must not interpolate the samples.
SETTLED = 1e-6  # States that move by less than this share of their spread leave the fitted constants as they are.


class Motion(IntEnum):
    """How an input moves between two rows. The value is the degree of the spline through its samples."""

    HELD = 0
    RAMPED = 1
    SMOOTH = 5


@dataclass(frozen=True, eq=False)
class Collocation:
    """A flow's state and inputs at the Gauss points inside every step."""

    samples: Samples
    motions: tuple[Motion, ...]  # One for each input.
    values: np.ndarray  # [step, point, column]: the variables, and then the inputs.
    noise: np.ndarray  # [variable]: the noise of the samples, once the effect of the inputs is taken out.
    log_loss: float  # The sum, over the variables, of the log of the loss of the fitted rates.

    @property
    def held(self) -> tuple[int, ...]:
        """The places of the held inputs among the data's inputs, of which the time is the first."""
        return tuple(place for place, motion in enumerate(self.motions, 1) if motion is Motion.HELD)

    @property
    def columns(self) -> dict[Module, np.ndarray]:
        """The values of each column that the network reads, at all points of all steps."""
        return _columns(self.values)

    def equations(self) -> list[RateEquations]:
        """Return the equations that each variable's rate must meet at the points."""
        return _equations(self.samples, self.noise)

    def is_close_to(self, other: "Collocation") -> bool:
        """Return whether fitting on `other` would give the same rates."""
        moved = np.abs(self.values - other.values).max(axis=(0, 1))[: len(self.noise)]
        close = np.all(moved <= SETTLED * self.samples.state.std(axis=0) + self.noise)
        return bool(close) and self.motions == other.motions and np.allclose(self.noise, other.noise, 0.25, 0)


def collocate(samples: Samples, known_terms: Sequence[Module], noise: np.ndarray) -> Collocation | None:
    """Choose for each input the motion under which the samples are fitted best.

    Args:
        samples: The training samples.
        known_terms: The terms of the best rates so far. Linear and quadratic terms are fitted beside them.
        noise: The present estimate of each variable's noise, [variable].

    Returns:
        The collocation, or None if the samples give no clear evidence that any input is held or ramped.
    """
    equations, count = _equations(samples, noise), samples.inputs.shape[1]
    columns = [Input(index=index) for index in range(samples.state.shape[1] + count)]
    terms = [ONE, *columns, *known_terms, *(product(*pair) for pair in combinations_with_replacement(columns, 2))]
    terms = list(dict.fromkeys(terms))[: min(MOST_TERMS, max(len(samples.steps) // STEPS_PER_TERM, 1 + len(columns)))]
    inputs = {motion: _interpolated(samples, motion) for motion in Motion}

    @cache
    def log_loss(motions: tuple[Motion, ...]) -> float:
        return _refined(samples, motions, inputs, terms, equations).log_loss

    smooth = (Motion.SMOOTH,) * count
    best = min(((motion,) * count for motion in Motion), key=log_loss)
    for place in range(count):
        best = min(((*best[:place], motion, *best[place + 1 :]) for motion in Motion), key=log_loss)
    for place in range(count):  # An input counts as smooth unless that fits clearly worse.
        plain = (*best[:place], Motion.SMOOTH, *best[place + 1 :])
        best = plain if log_loss(plain) <= log_loss(best) + equations[0].price else best
    return None if best == smooth else _refined(samples, best, inputs, terms, equations)


def _refined(
    samples: Samples,
    motions: tuple[Motion, ...],
    inputs: dict[Motion, np.ndarray],
    terms: Sequence[Module],
    equations: Sequence[RateEquations],
) -> Collocation:
    """Fit rates to the states inside the steps and integrate them for better states, starting from straight lines."""
    steps, spread = samples.steps, samples.state.std(axis=0)
    lengths, changes = np.diff(samples.time)[steps, None, None], np.diff(samples.state, axis=0)[steps, None]
    straight = states = samples.state[steps, None] + POINTS[:, None] * changes
    given = np.stack([inputs[motion][..., index] for index, motion in enumerate(motions)], axis=-1)
    for _ in range(REFINEMENTS):
        columns = _columns(np.concatenate([states, given], axis=-1))
        design = np.column_stack([sampled(term, columns) for term in terms])
        design = design[:, np.isfinite(np.linalg.norm(design, axis=0))]
        fits = [_fitted_rate(design, equation) for equation in equations]
        rates = np.column_stack([rate for rate, _ in fits]).reshape(states.shape)
        # The path bends as the rates say, but keeps the measured states at both of its ends.
        bend = lengths * ((BUTCHER - np.outer(POINTS, WEIGHTS)) @ rates)
        states = straight + bend.clip(-spread, spread)
    noise = samples.noise(explained=lengths[:, 0] * (WEIGHTS @ rates))
    return Collocation(samples, motions, np.concatenate([states, given], axis=-1), noise, sum(log for _, log in fits))


def _fitted_rate(design: np.ndarray, equations: RateEquations) -> tuple[np.ndarray, float]:
    """Return the least-squares rate at the points of `design` [point, term], and the log of its loss."""
    observed, target = equations.observe(design), equations.target
    norms = np.maximum(np.linalg.norm(observed, axis=0), 1e-300)
    weights = np.linalg.lstsq(observed / norms, target, rcond=1e-9)[0] / norms
    loss = np.sum((observed @ weights - target) ** 2) / (target @ target or 1.0)
    return design @ weights, float(np.log(loss + equations.least_loss))


def _interpolated(samples: Samples, motion: Motion) -> np.ndarray:
    """Return the inputs at the points if they all move in this way, with shape [step, point, input]."""
    from scipy.interpolate import make_interp_spline  # It is slow to import, and only flows with inputs need it.

    parts = []
    for first in np.unique(samples.first[samples.steps]):
        rows = slice(first, samples.last[first] + 1)
        time = samples.time[rows] - samples.time[first]
        highest = len(time) // 2 * 2 - 1  # The highest odd degree that this many samples determine.
        spline = make_interp_spline(time, samples.inputs[rows], k=min(int(motion), highest))
        parts.append(spline(time[:-1, None] + np.diff(time)[:, None] * POINTS))
    return np.concatenate(parts)


def _columns(values: np.ndarray) -> dict[Module, np.ndarray]:
    return {Input(index=index): values[..., index].ravel() for index in range(values.shape[-1])}


def _equations(samples: Samples, noise: np.ndarray) -> list[RateEquations]:
    integrate = sparse.kron(sparse.diags_array(np.diff(samples.time)[samples.steps]), WEIGHTS[None], format="csr")
    return [RateEquations(samples, variable, noise, integrate) for variable in range(len(noise))]
