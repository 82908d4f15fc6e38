"""Finds formulas with a condition, by splitting the rows where two linear fits do best and searching each side."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from w2c.expr.algebra import conditional
from w2c.expr.tree import Expr, call, const
from w2c.symreg.forms import LinearForm, linear_forms
from w2c.symreg.problem import RegressionProblem
from w2c.symreg.protocol import Formula

MOST_FORMS = 40  # A condition may test one of this many of the simplest linear forms.
MOST_CUTS = 48  # The most thresholds tried on a form of several columns, since each needs a least-squares fit.


def best_splits(problem: RegressionProblem, count: int) -> list[Expr]:
    """Return up to `count` conditions that make one side linear, or both sides more nearly linear."""
    rows = np.column_stack([problem.values, problem.target])
    rows = rows - problem.weight**2 @ rows
    rows = np.column_stack([np.ones(len(rows)), rows / np.maximum(rows.std(axis=0), 1e-300)]) * problem.weight[:, None]
    moments = (rows[:, :, None] * rows[:, None]).reshape(len(rows), -1)
    total = moments.sum(axis=0)
    scored: list[tuple[float, Callable[[], Expr]]] = []
    for form in linear_forms(problem, MOST_FORMS):
        for inside, make in _candidates(form, form.by_level(moments)):
            costs = _cost(inside) + _cost(total - inside)
            best = int(np.argmin(costs))
            scored.append((float(costs[best]) + 0.01 * form.width, partial(make, best)))
    tests: dict[bytes, Expr] = {}
    for _, make_test in sorted(scored, key=lambda item: item[0])[: 3 * count]:
        holds = problem.value(test := make_test()) != 0
        if holds.any() and not holds.all():
            tests.setdefault((holds == holds[0]).tobytes(), test)
    return list(tests.values())[:count]


def _candidates(form: LinearForm, moments: np.ndarray) -> Iterator[tuple[np.ndarray, Callable[[int], Expr]]]:
    """Yield families of conditions on `form`: the summed `moments` of each one's rows, and its expression by index."""
    cuts = form.cuts()
    if form.width > 1 and len(cuts) > MOST_CUTS:
        cuts = cuts[(np.arange(len(cuts)) % (len(cuts) // MOST_CUTS + 1) == 0) | (np.abs(cuts) <= form.whole)]
    above = np.cumsum(moments[::-1], axis=0)[::-1]
    yield above[np.minimum(np.searchsorted(form.levels, cuts), len(above) - 1)], lambda i: form.at_least(cuts[i])
    if not form.countable or len(form.levels) < 3:
        return
    common = np.argsort(-moments[:, 0], kind="stable")[:MOST_CUTS]
    yield moments[common], lambda i: form.equals(form.levels[common[i]])
    classes = [(modulus, rest) for modulus in (2, 3, 4, 5) for rest in range(modulus)]
    members = np.array([form.levels % modulus == rest for modulus, rest in classes])
    yield members @ moments, lambda i: call("eq", call("mod", form.expr, const(classes[i][0])), const(classes[i][1]))


def _cost(moments: np.ndarray) -> np.ndarray:
    """Return each side's share of the rows times the logarithm of the error that a linear fit leaves there."""
    width = round(moments.shape[1] ** 0.5)
    gram = moments.reshape(-1, width, width)
    share, pull = np.maximum(gram[:, 0, 0], 1e-12), gram[:, :-1, -1:]
    explained = pull.mT @ np.linalg.solve(gram[:, :-1, :-1] + 1e-9 * np.eye(width - 1), pull)
    return np.asarray(share * np.log(np.maximum(gram[:, -1, -1] - explained[:, 0, 0], 0) / share + 1e-3))


def branched(problem: RegressionProblem, test: Expr, search: Callable[[RegressionProblem], Formula]) -> Formula:
    """Return a conditional on `test`, with the formula that `search` finds for each side."""
    holds = problem.value(test) != 0
    return problem.measure(conditional(test, search(problem.where(holds)).expr, search(problem.where(~holds)).expr))


def fitted_bend(problem: RegressionProblem, test: Expr) -> list[Formula]:
    """Return the max and min of two linear pieces, found by refitting them and moving their border in turn."""
    design = np.column_stack([problem.values, np.ones(len(problem.target))])
    holds = problem.value(test) != 0
    for _ in range(12):
        if min(holds.sum(), (~holds).sum()) < 2 * design.shape[1]:
            return []
        first, second = (np.linalg.lstsq(design[rows], problem.target[rows])[0] for rows in (holds, ~holds))
        if np.array_equal(holds, moved := design @ first > design @ second):
            break
        holds = moved
    if holds.all() or not holds.any():
        return []
    pieces = [problem.where(rows).sum_of([]).expr for rows in (holds, ~holds)]
    return [problem.measure(call(op, *pieces)) for op in ("max", "min")]
