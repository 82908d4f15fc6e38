"""Sequences laid out for one forward pass: padded side by side, or packed so that they share a prefix."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile

import numpy as np

TOKENS_PER_BATCH = 512  # A forward pass takes about this many tokens, padding included.
_PACKED_COLUMNS = 104  # Attention over a packed row is quadratic, so a wider one would lose what sharing gains.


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


def packed_rows(sequences: Sequence[Sequence[int]], shared: Sequence[int], widest: int) -> Iterator[Batch]:
    """Lay out the sequences, in order, in batches whose rows each hold several, as `packed` does.

    Args:
        sequences: Neighbours that begin alike save the most.
        shared: How many of each sequence's first tokens may share their columns. The others can be patched alone.
        widest: The most columns that the model reads rightly in a packed row.
    """
    longest = max(map(len, sequences), default=0)
    width = min(max(_PACKED_COLUMNS, 2 * longest), widest) if longest <= widest else 0
    rows, spans, used = max(TOKENS_PER_BATCH // max(width, longest, 1), 1), list[Span](), [0]
    column_of: dict[tuple[int, ...], int] = {}  # The last column of each prefix in the current row.
    for ids, count in zip(map(tuple, sequences), shared, strict=True):
        known = list(takewhile(column_of.__contains__, (ids[: at + 1] for at in range(count))))
        if used[-1] and used[-1] + len(ids) - len(known) > (width or -1):
            if len(used) == rows:
                yield Batch(spans, True, (len(used), max(used)))
                spans, used = [], []
            column_of, known = {}, []
            used.append(0)
        columns = [*map(column_of.__getitem__, known), *range(used[-1], used[-1] + len(ids) - len(known))]
        column_of |= {ids[: at + 1]: columns[at] for at in range(len(known), count)}
        used[-1] += len(ids) - len(known)
        spans.append(Span(ids, len(used) - 1, np.array(columns)))
    if spans:
        yield Batch(spans, True, (len(used), max(used)))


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
