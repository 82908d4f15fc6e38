"""A transformer as a graph of heads and neurons, before anything has a place in the residual stream."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from w2c.compile.lowering.precision import Precision

ONE = 0  # The feature that is always 1.
MAX_NEURONS = 20_000  # A program that would need more, over all layers, is refused.


class NotCompilableError(Exception):
    """Something has no form in heads and neurons. The message completes "It cannot be compiled, since ..."."""


@dataclass(frozen=True, eq=False)
class Signal:
    """One number at each position: a weighted sum of features, and what is known of its values.

    Attributes:
        terms: The weight of each feature, by its index.
        low: No value is smaller.
        high: No value is larger.
        whole: Whether every value is a whole number.
        cases: If it has few values, a signal for each that is 1 where it has that value, and else 0.
        ratio: If it is a quotient, its numerator and its positive denominator, which can be compared exactly.
    """

    terms: Mapping[int, float]
    low: float
    high: float
    whole: bool = False
    cases: "Mapping[float, Signal] | None" = None
    ratio: "tuple[Signal, Signal] | None" = None

    @property
    def is_constant(self) -> bool:
        return self.low == self.high

    @property
    def is_flag(self) -> bool:
        """Whether every value is 0 or 1."""
        return self.whole and self.low >= 0 and self.high <= 1

    @property
    def reach(self) -> float:
        """The largest absolute value."""
        return max(abs(self.low), abs(self.high))

    def affine(self, factor: float, shift: float = 0.0) -> "Signal":
        """Return `factor * self + shift`."""
        result = weighted_sum([(factor, self)], shift)
        if factor and self.cases:
            return replace(result, cases={factor * value + shift: flag for value, flag in self.cases.items()})
        if factor and self.ratio:
            return replace(result, ratio=(weighted_sum(zip((factor, shift), self.ratio, strict=True)), self.ratio[1]))
        return result

    def within(self, low: float, high: float, whole: bool | None = None) -> "Signal":
        """Return the signal with bounds that are known from what it computes."""
        return replace(self, low=low, high=high, whole=self.whole if whole is None else whole)


def constant(value: float) -> Signal:
    """Return the signal that has this value everywhere. One that is not finite is refused."""
    if not math.isfinite(value := float(value)):
        raise NotCompilableError(f"it computes with {value}")
    return Signal({ONE: value} if value else {}, value, value, value.is_integer())


def weighted_sum(parts: Iterable[tuple[float, Signal]], shift: float = 0.0) -> Signal:
    """Return `shift` plus the sum of each weight times its signal."""
    terms: dict[int, float] = defaultdict(float, {ONE: shift})
    low = high = shift
    whole = float(shift).is_integer()
    for weight, signal in parts:
        if weight:
            for feature, coefficient in signal.terms.items():
                terms[feature] += weight * coefficient
            ends = weight * signal.low, weight * signal.high
            low, high, whole = low + min(ends), high + max(ends), whole and signal.whole and float(weight).is_integer()
    kept = {feature: coefficient for feature, coefficient in terms.items() if coefficient}
    return Signal(kept, low, high, whole) if kept.keys() - {ONE} else constant(kept.get(ONE, 0))


def times_matrix(signals: Sequence[Signal], matrix: np.ndarray) -> list[Signal]:
    """Return the vector `signals @ matrix`."""
    return [
        weighted_sum((float(column[row]), signals[row]) for row in np.flatnonzero(column).tolist())
        for column in matrix.T
    ]


@dataclass(frozen=True)
class Feature:
    """A number that the model has at each position: part of a one-hot input or of a head's output, or a neuron.

    `time` is 0 for an input, 2 l + 1 after the attention of layer l, and 2 l + 2 after its MLP. Features with the same
    `distribution` are never negative, and sum to 1.
    """

    time: int
    low: float
    high: float
    statement: str
    distribution: int | None = None


@dataclass(frozen=True, eq=False)
class WiredHead:
    """An attention head, whose score is the dot product of `queries` and `keys`."""

    queries: Sequence[Signal]
    keys: Sequence[Signal]
    values: Sequence[Signal]
    outputs: range  # The features that it writes.


@dataclass
class Wiring:
    """The heads and neurons made so far. Each acts as early as its inputs allow."""

    precision: Precision
    vocabulary: int
    positions: int
    statement: str = ""  # The statement that is being wired.
    features: list[Feature] = field(default_factory=lambda: [Feature(0, 1, 1, "")])
    heads: list[WiredHead] = field(default_factory=list)
    neurons: dict[int, Signal] = field(default_factory=dict)  # The input of each neuron, by its feature.
    smooth: set[int] = field(default_factory=set)  # The neurons that are GELUs, and not ReLUs.
    _known: dict[object, Signal] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.token, self.pos = self._one_hot("token", self.vocabulary), self._one_hot("pos", self.positions)

    def _one_hot(self, name: str, size: int) -> list[Signal]:
        first = len(self.features)
        return [replace(self._add(Feature(0, 0, 1, name, first)), whole=True) for _ in range(size)]

    def _add(self, feature: Feature) -> Signal:
        self.features.append(feature)
        return Signal({len(self.features) - 1: 1.0}, feature.low, feature.high)

    def _ready(self, signals: Iterable[Signal]) -> int:
        return max((self.features[feature].time for signal in signals for feature in signal.terms), default=0)

    def head(
        self, queries: Sequence[Signal], keys: Sequence[Signal], values: Sequence[Signal], is_distribution: bool
    ) -> list[Signal]:
        """Add a head, and return its output. `is_distribution` says whether the values are one."""
        time, first = (self._ready([*queries, *keys, *values]) + 1) | 1, len(self.features)
        self.heads.append(WiredHead(queries, keys, values, range(first, first + len(values))))
        group = first if is_distribution else None
        return [self._add(Feature(time, one.low, one.high, self.statement, group)) for one in map(self.tight, values)]

    def relu(self, x: Signal) -> Signal:
        """Return `max(x, 0)`, from a neuron unless the sign of `x` is known."""
        if (x := self.tight(x)).low >= 0 or x.high <= 0:
            return x if x.low >= 0 else constant(0)
        return replace(self._neuron(x, 0, smooth=False), whole=x.whole)

    def gelu(self, x: Signal) -> Signal:
        return self._neuron(x, min(x.low, 0), smooth=True)

    def _neuron(self, x: Signal, low: float, smooth: bool) -> Signal:
        if (key := (smooth, frozenset(x.terms.items()))) not in self._known:
            if len(self.neurons) >= MAX_NEURONS:
                raise NotCompilableError(f"the model would need more than {MAX_NEURONS:,} neurons")
            self.neurons[len(self.features)] = x
            if smooth:
                self.smooth.add(len(self.features))
            self._known[key] = self._add(Feature(self._ready([x]) // 2 * 2 + 2, low, max(x.high, 0), self.statement))
        return self._known[key]

    def tight(self, x: Signal) -> Signal:
        """Return `x` with the bounds that follow from the distributions among its features, if those are closer."""
        low = high = 0.0
        groups: dict[int, list[float]] = defaultdict(list)
        for index, weight in x.terms.items():
            if (feature := self.features[index]).distribution is not None:
                groups[feature.distribution].append(weight)
            else:
                ends = weight * feature.low, weight * feature.high
                low, high = low + min(ends), high + max(ends)
        for first, weights in groups.items():
            after = first + len(weights)
            if after < len(self.features) and self.features[after].distribution == first:
                weights.append(0.0)  # The weight may lie on a feature that is not read.
            low, high = low + min(weights), high + max(weights)
        return x.within(max(low, x.low), min(high, x.high)) if low > x.low or high < x.high else x
