"""Rewrites the formulas of a genetic search as a person would write them.

An evolved formula has a fitted weight on every leaf, as in `0.31 * abs(3.2 * x - 3.19997 * y)`. It is taken apart into
terms, the weights inside each are scaled and rounded (`abs(x - y)`), and the sum of the terms is fitted again.
"""

import math
from collections.abc import Iterable, Iterator, Mapping
from functools import reduce

import numpy as np

from w2c.expr.algebra import ONE, ZERO, flattened, sides, simplify, terms_of, weighted_sum
from w2c.expr.tree import Call, Const, Expr, Number, Var, call, const, is_whole
from w2c.symreg.constants import simplest_between
from w2c.symreg.problem import RegressionProblem
from w2c.symreg.protocol import Formula, front, measure

# How far a weight inside a term may move, relative to the sum that holds it. The Pareto front keeps the best.
_ROUNDINGS = (0.05, 3e-3, 1e-4, 1e-6)
_MOST_TERMS = 12  # A formula is not taken apart into more terms than this.


def tidy_front(
    evolved: Iterable[Expr], problem: RegressionProblem, columns: Mapping[str, np.ndarray], target: np.ndarray
) -> list[Formula]:
    """Return the Pareto front of the evolved formulas, their tidied forms and the plain linear fit."""
    exprs = [simplify(expr) for expr in evolved]
    with np.errstate(all="ignore"):
        bases = dict.fromkeys(basis for expr in exprs for basis in _bases(expr, problem))
        found = [problem.sum_of(basis) for basis in ((), *bases)]
        found += [problem.measure(expr) for expr in exprs]
    return front(measure(formula.expr, columns, target) for formula in front(found))


def _bases(expr: Expr, problem: RegressionProblem) -> Iterator[tuple[Expr, ...]]:
    for rounding in _ROUNDINGS:
        terms = [term for term in terms_of(_plain(expr, problem, rounding)) if not isinstance(term, Const | Var)]
        if len(terms) <= _MOST_TERMS and all(np.isfinite(problem.value(term)).all() for term in terms):
            # Together with linear terms these three span the same functions, but one needs the fewest terms.
            yield from (tuple(_respell(term, bend) for term in terms) for bend in ("abs", "max", "min"))


def _respell(term: Expr, bend: str) -> Expr:
    if bend != "abs" and isinstance(term, Call) and term.op == "abs":
        return call(bend, *sides(term.args[0]))
    return term


def _plain(expr: Expr, problem: RegressionProblem, rounding: float) -> Expr:
    """Return `expr` as a flat sum, with products multiplied out and every max or min written with `abs`."""
    if not isinstance(expr, Call):
        return expr
    args = [_plain(arg, problem, rounding) for arg in expr.args]

    def absolute(inner: Expr) -> Expr:
        scale, unit = _normalised(inner, problem, rounding)
        values, size = problem.value(unit), abs(float(scale))
        if (values >= 0).all() or (values <= 0).all():
            return weighted_sum([(size if values.sum() >= 0 else -size, unit)])
        return weighted_sum([(size, call("abs", unit))])

    def extreme(left: Expr, right: Expr) -> Expr:
        gap = absolute(weighted_sum([(1, left), (-1, right)]))
        return weighted_sum([(0.5, left), (0.5, right), (0.5 if expr.op == "max" else -0.5, gap)])

    match expr.op:
        case "add":
            return weighted_sum((1, arg) for arg in args)
        case "mul":
            return reduce(_multiplied_out, args)
        case "abs":
            return absolute(args[0])
        case "max" | "min":
            return reduce(extreme, args)
        case "div":
            scale, bottom = _normalised(args[1], problem, rounding)
            parts = terms_of(args[0]).items() if scale else ()
            return weighted_sum((weight / scale, simplify(call("div", top, bottom))) for top, weight in parts)
        case "sin" | "cos" if all(weight < 0 for weight in terms_of(args[0]).values()):
            mirrored = _plain(call(expr.op, weighted_sum([(-1, args[0])])), problem, rounding)
            return weighted_sum([(-1 if expr.op == "sin" else 1, mirrored)])
        case "mod" if rounding == _ROUNDINGS[0] and isinstance(args[1], Const) and _is_whole(args[0], problem):
            # On a few small numbers `n % 1.88` can pass for `n % 2`, and it goes wrong beyond them.
            return call("mod", args[0], const(round(args[1].value) or args[1].value))
        case "gt":
            scale, unit = _normalised(weighted_sum([(1, args[0]), (-1, args[1])]), problem, rounding)
            weights = terms_of(unit)
            constant = weights.pop(ONE, 0)
            if all(_is_whole(term, problem) and weight % 1 == 0 for term, weight in weights.items()):
                # On whole numbers, `n > 4.8` is `n > 4`.
                whole = math.ceil(constant) if scale > 0 else math.floor(constant)
                unit = weighted_sum([*((weight, term) for term, weight in weights.items()), (whole, ONE)])
            return simplify(call("gt" if scale > 0 else "lt", *sides(unit)))
    return simplify(call(expr.op, *(_rounded(terms_of(arg), problem, rounding) for arg in args)))


def _is_whole(expr: Expr, problem: RegressionProblem) -> bool:
    return is_whole(expr, {name for name, whole in zip(problem.names, problem.whole, strict=True) if whole})


def _multiplied_out(left: Expr, right: Expr) -> Expr:
    lefts, rights = terms_of(left), terms_of(right)
    if min(len(lefts), len(rights)) > 1 and len(lefts) * len(rights) > _MOST_TERMS:
        return call("mul", left, right)
    return weighted_sum((a * b, _product(one, other)) for one, a in lefts.items() for other, b in rights.items())


def _product(*terms: Expr) -> Expr:
    return simplify(call("mul", *sorted(flattened("mul", terms), key=repr)))


def _normalised(expr: Expr, problem: RegressionProblem, rounding: float) -> tuple[Number, Expr]:
    """Return `scale` and `unit` with `expr ≈ scale * unit`, where the least weight that matters in `unit` is 1."""
    weights = dict(sorted(terms_of(expr).items(), key=lambda item: repr(item[0])))
    sizes = {term: abs(float(weight)) * _size(term, problem) for term, weight in weights.items()}
    largest = max(sizes.values())
    if not 0 < largest < np.inf:
        return 0.0, ZERO
    varying = [weight for term, weight in weights.items() if term != ONE and sizes[term] > rounding * largest]
    if not varying:
        return weights.get(ONE, 0.0), ONE
    scale = min(abs(float(weight)) for weight in varying) * (1 if varying[0] > 0 else -1)
    return scale, _rounded({term: weight / scale for term, weight in weights.items()}, problem, rounding)


def _rounded(weights: Mapping[Expr, Number], problem: RegressionProblem, rounding: float) -> Expr:
    sizes = {term: _size(term, problem) for term in weights}
    allowance = rounding * max(abs(float(weight)) * sizes[term] for term, weight in weights.items())
    if not 0 < allowance < np.inf:
        return const(0)
    reaches = {term: allowance / size for term, size in sizes.items() if size > 0}
    return weighted_sum(
        (simplest_between(weights[term] - reach, weights[term] + reach), term) for term, reach in reaches.items()
    )


def _size(term: Expr, problem: RegressionProblem) -> float:
    return float(np.linalg.norm(problem.value(term) * problem.weight))
