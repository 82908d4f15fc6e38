"""Fits and prunes a hardened network, and improves its discrete choices by local search.

The setting `model.polish` turns the local search on, and a network that it changed has the wiring "polishing".
"""

import numpy as np

from w2c.discrete.network.graph import free_mlps
from w2c.discrete.network.modules import complexity
from w2c.discrete.refit.few_relus import with_few_relus
from w2c.discrete.refit.repoint import (
    TRIAL_STEPS,
    regrown,
    repoint_head,
    repoint_mlp,
    significance,
    with_mlp,
    with_one_input_less,
)
from w2c.discrete.refit.weights import EXACT, NetworkFit, refine, solve_head
from w2c.discrete.train.space import SearchSpace

ROUNDS = 6  # Each round of regrowing and re-pointing can mend one choice of each sub-MLP.
LONGEST_PATH = 6  # A pruned network is kept for the Pareto front if it has at most this many columns.
# The Levenberg-Marquardt steps at the start, after pruning an input, and at the end.
FIRST_STEPS, PRUNED_STEPS, LAST_STEPS = 30, 15, 40
STALLED = 0.8  # A round that leaves more than this share of the loss is only fitting noise.
PRUNING_COST = 1.2  # A sub-MLP loses an input if the loss grows by less than this factor.
NEAREST_LAGS = 4  # How many lags are tried in place of an unrolled recurrence.


def finish(fit: NetworkFit, space: SearchSpace, rng: np.random.Generator) -> NetworkFit:
    """Fit the weights of a hardened network and prune it. Its choices stay as annealing left them."""
    return prune(refine(fit, space, rng, FIRST_STEPS), space, rng)


def local_search(fit: NetworkFit, space: SearchSpace, rng: np.random.Generator) -> NetworkFit:
    """Fit and prune a hardened network, and re-point its choices and regrow its ReLUs while the loss falls."""
    fit = repoint_head(_prune_head(refine(fit, space, rng, FIRST_STEPS), space), space)
    for _ in range(ROUNDS):
        before = fit.loss
        for place in range(len(fit.network.sub_mlps)):
            for improve in (_regrow, _repoint):
                if not fit.settled and place < len(fit.network.sub_mlps):
                    fit = improve(fit, place, space, rng)
        fit = repoint_head(fit, space)
        if fit.settled or fit.loss > STALLED * before:
            break
    fit = with_few_relus(refine(fit, space, rng, LAST_STEPS), space, rng)
    return _shortest_lags(prune(fit, space, rng), space)


def _shortest_lags(fit: NetworkFit, space: SearchSpace) -> NetworkFit:
    """Return the exact linear network with the nearest lags, since a recurrence unrolls into many longer ones."""
    if fit.network.sub_mlps or not fit.settled or len(fit.network.columns) < 3:
        return fit
    offered = space.readable("output")
    for limit in sorted({complexity(module) for module in offered})[:NEAREST_LAGS]:
        if (nearest := solve_head([module for module in offered if complexity(module) <= limit], space)).settled:
            columns = (nearest := _prune_head(nearest, space)).network.columns
            return nearest if len(columns) < len(fit.network.columns) and space.fits(columns) else fit
    return fit


def _is_last(fit: NetworkFit, place: int) -> bool:
    """Return whether only the linear head reads the sub-MLP at `place`."""
    mlp = fit.network.sub_mlps[place]
    return not any(mlp in module.sources for module in fit.network.modules)


def _regrow(fit: NetworkFit, place: int, space: SearchSpace, rng: np.random.Generator) -> NetworkFit:
    if not _is_last(fit, place):
        return fit
    mlp = fit.network.sub_mlps[place]
    trial = refine(with_mlp(fit, mlp, regrown(fit, mlp, space, rng), space), space, rng, TRIAL_STEPS)
    return trial if trial.loss < fit.loss else fit


def _repoint(fit: NetworkFit, place: int, space: SearchSpace, rng: np.random.Generator) -> NetworkFit:
    """Give the sub-MLP at `place` another input, and return the result if its loss is lower, or else `fit`."""
    if not _is_last(fit, place):
        return fit
    trial = repoint_mlp(fit, fit.network.sub_mlps[place], space, rng)
    # The sub-MLP comes first: the linear head gives up the heads that no longer fit.
    while not space.fits(trial.network.columns):
        options = [
            option for option in _without_a_column(trial, space) if option.network.sub_mlps == trial.network.sub_mlps
        ]
        trial = min(options, key=lambda option: option.loss)
    return trial if trial.loss < fit.loss else fit


def prune(fit: NetworkFit, space: SearchSpace, rng: np.random.Generator) -> NetworkFit:
    """Drop the columns, and the inputs of sub-MLPs, that do not lower the loss significantly."""
    fit = _prune_head(fit, space)
    for place in reversed(range(len(fit.network.sub_mlps))):
        while place < len(fit.network.sub_mlps) and (mlp := fit.network.sub_mlps[place]) in free_mlps(fit.network):
            if not (options := with_one_input_less(fit, mlp, space)):
                break
            smaller = refine(min(options, key=lambda option: option.loss), space, rng, PRUNED_STEPS)
            if not (smaller.settled or smaller.loss < PRUNING_COST * fit.loss):
                break
            fit = smaller
    return _prune_head(fit, space)


def _without_a_column(fit: NetworkFit, space: SearchSpace) -> list[NetworkFit]:
    """Return the network without each column in turn. Ties are common, so the most complex column comes first."""
    columns = fit.network.columns
    order = sorted(columns, key=lambda column: (column.kind != "mlp", -complexity(column)))
    return [solve_head([other for other in columns if other is not column], space) for column in order]


def _prune_head(fit: NetworkFit, space: SearchSpace) -> NetworkFit:
    while fit.network.columns:
        smaller = min(_without_a_column(fit, space), key=lambda option: max(option.loss, EXACT))
        if not (smaller.settled or smaller.loss < fit.loss * significance(space)):
            break
        fit = smaller
    return fit


def smaller_networks(fit: NetworkFit, space: SearchSpace) -> list[NetworkFit]:
    """Return ever smaller versions of an inexact linear network, for the Pareto front of size against error.

    With noise on the outputs, extra lags do lower the one-step error, by filtering the noise. Only a free run shows
    that the network without them is as good.
    """
    path = []
    while not fit.settled and not fit.network.sub_mlps and len(fit.network.columns) > 1:
        fit = min(_without_a_column(fit, space), key=lambda option: option.loss)
        if len(fit.network.columns) <= LONGEST_PATH:
            path.append(fit := repoint_head(fit, space, most_columns=0) if space.training.polish else fit)
    return path
