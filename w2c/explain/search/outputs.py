"""Chooses the output operators that best turn what head groups fetch into the model's logits, by least squares."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import product

import numpy as np
import torch

from w2c.circuitlib.operators import OPERATORS
from w2c.explain.circuit import ANYWHERE, AT_SUBJECT, HERE, CircuitTree, GroupPath, HeadGroup, Output
from w2c.explain.search.conditions import SUBJECT, is_incidental
from w2c.explain.search.forward import CircuitPass
from w2c.explain.search.loss import RIDGE, effect_weights
from w2c.explain.search.trial_data import TrialData
from w2c.explain.search.wiring import AllowedEdges
from w2c.fit.rules.rules import Condition

_MAX_OUTPUTS = 16  # Forward selection stops at this many outputs.
_RARE = 0.05  # An output's condition must hold on this share of the texts, and fail on as many.
_MIN_GAIN = 0.002  # How much an output must lower the loss, which is about 2 for a circuit that predicts nothing.
_DISCOUNT = 0.9  # Applied for each step of an output's path and for a condition, so that the simpler wins a near tie.


def fit_outputs(
    groups: Mapping[int, HeadGroup],
    conditions: Sequence[Condition],
    data: TrialData,
    wiring: AllowedEdges,
    kept: Sequence[Output] = (),
) -> CircuitTree:
    """Return a circuit of these head groups, with the `kept` outputs and the best further ones for them."""
    forwards = [CircuitPass.through(groups, batch) for batch in data.batches]
    unnamed = [ANYWHERE, *([AT_SUBJECT] if SUBJECT in conditions else [])]
    through_groups = [path for number in groups for path in wiring.paths_from(number, forwards)]
    through_groups += [(number, *path) for number in groups for path in unnamed]
    paths: list[GroupPath] = [HERE, *unnamed, *filter(wiring.may_feed_outputs, through_groups)]
    reads = [
        *((path, None) for path in paths),
        *((HERE, condition) for condition in _last_token_conditions(conditions, data)),
    ]
    new = (Output(1.0, *operator, *read) for read, operator in product(reads, _useful_operators(data)))
    offered = list(dict.fromkeys([*(replace(output, weight=1.0) for output in kept), *new]))
    gram, weights = RIDGE * np.eye(len(offered) + 1), effect_weights(data)
    for forward in forwards:
        batch = forward.batch
        effects = [batch.effects(forward.logits([(output, torch.ones(1))])) for output in offered]
        columns = (torch.stack([*effects, batch.targets]) * weights[batch.kinds][:, :, None]).flatten(1)
        gram += (columns @ columns.T).numpy()
    chosen = _choose(gram, _DISCOUNT ** np.array([len(term.path) + bool(term.when) for term in offered]), len(kept))
    solved = np.linalg.solve(gram[np.ix_(chosen, chosen)], gram[chosen, -1]).tolist()
    return CircuitTree(
        groups, tuple(replace(offered[at], weight=weight) for at, weight in zip(chosen, solved, strict=True))
    )


def _last_token_conditions(conditions: Sequence[Condition], data: TrialData) -> list[Condition]:
    """Return the conditions on the query that hold at the last position of some texts, and not of others."""
    return [
        condition
        for condition in conditions
        if condition.side == "query" and not is_incidental(condition)
        if _RARE < torch.cat([batch.value(condition, True) for batch in data.batches]).mean() < 1 - _RARE
    ]


def _useful_operators(data: TrialData) -> list[tuple[str, bool | None]]:
    """Return the operators that score some candidate, each with the first `space` that scores enough of them.

    If every candidate has a leading space, so has the output. The word that opens a prompt can then be the answer.
    """
    found: list[tuple[str, bool | None]] = [("lookup", None)] if data.table else []
    batch = data.batches[0]
    spaced = all(text.startswith(" ") for trial in batch.trials for text in data.spell(trial.candidates))
    for name in (name for name in OPERATORS if name != "lookup"):
        spaces = (True,) if spaced else (None, True, False)
        reach = {space: int(batch.operator(name, space).count_nonzero()) for space in spaces}
        if most := max(reach.values()):
            found.append((name, next(space for space in reach if reach[space] >= most / 3)))
    return found


def _choose(gram: np.ndarray, discounts: np.ndarray, kept: int) -> list[int]:
    """Return the columns that forward selection takes after the first `kept`. The target's is the last of `gram`."""
    left, chosen = gram.copy(), list[int]()
    while len(discounts) and len(chosen) < _MAX_OUTPUTS:
        # A column that the chosen ones nearly span would need huge weights of opposite signs.
        gains = discounts * left[-1, :-1] ** 2 / (left.diagonal()[:-1] + 0.02 * gram.diagonal()[:-1])
        best = len(chosen) if len(chosen) < kept else int(gains.argmax())
        if len(chosen) >= kept and gains[best] < _MIN_GAIN:
            break
        chosen.append(best)
        left -= np.outer(left[best], left[best]) / left[best, best]
    return chosen
