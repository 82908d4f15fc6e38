"""`backend=builtin`: an enumerative search that tries simple kinds of formula first, and stops when one fits."""

from collections.abc import Iterator, Mapping
from functools import partial
from itertools import islice
from typing import Annotated

import numpy as np
from pydantic import Field

from w2c.runs.settings import settings
from w2c.symreg.branches import best_splits, branched, fitted_bend
from w2c.symreg.kinks import extreme_of_planes
from w2c.symreg.lookups import lookup_formulas
from w2c.symreg.problem import RegressionProblem
from w2c.symreg.protocol import Formula, front, measure
from w2c.symreg.remainders import remainder_formulas
from w2c.symreg.sums import deepening_sums

BRANCH_FORMS = 40  # A branch tries fewer linear forms than a whole formula, since each split searches twice.
SMOOTH_TERMS = 3  # With more terms, sums of sines and exponentials fit any gentle curve.
# These are the sizes of `abs(a - b)`, a sum around it, a condition, a remainder of a sum, and a full line of code.
TINY, SMALL, CONDITION, REMAINDER, LINE = 5, 7, 9, 14, 20


@settings
class BuiltinSearch:
    """A `Regressor` that tries sums of terms, remainders, conditions, maxima, lookup tables and smooth functions."""

    max_terms: Annotated[int, Field(ge=1, le=8)] = 4  # The most nonlinear terms in a sum.
    max_depth: Annotated[int, Field(ge=0, le=3)] = 2  # The most nested conditions.
    lookups: bool = True
    functions: bool = True  # Whether to try sin, cos, exp and log where nothing else fits.

    def fit(self, columns: Mapping[str, np.ndarray], target: np.ndarray, tolerance: float) -> list[Formula]:
        problem = RegressionProblem.of(columns, target, tolerance)
        found: list[Formula] = []
        with np.errstate(all="ignore"):
            for formulas, good_enough in self._stages(problem):
                found += formulas
                if any(problem.solved_by(formula) and formula.size <= good_enough for formula in found):
                    break
        return front(measure(formula.expr, columns, target) for formula in found)

    def _stages(self, problem: RegressionProblem) -> Iterator[tuple[list[Formula], float]]:
        """Yield each stage's formulas, with the size up to which a formula that fits ends the search."""
        sums = islice(deepening_sums(problem), self.max_terms + 1)
        yield next(sums), np.inf
        yield next(sums, []), TINY
        yield (
            (remainders := remainder_formulas(problem)),
            REMAINDER if any(map(problem.solved_by, remainders)) else CONDITION,
        )
        yield next(sums, []), SMALL
        if self.max_depth:
            splits = best_splits(problem, 3)
            yield [formula for test in splits[:2] for formula in fitted_bend(problem, test)], CONDITION
            for test in splits:
                yield [branched(problem, test, partial(_branch, depth=0))], CONDITION
        yield [] if problem.whole.all() else extreme_of_planes(problem), LINE
        yield list(lookup_formulas(problem)) if self.lookups else [], LINE
        for depth in range(1, self.max_depth):
            yield [branched(problem, test, partial(_branch, depth=depth)) for test in splits[:2]], LINE
        for formulas in sums:
            yield formulas, LINE
        if self.functions and not problem.whole.all():
            # A freely scaled function can imitate almost anything, so it is kept only if it fits fully.
            for formulas in islice(deepening_sums(problem, 0, smooth=True), 1, min(self.max_terms, SMOOTH_TERMS) + 1):
                yield list(filter(problem.solved_by, formulas)), np.inf


def _branch(problem: RegressionProblem, depth: int) -> Formula:
    """Return the formula for one side of a condition: a sum with at most one nonlinear term, or another condition."""
    found: list[Formula] = []
    for formulas in islice(deepening_sums(problem, BRANCH_FORMS), 2):
        found += formulas
        if any(map(problem.solved_by, found)):
            break
    else:
        for test in best_splits(problem, 1) if depth else []:
            found.append(branched(problem, test, partial(_branch, depth=depth - 1)))
    return min(found, key=lambda formula: (max(formula.error, problem.tolerance), formula.size))
