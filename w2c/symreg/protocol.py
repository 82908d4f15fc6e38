"""The interface of a symbolic-regression back end, and helpers for measuring and ranking its formulas."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

import numpy as np

from w2c.expr.tree import Expr, evaluate, size
from w2c.fit.pareto import pareto_front

FRONT_STEP = 0.999  # A larger formula must bring the error below this fraction, or it gains only round-off.


@dataclass(frozen=True)
class Formula:
    """An expression and its error."""

    expr: Expr
    error: float  # The root mean square error on the rows that it was fitted to.

    @property
    def size(self) -> int:
        """The expression's size: about one for each name, operator and short number."""
        return size(self.expr)


@runtime_checkable
class Regressor(Protocol):
    """A symbolic-regression back end."""

    def fit(self, columns: Mapping[str, np.ndarray], target: np.ndarray, tolerance: float) -> list[Formula]:
        """Return a Pareto front of formulas for `target`, smallest first.

        Args:
            columns: The inputs, each with shape (rows,), by names that are Python identifiers.
            target: The values to fit, with shape (rows,).
            tolerance: The root mean square error at which the search may stop.
        """
        ...


def measure(expr: Expr, columns: Mapping[str, np.ndarray], target: np.ndarray) -> Formula:
    """Return `expr` with its root mean square error on `target`, which is infinite if any row is undefined.

    `target` and each of the `columns` have the shape (rows,).
    """
    with np.errstate(all="ignore"):
        error = float(np.sqrt(np.mean((evaluate(expr, columns) - target) ** 2)))
    return Formula(expr, error if np.isfinite(error) else np.inf)


def front(formulas: Iterable[Formula]) -> list[Formula]:
    """Return the Pareto front of size against error, smallest first."""
    return pareto_front(formulas, lambda formula: formula.size, lambda formula: formula.error, ratio=FRONT_STEP)
