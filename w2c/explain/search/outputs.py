"""Which operators turn what the lines fetch into the model's logits: a greedy choice, by least squares."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import torch

from w2c.explain.circuit import ANYWHERE, HERE, Circuit, Line, Output, Path
from w2c.explain.search.evidence import Evidence
from w2c.explain.search.forward import Forward
from w2c.explain.search.tuning import OUTPUT_RIDGE, effect_weights
from w2c.explain.search.wiring import Wiring

_OPERATORS = ("copy", "first_letter", "next_in_list", "larger", "difference", "near")
_MAX_OUTPUTS = 16
_MIN_GAIN = 0.002  # In the units of the loss, which is about 1.5 for a circuit that says nothing.
_DISCOUNT = 0.9  # Between outputs that gain about the same, one that reads a single line wins.


def fit_outputs(lines: Mapping[int, Line], evidence: Evidence, wiring: Wiring) -> Circuit:
    """The lines with the best outputs for them."""
    forwards = [Forward.through(lines, block, evidence.slots) for block in evidence.blocks]
    through_lines = (path for number in lines for path in wiring.paths_from(number, forwards))
    paths: list[Path] = [HERE, ANYWHERE, *filter(wiring.may_feed_outputs, through_lines)]
    operators = _telling_operators(evidence)
    offered = [Output(1.0, *operator, path) for path in paths for operator in operators]
    gram, weights = OUTPUT_RIDGE * np.eye(len(offered) + 1), effect_weights(evidence)
    for forward in forwards:
        effects = [forward.block.effects(forward.logits([(output, torch.ones(1))])) for output in offered]
        columns = (torch.stack([*effects, forward.block.targets]) * weights).flatten(1)
        gram += (columns @ columns.T).numpy()
    chosen = _choose(gram, _DISCOUNT ** np.array([len(output.path) for output in offered]))
    solved = np.linalg.solve(gram[np.ix_(chosen, chosen)], gram[chosen, -1]).tolist()
    return Circuit(lines, tuple(replace(offered[at], weight=weight) for at, weight in zip(chosen, solved, strict=True)))


def _telling_operators(evidence: Evidence) -> list[tuple[str, bool | None]]:
    """The operators that reach some candidate, each with the spacing that reaches the most."""
    found: list[tuple[str, bool | None]] = [("lookup", None)] if evidence.table else []
    for name in _OPERATORS:
        reach = {space: int(evidence.blocks[0].operator(name, space).count_nonzero()) for space in (None, True, False)}
        if any(reach.values()):
            most = max(reach.values())
            found.append((name, next(space for space in reach if reach[space] >= most / 3)))
    return found


def _choose(gram: np.ndarray, discounts: np.ndarray) -> list[int]:
    """Forward selection on a Gram matrix whose last row is the target's."""
    left, chosen = gram.copy(), list[int]()
    while len(discounts) and len(chosen) < _MAX_OUTPUTS:
        # A column that the chosen ones nearly span would need huge weights of opposite signs.
        gains = discounts * left[-1, :-1] ** 2 / (left.diagonal()[:-1] + 0.02 * gram.diagonal()[:-1])
        if gains[best := int(gains.argmax())] < _MIN_GAIN:
            break
        chosen.append(best)
        left -= np.outer(left[best], left[best]) / left[best, best]
    return chosen
