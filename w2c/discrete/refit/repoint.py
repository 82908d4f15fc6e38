"""Implements the moves of the local search: pointing one hardened choice elsewhere, and regrowing a sub-MLP's ReLUs.

Annealing can settle next to the right lag, or lose a column whose effect is faint.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from w2c.discrete.network.modules import Module, SubMLP, complexity, units
from w2c.discrete.refit.weights import EXACT, NetworkFit, basis, refine, solve_head, spreads, whitening, with_ones
from w2c.discrete.train.space import SearchSpace

LINEAR_ROWS, SCORED_ROWS = 2000, 600  # Enough rows to rank the options of a linear head, and of a sub-MLP.
RANDOM_UNITS = 12  # A candidate input is scored through this many random ReLUs.
MOST_EXCHANGES = 12  # This exceeds the heads of any architecture, so that each of them can move.
TRIAL_STEPS = 20  # The Levenberg-Marquardt steps after a change that may not be kept.
EXCHANGE_GAIN = 1.001  # An exchange must lower the loss by this factor, or equal columns would take turns for ever.
NEW_INPUT_LOSS = 0.9  # A new input must leave less than this share of the loss, as regrowing alone gains a little.


def significance(space: SearchSpace) -> float:
    """Return the factor by which one more column must lower the loss, to beat the luckiest of all the options."""
    rows = min(int(space.scored.sum()), LINEAR_ROWS)
    return 1 + (np.log(rows) + 2 * np.log(len(space.sources) + len(space.options))) / rows


def repoint_head(fit: NetworkFit, space: SearchSpace, most_columns: int = 1000) -> NetworkFit:
    """Add or exchange the linear head's columns, one at a time, while that lowers the loss."""
    candidates = space.readable("output")
    if fit.settled or not candidates:
        return fit
    rows = np.linspace(0, len(space.target) - 1, min(len(space.target), LINEAR_ROWS)).astype(int)
    offered, target = space.values(candidates)[rows], (space.target / spreads(space.target))[rows]
    offered -= offered.mean(axis=0)
    offered /= np.maximum(np.linalg.norm(offered, axis=0), 1e-300)
    prior = 1 + 1e-3 * np.array([complexity(candidate) for candidate in candidates])
    for _ in range(MOST_EXCHANGES):
        columns = fit.network.columns
        values = space.values(columns)[rows]
        moves: list[tuple[float, list[Module]]] = []
        for dropped in range(len(columns) + (len(columns) < most_columns)):
            kept = [index for index in range(len(columns)) if index != dropped]
            span = basis(with_ones(values[:, kept] - values[:, kept].mean(axis=0)))
            error, rest = target - span @ (span.T @ target), offered - span @ (span.T @ offered)
            gain = np.sum((rest.T @ error) ** 2, axis=1) / (np.sum(rest**2, axis=0) + 1e-16)
            losses = (np.maximum(np.sum(error**2) - gain, 0) / target.size + 1e-14) * prior
            losses *= significance(space) if dropped == len(columns) else 1
            trials = ((losses[best], [*(columns[i] for i in kept), candidates[best]]) for best in np.argsort(losses))
            moves += [next((trial for trial in trials if space.fits(trial[1])), (np.inf, []))]
        better = solve_head(min(moves, key=lambda move: move[0])[1], space)
        grew = len(better.network.columns) > len(columns)
        if better.loss * (significance(space) if grew else EXCHANGE_GAIN) >= fit.loss:
            break
        if (fit := better).settled:
            break
    return fit


def with_mlp(fit: NetworkFit, old: SubMLP, new: SubMLP, space: SearchSpace) -> NetworkFit:
    """Return the network with the sub-MLP `new` in place of `old`, and its linear head solved again."""
    return solve_head(fit.network.rewired(lambda module: new if module is old else module).columns, space)


def with_one_input_less(fit: NetworkFit, mlp: SubMLP, space: SearchSpace) -> list[NetworkFit]:
    """Return the network without each input of `mlp` in turn. A sub-MLP keeps its last input."""
    inputs = range(len(mlp.sources)) if len(mlp.sources) > 1 else []
    return [with_mlp(fit, mlp, _without_input(mlp, index, space), space) for index in inputs]


