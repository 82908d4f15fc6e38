"""Linear forms with small whole weights, such as `a + b - c`, and the comparisons that can be made on them."""

import math
from dataclasses import dataclass
from fractions import Fraction
from itertools import combinations, product

import numpy as np

from w2c.expr.algebra import ONE, sides, weighted_sum
from w2c.expr.tree import Expr, Number, call, size
from w2c.symreg.problem import RegressionProblem

_LEAST_SLOPE = 0.02  # A column with a smaller share of the steepest slope does not set the unit of the weights.
_NEAR_WHOLE = 0.25  # Slopes this near to whole numbers are taken for them; any number is within 0.5.
MOST_FORMS = 160  # By default, a search tries at most this many linear forms.
MOST_LEVELS = 600  # A form with more distinct values is searched on a grid of round numbers, not value by value.


@dataclass(frozen=True, eq=False)
class LinearForm:
    """A weighted sum of columns, with its rows sorted by value so that every threshold can be scored at once."""

    expr: Expr
    width: int  # How many columns it reads.
    whole: bool
    levels: np.ndarray  # Its distinct values, ascending.
    order: np.ndarray  # The row indices, sorted by value.
    starts: np.ndarray  # Where each level starts in `order`.

    def by_level(self, rows: np.ndarray) -> np.ndarray:
        """Sum `rows` (rows, ...) over the rows of each level, which gives (levels, ...)."""
        return np.asarray(np.add.reduceat(rows[self.order], self.starts, axis=0))

    @property
    def countable(self) -> bool:
        """Whether its values are whole numbers, and few enough to try one by one."""
        return self.whole and len(self.levels) <= MOST_LEVELS

    def cuts(self) -> np.ndarray:
        """Return the values at which a threshold or a hinge may lie."""
        if self.countable:
            return self.levels[1:]
        step = 10.0 ** math.floor(math.log10((self.levels[-1] - self.levels[0]) / 30))
        return np.arange(math.floor(self.levels[0] / step) + 1, math.ceil(self.levels[-1] / step)) * step

    def minus(self, cut: Number) -> Expr:
        """Return the form minus `cut`."""
        return weighted_sum([(1, self.expr), (-exact(cut), ONE)])

    def at_least(self, cut: float) -> Expr:
        """Return the shortest comparison that separates the rows at or above `cut` from those below."""
        below = self.levels[max(int(np.searchsorted(self.levels, cut)) - 1, 0)]
        if not self.whole:
            return call("ge" if cut in self.levels else "gt", *sides(self.minus(cut)))
        tests = [call("gt", *sides(self.minus(0)))] if below <= 0 < cut else []
        tests.append(call("ge", *sides(self.minus(0 if below < 0 <= cut else cut))))
        return min(tests, key=size)

    def equals(self, level: float) -> Expr:
        """Return the comparison that tests whether the form equals `level`."""
        return call("eq", *sides(self.minus(level)))


def exact(value: Number) -> Fraction:
    """Return a level or a grid point as an exact fraction, without its floating-point error."""
    return Fraction(int(value)) if value == int(value) else Fraction(f"{float(value):.12g}")


def linear_forms(problem: RegressionProblem, most: int = MOST_FORMS) -> list[LinearForm]:
    """Return up to `most` forms that vary over the problem's rows, simplest first."""
    forms = []
    for weights in list(dict.fromkeys(_weights(problem)))[:most]:
        values = problem.values @ np.array(weights, dtype=float)
        order = np.argsort(values, kind="stable")
        levels, starts = np.unique(values[order], return_index=True)
        if levels[-1] - levels[0] > 1e-9 * np.abs(levels).max():
            expr = weighted_sum(zip(weights, problem.variables, strict=True))
            whole = bool(problem.whole[np.flatnonzero(weights)].all())
            forms.append(LinearForm(expr, int(np.count_nonzero(weights)), whole, levels, order, starts))
    return forms


def _weights(problem: RegressionProblem) -> list[tuple[int, ...]]:
    """Return the whole weights of the linear forms to try, with the commonest kinds first."""
    count = len(problem.names)

    def spread(patterns: list[tuple[int, ...]]) -> list[tuple[int, ...]]:
        return [
            tuple(dict(zip(places, pattern, strict=True)).get(index, 0) for index in range(count))
            for pattern in patterns
            for places in combinations(range(count), len(pattern))
        ]

    def signed(width: int) -> list[tuple[int, ...]]:
        return [(1, *signs) for signs in product((1, -1), repeat=width - 1)]

    def uneven(*pairs: tuple[int, int]) -> list[tuple[int, ...]]:
        return [(first, sign * second) for pair in pairs for first, second in (pair, pair[::-1]) for sign in (1, -1)]

    rarer = [(1,) * count, *signed(3), *uneven((2, 1)), *signed(4), *uneven((3, 1), (3, 2))]
    return [*spread([*signed(1), *signed(2)]), *_fitted(problem), *spread(rarer)] if count else []


def _fitted(problem: RegressionProblem) -> list[tuple[int, ...]]:
    """Return whole-number weights that point in the direction in which the target rises."""
    centred = (problem.values - problem.weight**2 @ problem.values) * problem.weight[:, None]
    slopes = np.linalg.lstsq(centred, problem.target * problem.weight)[0]
    found = []
    for lead, multiple in product(slopes[np.abs(slopes) > _LEAST_SLOPE * np.abs(slopes).max(initial=0)], (1, 2, 3)):
        weights = np.rint(slopes * multiple / abs(lead)).astype(int)
        if np.abs(slopes * multiple / abs(lead) - weights).max() < _NEAR_WHOLE:
            weights *= np.sign(weights[np.flatnonzero(weights)[0]])
            found.append(tuple((weights // math.gcd(*weights)).tolist()))
    return found[:6]
