"""Sequences laid out for one forward pass: padded side by side, or packed so that they share a prefix."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

TOKENS_PER_BATCH = 512


@dataclass(frozen=True)
class Span:
    """One sequence, and the row and columns of the batch that hold its tokens."""

    ids: tuple[int, ...]
    row: int
    columns: np.ndarray

    @property
    def block(self) -> tuple[slice, slice] | tuple[np.ndarray, ...]:
        """The index of this sequence's n × n matrix within its row's."""
        first, last = self.columns[0], self.columns[-1]
        if last - first + 1 == len(self.columns):
            return slice(first, last + 1), slice(first, last + 1)
        return np.ix_(self.columns, self.columns)


@dataclass(frozen=True)
class Batch:
    """The layout of one forward pass: where each sequence lies in a grid of rows and columns."""

    spans: Sequence[Span]
    causal: bool
    shape: tuple[int, int]  # Rows and columns.

    def arrays(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return token ids and positions (rows, columns), and which keys each query sees (rows, columns, columns)."""
        ids, positions = np.zeros(self.shape, np.int64), np.zeros(self.shape, np.int64)
        visible = np.tile(np.eye(self.shape[1], dtype=bool), (self.shape[0], 1, 1))
        for span in self.spans:
            ids[span.row, span.columns] = span.ids
            positions[span.row, span.columns] = np.arange(len(span.ids))
            visible[span.row][span.block] = True
        return ids, positions, np.tril(visible) if self.causal else visible


def padded(sequences: Sequence[Sequence[int]], *, causal: bool) -> Batch:
    """Lay out one row for each sequence, padded on the right."""
    spans = [Span(tuple(ids), row, np.arange(len(ids))) for row, ids in enumerate(sequences)]
    return Batch(spans, causal, (len(sequences), max(map(len, sequences))))


def packed(sequences: Sequence[Sequence[int]]) -> Batch:
    """Lay out all sequences in one row for a causal model, so that a shared prefix is computed once."""
    column_of: dict[tuple[int, int], int] = {}  # A trie: (the parent's column, token) -> column.
    spans = []
    for ids in sequences:
        columns = [-1]
        for token in ids:
            columns.append(column_of.setdefault((columns[-1], token), len(column_of)))
        spans.append(Span(tuple(ids), 0, np.array(columns[1:])))
    return Batch(spans, True, (1, len(column_of)))


def chunks(sequences: Sequence[Sequence[int]], tokens: int = TOKENS_PER_BATCH) -> Iterator[slice]:
    """Yield consecutive slices of `sequences`, each of which fits into this many tokens when it is padded."""
    start, longest = 0, 0
    for index, ids in enumerate(sequences):
        longest = max(longest, len(ids))
        if index > start and longest * (index + 1 - start) > tokens:
            yield slice(start, index)
            start, longest = index, len(ids)
    if sequences:
        yield slice(start, len(sequences))
