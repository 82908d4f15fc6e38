"""Making a counterexample small enough to read."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import TypeVar

import numpy as np

Step = TypeVar("Step")


def shrink(
    steps: Sequence[Step],
    fails: Callable[[list[Step]], bool],
    simpler: Callable[[Step], Iterable[Step]] = lambda step: (),
    *,
    max_trials: int = 2000,
) -> list[Step]:
    """Return a shorter, simpler sequence that still `fails`, and that no one deletion or simpler step improves.

    `simpler(step)` lists strictly simpler values, simplest first. `fails` is never asked about an empty sequence,
    and should answer False for one that is not a valid input.
    """
    best, left = list(steps), max_trials
    while True:
        for candidate in islice(_candidates(best, simpler), left):
            left -= 1
            if fails(candidate):
                best = candidate
                break
        else:
            return best


def _candidates(steps: list[Step], simpler: Callable[[Step], Iterable[Step]]) -> Iterator[list[Step]]:
    size = len(steps) // 2
    while size:
        for start in range(len(steps) - size, -1, -size):
            yield steps[:start] + steps[start + size :]
        size //= 2
    for index, step in enumerate(steps):
        for replacement in simpler(step):
            yield [*steps[:index], replacement, *steps[index + 1 :]]


def simpler_steps(seen: np.ndarray) -> Callable[[tuple[float, ...]], Iterator[tuple[float, ...]]]:
    """Return a `simpler` for steps of several numbers, which stays within the range of `seen`, (steps, columns)."""
    lows, highs = seen.min(axis=0).tolist(), seen.max(axis=0).tolist()

    def simpler(step: tuple[float, ...]) -> Iterator[tuple[float, ...]]:
        for place, value in enumerate(step):
            for number in simpler_numbers(value, lows[place], highs[place]):
                yield (*step[:place], number, *step[place + 1 :])

    return simpler


def simpler_numbers(value: float, low: float, high: float) -> list[float]:
    """Return numbers from `low` to `high` that are nearer 0 than `value` or have fewer digits. Integers stay whole."""
    origin = min(max(0, low), high)
    if value == origin:
        return []
    if value == int(value):
        gap = int(value - origin)
        candidates = [origin, *(value - int(gap / 2**halvings) for halvings in range(1, gap.bit_length()))]
    else:
        candidates = [origin, *(round(value, digits) for digits in range(4))]
    return [number for number in dict.fromkeys(candidates) if number != value and low <= number <= high]
