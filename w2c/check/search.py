"""Searches for counterexamples, which random inputs seldom reveal.

A *margin* says how far an input is from failing, and is negative for a counterexample. The search tries the shortest
inputs at every offset, draws skewed ones, climbs towards a smaller margin at growing sizes, and shrinks what it finds.
It counts steps and not seconds, so a seed decides its result.
"""

import heapq
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import cycle, islice
from random import Random

import numpy as np
from numpy.random import Generator

from w2c.check.domains import Case, Domain, Steps
from w2c.check.mutations import moved, mutated, nearest, shortened, skewed
from w2c.check.shrinking import shrink
from w2c.tasks.tokens.base import VALUE_TOLERANCE

# For each input a number, which is negative for a counterexample, and otherwise smaller the closer it is to one.
Margins = Callable[[Sequence[Case]], Sequence[float]]

SHORT_SHARE, CLIMB_SHARE = 0.25, 0.1  # The most of the budget that the shortest inputs, and one climb, may take.
GROWTH = 1.6  # Each climb allows inputs this many times as large as the one before.
DRAWS, PARENTS, CHILDREN = 48, 6, 32  # A climb starts from so many inputs, keeps so many, and tries so many a round.
MUTATIONS = 256  # A round makes at most so many to get its new inputs.
PATIENCE = 5  # A climb ends after this many rounds without progress.
SHRINKING_TRIALS = 100  # The most inputs that one round of shrinking a counterexample tries.


@dataclass(frozen=True)
class Found:
    """What a search found.

    Attributes:
        failures: Counterexamples with different steps, smallest first. Each has been replayed by itself.
        tried: The number of different inputs that were run.
        complete: Whether those were all the inputs of the domain.
    """

    failures: list[Case]
    tried: int
    complete: bool


def search(
    domain: Domain,
    margins: Margins,
    rng: Generator,
    *,
    budget: int = 200_000,
    starts: Iterable[Case] = (),
    keep: int = 5,
    exhaust: int = 0,
    overhead: int = 4,
) -> Found:
    """Return the smallest inputs that can be found with a negative margin.

    Args:
        domain: The inputs that may be tried.
        margins: Runs a batch of inputs.
        rng: Decides all that is random.
        budget: About how many steps may be run in all.
        starts: Inputs that are known or suspected to fail.
        keep: The most counterexamples to return.
        exhaust: If running every input of the domain takes no more steps than this, that is done instead.
        overhead: Handling an input costs as much as running this many steps.
    """
    state = _Search(domain, margins, rng, budget, overhead)
    if (cases := every_case(domain, exhaust, overhead)) is not None:
        for start in range(0, len(cases), 1024):
            state.run(cases[start : start + 1024])
    else:
        state.run(state.affordable(starts, SHORT_SHARE * budget))
        state.try_shortest(SHORT_SHARE * budget)
        state.climb_at_growing_sizes(CLIMB_SHARE * budget)
        state.simplify()
    replayed = (case for case in state.smallest_failures() if margins([case])[0] < 0)
    # A failure that shows only in a batch comes from rounding. It is no counterexample, but it leaves no proof either.
    failures = list(islice(replayed, keep))
    return Found(failures, len(state.margin), cases is not None and bool(failures or not state.failures))


def every_case(domain: Domain, budget: float, overhead: int) -> list[Case] | None:
    """Return all inputs of the domain at all their offsets, or None if running them takes more steps than `budget`."""
    inputs: list[tuple[Steps, range]] = []
    for size in domain.lengths:
        if (listed := domain.every(size)) is None:
            return None
        for steps in listed:
            inputs.append((steps, offsets := domain.offsets(steps)))
            if (budget := budget - len(offsets) * (domain.cost(steps) + overhead)) < 0:
                return None
    return [Case(steps, offset) for steps, offsets in inputs for offset in offsets]


def agreement_margin(first: np.ndarray, second: np.ndarray, rule: str) -> float:
    """Return a margin for two sets of logits (rows, outputs), which is negative if their predictions differ.

    Under the rules `argmax` and `multilabel`, the margin is the product of the two sides' leads, so neither scale
    matters. Under `real`, it is what their gap leaves of the tolerance.
    """
    if rule == "real":
        room = VALUE_TOLERANCE * (1 + abs(first + second) / 2) - abs(first - second)
        return float(np.nan_to_num(room, nan=-1).min(initial=np.inf))
    same = first.argmax(-1) == second.argmax(-1) if rule == "argmax" else ((first > 0) == (second > 0)).all(-1)
    if not same.all():
        return -1.0
    with np.errstate(invalid="ignore"):
        products = (leads(first, rule) + 1e-2) * (leads(second, rule) + 1e-2)  # An exact tie must not hide the other.
    return float(np.nan_to_num(products).min(initial=np.inf))


