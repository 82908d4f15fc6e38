"""Finds piecewise-linear formulas whose linear forms may have any weights.

Once it is known on which piece each row lies, the target is linear in all the constants, which are snapped together.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from fractions import Fraction
from statistics import median_low, multimode

import numpy as np

from w2c.expr.algebra import ONE, absorbed, terms_of, weighted_sum
from w2c.expr.tree import Expr, Number, call, evaluate
from w2c.symreg.constants import snapped_weights
from w2c.symreg.problem import RegressionProblem
from w2c.symreg.protocol import Formula, front, measure
from w2c.symreg.sums import spelt
from w2c.symreg.terms import Term, hinge

MOST_KINKS = 4  # A sum with more hinges than this is hard to read.
PLANES = (3, 4)  # The numbers of linear forms in a maximum or minimum that are tried. Two are a hinge.
LOOSEST = 0.045  # The largest tolerance, as a share of the target's spread. Above it, planes fit any convex curve.
STARTS, ROUNDS = 6, 12  # Planes have local optima, so they are fitted from several starts, in rounds.


def kinked_sums(
    columns: Mapping[str, np.ndarray], target: np.ndarray, forms: list[Expr], tolerance: float
) -> list[Formula]:
    """Return the Pareto front of formulas that are linear in `columns`, but for a kink where each of `forms` is 0.

    `target` and each column are (rows,). `tolerance` is the root mean square error that counts as right.
    """
    problem = RegressionProblem.of(columns, target, tolerance)
    bends = _bends(problem, [evaluate(form, problem.columns) > 0 for form in forms])
    terms = [_term(bend) for bend in bends if set(terms_of(bend)) - {ONE}]
    return front(measure(formula.expr, columns, target) for formula in spelt(problem, terms))


def extreme_of_planes(problem: RegressionProblem) -> list[Formula]:
    """Return a formula that is the largest or smallest of a few linear forms, if one fits within the tolerance."""
    rng = np.random.default_rng(0)
    for count in PLANES if problem.tolerance < LOOSEST * problem.target.std() else ():
        fits = [(*_planes(problem, count, sign, rng), sign) for sign in (1, -1) for _ in range(STARTS)]
        error, piece, sign = min(fits, key=lambda fit: fit[0])
        if error <= problem.tolerance:
            break
    else:
        return []
    planes = [{}, *map(terms_of, _bends(problem, [piece == index for index in range(1, count)]))]
    # What most of the planes share moves out of the maximum, and so does their scale.
    parts = [*problem.variables, ONE]
    shared = {part: median_low(multimode(plane.get(part, 0) for plane in planes)) for part in parts}
    own = [{part: plane.get(part, 0) - shared[part] for part in parts} for plane in planes]
    least = _least(plane[name] for plane in own for name in problem.variables)
    sides = [weighted_sum((weight / least, part) for part, weight in plane.items()) for plane in own]
    formula = problem.sum_of([call("max" if sign > 0 else "min", *sides)])
    return [problem.measure(absorbed(formula.expr))]


def _planes(problem: RegressionProblem, count: int, sign: int, rng: np.random.Generator) -> tuple[float, np.ndarray]:
    """Fit the maximum of `count` planes, or with `sign=-1` the minimum. Return the error and each row's plane."""
    centred = problem.values - problem.values.mean(axis=0)
    white = np.linalg.svd(centred, full_matrices=False)[0]
    design, target = np.column_stack([white, np.ones(len(white))]), sign * problem.target
    piece = np.argmax(white @ rng.normal(size=(white.shape[1], count)), axis=1)
    for _ in range(ROUNDS):
        if np.bincount(piece, minlength=count).min() < 2 * design.shape[1]:
            return np.inf, piece
        heights = np.array([design @ np.linalg.lstsq(design[piece == i], target[piece == i])[0] for i in range(count)])
        before, piece = piece, heights.argmax(axis=0)
        if np.array_equal(before, piece):
            break
    return float(np.linalg.norm((heights.max(axis=0) - target) * problem.weight)), piece


def _bends(problem: RegressionProblem, regions: Sequence[np.ndarray]) -> Iterator[Expr]:
    """Yield the linear form that the target gains in each of the `regions`, which are masks over the rows."""
    parts = [*problem.variables, ONE]
    line = np.column_stack([problem.value(part) for part in parts])
    blocks = [line * region[:, None] for region in regions]
    weight = problem.weight * np.sqrt(len(line))
    weights = snapped_weights(np.hstack([*blocks, line]) * weight[:, None], problem.target * weight, problem.slack)
    for start in range(0, len(regions) * len(parts), len(parts)):
        yield weighted_sum(zip(weights[start:], parts, strict=False))


def _least(weights: Iterable[Number]) -> Number:
    """Return the smallest absolute value among the weights that are not 0."""
    return min((max(weight, -weight) for weight in weights if weight), default=Fraction(1))


def _term(bend: Expr) -> Term:
    """Return the hinge on `bend` in two scalings: with its smallest weight as 1, and with its weights unchanged."""
    weights = terms_of(bend)
    constant = weights.pop(ONE, 0)
    weights = dict(sorted(weights.items(), key=lambda item: repr(item[0])))
    sign = 1 if next(iter(weights.values())) > 0 else -1
    scaled, plain = (
        hinge(weighted_sum((weight / scale, term) for term, weight in weights.items()), -constant / scale)
        for scale in (sign * _least(weights.values()), sign)
    )
    return Term(tuple(dict.fromkeys([*scaled.spellings, *plain.spellings])), scaled.kink)
