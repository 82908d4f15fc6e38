"""Defines the modules of a hardened network. Each names the columns that it reads, and computes one more.

As in the paper (arXiv 2601.05770), attention heads only route values and sub-MLPs only compute. Offset heads, content
heads and sub-MLPs are the paper's modules; summing heads, counting heads and registers are ours.

Columns are float64 arrays [sequence, step] in the data's own units. Before the start of a sequence every column is 0.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from w2c.discrete.sizes import Kind

NEVER = -1e30  # The score of a position that a head cannot attend to.
NULL = -1  # The offset that stands for a content head's null slot.


@dataclass(frozen=True, eq=False)
class Module:
    """One column of the stream, computed from the columns of `sources`."""

    kind: ClassVar[Kind]
    sources: tuple["Module", ...]

    def compute(self, *columns: np.ndarray) -> np.ndarray:
        """Return the module's column, given one column for each source."""
        raise NotImplementedError

    @property
    def memory(self) -> float:
        """The number of steps that the module looks back in its sources."""
        return 0

    def reading(self, sources: Sequence["Module"]) -> Self:
        """Return the same module with other sources."""
        return self if tuple(sources) == self.sources else replace(self, sources=tuple(sources))


@dataclass(frozen=True, kw_only=True)
class Input(Module):
    """One of the task's inputs, at the present step."""

    kind = "input"
    sources: tuple[Module, ...] = ()
    index: int


@dataclass(frozen=True, kw_only=True)
class Previous(Module):
    """An output, one step ago."""

    kind = "feedback"
    sources: tuple[Module, ...] = ()
    index: int

    @property
    def memory(self) -> float:
        return 1


@dataclass(frozen=True, kw_only=True)
class Step(Module):
    """The position in the sequence, counted from 0."""

    kind = "step"
    sources: tuple[Module, ...] = ()

    @property
    def memory(self) -> float:
        return np.inf


def delayed(column: np.ndarray, steps: int, fill: float = 0.0) -> np.ndarray:
    """Return `column` as it was `steps` steps ago, along the second axis, with `fill` before the start."""
    result = np.full(column.shape, fill, dtype=column.dtype)
    result[:, steps:] = column[:, : max(column.shape[1] - steps, 0)]
    return result


@dataclass(frozen=True)
class OffsetHead(Module):
    """Copies its source's value from `offset` steps ago."""

    kind = "offset"
    offset: int

    def compute(self, *columns: np.ndarray) -> np.ndarray:
        return delayed(columns[0], self.offset)

    @property
    def memory(self) -> float:
        return self.offset


@dataclass(frozen=True)
class SumHead(Module):
    """Attends evenly to the last `window` steps, or to all, and does not normalise."""

    kind = "sum"
    window: int | None

    def compute(self, *columns: np.ndarray) -> np.ndarray:
        if self.window is None:
            return np.cumsum(columns[0], axis=1)
        return np.sum([delayed(columns[0], offset) for offset in range(self.window)], axis=0)

    @property
    def memory(self) -> float:
        return np.inf if self.window is None else self.window - 1


@dataclass(frozen=True)
class CountHead(Module):
    """Counts the steps so far at which its key equals `level`, or the key's present value."""

    kind = "count"
    level: int | None

    def compute(self, *columns: np.ndarray) -> np.ndarray:
        key = columns[0]
        if self.level is not None:
            return np.cumsum(key == self.level, axis=1, dtype=float)
        order = np.argsort(key, axis=1, kind="stable")
        ranked, place = np.take_along_axis(key, order, 1), np.arange(key.shape[1])
        first = np.maximum.accumulate(np.where(ranked != delayed(ranked, 1, np.nan), place, 0), axis=1)
        counts = np.empty(key.shape)
        np.put_along_axis(counts, order, place - first + 1, 1)
        return counts

    @property
    def memory(self) -> float:
        return np.inf


def accumulate(column: np.ndarray, gain: float) -> np.ndarray:
    """Return the recurrence `r[t] = gain * r[t-1] + column[t]`, along the second axis."""
    if gain == 1:
        return np.cumsum(column, axis=1)
    result = np.array(column, dtype=float)
    with np.errstate(all="ignore"):
        for step in range(1, column.shape[1]):
            result[:, step] += gain * result[:, step - 1]
    return result


@dataclass(frozen=True)
class Register(Module):
    """A linear recurrence, `r = gain * r + weights · sources + bias`, for state that the outputs do not show.

    With `floor`, it is a counter of gain 1 that never falls below 0, like the depth of a stack.
    """

    kind = "register"
    gain: int
    weights: tuple[int, ...]
    bias: int
    floor: bool = False

    def compute(self, *columns: np.ndarray) -> np.ndarray:
        total = accumulate(np.stack(columns, axis=-1) @ np.array(self.weights, dtype=float) + self.bias, self.gain)
        return total - np.minimum.accumulate(np.minimum(total, 0), axis=1) if self.floor else total

    @property
    def memory(self) -> float:
        return np.inf


