"""The ways to write the tensor `op` of a selector or a projection: sums of patterns, sparse tables and arrays."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from w2c.drasp.nodes import TensorLike
from w2c.drasp.patterns import IndexPattern, PatternTerm


@dataclass(frozen=True)
class PatternSum:
    """A tensor as a weighted sum of named patterns. It prints as a `lambda` or a `table`."""

    terms: tuple[PatternTerm, ...]

    @classmethod
    def of(cls, terms: Iterable[PatternTerm]) -> "PatternSum":
        """Return the sum of `terms`, with like terms collected."""
        totals: dict[tuple[IndexPattern, ...], float] = defaultdict(float)
        for term in terms:
            totals[term.patterns] += term.coefficient
        return cls(tuple(PatternTerm(patterns, round(total, 12)) for patterns, total in totals.items() if total))

    def __call__(self, *indices: np.ndarray) -> np.ndarray:
        rows, columns = (1, *(index.size for index in indices))[-2:]
        grid = sum((term.coefficient * term.grid(rows, columns) for term in self.terms), np.zeros((rows, columns)))
        return grid if len(indices) == 2 else grid[0]


def table(entries: Mapping[int, Mapping[int, float]] | Mapping[int, float]) -> Callable[..., np.ndarray]:
    """Return a sparse tensor from `{row: {column: value}}`, or `{column: value}` for a vector. Other entries are 0."""

    def lookup(*indices: np.ndarray) -> np.ndarray:
        values = np.zeros(np.broadcast_shapes(*(index.shape for index in indices)))
        for first, entry in entries.items():
            if isinstance(entry, Mapping) != (len(indices) == 2):
                raise ValueError("a table has rows of columns in a statement with two sides, and else only columns")
            for second, value in entry.items() if isinstance(entry, Mapping) else [(first, entry)]:
                if not (place := (indices[0] == first) & (indices[-1] == second)).any():
                    where = f"row {first!r}, column {second!r}" if len(indices) == 2 else f"column {second!r}"
                    raise ValueError(f"its table has an entry at {where}, and the shape is {values.shape}")
                values[place] = value
        return values

    return lookup


def dense(op: TensorLike, shape: tuple[int, ...]) -> np.ndarray:
    """Return `op` as an array of this shape. A function is called with each axis's indices, ready to broadcast."""
    if callable(op):
        return np.broadcast_to(np.asarray(op(*np.indices(shape, sparse=True)), dtype=float), shape)
    array = np.asarray(op, dtype=float)
    if array.shape != shape:
        raise ValueError(f"its op has the shape {array.shape}, and its variables need {shape}")
    return array
