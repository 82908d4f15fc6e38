"""Guesses linear facts about the joint state from random runs. A guess counts only once induction has proved it."""

import math
from collections.abc import Iterator
from fractions import Fraction
from itertools import permutations
from typing import NamedTuple

import numpy as np

from w2c.discrete.proof.circuit import Claim, Stepper
from w2c.discrete.proof.inputs import CoveredInputs

RUNS, LEAST_STEPS = 96, 24  # Facts are guessed from this many random runs, of at least this many steps.
MOST_PAIRED = 12  # With more memories than this, no order between two of them is guessed.
LARGEST = 1e7  # States beyond this size would hide the small ones from the search for equations.
ZERO = 1e-7  # A relative residual below this is round-off, so the equation holds.


class Fact(NamedTuple):
    """The inequality `weights · state <= bound`."""

    weights: tuple[int, ...]
    bound: int


def guessed_facts(claim: Claim, inputs: CoveredInputs) -> list[Fact]:
    """Return bounds on each memory, orders between two, and equations, all of which hold in the first state."""
    stepper, rng = Stepper(claim), np.random.default_rng(0)
    count = stepper.start.shape[1]
    runs = [np.repeat(stepper.start, RUNS, axis=0)]
    steps, sticks = inputs.draw(rng, RUNS), rng.random((RUNS, 1)) ** 0.3 * (np.arange(RUNS)[:, None] % 2)
    for _ in range(LEAST_STEPS + count):  # Every second run tends to repeat its inputs, to reach extreme states.
        steps = np.where(rng.random((RUNS, 1)) < sticks, steps, inputs.draw(rng, RUNS))
        runs.append(stepper.step(runs[-1], steps)[0])
    states = np.concatenate(runs)
    units = np.eye(count, dtype=int)
    pairs = [first - second for first, second in permutations(units, 2)] if count <= MOST_PAIRED else []
    equations = list(_equations(states[np.all(np.abs(states) < LARGEST, axis=1)]))
    facts = []
    with np.errstate(all="ignore"):
        for weights in (*units, *-units, *pairs, *equations, *(-equation for equation in equations)):
            if np.isfinite(bound := np.max(states[:, weights != 0] @ weights[weights != 0])):
                facts.append(Fact(tuple(weights.tolist()), math.ceil(bound)))
    start = [int(value) for value in stepper.start[0]]
    return [fact for fact in dict.fromkeys(facts) if sum(map(int.__mul__, fact.weights, start)) <= fact.bound]


def _equations(states: np.ndarray) -> Iterator[np.ndarray]:
    """Yield whole weights under which the states [row, memory] are constant, one for each dependent memory."""
    if len(states) < 2:
        return
    centred, free = states - states[0], list[int]()
    for place, column in enumerate(centred.T):
        shares = np.linalg.lstsq(centred[:, free], column)[0]
        if np.abs(centred[:, free] @ shares - column).max() > ZERO * (1 + np.abs(column).max()):
            free.append(place)
            continue
        ratios = [Fraction(share).limit_denominator(64) for share in shares.tolist()]
        scale, weights = math.lcm(*(ratio.denominator for ratio in ratios)), np.zeros(states.shape[1], dtype=int)
        if scale < LARGEST:
            weights[[*free, place]] = [*(int(ratio * scale) for ratio in ratios), -scale]
            yield weights
