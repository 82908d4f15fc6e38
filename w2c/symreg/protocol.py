"""What a symbolic-regression back end is."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

import numpy as np

from w2c.expr.tree import Expr, evaluate, size
from w2c.fit.pareto import pareto_front

FRONT_STEP = 0.999  # A larger formula must leave less than this share of the error, or it gains only round-off.


@dataclass(frozen=True)
class Formula:
    """An expression, and how well it fits."""

    expr: Expr
    error: float  # Root mean square, on the rows that it was fitted to.

    @property
    def size(self) -> int:
        """How much there is to read in the expression."""
        return size(self.expr)


@runtime_checkable
class Regressor(Protocol):
    """What extraction needs of a back end."""

    def fit(self, columns: Mapping[str, np.ndarray], target: np.ndarray, tolerance: float) -> list[Formula]:
        """A front of formulas over the columns' names, smallest first.

        The names are Python identifiers. `tolerance` is the root mean square error at which the search may stop.
        """
        ...


def measure(expr: Expr, columns: Mapping[str, np.ndarray], target: np.ndarray) -> Formula:
    """`expr` with its root mean square error against `target`, which is infinite if it is undefined in any row."""
    with np.errstate(all="ignore"):
        error = float(np.sqrt(np.mean((evaluate(expr, columns) - target) ** 2)))
    return Formula(expr, error if np.isfinite(error) else np.inf)


def front(formulas: Iterable[Formula]) -> list[Formula]:
    """Those that no smaller formula matches in error, smallest first."""
    return pareto_front(formulas, lambda formula: formula.size, lambda formula: formula.error, ratio=FRONT_STEP)
