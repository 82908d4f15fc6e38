"""Fits a piecewise-linear function exactly, by rebuilding a sub-MLP from as few ReLUs as it needs.

Many ReLUs share each kink between them, and often come close to a real-valued target without meeting it. A few,
which are added one at a time, each settle on one kink, and Levenberg-Marquardt then takes the error down to round-off.
Such a sub-MLP can also be read from its weights.
"""

from collections.abc import Iterator, Sequence
from itertools import islice
from operator import attrgetter

import numpy as np

from w2c.discrete.network.modules import Module, SubMLP
from w2c.discrete.refit.repoint import SCORED_ROWS, TRIAL_STEPS, left_over, random_units, repoint_head
from w2c.discrete.refit.weights import EXACT, NetworkFit, refine, solve_head, with_ones
from w2c.discrete.train.space import SearchSpace
from w2c.symreg.kinks import MOST_KINKS

RANDOM_UNITS = 32  # For each input of a sub-MLP, so many random ReLUs join the pool.
TRIED = 3  # Each time that a ReLU is added, so many of the most promising are fitted.
ROWS_PER_WEIGHT = 2  # With fewer rows on one side of its kink, a ReLU could learn wrong rows by heart.

Relu = dict[Module | None, float]  # The weight of each column. None stands for the bias.


def with_few_relus(fit: NetworkFit, space: SearchSpace, rng: np.random.Generator) -> NetworkFit:
    """Return a network whose sub-MLP has only a few ReLUs if that fits as well, and otherwise `fit`.

    It applies to one real output with one sub-MLP. Whole outputs are rounded, so they need no such precision.
    """
    mlps = fit.network.sub_mlps
    if space.whole != (False,) or len(mlps) != 1 or mlps[0] not in fit.network.columns:
        return fit
    grown, best = repoint_head(solve_head(_linear([], space), space), space), fit
    for _ in range(MOST_KINKS):
        trials = (_fitted(relus, space, rng) for relus in islice(_with_one_more(grown, mlps[0], space, rng), TRIED))
        if not (supported := [trial for trial in trials if _is_supported(trial, space)]):
            break
        grown = min(supported, key=attrgetter("loss"))
        if grown.settled:
            return grown
        best = min(best, grown, key=attrgetter("loss"))
    return best


def _linear(inputs: Sequence[Module], space: SearchSpace) -> list[Module]:
    """Return the columns that the linear head can read beside a sub-MLP on `inputs`, with no further head."""
    return [column for column in (*space.sources, *inputs) if space.training.allows(column.kind, "output")]


def _relu(sources: Sequence[Module], weights: np.ndarray) -> Relu:
    return dict(zip((*sources, None), weights.tolist(), strict=True))


def _inputs(relus: Sequence[Relu]) -> tuple[Module, ...]:
    return tuple(dict.fromkeys(column for relu in relus for column in relu if column is not None))


def _with_one_more(
    fit: NetworkFit, large: SubMLP, space: SearchSpace, rng: np.random.Generator
) -> Iterator[list[Relu]]:
    """Yield the ReLUs of `fit` with one more for which there is room, the most promising first."""
    present = [_relu(mlp.sources, weights) for mlp in fit.network.sub_mlps for weights in mlp.weights[:, :-2].T]
    rows = rng.permutation(len(space.target))[:SCORED_ROWS]
    span, error = left_over(fit, np.zeros((len(rows), 0)), rows, space)
    scored: list[tuple[float, Relu]] = []
    for relus, forms in _pool(_inputs(present), large, rows, space, rng):
        # The linear head will read a ReLU's inputs too, so only the bend counts.
        line, bend = (values - span @ (span.T @ values) for values in (forms, np.abs(forms)))
        floor = 1e-12 * np.sum(forms**2, axis=0) + EXACT
        bend -= line * np.sum(line * bend, axis=0) / (np.sum(line**2, axis=0) + floor)
        gains = (error[:, 0] @ bend) ** 2 / (np.sum(bend**2, axis=0) + floor)
        scored.append((float(gains.max()), relus[int(gains.argmax())]))
    for _, relu in sorted(scored, key=lambda item: -item[0]):
        if len(inputs := _inputs([*present, relu])) <= space.size.arity and space.fits(inputs):
            yield [*present, relu]


def _pool(
    inputs: Sequence[Module], large: SubMLP, rows: np.ndarray, space: SearchSpace, rng: np.random.Generator
) -> Iterator[tuple[list[Relu], np.ndarray]]:
    """Yield groups of ReLUs, with their linear forms on `rows` [row, ReLU].

    They are those of the `large` sub-MLP, random ones on the columns in use, and comparisons of these with any other.
    """
    readable = space.readable("mlp")
    used = list(dict.fromkeys([*inputs, *large.sources, *(column for column in space.sources if column in readable)]))
    for sources in dict.fromkeys([large.sources, tuple(inputs) or large.sources, *((column,) for column in used)]):
        values = space.values(sources)[rows]
        units = random_units(values, RANDOM_UNITS * len(sources), rng)
        units = np.hstack([units, large.weights[:, :-2]]) if sources == large.sources else units
        yield [_relu(sources, weights) for weights in units.T], with_ones(values) @ units
    offered = space.values(readable)[rows]
    for column in used:
        comparisons: list[Relu] = [{column: 1.0, other: -1.0} for other in readable]
        yield comparisons, space.values([column])[rows] - offered


def _fitted(relus: Sequence[Relu], space: SearchSpace, rng: np.random.Generator) -> NetworkFit:
    """Return the network that starts from these ReLUs, with its weights fitted and its spare heads put to use."""
    inputs = _inputs(relus)
    weights = np.array([[relu.get(column, 0.0) for relu in relus] for column in (*inputs, None)])
    linear = _linear(inputs, space)
    design = np.hstack([np.maximum(with_ones(space.values(inputs)) @ weights, 0), space.values(linear)])
    mix = np.linalg.lstsq(design - design.mean(axis=0), space.target[:, 0])[0][: len(relus)]
    # With zeros for both of its factors, the product has no gradient, and stays off.
    mlp = SubMLP(inputs, np.pad(weights, ((0, 0), (0, 2))), np.append(mix, 0.0))
    fit = refine(solve_head([*linear, mlp], space), space, rng, TRIAL_STEPS)
    return fit if (moved := repoint_head(fit, space)) is fit else refine(moved, space, rng, TRIAL_STEPS)


def _is_supported(fit: NetworkFit, space: SearchSpace) -> bool:
    """Return whether the network has a sub-MLP, and enough rows on both sides of each kink."""
    for mlp in fit.network.sub_mlps:
        active = np.sum(with_ones(space.values(mlp.sources)) @ mlp.weights[:, :-2] > 0, axis=0)
        return bool(np.minimum(active, len(space.target) - active).min() >= ROWS_PER_WEIGHT * len(mlp.weights))
    return False
