"""Writes a matrix as the shortest sum of patterns that equals it wherever that matters, or else as a sparse table."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np

from w2c.decompile.circuit.graph import ONE, Form
from w2c.decompile.naming.relations import SHORT_PERIODS, strongest_relations
from w2c.decompile.naming.templates import Axis, Patterns
from w2c.drasp.patterns import IndexPattern, PatternTerm

RELATIVE_TOLERANCE = 1e-4  # Single precision leaves about this share of the largest entry in the others.
MAX_TERMS, MAX_ENTRIES = 10, 200  # The most patterns in a sum, and the most entries in a sparse table.
BEAM = 3  # The pattern that explains most alone is not always part of the shortest sum.
TRIED = 6  # Of each large family of patterns, each step tries this many.
ROUND_DIGITS = 3  # A table is no more readable than learnt numbers, unless its entries are this round or they repeat.
# The description length of each kind of pattern, by which sums that are equally exact are ranked.
COST_OF_KIND = {"is": 0.0, "offset": 0.3, "cycle": 0.5, "not": 0.15, "below": 0.15, "stride": 1.5, "periodic": 0.9}
OTHER_KIND, NEGATIVE = 0.6, 0.05  # These costs are in units of one term.
ENTRY = 0.7  # An entry of a table counts as this share of a term, so that a lucky formula does not disguise one.
ORDERS = ("larger", "smaller", "at_least", "at_most")


def cost(form: Form | None) -> float:
    """Return the description length of a form, in terms. `None` stands for a matrix that has no form."""
    if form is None:
        return np.inf
    kinds = sum(_cost_of(pattern) for term in form for pattern in term.patterns)
    return len(form) + kinds + NEGATIVE * sum(term.coefficient < 0 for term in form)


def _cost_of(pattern: IndexPattern) -> float:
    reflects = pattern.kind == "stride" and pattern.arguments[0] == pattern.arguments[2] - 1  # (a - q) % n
    return OTHER_KIND if reflects else COST_OF_KIND.get(pattern.kind, OTHER_KIND)


@dataclass(frozen=True)
class ExactMatrix:
    """A matrix, of which only a part matters.

    `left` and `right` project its rows and columns onto what their variables can show. If it is `causal`, only the
    lower triangle of the rows that `left` keeps counts, up to a constant in each row. An entry may be off by
    `tolerance`.
    """

    matrix: np.ndarray
    rows: Axis
    columns: Axis
    left: np.ndarray
    right: np.ndarray
    tolerance: float
    causal: bool = False

    def shortest(self) -> Form | None:
        """Return the shortest form that equals the part that matters, or None if there is no short one."""
        table = self._table()
        formula = self._formula(most := ENTRY * cost(table))
        return formula if cost(formula) <= most else table

    def _seen(self, grids: np.ndarray) -> np.ndarray:
        """Return the part of each grid that matters."""
        if not self.causal:
            return self.left @ grids @ self.right
        return (
            grids - np.average(grids, -1, np.broadcast_to(self._mask + 1e-30, grids.shape), keepdims=True)
        ) * self._mask

    @cached_property
    def _mask(self) -> np.ndarray:
        mask = np.outer(self.left.diagonal() > 1e-6, self.right.diagonal() > 1e-6).astype(float)
        return np.tril(mask) if self.causal else mask

    @cached_property
    def _target(self) -> np.ndarray:
        return self._seen(self.matrix).ravel()

    @cached_property
    def _tolerance(self) -> float:
        return self.tolerance + RELATIVE_TOLERANCE * float(abs(self._target).max())

    def _grids(self, terms: Sequence[Patterns]) -> np.ndarray:
        grids = np.array([PatternTerm(patterns).grid(*self.matrix.shape) for patterns in terms])
        return self._seen(grids.reshape(-1, *self.matrix.shape)).reshape(len(terms), self.matrix.size)

    def _fit(self, terms: Sequence[Patterns]) -> tuple[Form, np.ndarray]:
        """Return the terms with their best coefficients, and what they leave unexplained."""
        grids = self._grids(terms)
        values = np.linalg.lstsq(grids.T, self._target, rcond=None)[0]
        return tuple(map(PatternTerm, terms, values.tolist())), self._target - values @ grids

    def _is_exact(self, rest: np.ndarray) -> bool:
        return bool(abs(rest).max() <= self._tolerance)

    def _formula(self, most: float) -> Form | None:
        """Add the pattern that explains most, in a beam search, until the sum is exact or costs more than `most`."""
        beam: list[tuple[Patterns, ...]] = [()]
        exact: list[Form] = []
        for length in range(MAX_TERMS + 1):
            longer: dict[frozenset[Patterns], tuple[float, tuple[Patterns, ...]]] = {}
            for terms in beam:
                if self._is_exact(rest := self._fit(terms)[1]):
                    exact.append(self._rounded(self._trimmed(terms)))
                elif length + 1 <= min([most + 1, *map(cost, exact)]):
                    longer |= {frozenset(one): (left, one) for left, one in self._extensions(terms, rest)}
            beam = [terms for _, terms in sorted(longer.values(), key=lambda entry: entry[0])[:BEAM]]
        return min(exact, key=cost, default=None)

    def _extensions(
        self, terms: tuple[Patterns, ...], rest: np.ndarray
    ) -> Iterator[tuple[float, tuple[Patterns, ...]]]:
        """Yield the error left by `terms` with one more, and those. Of equivalent patterns, the simplest is kept."""
        options = list(dict.fromkeys(self._options(rest.reshape(self.matrix.shape))))
        grids, used = self._grids(options), np.linalg.qr(self._grids(terms).T)[0]
        grids -= grids @ used @ used.T
        sizes, overlaps = np.square(grids).sum(1), grids @ rest
        left = (rest @ rest - overlaps**2 / np.where(sizes > 1e-9, sizes, np.inf)) / (self._target @ self._target)
        met: list[np.ndarray] = []
        for index in sorted(
            np.flatnonzero(sizes > 1e-9),
            key=lambda at: (round(left[at], 9), cost((PatternTerm(options[at], overlaps[at]),))),
        ):
            unit = grids[index] / sizes[index] ** 0.5
            if len(met) < BEAM and all(abs(unit @ other) < 1 - 1e-9 for other in met):
                met.append(unit)
                yield left[index], (*terms, options[index])

    def _options(self, rest: np.ndarray) -> Iterator[Patterns]:
        """Yield the products of patterns to try next, given the `rest` of the matrix that is not yet explained."""
        rows, columns = self.rows, self.columns
        active = np.flatnonzero(self._mask.any(0))
        by_column = [columns.pattern("is", int(at)) for at in np.argsort(-abs(rest.sum(0)))[:TRIED]]
        slopes = [columns.pattern("index"), columns.ordinary + columns.pattern("index"), columns.pattern("inverse")]
        yield from (*columns.markers, *by_column, *slopes, columns.ordinary, ())
        for period in SHORT_PERIODS[: max(0, columns.size // 2 - 1)]:
            best = np.bincount(np.arange(columns.size) % period, rest.sum(0))
            yield columns.pattern("residue", period, int(abs(best).argmax()))
        yield columns.pattern("below", 1 + int(abs(rest.sum(0).cumsum()).argmax()))
        if rows.basis == ONE:
            return
        for q, k in zip(*np.unravel_index(np.argsort(-abs(rest), axis=None)[:TRIED], rest.shape), strict=True):
            yield rows.pattern("is", int(q)) + columns.pattern("is", int(k))
        for row, column in product(
            [*rows.markers, rows.pattern("index")], [*columns.markers, *by_column[:2], columns.ordinary, slopes[0]]
        ):
            yield row + column
        periods = {columns.size, len(active), int(active.max(initial=0)) + 1, columns.size - len(columns.markers)}
        relations: list[Patterns] = [(pattern,) for pattern in strongest_relations(rest, self._mask, periods)[:TRIED]]
        relations += [
            (IndexPattern("offset", (0,)),),
            *((IndexPattern(kind),) for kind in (*ORDERS, "distance", "nearness")),
        ]
        relations += [
            (IndexPattern(side), IndexPattern(kind)) for side in ORDERS[:2] for kind in ("distance", "nearness")
        ]
        for relation, row, column in product(relations, ((), rows.ordinary), ((), columns.ordinary)):
            yield relation + row + column

    def _trimmed(self, terms: Sequence[Patterns]) -> Form:
        for term in tuple(terms):
            if self._is_exact(self._fit(fewer := [other for other in terms if other != term])[1]):
                terms = fewer
        return self._fit(terms)[0]

    def _rounded(self, form: Form) -> Form:
        """Return the form with the fewest digits in each coefficient that the tolerance allows."""

        def short(term: PatternTerm) -> PatternTerm:
            allowed = self._tolerance / max(1, abs(term.grid(*self.matrix.shape)).max())
            roundings = (float(f"{term.coefficient:.{digits}g}") for digits in range(1, 18))
            return term.scaled_to(next(one for one in roundings if abs(one - term.coefficient) <= allowed))

        return tuple(map(short, form))

    def _table(self) -> Form | None:
        """Return the entries that differ from the commonest value of their row, or column, where that is free."""
        grid, ramps = np.where(self._mask > 0, self.matrix, np.nan), np.indices(self.matrix.shape, dtype=float)
        for axis in (1, 0, 1):
            if abs(self._seen(1 + ramps[1 - axis])).max() < 1e-6:
                grid = grid - np.expand_dims(np.apply_along_axis(self._commonest, axis, grid), axis)
        places = np.argwhere(abs(np.nan_to_num(grid)) > self._tolerance).tolist()
        if len(places) > MAX_ENTRIES:
            return None
        has_rows = self.rows.basis != ONE
        terms = [
            PatternTerm(self.rows.pattern("is", q) * has_rows + self.columns.pattern("is", k), grid[q, k])
            for q, k in places
        ]
        form = self._rounded(tuple(terms))
        values = {term.coefficient for term in form}
        is_round = all(float(f"{value:.{ROUND_DIGITS}g}") == value for value in values)
        return form if is_round or 2 * len(values) <= len(form) else None

    def _commonest(self, line: np.ndarray) -> float:
        """Return the value that most entries share, or of several such the smallest."""
        line = np.sort(line[~np.isnan(line)])
        return line[(abs(line[:, None] - line) <= self._tolerance).sum(1).argmax()] if len(line) else 0.0
