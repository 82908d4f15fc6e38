"""Chooses the output operators that best turn what head groups fetch into the model's logits, by least squares."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import torch

from w2c.circuitlib.operators import OPERATORS
from w2c.explain.circuit import ANYWHERE, HERE, CircuitTree, GroupPath, HeadGroup, Output
from w2c.explain.search.forward import CircuitPass
from w2c.explain.search.trial_data import TrialData
from w2c.explain.search.tuning import OUTPUT_RIDGE, effect_weights
from w2c.explain.search.wiring import Wiring

_MAX_OUTPUTS = 16
_MIN_GAIN = 0.002  # How much an output must lower the loss, which is about 1.5 for a circuit that predicts nothing.
_DISCOUNT = 0.9  # Applied for each group in an output's path, so that the shorter path wins a near tie.


def fit_outputs(groups: Mapping[int, HeadGroup], data: TrialData, wiring: Wiring) -> CircuitTree:
    """Return a circuit of these head groups, with the best outputs for them."""
    forwards = [CircuitPass.through(groups, batch, data.slots) for batch in data.batches]
    through_groups = (path for number in groups for path in wiring.paths_from(number, forwards))
    paths: list[GroupPath] = [HERE, ANYWHERE, *filter(wiring.may_feed_outputs, through_groups)]
    operators = _useful_operators(data)
    offered = [Output(1.0, *operator, path) for path in paths for operator in operators]
    gram, weights = OUTPUT_RIDGE * np.eye(len(offered) + 1), effect_weights(data)
    for forward in forwards:
        effects = [forward.batch.effects(forward.logits([(output, torch.ones(1))])) for output in offered]
        columns = (torch.stack([*effects, forward.batch.targets]) * weights).flatten(1)
        gram += (columns @ columns.T).numpy()
    chosen = _choose(gram, _DISCOUNT ** np.array([len(output.path) for output in offered]))
    solved = np.linalg.solve(gram[np.ix_(chosen, chosen)], gram[chosen, -1]).tolist()
    return CircuitTree(
        groups, tuple(replace(offered[at], weight=weight) for at, weight in zip(chosen, solved, strict=True))
    )


def _useful_operators(data: TrialData) -> list[tuple[str, bool | None]]:
    """Return the operators that score some candidate, each with the first `space` that scores enough of them."""
    found: list[tuple[str, bool | None]] = [("lookup", None)] if data.table else []
    for name in (name for name in OPERATORS if name != "lookup"):
        reach = {space: int(data.batches[0].operator(name, space).count_nonzero()) for space in (None, True, False)}
        if any(reach.values()):
            most = max(reach.values())
            found.append((name, next(space for space in reach if reach[space] >= most / 3)))
    return found


def _choose(gram: np.ndarray, discounts: np.ndarray) -> list[int]:
    """Return the columns that forward selection takes from a Gram matrix whose last row is the target's."""
    left, chosen = gram.copy(), list[int]()
    while len(discounts) and len(chosen) < _MAX_OUTPUTS:
        # A column that the chosen ones nearly span would need huge weights of opposite signs.
        gains = discounts * left[-1, :-1] ** 2 / (left.diagonal()[:-1] + 0.02 * gram.diagonal()[:-1])
        if gains[best := int(gains.argmax())] < _MIN_GAIN:
            break
        chosen.append(best)
        left -= np.outer(left[best], left[best]) / left[best, best]
    return chosen
