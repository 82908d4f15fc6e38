"""Turns the samples of a flow into linear equations that its rates must meet (the integral form of the ODE).

Between two samples, a variable's change equals the integral of its rate. That needs no derivative of the data, and
holds for uneven steps. The equations are then whitened, as in generalised least squares. On noisy data that amounts to
integrating over long windows.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse
from scipy.linalg import cholesky_banded
from scipy.linalg.lapack import dtbtrs
from scipy.ndimage import maximum_filter1d

from w2c.tasks.numeric.data import Sequences

STENCILS = (8, 6, 4, 2)  # The numbers of samples through which a polynomial is laid, to integrate over one step.
# How much a stencil may magnify errors in the samples. On very uneven steps, a narrower one takes its place.
CLEAN_GAIN, NOISY_GAIN = 50.0, 1.5
NOISY = 3e-4  # Noise below this share of a variable's spread is hidden by the errors of sampling and of a solver.
SOLVER_ERROR = 1e-4  # A solver with usual tolerances is off by this share of the typical rate.
SENSITIVITY = 3.0  # A rate changes by about this many times the relative change of the state.
MEDIAN_OF_NORMAL = 0.6745  # The median size of a standard normal draw.
SMOOTHING = 6  # On noisy data, a difference quotient spans this many samples on each side.
MOST_EQUATIONS = 1000  # Neighbouring equations are summed until at most this many remain.
# What a flow without noise leaves is the solver's error. That is smooth, so each further term would fit some of it.
SOLVER_PRICE, SOLVER_LOSS = 0.5, 1e-9


def noise_price(rows: int) -> float:
    """Return by how much one more fitted number must lower the log of the loss on `rows` rows with white noise.

    This is the Bayesian information criterion, raised for having chosen among many terms.
    """
    return 1.5 * (math.log(rows) + 4) / rows


@dataclass(frozen=True, eq=False)
class Samples:
    """The samples of all series of a flow, one series after another."""

    time: np.ndarray  # [sample]
    state: np.ndarray  # [sample, variable]
    inputs: np.ndarray  # [sample, input]
    first: np.ndarray  # [sample]: the first and the last sample of its own series.
    last: np.ndarray

    @classmethod
    def of(cls, data: Sequences) -> "Samples":
        """Return the samples of sequences whose first input is the time."""
        inside = np.arange(data.inputs.shape[1]) < data.lengths[:, None]
        ends = np.repeat(np.cumsum(data.lengths), data.lengths)
        inputs = data.inputs[inside]
        return cls(
            inputs[:, 0], data.outputs[inside], inputs[:, 1:], ends - np.repeat(data.lengths, data.lengths), ends - 1
        )

    @property
    def steps(self) -> np.ndarray:
        """The samples at which a step starts: all but the last of each series."""
        return np.flatnonzero(np.arange(len(self.time)) < self.last)

    def stencils(self, around: np.ndarray, width: int) -> tuple[np.ndarray, np.ndarray]:
        """Return a window of `width` neighbouring samples for each of the samples `around`.

        Returns:
            The indices into `around` of the samples whose series is long enough, and their windows [sample, width].
        """
        fits = np.flatnonzero(self.last[around] - self.first[around] >= width - 1)
        start = np.clip(around - (width - 1) // 2, self.first[around], self.last[around] - width + 1)[fits]
        return fits, start[:, None] + np.arange(width)

    def roughness(self, order: int) -> np.ndarray:
        """Return the size of the divided differences of this order, [sample, variable].

        They are scaled so that white noise keeps its size, and they vanish for a polynomial of a lower degree.
        """
        fits, near = self.stencils(np.arange(len(self.time)), order + 1)
        times = self.time[near]
        gaps = (times[:, :, None] - times[:, None]) / (times[:, -1] - times[:, 0])[:, None, None]
        weights = 1 / np.prod(gaps + np.eye(order + 1), axis=2)
        rough = np.zeros(self.state.shape)
        rough[fits] = np.einsum("sn,snv->sv", weights / np.linalg.norm(weights, axis=1)[:, None], self.state[near])
        return np.abs(rough)

    def noise(self, explained: np.ndarray | None = None) -> np.ndarray:
        """Return the standard deviation of each variable's noise, or 0 where there is too little to matter.

        Noise is the roughness that does not shrink with the order, as that of coarse sampling does. An input that jumps
        at every row makes the state just as rough, so the changes [step, variable] that rates have `explained` can be
        taken out first.
        """
        if explained is None:
            return self._noise_of(self.state)
        changes = np.zeros(self.state.shape)
        changes[self.steps + 1] = explained
        return np.minimum(self.noise(), self._noise_of(self.state - np.cumsum(changes, axis=0)))

    def _noise_of(self, values: np.ndarray) -> np.ndarray:
        series = replace(self, state=values)
        low, high = (np.median(series.roughness(order), axis=0) / MEDIAN_OF_NORMAL for order in (4, 6))
        return np.where((high > low / 2) & (high > NOISY * self.state.std(axis=0)), high, 0.0)

    def rough_rates(self) -> np.ndarray:
        """Return difference quotients, [sample, variable], which are accurate enough for annealing."""
        reach, places = SMOOTHING if self.noise().any() else 1, np.arange(len(self.time))
        before, after = np.maximum(places - reach, self.first), np.minimum(places + reach, self.last)
        spans = np.maximum(self.time[after] - self.time[before], 1e-300)
        return (self.state[after] - self.state[before]) / spans[:, None]

    def as_rows(self) -> Sequences:
        """Return the samples as training rows, which map the state and the inputs to the difference quotients."""
        return Sequences.whole(np.hstack([self.state, self.inputs])[None], self.rough_rates()[None])


class RateEquations:
    """The equations of one variable: `observe(rates)` should equal `target`, up to errors of about equal size.

    Attributes:
        price: By how much one more fitted number must lower the log of the loss.
        least_loss: The loss that the precision of the samples leaves.
    """

    least_loss = SOLVER_LOSS

    def __init__(
        self, samples: Samples, variable: int, noises: np.ndarray, integrate: sparse.csr_array | None = None
    ) -> None:
        """Set up the equations, given the noise of every variable.

        `integrate` [step, point] takes the rates at some points to their integrals over the steps. By default the
        points are the samples, and a polynomial is laid through them.
        """
        steps, noise, coarse = samples.steps, noises[variable], np.zeros(1)
        if integrate is None:
            integrate = _integration(samples, steps, NOISY_GAIN if noises.any() else CLEAN_GAIN)
            # Where the samples are too far apart for a fast turn, the polynomial is not to be trusted.
            coarse = np.maximum(maximum_filter1d(samples.roughness(6)[:, variable], 3)[steps] - 4 * noise, 0)
        self._integrate = integrate
        relative = SOLVER_ERROR + SENSITIVITY * np.max(noises / np.maximum(samples.state.std(axis=0), 1e-300))
        rate = np.sqrt(np.mean(samples.rough_rates()[:, variable] ** 2)) or 1.0
        variance = 2 * noise**2 + (relative * rate * np.diff(samples.time)[steps]) ** 2 + coarse**2
        shared = -(noise**2) * (np.diff(steps, append=-1) == 1)  # Two neighbouring steps have a sample in common.
        self._factor = cholesky_banded(np.stack([variance, shared]), lower=True)
        self._groups = np.arange(0, len(steps), -(-len(steps) // MOST_EQUATIONS))
        self.target = self._whitened(np.diff(samples.state[:, variable])[steps, None])[:, 0]
        self.price = max(noise_price(len(self.target)), 0.0 if noises.any() else SOLVER_PRICE)

    def observe(self, rates: np.ndarray) -> np.ndarray:
        """Return the whitened integrals [equation, column] of candidate rates [point, column]."""
        return self._whitened(self._integrate @ rates)

    def _whitened(self, changes: np.ndarray) -> np.ndarray:
        white = np.asarray(dtbtrs(self._factor, changes, uplo="L")[0])
        return white if len(self._groups) == len(white) else np.add.reduceat(white, self._groups, axis=0)


def _integration(samples: Samples, steps: np.ndarray, most_gain: float) -> sparse.csr_array:
    """Return the weights [step, sample] that integrate over each step, from the widest stencil that is stable there."""
    waiting = np.arange(len(steps))
    rows, columns, entries = [], [], []
    for width in STENCILS:
        fits, near = samples.stencils(steps[waiting], width)
        start = steps[waiting[fits]]
        length = (samples.time[start + 1] - samples.time[start])[:, None]
        nodes = (samples.time[near] - samples.time[start, None]) / length
        # Gauss's rule integrates each of Lagrange's polynomials exactly.
        points, shares = np.polynomial.legendre.leggauss(width // 2)
        others = ~np.eye(width, dtype=bool)
        below = np.prod(np.where(others, nodes[:, :, None] - nodes[:, None], 1), axis=2)
        above = (np.prod(np.where(others, (point + 1) / 2 - nodes[:, None], 1), axis=2) for point in points)
        weights = sum(share / 2 * values for share, values in zip(shares, above, strict=True)) / below
        stable = np.abs(weights).sum(axis=1) <= most_gain
        rows.append(np.repeat(waiting[fits[stable]], width))
        columns.append(near[stable].ravel())
        entries.append((weights * length)[stable].ravel())
        waiting = np.delete(waiting, fits[stable])
    places = (np.concatenate(rows), np.concatenate(columns))
    return sparse.csr_array((np.concatenate(entries), places), shape=(len(steps), len(samples.time)))
