"""Writes a piecewise-linear function as a sum of maxima, minima and absolute values, given the sides of its kinks."""

from collections.abc import Iterator, Mapping

import numpy as np

from w2c.expr.algebra import ONE, terms_of, weighted_sum
from w2c.expr.tree import Expr, evaluate
from w2c.symreg.constants import snapped_weights
from w2c.symreg.problem import RegressionProblem
from w2c.symreg.protocol import Formula, front, measure
from w2c.symreg.sums import spelt
from w2c.symreg.terms import Term, hinge


def kinked_sums(
    columns: Mapping[str, np.ndarray], target: np.ndarray, forms: list[Expr], tolerance: float
) -> list[Formula]:
    """Return the Pareto front of formulas that are linear in `columns`, but for a kink where each of `forms` is 0."""
    problem = RegressionProblem.of(columns, target, tolerance)
    terms = [_term(bend) for bend in _bends(problem, forms) if set(terms_of(bend)) - {ONE}]
    return front(measure(formula.expr, columns, target) for formula in spelt(problem, terms))


def _bends(problem: RegressionProblem, forms: list[Expr]) -> Iterator[Expr]:
    """Yield what the target gains across each kink, with simple constants.

    Once each row's sides are known, the target is linear in all the constants, so they can be snapped together.
    """
    parts = [*problem.variables, ONE]
    line = np.column_stack([problem.value(part) for part in parts])
    blocks = [line * (evaluate(form, problem.columns) > 0)[:, None] for form in forms]
    weight = problem.weight * np.sqrt(len(line))
    weights = snapped_weights(np.hstack([*blocks, line]) * weight[:, None], problem.target * weight, problem.slack)
    for start in range(0, len(forms) * len(parts), len(parts)):
        yield weighted_sum(zip(weights[start:], parts, strict=False))


def _term(bend: Expr) -> Term:
    """Return the hinge on `bend`, spelt with the least of its weights as 1, and with its weights as they are."""
    weights = terms_of(bend)
    constant = weights.pop(ONE, 0)
    weights = dict(sorted(weights.items(), key=lambda item: repr(item[0])))
    sign = 1 if next(iter(weights.values())) > 0 else -1
    scaled, plain = (
        hinge(weighted_sum((weight / scale, term) for term, weight in weights.items()), -constant / scale)
        for scale in (sign * min(map(abs, weights.values())), sign)
    )
    return Term(tuple(dict.fromkeys([*scaled.spellings, *plain.spellings])), scaled.kink)
