"""Fits one output as a weighted sum of smooth units, by variable projection.

The weights are solved by least squares, and the constants inside the units by Levenberg-Marquardt.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np

from w2c.discrete.network.modules import Module
from w2c.discrete.network.smooth import ONE, SmoothUnit
from w2c.discrete.train.smooth_options import description_length, is_constant
from w2c.fit.least_squares import Damping, levenberg_marquardt
from w2c.symreg.constants import snapped_weights

ROUND_OFF = 1e-26  # A loss below this tells nothing more.
DEPENDENT = 1e-9  # A term with less than this share outside the span of the others adds nothing.
NUDGE = 1e-6  # The relative step of the finite difference that gives a constant's derivative.
STALLED = 0.99  # Fitting stops at a step that leaves more than this share of the loss.
DAMPING = Damping(1e-9, lambda damping: max(100 * damping, 1e-3), lambda _: 1e-9, tries=4)  # Each step starts undamped.
FLAT = 1e-4  # If its argument changes by less than this share, a quotient or logarithm only imitates a polynomial.
CACHED_TERMS = 4096  # A round of the search comes back to about this many.


@dataclass(frozen=True, eq=False)
class SmoothSum:
    """A fitted sum of terms. `cost` is the log of the loss, plus a price for its description length."""

    terms: tuple[Module, ...]
    weights: np.ndarray
    loss: float  # The mean squared error, as a share of the target's mean square.
    cost: float
    span: np.ndarray  # [row, term], orthonormal
    residual: np.ndarray

    @cached_property
    def constants(self) -> list[float]:
        """The constants inside the terms, in order."""
        return [value for term in self.terms for value in constants_of(term)]

    @cached_property
    def form(self) -> frozenset[Module]:
        """A key that is equal for sums that differ only in their constants and weights."""
        return frozenset(map(form_of, self.terms))


def constants_of(module: Module) -> list[float]:
    """Return the constants of a unit and of the units that it reads, innermost first."""
    if not isinstance(module, SmoothUnit):
        return []
    inner = [value for source in module.sources for value in constants_of(source)]
    return inner if module.function == "is_zero" else inner + list(filter(is_constant, (*module.weights, module.bias)))


def with_constants(module: Module, values: Iterator[float]) -> Module:
    """Return the unit with its constants taken from `values`, in the order of `constants_of`."""
    if not isinstance(module, SmoothUnit) or module.function == "is_zero":
        return module
    sources = tuple(with_constants(source, values) for source in module.sources)
    *weights, bias = (float(next(values)) if is_constant(old) else old for old in (*module.weights, module.bias))
    return SmoothUnit(sources, module.function, tuple(weights), bias)


@lru_cache(CACHED_TERMS)
def form_of(term: Module) -> Module:
    """Return the term with a placeholder for every constant, so that terms of one form compare equal."""
    return with_constants(term, iter(lambda: np.inf, None))


def sampled(module: Module, columns: Mapping[Module, np.ndarray]) -> np.ndarray:
    """Return a term's values, given those of the columns that it reads. They are NaN if it has a pole or is useless."""
    if module in columns or not isinstance(module, SmoothUnit):
        return columns[module]
    if module == ONE:
        return np.ones(len(next(iter(columns.values()))))
    sources = [sampled(source, columns) for source in module.sources]
    if module.function in ("inverse", "log", "sin", "cos"):
        argument = module.argument(*sources)
        low, high = argument.min(), argument.max()
        if module.function in ("sin", "cos"):
            usable = high - low < len(argument)  # Any faster, and a wave only scrambles the samples.
        else:
            usable = (low > 0 or (module.function == "inverse" and high < 0)) and high - low > FLAT * abs(high)
        if not usable:
            return argument * np.nan
    return module.compute(*sources)


