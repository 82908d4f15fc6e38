"""Finds the rivals of a sum of smooth units: other sums that fit the training rows as well, but differ elsewhere."""

from collections.abc import Iterable, Iterator

import numpy as np

from w2c.discrete.network.beyond import APART, AS_GOOD, disagreement, outputs_at, points_beyond
from w2c.discrete.network.graph import HardNetwork
from w2c.discrete.network.smooth import ONE
from w2c.discrete.refit.smooth_search import distinct
from w2c.discrete.refit.smooth_sums import SmoothSum, SumFitter
from w2c.discrete.train.rates import SOLVER_PRICE
from w2c.discrete.train.smooth_options import description_length

MOST_TRIED, MOST_RIVALS = 100, 6  # For each output, so many sums are compared, and so many are kept.


def rival_sums(fitter: SumFitter, best: SmoothSum, tried: Iterable[SmoothSum]) -> Iterator[tuple[SmoothSum, float]]:
    """Yield rivals of `best` among the sums that were `tried`, best first, each with how much more it costs.

    A sum that only adds terms to `best` is no rival, since any sum can take on terms that are too small to matter.
    """

    def cost(option: SmoothSum) -> float:
        return float(np.log(option.loss + fitter.floor)) + SOLVER_PRICE * sum(map(description_length, option.terms))

    points, least, found = points_beyond(fitter.columns), cost(best), 0
    ours = outputs_at(_alone(best), points)
    close = distinct(option for option in tried if cost(option) <= least + AS_GOOD and not best.form <= option.form)
    for option in sorted(close, key=cost)[:MOST_TRIED]:
        if found < MOST_RIVALS and disagreement(ours, outputs_at(_alone(option), points)) > APART:
            found += 1
            yield option, cost(option) - least


def _alone(fitted: SmoothSum) -> HardNetwork:
    """Return the network whose only output is this sum."""
    weights = dict(zip(fitted.terms, fitted.weights, strict=True))
    bias = weights.pop(ONE, 0.0)
    return HardNetwork(tuple(weights), np.array([*weights.values(), bias])[:, None], (False,))
