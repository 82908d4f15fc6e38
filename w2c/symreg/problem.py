"""A regression problem's rows, and the last step of every formula: drop needless terms and snap the constants."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property

import numpy as np

from w2c.expr.algebra import ONE, terms_of, weighted_sum
from w2c.expr.tree import Expr, Var, call, const, evaluate
from w2c.symreg.constants import ROUND_OFF, snapped_weights, triangular_factor
from w2c.symreg.protocol import Formula

MOST_ROWS = 1500  # This is ample for a formula's few constants, and the search's time grows with the rows.
DROPPING_COST = 1.05  # Terms are dropped while the squared error grows by less than this factor.
IN_CLASSES = 0.98  # The fraction of rows that must lie in 0 to m - 1, since a network may err on a few.


@dataclass(frozen=True, eq=False)
class RegressionProblem:
    """Distinct rows of named columns, a target for each, and the error at which a formula counts as right."""

    names: tuple[str, ...]
    values: np.ndarray  # (rows, columns), in which no row occurs twice.
    target: np.ndarray
    counts: np.ndarray  # How often each row occurred.
    tolerance: float

    @classmethod
    def of(cls, columns: Mapping[str, np.ndarray], target: np.ndarray, tolerance: float) -> "RegressionProblem":
        """Return the problem on at most MOST_ROWS distinct rows. Equal rows are merged, and their targets averaged."""
        values = np.array([*columns.values()], dtype=float).reshape(len(columns), len(target)).T
        rows, place, counts = np.unique(values, axis=0, return_inverse=True, return_counts=True)
        means = np.bincount(place.ravel(), target) / counts
        tolerance = max(tolerance, 100 * ROUND_OFF * float(np.sqrt(np.mean(means**2))), 1e-300)
        kept = np.random.default_rng(0).permutation(len(rows))[:MOST_ROWS]
        return cls(tuple(columns), rows[kept], means[kept], counts[kept], tolerance)

    @cached_property
    def weight(self) -> np.ndarray:
        """The factor for each row's error that makes the norm of the errors their root mean square."""
        return np.sqrt(self.counts / self.counts.sum())

    @cached_property
    def slack(self) -> float:
        """The uncertainty that the target's own error leaves in each constant."""
        return float(self.tolerance * np.sqrt(2 / self.counts.sum()))

    @cached_property
    def columns(self) -> dict[str, np.ndarray]:
        """Each column's values, by its name."""
        return dict(zip(self.names, self.values.T, strict=True))

    @cached_property
    def variables(self) -> list[Expr]:
        """Each column as an expression."""
        return [Var(name) for name in self.names]

    @cached_property
    def whole(self) -> np.ndarray:
        """For each column, whether it holds whole numbers only."""
        return np.asarray(np.all(self.values % 1 == 0, axis=0))

    @cached_property
    def whole_variables(self) -> list[Expr]:
        """The columns that hold whole numbers only, as expressions."""
        return [name for name, whole in zip(self.variables, self.whole, strict=True) if whole]

    @cached_property
    def whole_target(self) -> bool:
        """Whether the target holds whole numbers only."""
        return bool(np.all(self.target % 1 == 0))

    @cached_property
    def class_count(self) -> int:
        """The number m if nearly all targets are whole numbers from 0 to m - 1, and otherwise 0."""
        if not self.whole_target:
            return 0
        values, place = np.unique(self.target, return_inverse=True)
        shares = np.bincount(place, self.weight**2)
        top = values[shares >= 0.1 / len(values)].max()
        return int(top) + 1 if shares[(values >= 0) & (values <= top)].sum() > IN_CLASSES else 0

    def where(self, rows: np.ndarray) -> "RegressionProblem":
        """Return the same problem on some of its rows."""
        return replace(self, values=self.values[rows], target=self.target[rows], counts=self.counts[rows])

    def value(self, expr: Expr) -> np.ndarray:
        """Return the value of `expr` in each row."""
        return np.broadcast_to(evaluate(expr, self.columns), self.target.shape)

    def measure(self, expr: Expr) -> Formula:
        """Return `expr` with its error on these rows."""
        return Formula(expr, float(np.linalg.norm((self.value(expr) - self.target) * self.weight)))

    def solved_by(self, formula: Formula) -> bool:
        """Return whether the formula's error is within the tolerance."""
        return formula.error <= self.tolerance

    def sum_of(self, terms: Sequence[Expr]) -> Formula:
        """Return the best weighted sum of `terms`, the columns and a constant, without needless parts."""
        parts = list(dict.fromkeys([*self.variables, *terms, ONE]))
        design = np.column_stack([self.value(part) for part in parts]) * self.weight[:, None]
        kept = self._needed(design)
        if not kept:
            return self.measure(weighted_sum([]))
        rows = np.sqrt(len(design))
        weights = snapped_weights(design[:, kept] * rows, self.target * self.weight * rows, self.slack)
        return self._with_whole_division(weighted_sum(zip(weights, (parts[index] for index in kept), strict=True)))

    def _with_whole_division(self, expr: Expr) -> Formula:
        """Measure `expr`, written with `x // 2` rather than `0.5 * x` if that division never leaves a remainder."""
        weights = terms_of(expr).values()
        divisor = math.lcm(*(weight.denominator if isinstance(weight, Fraction) else 0 for weight in weights))
        if divisor > 1 and self.whole.all() and np.all(self.value(expr) % 1 == 0):
            expr = call("floordiv", weighted_sum([(divisor, expr)]), const(divisor))
        return self.measure(expr)

    def _needed(self, design: np.ndarray) -> list[int]:
        """Return the columns of `design` that backward elimination keeps."""
        scaled = design / np.maximum(np.linalg.norm(design, axis=0), 1e-300)
        factor = triangular_factor(scaled, self.target * self.weight)

        def misfit(kept: list[int]) -> float:
            fitted = factor[:, kept] @ np.linalg.lstsq(factor[:, kept], factor[:, -1], rcond=1e-11)[0]
            return max(float(np.sum((fitted - factor[:, -1]) ** 2)), 1e-4 * self.tolerance**2)

        kept = list(range(design.shape[1]))
        allowed = DROPPING_COST * misfit(kept) + 0.01 * self.tolerance**2
        while kept:
            smaller = min(([index for index in kept if index != out] for out in reversed(kept)), key=misfit)
            if misfit(smaller) > allowed:
                break
            kept = smaller
        return kept