def _without_input(mlp: SubMLP, index: int, space: SearchSpace) -> SubMLP:
    """Return `mlp` with one input replaced by its least-squares prediction from the other inputs."""
    values = with_ones(space.values(mlp.sources))
    prediction = np.linalg.lstsq(np.delete(values, index, axis=1), values[:, index])[0]
    weights = np.delete(mlp.weights, index, axis=0) + np.outer(prediction, mlp.weights[index])
    return replace(mlp, sources=mlp.sources[:index] + mlp.sources[index + 1 :], weights=weights)


def same_place(mlp: SubMLP, before: NetworkFit, after: NetworkFit) -> SubMLP:
    """Return what `mlp` of the network `before` has become in `after`, which has the same layout of sub-MLPs."""
    return after.network.sub_mlps[before.network.sub_mlps.index(mlp)]


def repoint_mlp(fit: NetworkFit, mlp: SubMLP, space: SearchSpace, rng: np.random.Generator) -> NetworkFit:
    """Give `mlp` the input that best explains the residual, in place of its least useful one if it has no room."""
    candidates = [module for module in space.readable("mlp") if module not in mlp.sources]
    if not candidates:
        return fit
    gains = _gains(fit, mlp, candidates, space, rng)
    added = candidates[int(np.argmax(gains / (1 + 0.05 * np.array([complexity(module) for module in candidates]))))]
    wider = replace(mlp, sources=(*mlp.sources, added), weights=np.insert(mlp.weights, -1, 0.0, axis=0))
    trial = with_mlp(fit, mlp, wider, space)
    trial = with_mlp(trial, grown := same_place(mlp, fit, trial), regrown(trial, grown, space, rng), space)
    trial = refine(trial, space, rng, TRIAL_STEPS)
    while trial.loss < fit.loss and not _has_room(trial, grown := same_place(mlp, fit, trial), space):
        smaller = with_one_input_less(trial, grown, space)
        smaller = [option for option in smaller if len(option.network.sub_mlps) == len(fit.network.sub_mlps)]
        if not smaller:
            return fit
        trial = refine(min(smaller, key=lambda option: option.loss), space, rng, TRIAL_STEPS)
    return trial if trial.loss < NEW_INPUT_LOSS * fit.loss else fit


def _has_room(fit: NetworkFit, mlp: SubMLP, space: SearchSpace) -> bool:
    return len(mlp.sources) <= space.size.arity and space.fits(fit.network.sub_mlps)


def left_over(
    fit: NetworkFit, features: np.ndarray, rows: np.ndarray, space: SearchSpace
) -> tuple[np.ndarray, np.ndarray]:
    """Return an orthonormal basis of the head's columns and `features` on `rows`, and the target's residual."""
    values = np.column_stack([space.values(fit.network.columns)[rows], features])
    span, target = basis(with_ones(values - values.mean(axis=0))), (space.target / spreads(space.target))[rows]
    return span, target - span @ (span.T @ target)


def _gains(
    fit: NetworkFit, mlp: SubMLP, candidates: Sequence[Module], space: SearchSpace, rng: np.random.Generator
) -> np.ndarray:
    """Return how much of the residual each candidate input explains, through fixed units that also read the others."""
    rows = rng.permutation(len(space.target))[:SCORED_ROWS]
    raw, offered = with_ones(space.values(mlp.sources)[rows]), space.values(candidates)[rows]
    inputs, forms = raw @ whitening(raw[:, :-1]), raw @ mlp.weights
    directions = rng.normal(size=(inputs.shape[1], RANDOM_UNITS)) / np.sqrt(inputs.shape[1])
    span, error = left_over(fit, np.hstack([units(forms), inputs, np.maximum(inputs @ directions, 0)]), rows, space)
    fresh = offered - inputs @ np.linalg.lstsq(inputs, offered)[0]
    fresh = (fresh / np.maximum(fresh.std(axis=0), 1e-6 * spreads(offered))).T[:, :, None]  # [candidate, row, 1]
    busiest = np.argsort(-np.abs(mlp.mix[:-1]) * np.abs(forms[:, :-2]).mean(axis=0))[:8]
    features = np.concatenate(
        [
            fresh * np.hstack([inputs, forms[:, busiest] > 0]),
            np.maximum(inputs @ directions + fresh * rng.normal(size=RANDOM_UNITS), 0),
            np.sign(offered.T[:, :, None] - raw[:, :-1]),
        ],
        axis=2,
        dtype=np.float32,
    )
    span = span.astype(np.float32)
    features -= span @ (span.T @ features)
    gram, pull = features.mT @ features + 0.05 * np.eye(features.shape[2]), features.mT @ error.astype(np.float32)
    return np.asarray(np.sum(pull * np.linalg.solve(gram, pull), axis=(1, 2)))


