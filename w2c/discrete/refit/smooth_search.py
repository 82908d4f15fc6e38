"""Runs the local search over smooth units: a beam search that prunes, regrows and exchanges the terms of a sum.

Along a trajectory most terms are nearly collinear, so the best single change seldom leads to the best sum. A beam
therefore keeps many sums of each length: the seeds' own, pruned to that length, and shorter ones that have regrown a
unit. The best of them are then improved by exchanges. The search starts from the seeds, but can replace all their
units.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np

from w2c.discrete.network.modules import Module
from w2c.discrete.network.smooth import SmoothUnit, product
from w2c.discrete.refit.smooth_sums import SmoothSum, SumFitter, constants_of, form_of, sampled
from w2c.discrete.train.smooth_options import PLAIN_WEIGHTS, description_length, is_constant

# The beam's width at each length, for sums without and with inner constants. The latter cost a nonlinear fit each.
PLAIN_BEAM, FITTED_BEAM = 30, 10
SEEDS_IN_BEAM = 8  # This many pruned seeds join the beam at each length.
EXCHANGE_BEAM = 4  # The beam's width for each kind of exchange.
PLAIN_OFFERS, FITTED_OFFERS = 8, 4  # The terms proposed for each sum, without and with inner constants.
PATIENCE = 3  # The beam stops after this many lengths that bring no gain.
EXCHANGED, MOST_ROUNDS = 3, 6  # This many sums are improved by exchanges, for this many rounds each.
SHORT = 3  # The best sum of each length up to this is improved too, and may gain one term.
TRIAL_STEPS, FINAL_STEPS = 6, 40  # The Levenberg-Marquardt steps for a trial, and for a sum that is kept.
IN_SPAN = 1e-14  # An option with less of its square outside a sum's span is lost in round-off.
LOOSENED = 1e-3  # How far a plain weight is moved, so that it counts as a constant.
CHUNK = 256  # The values of this many options are held in memory at once.


class SmoothSearch:
    """Looks for the sum of at most `most_terms` of `options` that has the least cost under `fitter`."""

    def __init__(self, fitter: SumFitter, options: Sequence[Module], most_terms: int) -> None:
        self.fitter, self.most_terms = fitter, most_terms
        chunks = (options[start : start + CHUNK] for start in range(0, len(options), CHUNK))
        values = np.hstack([fitter.observe(np.array([sampled(o, fitter.columns) for o in c]).T) for c in chunks])
        norms = np.linalg.norm(values, axis=0)
        usable = np.flatnonzero(np.isfinite(norms) & (norms > 0))
        self.options = [options[index] for index in usable.tolist()]
        self._values = values[:, usable] / norms[usable]
        self._lengths = np.array([description_length(option) for option in self.options])
        self._fitted = np.array([bool(constants_of(option)) for option in self.options])
        self._forms = [form_of(option) for option in self.options]
        self.tried: dict[frozenset[Module], SmoothSum] = {}  # Every sum that was fitted, by its terms.

    def best(self, annealed: Sequence[SmoothSum], pruned: Sequence[SmoothSum]) -> SmoothSum:
        """Return the best sum that edits lead to. One of `annealed` is kept unless another sum is better.

        Args:
            annealed: Each seed's own sum.
            pruned: Those sums, pruned to every length.
        """
        found, beam, waited = list(annealed), list[SmoothSum](), 0
        for length in range(1, self.most_terms + 1):
            if self.fitter.cost(0.0, length) >= min(option.cost for option in found) or waited >= PATIENCE:
                break
            own = distinct(option for option in pruned if len(option.terms) == length)[:SEEDS_IN_BEAM]
            beam = distinct([*own, *self._extended(beam, PLAIN_BEAM, FITTED_BEAM)])
            found += beam
            leader = min(found, key=lambda option: option.cost)
            waited = waited + 1 if length > len(leader.terms) else 0
        ranked = distinct(found)
        improved = [self._exchanged(option) for option in ranked[:EXCHANGED]]
        if any(leader.constants for leader in ranked[:1]):
            # Enough terms with constants can imitate any curve, and crowd out a short sum that is one exchange off.
            short = {len(own.terms): own for own in reversed(ranked) if len(own.terms) <= SHORT}
            improved += [
                self._exchanged(own, len(own.terms) + 1) for own in short.values() if own not in ranked[:EXCHANGED]
            ]
        self.tried |= {frozenset(option.terms): option for option in improved}
        return min([*annealed, *improved], key=lambda option: round(option.cost, 6))

    def _extended(self, sums: Sequence[SmoothSum], plain: int, fitted: int) -> list[SmoothSum]:
        """Return the best sums that add a term to one of `sums`: `plain` without inner constants and `fitted` with."""
        proposals: dict[frozenset[Module], tuple[float, bool, tuple[Module, ...]]] = {}
        for base in sums:
            costs = self._costs_with_each_option(base)
            for has_constants, count in ((False, PLAIN_OFFERS), (True, FITTED_OFFERS)):
                offered: set[Module] = set()
                for index in np.argsort(np.where(self._fitted == has_constants, costs, np.inf))[: 4 * count]:
                    form = base.form | {self._forms[index]}
                    if len(offered) < count and costs[index] < proposals.get(form, (np.inf,))[0]:
                        offered.add(self._forms[index])
                        needs_fit = bool(self._fitted[index] or base.constants)
                        proposals[form] = costs[index], needs_fit, (*base.terms, self.options[index])
        ranked = sorted(proposals.values(), key=lambda proposal: proposal[0])
        chosen = [terms for _, needs_fit, terms in ranked if not needs_fit][:plain]
        chosen += [terms for _, needs_fit, terms in ranked if needs_fit][:fitted]
        return distinct(map(self._fit, chosen))

    def _costs_with_each_option(self, base: SmoothSum) -> np.ndarray:
        """Estimate the cost of `base` plus each option, letting its constants adapt to first order."""
        span, residual = self.fitter.tangent_span(base)
        shadows = np.column_stack([span, residual]).T @ self._values
        outside = 1 - np.sum(shadows[:-1] ** 2, axis=0)
        losses = (residual @ residual - shadows[-1] ** 2 / np.maximum(outside, IN_SPAN)) / self.fitter.total
        lengths = sum(map(description_length, base.terms)) + self._lengths
        # The subtraction loses what lies far below the present loss.
        return np.where(outside > IN_SPAN, self.fitter.cost(np.maximum(losses, 1e-12 * base.loss), lengths), np.inf)

    def _fit(self, terms: Sequence[Module]) -> SmoothSum:
        if (key := frozenset(terms)) not in self.tried:
            self.tried[key] = self.fitter.fit(terms, TRIAL_STEPS)
        return self.tried[key]

    def _exchanged(self, best: SmoothSum, longest: float = np.inf) -> SmoothSum:
        """Drop terms, exchange one or two for another, or change a unit's form, for as long as the cost falls."""
        best = self.fitter.fit(best.terms, FINAL_STEPS)
        for _ in range(MOST_ROUNDS):
            count = len(best.terms)
            less_one = distinct(self._fit(terms) for terms in combinations(best.terms, max(count - 1, 0)))
            less_two = distinct(self.fitter.solve(terms) for terms in combinations(best.terms, max(count - 2, 0)))
            grows = count < min(self.most_terms, longest) and best.loss > self.fitter.floor
            exchanged = self._extended(less_one, EXCHANGE_BEAM, EXCHANGE_BEAM)
            trials = [*less_one, *exchanged, *self._extended(less_two, EXCHANGE_BEAM, EXCHANGE_BEAM)]
            trials += self._extended([best, *exchanged], EXCHANGE_BEAM, EXCHANGE_BEAM) if grows else []
            for place, term in enumerate(best.terms):
                others = best.terms[:place] + best.terms[place + 1 :]
                trials += [self._fit((*others, changed)) for changed in self._variants(term)]
            # A change of form starts far from its best constants, so the most promising ones are fitted for longer.
            trials += [self.fitter.fit(t.terms, FINAL_STEPS) for t in distinct(trials)[:EXCHANGE_BEAM] if t.constants]
            leader = min([best, *trials], key=lambda option: option.cost)
            if leader.cost > best.cost - self.fitter.price / 100:
                break
            best = self.fitter.fit(leader.terms, FINAL_STEPS)
        return best

    def _variants(self, unit: Module) -> Iterator[Module]:
        """Yield the unit with a factor less, a weight fixed or set free, or one more column in a weighted sum."""
        if not isinstance(unit, SmoothUnit) or unit.function == "is_zero":
            return
        for place, source in enumerate(unit.sources):
            for changed in self._variants(source):
                yield replace(unit, sources=(*unit.sources[:place], changed, *unit.sources[place + 1 :]))
        if unit.function == "product":
            if constants_of(unit):  # Without constants, the shorter product is among the options anyway.
                yield from (product(*factors) for factors in combinations(unit.sources, len(unit.sources) - 1))
            return
        values, wave = [*unit.weights, unit.bias], unit.function in ("sin", "cos")
        # The linear head already scales the other functions, and shifts an exponential.
        places = range(not wave and unit.function != "exp", len(values) - (unit.function == "exp"))
        for place in places:
            nearest = min(PLAIN_WEIGHTS, key=lambda plain: abs(plain - values[place]))
            new = nearest if is_constant(values[place]) else nearest + LOOSENED
            *weights, bias = (new if index == place else value for index, value in enumerate(values))
            if all(weights):
                yield replace(unit, weights=tuple(weights), bias=bias)
        size = float(np.std(unit.argument(*(sampled(source, self.fitter.columns) for source in unit.sources))))
        for column in (o for o in self.options if not isinstance(o, SmoothUnit) and o not in unit.sources):
            weight = LOOSENED * size / float(self.fitter.columns[column].std())
            yield replace(unit, sources=(*unit.sources, column), weights=(*unit.weights, weight))


def distinct(sums: Iterable[SmoothSum]) -> list[SmoothSum]:
    """Return the best sum of each form, best first."""
    best: dict[frozenset[Module], SmoothSum] = {}
    for option in sorted(sums, key=lambda option: option.cost):
        if np.isfinite(option.cost):
            best.setdefault(option.form, option)
    return list(best.values())
