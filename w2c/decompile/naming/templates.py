"""Proposes the sums of patterns that might stand for a tensor, and fits their coefficients by least squares."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Literal

import numpy as np

from w2c.decompile.circuit.graph import CLASSES, DISTANCE, ONE, POS, TOKEN, Form
from w2c.decompile.naming.relations import strongest_relations
from w2c.drasp.patterns import IndexPattern, PatternTerm

SMALL = 12  # An axis up to this size can be tabulated.
MAX_MARKERS = 6  # Each pair of special tokens gets a term, so their number grows as the square.
PERIODS = (2, 3, 4, 5, 6)  # The periods of the repeating patterns that are proposed.
SPARSE_ENTRIES = 40  # The longest table that can still be read.
MIN_RELATED = 4  # With fewer rows or columns in use, nearly any table is some shift or reflection.
DOMINANT = 0.7  # A relation is tried on any pair of axes if it explains this share of the matrix.
UNSEEN = 1e-9  # A weight below this belongs to entries that no input reaches.
SPANNED = 1e-6  # A term adds nothing if earlier ones leave less than this share of its square.

Patterns = tuple[IndexPattern, ...]


@dataclass(frozen=True)
class Axis:
    """The rows (`q`) or the columns (`k`) of a tensor."""

    name: Literal["q", "k"]
    basis: str
    size: int
    special: tuple[int, ...]

    @property
    def small(self) -> bool:
        return self.size <= SMALL

    def pattern(self, kind: str, *arguments: int) -> Patterns:
        return (IndexPattern(kind, arguments, self.name),)

    @property
    def markers(self) -> list[Patterns]:
        """One pattern for each special token, since those often follow rules of their own."""
        return [self.pattern("is", index) for index in self.special[:MAX_MARKERS] if self.basis == TOKEN]

    @property
    def singles(self) -> list[Patterns]:
        """One pattern for each index of a small axis, and otherwise the markers."""
        if self.basis == ONE:
            return []
        every = [self.pattern("is", index) for index in range(self.size) if self.small]
        return list(dict.fromkeys([*self.markers, *every]))

    @property
    def ordinary(self) -> Patterns:
        """The condition that an index is not a special token."""
        special = self.special[:MAX_MARKERS] if self.basis == TOKEN else ()
        if special and special == tuple(range(self.size - len(special), self.size)):
            return self.pattern("below", special[0])
        return tuple(pattern for index in special for pattern in self.pattern("not", index))

    def shapes(self) -> Iterator[list[Patterns]]:
        """Yield families of functions along a wide axis: a slope, and the residues of each period."""
        yield [self.ordinary + self.pattern("index")]
        if self.basis in (POS, DISTANCE):
            yield from ([self.pattern("residue", period, rest) for rest in range(period)] for period in PERIODS)


def _both(kind: str, *arguments: int) -> Patterns:
    return (IndexPattern(kind, arguments),)


@dataclass(frozen=True)
class MatrixToName:
    """A matrix, the `weights` of its entries, and whether a `softmax` ignores a constant added to a row."""

    matrix: np.ndarray
    weights: np.ndarray
    rows: Axis
    columns: Axis
    softmax: bool

    @property
    def _related(self) -> bool:
        """Whether rows and columns count the same things. Classes are often numbered as the tokens are."""
        return (self.rows.basis, self.columns.basis) in ((TOKEN, TOKEN), (POS, POS), (TOKEN, CLASSES))

    def centred(self, grids: np.ndarray) -> np.ndarray:
        if not self.softmax:
            return grids
        shares = self.weights / np.maximum(self.weights.sum(-1, keepdims=True), UNSEEN**2)
        return np.asarray(grids - (grids * shares).sum(-1, keepdims=True))

    def candidates(self) -> Iterator[tuple[int, Form]]:
        """Yield the forms that approximate the matrix, each with its number of terms beside those for markers."""
        extras = self._marker_terms()
        for core in self._cores():
            if form := self._least_squares([*core, *extras]):
                yield len(core), form

    def sketch(self) -> Form:
        """Return one form with many terms, for a matrix that is too noisy to tell candidates apart."""
        diagonals = [_both("offset", shift) for shift in (0, 1, -1, 2, -2) if self._related]
        return self._least_squares([*diagonals, *self._marker_terms()])

    def _marker_terms(self) -> list[Patterns]:
        rows, columns = self.rows, self.columns
        own_rules = rows.markers if columns.small else rows.singles
        terms = [*columns.markers, *(row + column for row, column in product(own_rules, columns.markers))]
        if not self.softmax or columns.markers:
            terms += [row + columns.ordinary for row in [(), *rows.markers]]
        if not columns.small:
            terms += [row + columns.ordinary + columns.pattern("index") for row in rows.markers]
        return terms

    def _cores(self) -> Iterator[list[Patterns]]:
        """Yield each list of pattern products that could be the main part of the tensor."""
        rows, columns = self.rows, self.columns
        yield []
        if self._related:
            yield from self._relations()
        if rows.basis != ONE:
            yield from self._dominant_relation()
        if columns.basis == DISTANCE:
            yield from self._distances()
        if rows.small and columns.small:
            yield [row + column for row, column in product([(), *rows.singles], columns.singles)]
            return
        if columns.small:
            yield from ([row + column for row in [(), *shape] for column in columns.singles] for shape in rows.shapes())
        else:
            for shape in columns.shapes():
                yield shape
                if rows.small and rows.singles:
                    yield [row + column for row in [(), *rows.singles] for column in shape]
        yield self._largest_entries()

    def _relations(self) -> Iterator[list[Patterns]]:
        """Yield the ways in which a key may relate to a query with the same basis."""
        if self.rows.small:
            yield [_both("offset", 0)]
            return
        shifts = [_both("offset", shift) for shift in self._shifts()]
        best = shifts[:4]
        yield from (best[:count] for count in (1, 2, 4))
        yield shifts[-1:]
        if self.rows.basis == POS:
            yield from ([_both("distance"), *best[:count]] for count in (0, 3))
            yield [_both("nearness"), *best[:1]]
            for period in PERIODS:
                yield [_both("periodic", period, rest) for rest in range(period)]
        else:
            for side in ("larger", "smaller"):
                yield [_both(side), _both(side) + _both("distance")]
                yield [_both(side), _both(side) + _both("nearness")]

    def _dominant_relation(self) -> Iterator[list[Patterns]]:
        """Yield a shift, a shift modulo n or a reflection, if that is most of what ordinary rows and columns hold."""
        ordinary = PatternTerm(self.rows.ordinary + self.columns.ordinary).grid(*self.matrix.shape)
        part = replace(self, weights=self.weights * ordinary)
        used = part.weights > UNSEEN
        if min(used.any(0).sum(), used.any(1).sum()) < MIN_RELATED:
            return
        signal, root = part.centred(self.matrix), np.sqrt(part.weights)
        periods = {int(used.any(0).sum()), int(np.flatnonzero(used.any(0)).max()) + 1}
        for pattern in strongest_relations(signal * part.weights, part.weights, periods)[:1]:
            relation: Patterns = (pattern,)
            grid = part.centred(PatternTerm(relation).grid(*signal.shape)) * root
            explains = np.sum(grid * signal * root) ** 2 > DOMINANT * np.sum(grid**2) * np.sum((signal * root) ** 2)
            if explains and not (self._related and [relation] in self._relations()):
                yield [relation]

    def _distances(self) -> Iterator[list[Patterns]]:
        """Yield the few distances that stand out, alone or on a slope, and a preference that fades with distance."""
        columns = self.columns
        signal = (self.centred(self.matrix) * self.weights).sum(0) / (self.weights.sum(0) + UNSEEN) ** 0.5
        best = [columns.pattern("is", int(index)) for index in np.argsort(-signal)[:3]]
        for count in (1, 2, 3):
            yield from (best[:count], [*best[:count], columns.pattern("index")])
        yield [columns.pattern("inverse")]

    def _shifts(self) -> list[int]:
        """Return the diagonals' offsets, from the one that stands out most above the rest to the one most below."""
        signal = self.centred(self.matrix) * self.weights
        shifts = range(1 - self.rows.size, self.columns.size)
        return sorted(shifts, key=lambda shift: -signal.trace(shift) / (self.weights.trace(shift) + UNSEEN) ** 0.5)

    def _largest_entries(self) -> list[Patterns]:
        sizes = np.square(self.centred(self.matrix)) * self.weights
        places = zip(*np.unravel_index(np.argsort(-sizes, axis=None)[:SPARSE_ENTRIES], sizes.shape), strict=True)
        has_rows = self.rows.basis != ONE
        return [self.rows.pattern("is", int(q)) * has_rows + self.columns.pattern("is", int(k)) for q, k in places]

    def _least_squares(self, products: Sequence[Patterns]) -> Form:
        """Fit the terms to the matrix by weighted least squares, leaving out those that earlier ones already span."""
        seen, root = self.weights > 0, np.sqrt(self.weights[self.weights > 0])
        terms = [PatternTerm(patterns) for patterns in dict.fromkeys(products)]
        if not terms:
            return ()
        design = np.stack([self.centred(term.grid(*self.matrix.shape))[seen] * root for term in terms])
        gram = design @ design.T
        kept, left = [], gram.copy()
        for index in range(len(terms)):
            if left[index, index] > max(UNSEEN, SPANNED * gram[index, index]):
                kept.append(index)
                left -= np.outer(left[index], left[index]) / left[index, index]
        solution = np.linalg.solve(gram[np.ix_(kept, kept)], design[kept] @ (self.centred(self.matrix)[seen] * root))
        return tuple(terms[index].scaled_to(float(value)) for index, value in zip(kept, solution, strict=True))
