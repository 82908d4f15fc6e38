"""Turns the hardened seeds of a population of smooth units into trained networks, by sparse regression."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from w2c.discrete.network.graph import HardNetwork
from w2c.discrete.network.modules import Module
from w2c.discrete.network.smooth import ONE
from w2c.discrete.network.trained import Trained
from w2c.discrete.refit.collocation import collocate
from w2c.discrete.refit.seeds import as_trained, ranked, wiring_of
from w2c.discrete.refit.smooth_rivals import rival_sums
from w2c.discrete.refit.smooth_search import FINAL_STEPS, TRIAL_STEPS, SmoothSearch
from w2c.discrete.refit.smooth_sums import ROUND_OFF, SmoothSum, SumFitter, constants_of, form_of
from w2c.discrete.train.rates import RateEquations, Samples, noise_price
from w2c.discrete.train.space import SearchSpace

MOST_ROWS = 800  # This is many times the constants of any sum. Each round of the search reads all these rows.
MOST_COLLOCATIONS = 3  # Better rates give better states between the samples, so the search may run this often.
COLLOCATION_LOSS = 1e-11  # The error of collocation can hide in the weights, so snapping allows at least this loss.


def smooth_networks(
    hardened: Sequence[Sequence[Module]], space: SearchSpace, architecture: int, flow: Samples | None
) -> list[Trained]:
    """Return a network for each seed's hardened columns, best first, and then the rivals of the best.

    `flow` holds the training samples if the outputs are the rates of a flow. If they show that an input is held or
    ramped between rows, the networks are fitted again by collocation, and record which inputs are held.
    """
    outputs = range(len(space.whole))
    with np.errstate(all="ignore"):
        if flow is None:
            return _fitted(hardened, [_step_fitter(space, output) for output in outputs], space, architecture)
        equations = [RateEquations(flow, output, flow.noise()) for output in outputs]
        members = if_smooth = _fitted(
            hardened, _rate_fitters(_columns(space, slice(None)), equations), space, architecture
        )
        used = None
        for _ in range(MOST_COLLOCATIONS if flow.inputs.size else 0):
            inside = collocate(flow, members[0].network.columns, used.noise if used else flow.noise())
            if inside is None or (used and inside.is_close_to(used)):
                members = members if inside else if_smooth
                break
            fitters, used = _rate_fitters(inside.columns, inside.equations()), inside
            members = _fitted(hardened, fitters, space, architecture, least_loss=COLLOCATION_LOSS)
            members = [replace(member, network=replace(member.network, held=inside.held)) for member in members]
    return [replace(member, flow=True) for member in members]


def _fitted(
    hardened: Sequence[Sequence[Module]],
    fitters: Sequence[SumFitter],
    space: SearchSpace,
    architecture: int,
    least_loss: float = 0.0,
) -> list[Trained]:
    """Fit and prune every seed, and improve the best by a local search that starts from what all of them found."""
    outputs, most = range(len(fitters)), space.size.smooth_units
    paths = [[fitter.pruned([ONE, *columns], TRIAL_STEPS) for fitter in fitters] for columns in hardened]
    sums = [[fitters[i].best_of(path[i], most, TRIAL_STEPS) for i in outputs] for path in paths]
    order = sorted(range(len(sums)), key=lambda seed: sum(output.cost for output in sums[seed]))
    tried = [[option for path in paths for option in path[i]] for i in outputs]
    if space.training.polish:
        annealed_sums = [[sums[seed][i] for seed in order] for i in outputs]
        sums[order[0]] = _local_search(fitters, annealed_sums, tried, space)
    members, rivals = [], list[Trained]()
    for seed in order:
        fitted = [fitter.fit(own.terms, FINAL_STEPS) for fitter, own in zip(fitters, sums[seed], strict=True)]
        snapped = [fitters[i].snapped(replace(fitted[i], loss=max(fitted[i].loss, least_loss))) for i in outputs]
        annealed = {form_of(module) for module in (ONE, *hardened[seed])}
        member = as_trained(_network(snapped, space), space, architecture, seed)
        wiring = wiring_of(member, kept=all(fit.form <= annealed for fit in fitted))
        members.append(replace(member, wiring=wiring, cost=sum(fit.cost for fit in fitted), read_off=True))
        if seed == order[0]:
            rivals += _rivals(members[0], snapped, fitters, tried, space)
    return ranked(members) + rivals


def _rivals(
    best: Trained,
    sums: Sequence[SmoothSum],
    fitters: Sequence[SumFitter],
    tried: Sequence[Sequence[SmoothSum]],
    space: SearchSpace,
) -> Iterator[Trained]:
    """Yield copies of `best`, whose outputs are `sums`, in each of which a rival stands for one of those."""
    for output, fitter in enumerate(fitters):
        for rival, extra_cost in rival_sums(fitter, sums[output], tried[output]):
            network = _network([*sums[:output], fitter.snapped(rival), *sums[output + 1 :]], space)
            yield replace(best, network=network, cost=best.cost + extra_cost, stage="rival")


def _local_search(
    fitters: Sequence[SumFitter],
    annealed: Sequence[Sequence[SmoothSum]],
    tried: Sequence[list[SmoothSum]],
    space: SearchSpace,
) -> list[SmoothSum]:
    """Return the best sum for each output. The outputs that fit best go first, and later ones may reuse their units.

    `tried` holds each output's pruned sums, and the search adds those that it fits.
    """
    best: dict[int, SmoothSum] = {}
    for output in sorted(range(len(fitters)), key=lambda output: min(own.cost for own in annealed[output])):
        shared = [term for own in best.values() for term in own.terms if constants_of(term)]
        search = SmoothSearch(fitters[output], [*space.smooth_terms, *shared], space.size.smooth_units)
        best[output] = search.best(annealed[output], tried[output])
        tried[output].extend(search.tried.values())
    return [best[output] for output in range(len(fitters))]


def _columns(space: SearchSpace, rows: np.ndarray | slice) -> Mapping[Module, np.ndarray]:
    columns = [*space.sources, *(option for option in space.options if option.kind != "smooth")]
    return dict(zip(columns, np.ascontiguousarray(space.values(columns)[rows].T), strict=True))


def _step_fitter(space: SearchSpace, output: int) -> SumFitter:
    rows = np.sort(np.random.default_rng(0).permutation(len(space.target))[:MOST_ROWS])
    return SumFitter(_columns(space, rows), np.asarray, space.target[rows, output], noise_price(len(rows)), ROUND_OFF)


def _rate_fitters(columns: Mapping[Module, np.ndarray], equations: Sequence[RateEquations]) -> list[SumFitter]:
    return [SumFitter(columns, own.observe, own.target, own.price, own.least_loss) for own in equations]


def _network(sums: Sequence[SmoothSum], space: SearchSpace) -> HardNetwork:
    """Return the network of these sums, simplest units first. An output has the weight 0 for the others' units."""
    weights = [dict(zip(own.terms, own.weights, strict=True)) for own in sums]
    place = {form_of(term): index for index, term in reversed(list(enumerate(space.smooth_terms)))}
    used = dict.fromkeys(term for weight in weights for term in weight if weight[term] and term != ONE)
    columns = tuple(sorted(used, key=lambda term: place.get(form_of(term), len(space.smooth_terms))))
    return HardNetwork(
        columns, np.array([[weight.get(term, 0.0) for weight in weights] for term in (*columns, ONE)]), space.whole
    )