class SumFitter:
    """Fits sums to one target.

    `observe` takes values at the samples of `columns`, [sample, term], to the rows of `target`. `price` is how much one
    more fitted number must lower the log of the loss, and `floor` is the loss that the data's own precision leaves.
    """

    def __init__(
        self,
        columns: Mapping[Module, np.ndarray],
        observe: Callable[[np.ndarray], np.ndarray],
        target: np.ndarray,
        price: float,
        floor: float,
    ) -> None:
        self.columns, self.observe, self.target, self.price = columns, observe, target, price
        self.floor = floor
        self.total = float(target @ target) or 1.0
        self._column = lru_cache(CACHED_TERMS)(self._observed)

    def _observed(self, term: Module) -> tuple[np.ndarray, float]:
        return self.observe(sampled(term, self.columns)[:, None])[:, 0], description_length(term)

    def cost(self, loss: np.ndarray | float, length: np.ndarray | float) -> np.ndarray:
        """Return the objective of the search, for sums with this loss and description length."""
        return np.asarray(np.log(np.maximum(loss, 0) + self.floor) + self.price * length)

    def solve(self, terms: Sequence[Module]) -> SmoothSum:
        """Return the least-squares sum of `terms`. Its cost is infinite if a term is undefined or redundant."""
        columns = [self._column(term) for term in terms]
        design = np.array([values for values, _ in columns]).reshape(len(terms), len(self.target)).T
        norms = np.linalg.norm(design, axis=0)
        if len(terms) < len(self.target) and np.all(np.isfinite(norms) & (norms > 0)):
            span, triangle = np.linalg.qr(design / norms)
            if np.all(np.abs(triangle.diagonal()) > DEPENDENT):
                residual = self.target - span @ (shares := span.T @ self.target)
                loss = float(residual @ residual) / self.total
                cost = float(self.cost(loss, sum(length for _, length in columns)))
                return SmoothSum(tuple(terms), np.linalg.solve(triangle, shares) / norms, loss, cost, span, residual)
        return SmoothSum(tuple(terms), np.zeros(len(terms)), np.inf, np.inf, design[:, :0], self.target)

    def fit(self, terms: Sequence[Module], steps: int) -> SmoothSum:
        """Return the least-squares sum of `terms`, after up to `steps` steps on the constants inside them."""
        return levenberg_marquardt(self.solve(terms), self._linearise, DAMPING, steps, _converged)

    def _linearise(self, fitted: SmoothSum) -> Callable[[float], SmoothSum] | None:
        """Return the damped step on the constants, with the weights projected out, or None if there is none."""
        if not fitted.constants or not np.isfinite(fitted.cost):
            return None
        slopes = self._slopes(fitted)
        slopes -= fitted.span @ (fitted.span.T @ slopes)
        norms = np.linalg.norm(slopes, axis=0)
        if not np.all(np.isfinite(norms) & (norms > 0)):
            return None
        curvature, pull = (slopes / norms).T @ (slopes / norms), fitted.residual @ slopes / norms

        def step(damping: float) -> SmoothSum:
            move = np.linalg.solve(curvature + damping * np.eye(len(pull)), pull) / norms
            return self.solve(_replaced(fitted.terms, fitted.constants + move))

        return step

    def _slopes(self, fitted: SmoothSum) -> np.ndarray:
        """Return the derivatives of the sum with respect to its constants, with shape [row, constant]."""
        slopes = []
        for term, weight in zip(fitted.terms, fitted.weights, strict=True):
            constants = np.array(constants_of(term))
            for nudge in np.diag(NUDGE * constants):
                nudged = sampled(with_constants(term, iter(constants + nudge)), self.columns)
                slopes.append((self.observe(nudged[:, None])[:, 0] - self._column(term)[0]) * weight / nudge.sum())
        return np.array(slopes).reshape(len(slopes), len(self.target)).T

    def tangent_span(self, fitted: SmoothSum) -> tuple[np.ndarray, np.ndarray]:
        """Return an orthonormal basis of the tangent space of all the parameters, and the residual outside it."""
        if not fitted.constants or not np.isfinite(slopes := self._slopes(fitted)).all():
            return fitted.span, fitted.residual
        span = np.linalg.qr(np.hstack([fitted.span, slopes]))[0]
        return span, fitted.residual - span @ (span.T @ fitted.residual)

    def without_weakest(self, fitted: SmoothSum) -> SmoothSum:
        """Return the sum without the term whose removal costs least."""
        design = np.column_stack([self._column(term)[0] for term in fitted.terms])
        norms = np.linalg.norm(design, axis=0)
        inverse = np.linalg.inv(fitted.span.T @ design / norms)
        losses = fitted.loss + (fitted.weights * norms) ** 2 / np.sum(inverse**2, axis=1) / self.total
        weakest = int(np.argmin(self.cost(losses, -np.array([self._column(term)[1] for term in fitted.terms]))))
        return self.solve(fitted.terms[:weakest] + fitted.terms[weakest + 1 :])

    def pruned(self, terms: Sequence[Module], steps: int) -> list[SmoothSum]:
        """Return the path of backward elimination: the sum of `terms`, and that sum after each drop of a term."""
        if not np.isfinite((fitted := self.solve(terms)).cost):
            fitted = self.solve(())
            for term in terms:
                fitted = wider if np.isfinite((wider := self.solve((*fitted.terms, term))).cost) else fitted
        path = [self.fit(fitted.terms, steps)]
        while path[-1].terms and np.isfinite(path[-1].cost):
            path.append(self.without_weakest(path[-1]))
        return path

    def best_of(self, sums: Sequence[SmoothSum], most: int, steps: int) -> SmoothSum:
        """Return the best of `sums` that has at most `most` terms, fitted again."""
        return self.fit(min(sums, key=lambda option: (len(option.terms) > most, option.cost)).terms, steps)

    def snapped(self, fitted: SmoothSum) -> SmoothSum:
        """Return the sum with simple numbers as constants and weights, where the data cannot tell the difference."""
        slack = np.sqrt(self.price * fitted.loss * self.total / len(self.target) / 2)

        def simple(design: np.ndarray, values: np.ndarray) -> np.ndarray:
            return np.array([float(value) for value in snapped_weights(design, design @ values, slack)])

        def design_of(terms: Sequence[Module]) -> np.ndarray:
            return np.column_stack([self._column(term)[0] for term in terms])

        if fitted.constants and np.isfinite(slopes := self._slopes(fitted)).all():
            values = simple(np.hstack([slopes, design_of(fitted.terms)]), np.r_[fitted.constants, fitted.weights])
            trial = self.solve(_replaced(fitted.terms, values))
            # The constants were moved along a tangent, which a long move leaves.
            fitted = trial if trial.cost <= fitted.cost + self.price * len(fitted.constants) else fitted
        return replace(fitted, weights=simple(design_of(fitted.terms), fitted.weights)) if fitted.terms else fitted


def _converged(losses: Sequence[float]) -> bool:
    return losses[-1] < ROUND_OFF or (len(losses) > 1 and losses[-1] > STALLED * losses[-2])


def _replaced(terms: Sequence[Module], constants: np.ndarray) -> list[Module]:
    values = iter(constants)
    return [with_constants(term, values) for term in terms]
