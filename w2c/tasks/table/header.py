"""Finding the row that names a table's columns, among titles and export details."""

from collections.abc import Sequence

import numpy as np

from w2c.tasks.rows import SEARCHED_ROWS
from w2c.tasks.table.cells import MISSING, Rows, name_key
from w2c.tasks.table.dates import looks_like_date
from w2c.tasks.table.numbers import looks_like_number


def is_value(cell: str) -> bool:
    """Return whether a cell holds a number or a date, as a column's name does not."""
    return looks_like_number(cell) or looks_like_date(cell)


def find_header(rows: Rows, wanted: Sequence[str], delimiter: str | None) -> tuple[list[str], int]:
    """Return the columns' names, and the index of the first row below them.

    The header has most of the `wanted` names; among equals it has most words, and numbers follow it. If all `wanted`
    are column numbers that no header holds, the names are "column 1" and so on.
    """
    top, keys = rows.cells[:SEARCHED_ROWS].tolist(), set(map(name_key, wanted))
    if not top:
        return [], 0
    found = [len(keys.intersection(map(name_key, row))) for row in top]
    values = np.array([[bool(cell) and is_value(cell) for cell in row] for row in top])
    words = ~values & np.array([[cell.lower() not in MISSING for cell in row] for row in top])
    sizes, usual = rows.sizes[:SEARCHED_ROWS], int(np.bincount(rows.sizes).argmax())
    fits = (sizes == usual) | (delimiter != " ")  # Spaces split a title into more words than the header has.
    followed = np.append(values[1:].any(axis=1), False)
    best = max(range(len(top)), key=lambda row: (found[row], fits[row], words[row].sum(), followed[row]))
    header = set(map(name_key, top[best]))
    best = next(row for row in range(best + 1) if set(map(name_key, top[row])) == header)  # Joined files repeat it.

    numbered = [f"column {number + 1}" for number in range(usual)]
    worded = words[:, values.sum(axis=0) > words.sum(axis=0)].any(axis=1)
    start = int(np.argmax(values.any(axis=1) & ~worded & (sizes >= usual)))
    if keys and all(key in numbered or f"column {key}" in numbered for key in keys):
        labels = rows.cells[start, values[start]].tolist()
        # pandas writes 0,1,2 above columns that have no names.
        counts = any(labels == [str(first + step) for step in range(len(labels))] for first in (0, 1))
        if not (named := [row for row in range(start + counts) if found[row] == len(keys) and sizes[row] >= usual]):
            # A row of words is data if they recur below it, as the keys * and # do among digits.
            while start and words[start - 1].any() and _recurs(rows.cells, start - 1, words[start - 1]):
                start -= 1
            return numbered, start
        best = named[-1]
    elif keys and all(map(str.isdecimal, keys)) and best > start and values[start].sum() >= values[best].sum():
        return numbered, start  # A number beyond the last column, which a row of data happens to hold.
    return top[best][: np.flatnonzero(rows.cells[best] != "").max(initial=-1) + 1], best + 1


def _recurs(cells: np.ndarray, row: int, fields: np.ndarray) -> bool:
    """Return whether each of these fields of a row occurs again in its column, in some row that differs from it."""
    same = cells[row + 1 :] == cells[row]
    return bool(same[~same.all(axis=1)].any(axis=0)[fields].all())