def regrown(fit: NetworkFit, mlp: SubMLP, space: SearchSpace, rng: np.random.Generator) -> SubMLP:
    """Return `mlp` with its ReLUs chosen again, greedily, from its present ones and a pool of random ones.

    Gradients neither move a unit that is never active, nor carry a kink across a flat stretch.
    """
    raw = with_ones(space.values(mlp.sources))
    rows = rng.permutation(len(raw))[:LINEAR_ROWS]
    raw, hidden = raw[rows], len(mlp.mix) - 1
    pool = np.hstack([mlp.weights[:, :-2], random_units(raw[:, :-1], 8 * hidden + 128, rng)])
    active, product = np.maximum(raw @ pool, 0), units(raw @ mlp.weights)[:, -1:]
    others = replace(fit, network=replace(fit.network, columns=tuple(c for c in fit.network.columns if c is not mlp)))
    span, error = left_over(others, product, rows, space)
    share = fit.network.head[fit.network.columns.index(mlp)] / spreads(space.target)
    error = error @ (share / (np.linalg.norm(share) or 1))
    rest = active - span @ (span.T @ active)
    gram, pull = rest.T @ rest, rest.T @ error
    chosen = _best_subset(gram, pull, hidden, floor=1e-9 * np.sum(active**2, axis=0) + EXACT)
    ridge = np.diag(1e-8 * gram.diagonal()[chosen] + EXACT)
    mix = np.linalg.solve(gram[np.ix_(chosen, chosen)] + ridge, pull[chosen])
    design = with_ones(np.hstack([product, space.values(others.network.columns)[rows]]))
    goal = (space.target / spreads(space.target))[rows] @ (share / (np.linalg.norm(share) or 1))
    product_mix = np.linalg.lstsq(design, goal - active[:, chosen] @ mix)[0][0]
    return replace(mlp, weights=np.hstack([pool[:, chosen], mlp.weights[:, -2:]]), mix=np.append(mix, product_mix))


def random_units(inputs: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Return the weights [inputs + 1, count] of random ReLUs, each with its kink on a data point.

    Half of them point along sums and differences of the inputs.
    """
    width, white = inputs.shape[1], whitening(inputs)[:-1, :-1]
    signs = rng.integers(-1, 2, size=(width, count // 2)).astype(float)
    directions = np.hstack([signs, white @ rng.normal(size=(width, count - count // 2))])
    directions /= spreads(inputs @ directions)
    kinks = np.sum(inputs[rng.integers(len(inputs), size=count)].T * directions, axis=0)
    return np.vstack([directions, -kinks])


def _best_subset(gram: np.ndarray, pull: np.ndarray, count: int, floor: np.ndarray) -> list[int]:
    """Return `count` units, by forward selection to twice as many and then backward elimination.

    The detour is needed because a step in the target takes two ReLUs, neither of which helps alone.
    """
    chosen: list[int] = []
    factors, norms, left = np.zeros((0, len(pull))), gram.diagonal().copy(), pull.copy()
    for _ in range(2 * count):
        gains = np.where(norms > floor, left**2 / np.maximum(norms, floor), -1.0)
        if gains[best := int(np.argmax(gains))] < 0:
            break
        factor = (gram[best] - factors[:, best] @ factors) / np.sqrt(norms[best])
        left, norms = left - factor * left[best] / np.sqrt(norms[best]), norms - factor**2
        factors = np.vstack([factors, factor])
        chosen.append(best)
    while len(chosen) > count:
        inverse = np.linalg.inv(gram[np.ix_(chosen, chosen)] + np.diag(floor[chosen]))
        del chosen[int(np.argmin((inverse @ pull[chosen]) ** 2 / inverse.diagonal()))]
    return chosen + [index for index in range(len(pull)) if index not in chosen][: count - len(chosen)]
