"""From an annealed population of smooth units to trained networks."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from w2c.discrete.network.graph import Network
from w2c.discrete.network.modules import Module
from w2c.discrete.network.smooth import ONE
from w2c.discrete.network.trained import Trained
from w2c.discrete.refit.seeds import as_trained, ranked, wiring_of
from w2c.discrete.refit.smooth_search import FINAL_STEPS, TRIAL_STEPS, SmoothSearch
from w2c.discrete.refit.smooth_sums import ROUND_OFF, SmoothSum, SumFitter, constants_of, form_of
from w2c.discrete.train.rates import RateEquations, Samples
from w2c.discrete.train.space import SearchSpace

MOST_ROWS = 800  # Many times the constants of any sum. Each round of the search reads them all.
# What a flow without noise leaves is the solver's error. That is smooth, so each further term would fit some of it.
SOLVER_PRICE, SOLVER_LOSS = 0.5, 1e-9


def smooth_networks(
    hardened: Sequence[Sequence[Module]], space: SearchSpace, rung: int, flow: Samples | None
) -> list[Trained]:
    """A network for each seed's hardened columns, best first. The best is polished, starting from what all seeds found.

    `flow` holds the samples if the outputs are the rates of a flow.
    """
    outputs, most = range(len(space.whole)), space.size.smooth_units
    with np.errstate(all="ignore"):
        fitters = [_step_fitter(space, i) if flow is None else _rate_fitter(space, flow, i) for i in outputs]
        paths = [[fitter.pruned([ONE, *columns], TRIAL_STEPS) for fitter in fitters] for columns in hardened]
        sums = [[fitters[i].best_of(own[i], most, TRIAL_STEPS) for i in outputs] for own in paths]
        order = sorted(range(len(sums)), key=lambda seed: sum(output.cost for output in sums[seed]))
        if space.training.polish:
            annealed_sums = [[sums[seed][i] for seed in order] for i in outputs]
            pruned = [[option for own in paths for option in own[i]] for i in outputs]
            sums[order[0]] = _polished(fitters, annealed_sums, pruned, space)
        members = []
        for seed in order:
            fitted = [fitter.fit(own.terms, FINAL_STEPS) for fitter, own in zip(fitters, sums[seed], strict=True)]
            snapped = [fitter.snapped(own) for fitter, own in zip(fitters, fitted, strict=True)]
            annealed = {form_of(module) for module in (ONE, *hardened[seed])}
            member = as_trained(_network(snapped, space), space, rung, seed)
            wiring = wiring_of(member, kept=all(own.form <= annealed for own in fitted))
            cost = sum(own.cost for own in fitted)
            members.append(replace(member, wiring=wiring, cost=cost, read_off=True, flow=flow is not None))
    return ranked(members)


def _polished(
    fitters: Sequence[SumFitter],
    annealed: Sequence[Sequence[SmoothSum]],
    pruned: Sequence[Sequence[SmoothSum]],
    space: SearchSpace,
) -> list[SmoothSum]:
    """The best sum for each output. The outputs that fit best go first, and the later ones may read their units."""
    best: dict[int, SmoothSum] = {}
    for output in sorted(range(len(fitters)), key=lambda output: min(own.cost for own in annealed[output])):
        shared = [term for own in best.values() for term in own.terms if constants_of(term)]
        search = SmoothSearch(fitters[output], [*space.smooth_terms, *shared], space.size.smooth_units)
        best[output] = search.best(annealed[output], pruned[output])
    return [best[output] for output in range(len(fitters))]


def _price(rows: int) -> float:
    """For white noise: the Bayesian information criterion, and as much again for having chosen among many terms."""
    return 1.5 * (math.log(rows) + 4) / rows


def _columns(space: SearchSpace, rows: np.ndarray | slice) -> Mapping[Module, np.ndarray]:
    columns = [*space.sources, *(option for option in space.options if option.kind != "smooth")]
    return dict(zip(columns, np.ascontiguousarray(space.values(columns)[rows].T), strict=True))


def _step_fitter(space: SearchSpace, output: int) -> SumFitter:
    rows = np.sort(np.random.default_rng(0).permutation(len(space.target))[:MOST_ROWS])
    return SumFitter(_columns(space, rows), np.asarray, space.target[rows, output], _price(len(rows)), ROUND_OFF)


def _rate_fitter(space: SearchSpace, flow: Samples, output: int) -> SumFitter:
    equations = RateEquations(flow, output)
    price = _price(len(equations.target))
    price = price if equations.noisy else max(price, SOLVER_PRICE)
    return SumFitter(_columns(space, slice(None)), equations.observe, equations.target, price, SOLVER_LOSS)


def _network(sums: Sequence[SmoothSum], space: SearchSpace) -> Network:
    """Each output reads its own units, and has the weight 0 for the others. Plain ones come first."""
    weights = [dict(zip(own.terms, own.weights, strict=True)) for own in sums]
    place = {form_of(term): index for index, term in reversed(list(enumerate(space.smooth_terms)))}
    used = dict.fromkeys(term for own in weights for term in own if own[term] and term != ONE)
    columns = tuple(sorted(used, key=lambda term: place.get(form_of(term), len(space.smooth_terms))))
    return Network(
        columns, np.array([[own.get(term, 0.0) for own in weights] for term in (*columns, ONE)]), space.whole
    )
