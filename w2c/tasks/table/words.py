"""Columns of words, such as commands or categories, as whole-number codes."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from w2c.runs.errors import UserError
from w2c.tasks.table.cells import Cells, Column, sample
from w2c.tasks.table.numbers import is_numeric

MOST_WORDS = 200  # In one column. A program that tells more apart is a copy of the table.
MOST_DISTINCT_SHARE = 0.5  # Of the rows. Where most words occur once, nothing can be learnt of them.


def holds_words(column: Column) -> bool:
    """Whether most of a column's values are not numbers."""
    if not sample(column.cells):  # One sign for "no value" is an empty column, but several are words.
        return len(set(column.cells.tolist()) - {""}) > 1
    return not is_numeric(column.cells)


def words_of(table: Cells, column: Column) -> tuple[str, ...]:
    """The distinct words of a column, sorted. Free text, names and dates are refused."""
    words = set(column.cells.tolist()) - {""}
    if len(words) > min(MOST_WORDS, MOST_DISTINCT_SHARE * len(table)):
        raise UserError(
            f"{table.source}: the column {column.name!r} holds {len(words):,} different texts in {len(table):,} rows, "
            f"such as {min(words)!r:.60}. They are not numbers, and a column of words may have at most {MOST_WORDS} "
            "of them, which repeat. Leave it out, or group its values."
        )
    return tuple(sorted(words))


def read_codes(table: Cells, column: Column, words: Sequence[str], codes: Mapping[str, int]) -> NDArray[np.float64]:
    """The code of each cell, which must hold one of `words`. Only an empty cell is a gap, and gives NaN."""
    own = {word: float(codes[word]) for word in words}
    values = np.array([own.get(cell, np.nan) for cell in column.cells.tolist()])
    if len(unknown := np.flatnonzero(np.isnan(values) & (column.cells != ""))):
        known = ", ".join(map(repr, words))
        raise UserError(
            f"{table.place(unknown[0], column)}: training never saw the word {column.cells[unknown[0]]!r:.60}. "
            f"It saw: {known:.300}."
        )
    return values
