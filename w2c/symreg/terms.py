"""The library of nonlinear terms, and how much of a residual each term would explain."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import combinations, combinations_with_replacement, permutations

import numpy as np
from scipy.linalg import block_diag

from w2c.expr.algebra import ONE, ZERO, negate, sides, weighted_sum
from w2c.expr.tree import Expr, Number, call, const, size
from w2c.symreg.forms import LinearForm, exact, linear_forms
from w2c.symreg.problem import RegressionProblem

MODULI = (2, 3, 4, 5, 6, 7, 8, 9, 10, 12, 16)  # The divisors of the remainder terms on offer.
_CLASSES = np.array([(modulus, rest) for modulus in MODULI for rest in range(modulus)]).T
# The remainder of each shifted residue class, with shape (moduli and shifts, classes).
_SAWS = block_diag(*(np.add.outer(np.arange(m), np.arange(m)) % m for m in MODULI)).astype(float)
WIDEST = 6  # With more columns than this, only terms in two of them are offered.
LARGEST_EXPONENT = 20  # Beyond this, an exponential only picks out the largest row.


@dataclass(frozen=True)
class Term:
    """Spellings of a nonlinear term that differ only by a linear part, such as `abs(a - b)` and `max(a, b)`."""

    spellings: tuple[Expr, ...]
    kink: tuple[Expr, Number] | None = None  # A hinge's linear form, and the value at which it bends.


@dataclass(frozen=True)
class _ScoredTerm:
    gain: float
    size: int
    make: Callable[[], Term]


class TermLibrary:
    """The nonlinear terms that a sum may use: fixed ones, and those with a threshold on a linear form."""

    def __init__(self, problem: RegressionProblem, most_forms: int, *, smooth: bool = False) -> None:
        self.problem = problem
        self.forms = linear_forms(problem, most_forms)
        self.fixed = [Term(spellings) for spellings in _fixed_terms(problem)]
        self.fixed += [Term((term,)) for term in _smooth_terms(problem)] if smooth else []
        self.sizes = np.array([size(term.spellings[0]) for term in self.fixed])
        values = [problem.value(term.spellings[0]) * problem.weight for term in self.fixed]
        self.values = np.nan_to_num(np.reshape(values, (len(values), len(problem.target))), posinf=0.0, neginf=0.0)

    def best(self, span: np.ndarray, error: np.ndarray, count: int) -> list[Term]:
        """Return the `count` terms that best explain `error`, which is orthogonal to `span`. Smaller terms win ties."""
        weight = self.problem.weight
        # A term's gain needs its products with the error, itself and the span, so all are summed at once.
        rows = np.column_stack([weight * error, weight**2, weight[:, None] * span])
        gains = _gains(self.values @ error, np.sum(self.values**2, axis=1), self.values @ span)
        scored = [_ScoredTerm(gain, self.sizes[i], partial(self.fixed.__getitem__, i)) for i, gain in enumerate(gains)]
        for form in self.forms:
            scored += _scored_terms(form, form.by_level(rows))
        floor = self.problem.tolerance**2 + 1e-9 * (total := float(error @ error))
        scored.sort(key=lambda term: np.log(max(total - term.gain, 0) + floor) + 0.01 * term.size)
        return [term.make() for term in scored[:count] if term.gain > 1e-4 * total]


def _gains(pull: np.ndarray, norm: np.ndarray, shadow: np.ndarray) -> np.ndarray:
    outside = norm - np.sum(shadow**2, axis=-1)
    return np.where(outside > 1e-11 * norm, pull**2 / np.maximum(outside, 1e-300), 0.0)


def _from_above(sums: np.ndarray) -> np.ndarray:
    return np.cumsum(sums[::-1], axis=0)[::-1]


def _scored_terms(form: LinearForm, sums: np.ndarray) -> Iterator[_ScoredTerm]:
    """Yield the best step, hinge, equality and remainders on a form. `sums` is (levels, error + weight + span)."""

    def best_of(pull: np.ndarray, norm: np.ndarray, extra: int, make: Callable[[int], Term]) -> _ScoredTerm:
        gains = _gains(pull[:, 0], norm, pull[:, 2:])
        best = int(np.argmax(gains >= gains.max() * (1 - 1e-9)))
        return _ScoredTerm(float(gains[best]), 2 * form.width + extra, partial(make, best))

    cuts = form.cuts()
    first = np.minimum(np.searchsorted(form.levels, cuts), len(sums) - 1)
    levels, shifted = form.levels - form.levels.mean(), cuts - form.levels.mean()
    above, moment = _from_above(sums)[first], _from_above(sums * levels[:, None])[first]
    squares = _from_above(sums[:, 1] * levels**2)[first] - 2 * shifted * moment[:, 1] + shifted**2 * above[:, 1]
    yield best_of(above, above[:, 1], 1, lambda i: _test(form.at_least(cuts[i])))
    yield best_of(moment - shifted[:, None] * above, squares, 1, lambda i: hinge(form.expr, exact(cuts[i])))
    if not form.countable:
        return
    yield best_of(sums, sums[:, 1], 1, lambda i: _test(form.equals(form.levels[i])))
    if form.width <= 3 and len(levels) > 2:
        # A remainder that hardly wraps around is only an obscure way to write a comparison.
        moduli, rests = _CLASSES[:, _CLASSES[0] <= max((form.levels[-1] - form.levels[0] + 1) / 2, 2)].tolist()
        classes = (form.levels.astype(int) % np.c_[moduli] == np.c_[rests]) @ sums
        saws = _SAWS[: len(moduli), : len(moduli)]
        yield best_of(saws @ classes, saws**2 @ classes[:, 1], 2, lambda i: _remainder(form, moduli[i], rests[i]))
        yield best_of(classes, classes[:, 1], 3, lambda i: _class_test(form, moduli[i], rests[i]))


def _test(test: Expr) -> Term:
    return Term((test, negate(test)))


def hinge(form: Expr, cut: Number) -> Term:
    """Return the term that bends where the linear `form` equals `cut`."""
    shifted = weighted_sum([(1, form), (-cut, ONE)])
    pairs = ((shifted, ZERO), sides(shifted), (form, const(cut)))
    spellings = [call("abs", shifted), *(call(op, *pair) for pair in pairs for op in ("max", "min"))]
    return Term(tuple(dict.fromkeys(spellings)), (form, cut))


def _remainder(form: LinearForm, modulus: int, shift: int) -> Term:
    shifted, mirrored = form.minus(-shift), weighted_sum([(-1, form.minus(modulus - 1 - shift))])
    return Term(tuple(call(op, side, const(modulus)) for op in ("mod", "floordiv") for side in (shifted, mirrored)))


def _class_test(form: LinearForm, modulus: int, remainder: int) -> Term:
    return _test(call("eq", call("mod", form.expr, const(modulus)), const(remainder)))


def _fixed_terms(problem: RegressionProblem) -> Iterator[tuple[Expr, ...]]:
    """Yield the nonlinear terms that have no constant to fit, each as a tuple of its equivalent forms."""
    names = problem.variables
    pairs = list(combinations(names, 2))
    differences = [weighted_sum([(1, left), (-1, right)]) for left, right in pairs]
    yield from ((call("mul", *factors),) for factors in combinations_with_replacement(names, 2))
    yield from ((call("sign", side),) for side in (*names, *differences))
    for top, bottom in permutations(names, 2):
        if np.mean(problem.value(bottom) == 0) < 0.25:  # Otherwise it only disguises a condition.
            yield call("div", weighted_sum([(1, top), (-1, bottom)]), bottom), call("div", top, bottom)
    if len(names) > WIDEST:
        return
    yield from ((call("mul", *factors),) for factors in combinations_with_replacement(names, 3))
    yield from ((call("mul", side, side),) for side in differences)
    yield from (
        (call("mul", call("sign", side), name),) for side in (*names, *differences) for name in names if side != name
    )
    for width in range(3, len(names) + 1):
        yield from ((call(op, *group),) for group in combinations(names, width) for op in ("max", "min"))
    whole = problem.whole_variables
    if 3 <= problem.class_count <= 5:
        yield from ((call("argmax", *group),) for group in permutations(whole, problem.class_count))
    for left, right in combinations_with_replacement(whole, 2) if len(whole) <= 3 else []:
        yield from ((call("mod", call("mul", left, right), const(modulus)),) for modulus in MODULI)


def _smooth_terms(problem: RegressionProblem) -> Iterator[Expr]:
    """Yield `sin`, `cos`, `exp` and `log` of one or two columns, alone and multiplied by a column."""
    reals = [name for name in problem.variables if name not in problem.whole_variables]
    arguments = [weighted_sum([(factor, name)]) for name in reals for factor in (1, 2)]
    for left, right in combinations(reals, 2):
        arguments += [*(weighted_sum([(1, left), (sign, right)]) for sign in (1, -1)), call("mul", left, right)]
    functions = [call(op, argument) for argument in arguments for op in ("sin", "cos")]
    for argument in (side for form in arguments for side in (form, weighted_sum([(-1, form)]))):
        functions += [call("exp", argument)] if problem.value(argument).max() < LARGEST_EXPONENT else []
    functions += [call("log", name) for name in reals if problem.value(name).min() > 0]
    yield from functions
    if len(problem.variables) <= WIDEST:
        yield from (call("mul", name, function) for function in functions for name in problem.variables)