def leads(logits: np.ndarray, rule: str) -> np.ndarray:
    """Return how far each row of `logits` (rows, outputs) is from giving another prediction, with shape (rows,)."""
    if rule == "multilabel":
        return np.asarray(abs(logits).min(-1))
    if rule == "real" or logits.shape[1] < 2:
        return np.full(len(logits), np.inf)
    second, first = np.partition(logits, -2)[:, -2:].T
    return np.asarray(first - second)


class _Search:
    """Every input that has been tried, and the steps that are left to spend."""

    def __init__(self, domain: Domain, margins: Margins, rng: Generator, budget: int, overhead: int) -> None:
        self.domain, self.margins, self.rng, self.left, self.overhead = domain, margins, rng, budget, overhead
        self.random = Random(int(rng.integers(2**62)))
        self.margin: dict[Case, float] = {}
        self.failures: dict[Case, int] = {}  # Each with its size.
        self.cleared = 0  # Every input up to this size has been tried.

    def run(self, cases: Iterable[Case]) -> None:
        asked = dict.fromkeys(cases, np.inf)
        self.margin |= {case: margin for case, margin in asked.items() if case in self.domain.excluded}
        new = [case for case in asked if case not in self.margin]
        self.left -= sum(map(self.cost, new))
        for case, margin in zip(new, self.margins(new) if new else (), strict=True):
            self.margin[case] = margin
            if margin < 0:
                self.failures[case] = self.domain.size(case.steps) or 0

    def cost(self, case: Case) -> int:
        return self.domain.cost(case.steps) + self.overhead

    def affordable(self, cases: Iterable[Case], budget: float) -> Iterator[Case]:
        for case in cases:
            if (budget := budget - self.cost(case)) < 0:
                return
            yield case

    def placed(self, steps: Steps, offset: int | None, limit: float) -> Case | None:
        """Return the input at the nearest offset that it may have, or at any. None means invalid or too large."""
        size = self.domain.size(steps) if steps else None
        if size is None or size > limit or not (offsets := self.domain.offsets(steps)):
            return None
        return Case(steps, moved(0, offsets, self.random) if offset is None else nearest(offset, offsets))

    def smallest_failures(self) -> list[Case]:
        def order(case: Case) -> tuple[int, int, int, int]:
            plainness = sum(self.domain.rank.get(step, 0) for step in case.steps)
            return self.failures[case], len(case.steps), plainness, case.offset

        first: dict[Steps, Case] = {}
        for case in sorted(self.failures, key=order):
            first.setdefault(case.steps, case)
        return list(first.values())

    @property
    def smallest_size(self) -> float:
        return min(self.failures.values(), default=np.inf)

    def try_shortest(self, budget: float) -> None:
        """Try all inputs of the smallest sizes at every offset. Of the first size with too many, try a spread."""
        end = self.left - budget
        for size in self.domain.lengths:
            if size > self.smallest_size or (listed := self.domain.every(size)) is None:
                return
            most = max(0, int(self.left - end) // (size + self.overhead))
            inputs = [(steps, self.domain.offsets(steps)) for steps in islice(listed, most + 1)]
            cases = list(self.affordable(self.spread(inputs), self.left - end)) if len(inputs) <= most else []
            self.run(cases)
            if len(cases) < sum(len(offsets) for _, offsets in inputs):
                return
            self.cleared = size

    def spread(self, inputs: Sequence[tuple[Steps, range]]) -> Iterator[Case]:
        """Yield every input at every offset, in an order whose start has all inputs and all offsets evenly."""
        rounds = max((len(offsets) for _, offsets in inputs), default=0)
        shifts = self.random.sample(range(rounds), rounds)
        for shift in shifts:
            for index, (steps, offsets) in enumerate(inputs):
                if (place := (shift + shifts[index % rounds]) % rounds) < len(offsets):
                    yield Case(steps, offsets[place])

    def climb_at_growing_sizes(self, share: float) -> None:
        """Climb with inputs of each size in turn. After any failure, press on from it to smaller ones."""
        sizes = [size for size in self.domain.lengths if size > self.cleared]
        ladder = sizes[:1]
        for size in sizes:
            if size >= GROWTH * ladder[-1] or size == sizes[-1] != ladder[-1]:
                ladder.append(size)
        pressed, idle, parents = np.inf, 0, heapq.nsmallest(PARENTS, self.margin, key=self.margin.__getitem__)
        for rung in cycle(ladder):
            while self.smallest_size < pressed and self.left > 0:
                self.shrink(lambda step: ())
                pressed = self.smallest_size
                self.press(share)
            smaller = [size for size in sizes if size < self.smallest_size]
            if self.left <= 0 or not smaller or idle > len(ladder):
                return
            before, limit = self.left, min(rung, smaller[-1])
            parents = self.climb([*(parents if rung == limit else ()), *self.draws(limit)], limit, share)
            parents = parents if rung < ladder[-1] else []  # Each pass starts afresh.
            idle = idle + 1 if self.left == before else 0

    def press(self, share: float) -> None:
        """Climb from shortened copies of the smallest failures, which usually just pass."""
        limit, failures = self.smallest_size - 1, self.smallest_failures()[:PARENTS]
        if limit > self.cleared:
            cut = (
                self.placed(shortened(failure.steps, self.random), failure.offset, limit)
                for failure in self.random.choices(failures, k=DRAWS)
            )
            self.climb(list(filter(None, cut)), limit, share)

    def draws(self, size: int) -> Iterator[Case]:
        for index in range(DRAWS):
            steps = self.domain.draw(self.rng, size)
            odd = self.placed(skewed(steps, self.domain, self.random), None, size) if index % 4 else None
            yield from filter(None, [odd or self.placed(steps, None, size)])

    def climb(self, starts: Sequence[Case], limit: float, share: float) -> list[Case]:
        """Lower the margin of inputs up to the size `limit` until one fails or none improves. Return the closest."""
        end, stalled = max(0, self.left - share), 0
        cases = [case for case in starts if (self.domain.size(case.steps) or 0) <= limit]
        parents: list[Case] = []
        while True:
            cases = list(self.affordable(cases, max(self.left - end, share / 4)))
            self.run(cases)
            best = {case.steps: case for case in sorted([*parents, *cases], key=self.margin.__getitem__, reverse=True)}
            closest = heapq.nsmallest(PARENTS, best.values(), key=self.margin.__getitem__)
            improved = closest and (not parents or self.margin[closest[0]] < 0.99 * self.margin[parents[0]])
            parents, stalled = closest, 0 if improved else stalled + 1
            if not parents or self.margin[parents[0]] < 0 or stalled >= PATIENCE or self.left <= end:
                return parents
            drawn = (parents[int(len(parents) * self.random.random() ** 2)] for _ in range(MUTATIONS))
            children = (self.child(parent, limit) for parent in drawn)
            cases = list(islice((case for case in children if case and case not in self.margin), CHILDREN))
            if len(cases) < CHILDREN:  # Few inputs nearby are new, so finding them takes longer than running them.
                self.left -= MUTATIONS * self.overhead // 2

    def child(self, parent: Case, limit: float) -> Case | None:
        steps, offsets = parent.steps, self.domain.offsets(parent.steps)
        if len(offsets) > 1 and self.random.random() < 0.25:
            return Case(steps, moved(parent.offset, offsets, self.random))
        for _ in range(self.random.choice([1, 1, 2])):
            steps = steps and mutated(steps, self.domain, self.random)
        keeps_end = len(offsets) > 1 and self.random.random() < 0.5  # Either end may be what matters.
        return self.placed(steps, parent.offset + keeps_end * (len(parent.steps) - len(steps)), limit)

    def shrink(self, simpler: Callable[[object], Iterable[object]]) -> None:
        """Delete from the smallest failure, or simplify its steps, for as long as it fails."""
        first = self.smallest_failures()[0]

        def fails(steps: list[object]) -> bool:
            case = self.placed(tuple(steps), first.offset, self.failures[first])
            self.run(filter(None, [case]))
            return case in self.failures

        shrink(first.steps, fails, simpler, max_trials=SHRINKING_TRIALS)

    def simplify(self) -> None:
        """Give the smallest failure plainer steps, and its lowest offset, if it fails with those too."""
        if self.failures:
            self.shrink(self.domain.simpler)
            self.run(filter(None, [self.placed(self.smallest_failures()[0].steps, 0, np.inf)]))
