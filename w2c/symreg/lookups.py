"""Finds small lookup tables, for targets that no formula fits."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations

import numpy as np

from w2c.expr.algebra import weighted_sum
from w2c.expr.tree import Expr, Lookup, const
from w2c.symreg.constants import simplest_between
from w2c.symreg.forms import linear_forms
from w2c.symreg.problem import RegressionProblem
from w2c.symreg.protocol import Formula

MOST_ENTRIES = 64  # A longer table is too long to read.
LEAST_ROWS_A_CELL = 4  # With fewer rows for each cell, a table would only memorise the data.


def lookup_formulas(problem: RegressionProblem) -> Iterator[Formula]:
    """Yield the tables that fit, each keyed by a few columns or one linear form, plus a linear part in the rest."""
    whole = problem.whole_variables
    keys: list[tuple[Expr, ...]] = [group for width in range(1, 6) for group in combinations(whole[:7], width)]
    keys += [(form.expr,) for form in linear_forms(problem, 40) if form.countable and form.width > 1]
    for args in keys:
        cells, place = np.unique(np.column_stack([problem.value(arg) for arg in args]), axis=0, return_inverse=True)
        if len(cells) <= min(4 * MOST_ENTRIES, problem.counts.sum() / LEAST_ROWS_A_CELL):
            yield from _lookup(problem, args, cells, place.ravel())


def _lookup(
    problem: RegressionProblem, args: tuple[Expr, ...], cells: np.ndarray, place: np.ndarray
) -> Iterator[Formula]:
    """Yield a linear part plus a table over `args`, if that fits. `place` gives each row's index in `cells`."""

    def means(column: np.ndarray) -> np.ndarray:
        return np.asarray(np.bincount(place, column * problem.counts) / np.bincount(place, problem.counts))

    within = np.column_stack([column - means(column)[place] for column in (*problem.values.T, problem.target)])
    within[np.abs(within) < 1e-9] = 0
    slopes = np.linalg.lstsq(within[:, :-1], within[:, -1])[0]
    if np.linalg.norm((within[:, :-1] @ slopes - within[:, -1]) * problem.weight) > problem.tolerance:
        return
    linear = replace(problem, values=within[:, :-1], target=within[:, -1]).sum_of([]).expr
    rest = means(problem.target - problem.value(linear))
    slack = 0.499 if problem.whole_target else problem.tolerance
    results = [round(v) if problem.whole_target else simplest_between(v - slack, v + slack) for v in rest]
    default = max(sorted(set(results), key=lambda result: result * result), key=results.count)
    entries = tuple(
        (tuple(int(part) for part in cell), const(result).value)
        for cell, result in zip(cells, results, strict=True)
        if result != default
    )
    if 0 < len(entries) <= MOST_ENTRIES:
        yield problem.measure(weighted_sum([(1, linear), (1, Lookup(args, entries, const(default).value))]))
