"""A beam search for formulas that are sums of a few terms, which adds one nonlinear term at each depth."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from w2c.expr.tree import call, const
from w2c.symreg.forms import MOST_FORMS
from w2c.symreg.problem import RegressionProblem
from w2c.symreg.protocol import Formula
from w2c.symreg.terms import Term, TermLibrary

BEAM = 3  # The number of partial sums that are extended by another term.
TERMS_TRIED = 6  # The number of promising terms that are fitted for each partial sum.


@dataclass(frozen=True, eq=False)
class _PartialSum:
    terms: tuple[Term, ...]
    span: np.ndarray
    error: np.ndarray

    @property
    def misfit(self) -> float:
        return float(np.linalg.norm(self.error))


def deepening_sums(
    problem: RegressionProblem, most_forms: int = MOST_FORMS, *, smooth: bool = False
) -> Iterator[list[Formula]]:
    """Yield the best sums with no nonlinear term, then one, two and so on. `smooth` allows sin, cos, exp and log."""
    yield [problem.sum_of([])]
    library, beam = TermLibrary(problem, most_forms, smooth=smooth), [_partial_sum(problem, ())]
    while beam:
        states = [grown for state in beam for grown in _extensions(library, state, TERMS_TRIED)]
        states.sort(key=lambda state: max(state.misfit, problem.tolerance))
        if states and len(states[0].terms) > 1:
            states.insert(0, _exchanged(library, states[0]))
        good = [state for state in states[:TERMS_TRIED] if state.misfit <= problem.tolerance]
        yield [formula for state in good or states[:2] for formula in spelt(problem, state.terms)]
        beam = list({round(np.log(s.misfit), 7): s for s in states if s.misfit > problem.tolerance}.values())[:BEAM]


def _partial_sum(problem: RegressionProblem, terms: tuple[Term, ...]) -> _PartialSum:
    values = np.column_stack([problem.values, *(problem.value(term.spellings[0]) for term in terms)])
    design = np.column_stack([values - problem.weight**2 @ values, np.ones(len(values))]) * problem.weight[:, None]
    left, strength, _ = np.linalg.svd(design / np.maximum(np.linalg.norm(design, axis=0), 1e-12), full_matrices=False)
    span, target = left[:, strength > 1e-10], problem.target * problem.weight
    return _PartialSum(terms, span, target - span @ (span.T @ target))


def _extensions(library: TermLibrary, state: _PartialSum, count: int) -> list[_PartialSum]:
    return [
        _partial_sum(library.problem, (*state.terms, term)) for term in library.best(state.span, state.error, count)
    ]


def _exchanged(library: TermLibrary, state: _PartialSum) -> _PartialSum:
    """Choose each term again given the others, since an early term also had to approximate the later ones."""
    for _ in range(3 * len(state.terms)):
        if state.misfit <= library.problem.tolerance:
            break
        again = _extensions(library, _partial_sum(library.problem, state.terms[1:]), 1)
        if not again or again[0].misfit > 0.999 * state.misfit:
            break
        state = again[0]
    return state


def spelt(problem: RegressionProblem, terms: Sequence[Term]) -> Iterator[Formula]:
    """Yield the sum with the shortest spelling of each term, and versions in which two hinges become a clamp."""
    chosen = [term.spellings[0] for term in terms]
    best = problem.sum_of(chosen)
    for place, term in enumerate(terms):
        for spelling in term.spellings[1:]:
            formula = problem.sum_of(trial := [*chosen[:place], spelling, *chosen[place + 1 :]])
            if formula.size < best.size:
                best, chosen = formula, trial
    yield best
    for (i, first), (j, second) in combinations(enumerate(terms), 2):
        if first.kink and second.kink and first.kink[0] == second.kink[0]:
            low, high = (const(cut) for cut in sorted([first.kink[1], second.kink[1]]))
            others = [spelling for place, spelling in enumerate(chosen) if place not in (i, j)]
            yield problem.sum_of([*others, call("min", call("max", first.kink[0], low), high)])
