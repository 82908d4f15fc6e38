"""Named index patterns, of which a tensor can be a short sum. Rows are indexed by `q`, and columns by `k`."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import numpy as np


class PatternKind(NamedTuple):
    """A pattern's function and source text, in the indices `q` and `k`, or in one of them as `x`."""

    values: Callable[..., Any]
    source: str


ON_ONE_AXIS = {
    "is": PatternKind(lambda x, a: x == a, "({x} == {0})"),
    "below": PatternKind(lambda x, a: x < a, "({x} < {0})"),
    "not": PatternKind(lambda x, a: x != a, "({x} != {0})"),
    "residue": PatternKind(lambda x, period, a: x % period == a, "({x} % {0} == {1})"),
    "index": PatternKind(lambda x: x, "{x}"),
    "inverse": PatternKind(lambda x: 1 / (1 + x), "1 / (1 + {x})"),
}
ON_BOTH_AXES = {
    "offset": PatternKind(lambda q, k, a: k == q + a, "({k} == {q}{0:+})"),
    "cycle": PatternKind(lambda q, k, a, period: k == (q + a) % period, "({k} == ({q} + {0}) % {1})"),
    "mirror": PatternKind(lambda q, k, a: k == a - q, "({k} == {0} - {q})"),
    "stride": PatternKind(lambda q, k, m, a, period: k == (m * q + a) % period, "({k} == ({0} * {q} + {1}) % {2})"),
    "periodic": PatternKind(lambda q, k, period, a: (q - k) % period == a, "(({q} - {k}) % {0} == {1})"),
    "wave": PatternKind(
        lambda q, k, turns, period: np.cos(2 * np.pi * turns * (k - q) / period),
        "cos(2 * pi * {0} * ({k} - {q}) / {1})",
    ),
    "larger": PatternKind(lambda q, k: k > q, "({k} > {q})"),
    "smaller": PatternKind(lambda q, k: k < q, "({k} < {q})"),
    "at_least": PatternKind(lambda q, k: k >= q, "({k} >= {q})"),
    "at_most": PatternKind(lambda q, k: k <= q, "({k} <= {q})"),
    "distance": PatternKind(lambda q, k: abs(k - q), "abs({k} - {q})"),
    "nearness": PatternKind(lambda q, k: 1 / (1 + abs(k - q)), "1 / (1 + abs({k} - {q}))"),
}


@dataclass(frozen=True)
class IndexPattern:
    """One function of the row index, the column index or both. `kind` is a key of `ON_ONE_AXIS` or `ON_BOTH_AXES`."""

    kind: str
    arguments: tuple[int, ...] = ()
    axis: Literal["q", "k", "both"] = "both"

    def values(self, q: np.ndarray, k: np.ndarray) -> np.ndarray:
        if self.axis == "both":
            return np.asarray(ON_BOTH_AXES[self.kind].values(q, k, *self.arguments))
        return np.asarray(ON_ONE_AXIS[self.kind].values(q if self.axis == "q" else k, *self.arguments))


@dataclass(frozen=True)
class PatternTerm:
    """A coefficient times a product of patterns."""

    patterns: tuple[IndexPattern, ...]
    coefficient: float = 1.0

    def grid(self, rows: int, columns: int) -> np.ndarray:
        """Return the product of the patterns, without the coefficient, with shape (rows, columns)."""
        grid = np.ones((rows, columns))
        for pattern in self.patterns:
            grid *= pattern.values(np.arange(rows)[:, None], np.arange(columns))
        return grid

    def scaled_to(self, coefficient: float) -> "PatternTerm":
        return replace(self, coefficient=coefficient)

    @property
    def on_columns_only(self) -> bool:
        return all(pattern.axis == "k" for pattern in self.patterns)

    @property
    def is_wave(self) -> bool:
        return any(pattern.kind == "wave" for pattern in self.patterns)

    def is_entry(self, has_rows: bool) -> bool:
        """Return whether the term is a single entry of a matrix, or of a vector if there are no rows."""
        wanted = [("is", "q"), ("is", "k")] if has_rows else [("is", "k")]
        return [(pattern.kind, pattern.axis) for pattern in self.patterns] == wanted
