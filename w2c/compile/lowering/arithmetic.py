"""Comparisons, products and other functions of signals, built from neurons."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from w2c.compile.lowering.wiring import NotCompilableError, Signal, Wiring, constant, weighted_sum

MAX_CASES = 4096  # The most values that a signal may be split into.
MAX_PAIRWISE = 32  # A longer vector finds its largest entry by a tournament, in more layers and far fewer neurons.
MAX_ZOOM = 32  # A small threshold is resolved at most this much more finely, since no value is free of noise.
CURVE_ERROR, MAX_KNOTS = 1e-5, 2048  # A smooth function is piecewise linear, to within this share of its value.


def total(signals: Iterable[Signal], shift: float = 0.0) -> Signal:
    """Return the sum of the signals and `shift`, which needs no neuron."""
    return weighted_sum(((1, signal) for signal in signals), shift)


def minus(x: Signal, y: Signal) -> Signal:
    """Return `x - y`, which needs no neuron."""
    if y.is_constant or x.is_constant:
        return x.affine(1, -y.low) if y.is_constant else y.affine(-1, x.low)
    return weighted_sum([(1, x), (-1, y)])


def as_flag(x: Signal) -> Signal:
    """Return a signal that is known to be 0 or 1, marked as such."""
    return x if x.is_constant else Signal(x.terms, 0, 1, whole=True)


def from_cases(cases: Iterable[tuple[float, Signal]]) -> Signal:
    """Return the signal that has each value where its flag is 1. Exactly one flag is 1 at each position.

    Where the value is not finite the program has no result to agree with, so the signal is 0 there.
    """
    flags: dict[float, list[Signal]] = defaultdict(list)
    for value, flag in cases:
        flags[float(value) if math.isfinite(value) else 0.0].append(flag)
    if len(flags) == 1:
        return constant(*flags)
    merged = {value: as_flag(total(group)) for value, group in flags.items()}
    whole = all(value.is_integer() for value in merged)
    return Signal(weighted_sum(merged.items()).terms, min(merged), max(merged), whole, merged)


def stairs(reached: Sequence[Signal]) -> list[Signal]:
    """Return a one-hot count of the thresholds that were reached, given a flag for each, in rising order."""
    return [as_flag(minus(*pair)) for pair in pairwise([constant(1), *reached, constant(0)])]


class Arithmetic:
    """Adds the neurons for functions of signals to a wiring."""

    def __init__(self, wiring: Wiring) -> None:
        self.wiring, self.precision, self.relu = wiring, wiring.precision, wiring.relu

    def positive(self, x: Signal) -> Signal:
        """Return the flag `x > 0`."""
        if (x := self.wiring.tight(x)).low > 0 or x.high <= 0:
            return constant(x.low > 0)
        if x.cases or x.is_flag:
            return self.tabulate(lambda value: value > 0, x)
        if x.ratio:
            return self.positive(x.ratio[0])
        if x.whole:
            return self._nearer_one(x)
        gap = self._gap(max(min(-x.low, x.high), min(x.reach, 1)))
        # The threshold lies 1.5 gaps too high, so that ties stay below it. That would be much beside a small one.
        if (zoom := min(gap / self._gap(self._cancelling(x) or x.reach), MAX_ZOOM)) > 1:
            x = x.affine(zoom)
            if -x.low < x.high:  # The neuron takes the short side, where it stays small.
                return self._nearer_one(self.relu(x.affine(-1, 2 * gap)).affine(-1 / gap, 1))
        # Two steep ReLUs on `x` itself would grow large, and their difference would keep their rounding errors.
        return self._nearer_one(self.relu(x.affine(1, -gap)).affine(-1 / gap, 1)).affine(-1, 1)

    def not_negative(self, x: Signal) -> Signal:
        """Return the flag `x >= 0`."""
        return self.positive(x.affine(-1)).affine(-1, 1)

    def is_zero(self, x: Signal) -> Signal:
        """Return the flag `x == 0`."""
        if x.cases:
            return x.cases.get(0, constant(0))
        return as_flag(minus(self.not_negative(x), self.positive(x)))

    def _nearer_one(self, x: Signal) -> Signal:
        """Return the flag `x > 0.5`, which is exact unless `x` lies between 0.25 and 0.75."""
        return as_flag(minus(self.relu(x.affine(2, -0.5)), self.relu(x.affine(2, -1.5))))

    def _cancelling(self, x: Signal) -> float:
        """Return the largest size of the terms that cancel where `x` is 0, on which its rounding error depends."""
        if self.wiring.neurons.keys() & x.terms.keys():
            return x.reach  # Larger terms may have cancelled in a neuron's input, as they do in `abs(a - b)`.
        features = self.wiring.features
        ends = np.array([(weight * features[at].low, weight * features[at].high) for at, weight in x.terms.items()])
        return float(min(ends.max(1, initial=0).sum(), -ends.min(1, initial=0).sum()))

    def _gap(self, size: float) -> float:
        """Return the difference below which two numbers of this size count as equal."""
        return self.precision.resolution * 2.0 ** math.ceil(math.log2(size or 1))

    def all_of(self, flags: Sequence[Signal]) -> Signal:
        """Return the flag that is 1 where all of `flags` are."""
        return as_flag(self.relu(total(flags, 1 - len(flags))))

    def maximum(self, signals: Sequence[Signal]) -> Signal:
        """Return the largest of the signals, in pairs by `max(x, y) = x + relu(y - x)`."""
        if len(signals) == 1:
            return signals[0]
        x, y = self.maximum(signals[: len(signals) // 2]), self.maximum(signals[len(signals) // 2 :])
        return total([x, self.relu(minus(y, x))]).within(max(x.low, y.low), max(x.high, y.high), x.whole and y.whole)

    def argmax(self, signals: Sequence[Signal]) -> Signal:
        """Return the index of the first largest signal."""
        gap = self._gap(max(signal.reach for signal in signals))
        if len(signals) <= MAX_PAIRWISE:
            behind = [
                total(
                    self.relu(minus(y, x).affine(1, 2 * gap if j < i else -gap))
                    for j, y in enumerate(signals)
                    if j != i
                )
                for i, x in enumerate(signals)
            ]
        else:
            tilted = [signal.affine(1, -3 * gap * index) for index, signal in enumerate(signals)]
            top = self.maximum(tilted)
            behind = [self.relu(minus(top, signal).affine(1, -gap)) for signal in tilted]
        return from_cases((index, self._nearer_one(lead.affine(-1 / gap, 1))) for index, lead in enumerate(behind))

    def product(self, x: Signal, y: Signal) -> Signal:
        """Return `x * y`: from one ReLU if either is a flag, and otherwise as a difference of two squares."""
        x, y = sorted(map(self.wiring.tight, (x, y)), key=lambda one: (not one.is_constant, not one.is_flag))
        if x.is_constant:
            return y.affine(x.low)
        ends = [one * other for one in (x.low, x.high) for other in (y.low, y.high)]
        if x.is_flag:
            span = y.high - y.low
            result = weighted_sum([(1, self.relu(weighted_sum([(1, y), (span, x)], -y.high))), (y.low, x)])
        else:
            both = [weighted_sum([(0.5 / x.reach, x), (0.5 * sign / y.reach, y)]) for sign in (1, -1)]
            result = minus(*map(self._square, both)).affine(x.reach * y.reach)
        return result.within(min(ends), max(ends), x.whole and y.whole)

    def _square(self, x: Signal) -> Signal:
        """Return the square of a signal of at most 1.

        Near 0, gelu(z) + gelu(-z) is sqrt(2 / pi) (z^2 - z^4 / 6 + ...). Two scales cancel the second term.
        """
        small = self.precision.parabola
        factor = math.sqrt(math.pi / 2) / (12 * small**2)
        return weighted_sum(
            (weight * factor, self.wiring.gelu(x.affine(sign * scale * small)))
            for weight, scale in ((16, 1), (-1, 2))
            for sign in (1, -1)
        )

    def quotient(self, x: Signal, y: Signal) -> Signal:
        """Return `x / y`. A share that may be 0 is taken to be at least that of one position, as BOS's share is."""
        if (y := self.wiring.tight(y)).is_constant and y.low:
            return x.affine(1 / y.low)
        if y.cases or y.whole:
            return self.product(x, self.tabulate(lambda value: 1 / value if value else 0, y))
        if y.low < 0 < y.high or y.is_constant:
            raise NotCompilableError("it divides by a value that may lie on either side of 0")
        if y.low < 0:
            return self.quotient(x.affine(-1), y.affine(-1))
        # One more than the positions leaves room for the weight that soft attention leaks to other keys.
        shares = y.high / np.arange(1, self.wiring.positions + 2)
        inverse = self.curve(np.reciprocal, y.within(y.low or shares[-1], y.high), shares)
        return replace(self.product(x, inverse), ratio=(x, y))

    def cases(self, x: Signal) -> dict[float, Signal]:
        """Return a flag for each value of a signal that has few."""
        if x.is_constant or x.is_flag:
            return {x.low: constant(1)} if x.is_constant else {0.0: x.affine(-1, 1), 1.0: x}
        if not x.cases and not x.whole:
            raise NotCompilableError("it needs a real value as a Python number. Use numpy's functions, and no float()")
        return dict(x.cases or self.rounded(x, np.round).cases or {x.low: constant(1)})

    def tabulate(self, function: Callable[[float], float], x: Signal) -> Signal:
        """Return any function of a signal that has few values."""
        return from_cases((function(value), flag) for value, flag in self.cases(x).items())

    def rounded(self, x: Signal, rounding: Callable[[float], float]) -> Signal:
        """Return `x` rounded down, up, towards 0 or to the nearest whole number, as `rounding` does."""
        if (x := self.wiring.tight(x)).cases:
            return self.tabulate(rounding, x)
        values = range(int(rounding(x.low)), int(rounding(x.high)) + 1)
        if len(values) > MAX_CASES:
            raise NotCompilableError(
                f"it has a whole number with {len(values):,} values, and the limit is {MAX_CASES:,}"
            )
        reached = []
        for value in values[1:]:
            edge = next(edge for edge in (value - 1, value - 0.5, value) if rounding(edge + 0.25) >= value)
            if x.whole:
                reached.append(self.positive(x.affine(1, 1 - value)))
            else:
                reached.append((self.not_negative if rounding(edge) >= value else self.positive)(x.affine(1, -edge)))
        return from_cases(zip(values, stairs(reached), strict=True))

    def curve(self, function: Callable[[np.ndarray], np.ndarray], x: Signal, exact_at: Iterable[float] = ()) -> Signal:
        """Return a continuous function of `x`, as a sum of ReLUs that is exact at its knots."""
        knots = np.unique(np.clip([*np.linspace(x.low, x.high, 9), *exact_at], x.low, x.high))
        knots = knots[np.diff(knots, prepend=-np.inf) > 1e-9 * x.reach]
        while True:
            values, middles = function(knots), (knots[1:] + knots[:-1]) / 2
            if not np.isfinite(values).all() or len(knots) > MAX_KNOTS:
                name = getattr(function, "__name__", "a function")
                raise NotCompilableError(f"{name} is too steep or not finite between {x.low:.3g} and {x.high:.3g}")
            wanted = function(middles)
            rough = abs((values[1:] + values[:-1]) / 2 - wanted) > CURVE_ERROR * np.maximum(abs(wanted), 1)
            if not rough.any():
                break
            knots = np.sort([*knots, *middles[rough]])
        # Each ReLU acts below its knot, so that the steep ones of 1 / x stay off for larger x.
        bends = np.diff(np.diff(values) / np.diff(knots), append=0)
        ramps = (self.relu(x.affine(-1, knot)) for knot in knots[1:].tolist())
        result = weighted_sum(zip(bends.tolist(), ramps, strict=True), float(values[-1]))
        return result.within(float(values.min()), float(values.max()), whole=False)
