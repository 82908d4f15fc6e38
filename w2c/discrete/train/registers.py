"""Proposes registers, the linear recurrences that hold state which the outputs do not show.

A register's gain is an annealed choice like any other. Its weights are solved by least squares, as the linear head's
are.
"""

import math
from collections.abc import Sequence

import numpy as np

from w2c.discrete.network.graph import Stream
from w2c.discrete.network.modules import Module, Register, accumulate

GAINS = (1, -1, 2, -2, 3, 4, 5, 10)  # The factors by which a register may multiply its last value.
GROWTH = 1e7  # Weights are solved on the steps before a gain has magnified the first one by this much.
BOUND = 1e6  # A register that exceeds this has the wrong weights for its gain.


def solve_registers(stream: Stream, sources: Sequence[Module], scored: np.ndarray) -> list[Register]:
    """Return, for each gain and output, the register with integer weights that follows the output best.

    Registers that do not stay bounded are left out.
    """
    feeds = np.stack([*(stream[source] for source in sources), np.ones(scored.shape)], axis=-1)
    found = []
    for gain in GAINS:
        steps = scored.shape[1] if abs(gain) == 1 else int(math.log(GROWTH, abs(gain)))
        sums = accumulate(feeds[:, :steps], gain)
        usable = scored[:, :steps] & np.isfinite(sums).all(axis=-1)
        if usable.sum() < 3 * feeds.shape[-1]:
            continue
        for target in stream.outputs[:, :steps][usable].T:
            *weights, bias = _whole_weights(sums[usable] - sums[usable].mean(axis=0), target - target.mean())
            used = [index for index, weight in enumerate(weights) if weight]
            if used:
                found.append(Register(tuple(sources[i] for i in used), gain, tuple(weights[i] for i in used), bias))
    return [register for register in dict.fromkeys(found) if np.all(np.abs(stream[register][scored]) < BOUND)]


def floored_counters(stream: Stream, inputs: Sequence[Module], scored: np.ndarray) -> list[Register]:
    """Return counters that an input's higher values raise and its lower ones lower, and the other way round."""
    found = []
    for column in (column for column in inputs if not np.any(stream[column][scored] % 1)):
        ends = int(stream[column][scored].min() + stream[column][scored].max())
        weight, bias = (2, -ends) if ends % 2 else (1, -ends // 2)
        found += [Register((column,), 1, (sign * weight,), sign * bias, floor=True) for sign in (1, -1)]
    return found


def _whole_weights(sums: np.ndarray, target: np.ndarray) -> list[int]:
    """Return small integer weights under which `sums` correlates best with `target`.

    Only their ratios matter, so each least-squares weight in turn is scaled to a small integer, and the rest are
    rounded.
    """
    fitted = np.linalg.lstsq(sums, target)[0]
    leads = [weight for weight in fitted if abs(weight) > 1e-3 * np.abs(fitted).max()]
    options = [np.rint(fitted * multiple / abs(lead)) for lead in leads for multiple in (1, 2, 3)]

    def unexplained(weights: np.ndarray) -> float:
        register = sums @ weights
        missed = 1 - (register @ target) ** 2 / max((register @ register) * (target @ target), 1e-300)
        return float((missed + 1e-9) * (1 + 0.02 * np.log(np.abs(weights).sum())))

    return [int(weight) for weight in min(options, key=unexplained, default=np.zeros(len(fitted)))]