@dataclass(frozen=True)
class Curve:
    """A piecewise-linear function, continued in a straight line past its ends."""

    knots: tuple[float, ...]
    values: tuple[float, ...]

    def __call__(self, column: np.ndarray) -> np.ndarray:
        knots, values = np.array(self.knots), np.array(self.values)
        piece = np.clip(np.searchsorted(knots, column) - 1, 0, len(knots) - 2)
        return np.asarray(values[piece] + (column - knots[piece]) * (np.diff(values) / np.diff(knots))[piece])


@dataclass(frozen=True)
class ContentHead(Module):
    """A hard attention head, which copies the value at the step with the best score.

    Its sources are the key, the value and optionally the query. The score is `key_score(key) + query_score(query) *
    match_score(key) + bias[offset]`. Among the steps beyond the last bias, the one with the best `key_score` competes
    under that bias. Steps before the start hold zeros, and get `start_bias` on top. The null slot gives 0. Ties go to
    the nearest step.
    """

    kind = "content"
    key_score: Curve
    bias: tuple[float, ...]
    start_bias: float
    null_score: float
    query_score: Curve | None = None
    match_score: Curve | None = None

    def pointers(self, *columns: np.ndarray) -> np.ndarray:
        """Return how many steps back each step attends, [sequence, step], or NULL for the null slot."""
        key, steps = columns[0], np.arange(columns[0].shape[1])
        query = self.query_score(columns[2]) if self.query_score else None
        best, chosen = np.full(key.shape, self.null_score), np.full(key.shape, NULL)
        for offset, bias in self._contenders(key):
            seen = np.where(offset > steps, 0.0, np.take_along_axis(key, np.maximum(steps - offset, 0), 1))
            score = self.key_score(seen) + bias + np.where(offset > steps, self.start_bias, 0.0)
            if query is not None and self.match_score:
                score += query * self.match_score(seen)
            chosen, best = np.where(score > best, offset, chosen), np.maximum(score, best)
        return chosen

    def _contenders(self, key: np.ndarray) -> list[tuple[np.ndarray, float]]:
        """Return the offsets [sequence, step] that compete for attention, each with its bias."""
        near = [(np.full(key.shape, offset), bias) for offset, bias in enumerate(self.bias) if bias > NEVER]
        if self.bias[-1] <= NEVER:
            return near
        score, steps = self.key_score(key), np.arange(key.shape[1])
        record = np.maximum.accumulate(np.where(score >= np.maximum.accumulate(score, axis=1), steps, 0), axis=1)
        far = np.maximum(steps - delayed(record, len(self.bias)), len(self.bias) - 1)
        return [*near, (far, self.bias[-1])]

    def compute(self, *columns: np.ndarray) -> np.ndarray:
        offset = self.pointers(*columns)
        place = np.arange(offset.shape[1]) - offset
        inside = (offset != NULL) & (place >= 0)
        return np.where(inside, np.take_along_axis(columns[1], np.where(inside, place, 0), 1), 0.0)

    @property
    def memory(self) -> float:
        attended = [offset for offset, bias in enumerate(self.bias) if bias > NEVER]
        return np.inf if self.bias[-1] > NEVER else max(attended, default=0)


def sharp_head(column: Module, slope: float, window: int | None, padded: bool) -> ContentHead:
    """Return the content head that copies a column's maximum in a window, or its minimum if `slope` is negative."""
    bias = (0.0,) if window is None else (0.0,) * window + (NEVER,)
    return ContentHead((column, column), Curve((0.0, 1.0), (0.0, slope)), bias, 0.0 if padded else NEVER, NEVER / 2)


@dataclass(frozen=True, eq=False)
class SubMLP(Module):
    """A small MLP on a few columns, whose hidden units are ReLUs and one product of two linear forms."""

    kind = "mlp"
    weights: np.ndarray  # [sources + 1, hidden + 2]: the last row is the bias, the last two columns the factors.
    mix: np.ndarray  # [hidden + 1]

    def compute(self, *columns: np.ndarray) -> np.ndarray:
        return np.asarray(units(np.stack(columns, axis=-1) @ self.weights[:-1] + self.weights[-1]) @ self.mix)


def units(forms: np.ndarray) -> np.ndarray:
    """Return a sub-MLP's activations [..., hidden + 1], given its linear forms [..., hidden + 2]."""
    active = np.maximum(forms[..., :-1], 0.0)
    active[..., -1] = forms[..., -2] * forms[..., -1]
    return active


def complexity(module: Module) -> float:
    """Return how far a column is from a plain input, as a number that grows with its lags.

    It serves as a mild prior, which tilts the initial logits and breaks ties.
    """
    memory = module.memory if math.isfinite(module.memory) else 1
    return math.log1p(memory) + sum(complexity(source) for source in module.sources[:1])
