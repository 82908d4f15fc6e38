"""Parses numbers as people write them, and decides whether the point or the comma is the decimal mark."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from w2c.runs.errors import UserError
from w2c.tasks.table.cells import MISSING, Cells, Column, sample, share

Mark = Literal["point", "comma"]
MARKS: tuple[Mark, ...] = ("point", "comma")

MAX_MAGNITUDE = 1e100  # Products of a few larger values would overflow a float.
_LARGEST_EXACT_INTEGER = 2**53
TRUTH = {"true": "1", "false": "0"}
_PLAIN = str.maketrans("−–－＋．，％\u00a0\u202f\u2009’０１２３４５６７８９", "---+.,%   '0123456789")
_ANY_MARK = re.compile("[.,．，]")
_SIGNS = {"": 1, "+": 1, "-": -1, "()": -1}
_SWAP_MARKS = str.maketrans(".,", ",.")
_GROUPED = r"[1-9]\d{0,2}(?P<gap>[,' ])(?:\d{2,3}(?P=gap))*\d{3}"  # Lakhs have groups of two.
_DIGITS = rf"(?:(?:\d+|{_GROUPED})(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?"
# Signs, brackets for a negative amount, and a currency or percent sign stand around the digits.
_NUMBER = re.compile(rf"(?P<before>[-+($€£¥₹ ]*)(?P<digits>{_DIGITS})(?P<after>[-)$€£¥₹% ]*)")


class Number(NamedTuple):
    """A parsed cell. `unit` is what was written around the digits, such as a currency sign."""

    value: float
    unit: str


def parse_number(text: str, mark: Mark) -> Number | None:
    """Return `text` as a number with that decimal mark, or None if it is not one."""
    plain = TRUTH.get(text.lower(), text).translate(_PLAIN)
    if not (match := _NUMBER.fullmatch(plain.translate(_SWAP_MARKS) if mark == "comma" else plain)):
        return None
    around = (match["before"] + match["after"]).replace(" ", "")
    unit = around.strip("-+()")
    if len(unit) > 1 or not (sign := _SIGNS.get(around.replace(unit, ""))):
        return None
    value = sign * float(match["digits"].replace(match["gap"] or ",", ""))
    # Rounding makes 0.7% exactly 0.007, which 0.7 / 100 is not.
    return Number(float(f"{value / 100:.15g}") if unit == "%" else value, unit)


def looks_like_number(text: str) -> bool:
    """Return whether a cell is a number with either decimal mark."""
    return any(parse_number(text, mark) for mark in MARKS)


def is_numeric(cells: np.ndarray) -> bool:
    """Return whether most of a column's values are numbers, so that a word among them is a mistake."""
    return share(looks_like_number, cells) >= 0.5


def rough_numbers(cells: np.ndarray) -> np.ndarray:
    """Return a column's numbers, with NaN for all else. They serve only to judge a layout."""
    return _read(cells, next(_evident_marks(sample(cells)), "point"))[0]


def read_numbers(table: Cells, column: Column, mark: Mark | None) -> np.ndarray:
    """Return the column's values, with NaN where a cell is empty. With no `mark`, the cells must settle it."""

    def refusal(row: int, cause: str) -> UserError:
        return UserError(f"{table.place(row, column)}: {column.cells[row]!r:.60} {cause}.")

    values, units = _read(np.where(column.stored, "", column.cells), mark or _decimal_mark(table, column))
    for row in np.flatnonzero(pd.isna(units)).tolist():
        if not looks_like_number(column.cells[row]):
            raise refusal(row, "is not a number. Correct it; or if the column holds words, name it in task.words")
        mixed = "has another decimal mark than the numbers above it. Use one mark in the whole column"
        raise refusal(row, f"is not a number with task.decimal={mark}" if mark else mixed)
    counted = np.flatnonzero(np.abs(values) > 0)
    if len(odd := counted[units[counted] != units[counted[:1]]]):
        remedy = "Write the whole column in one unit; or if it holds words, name it in task.words"
        raise refusal(odd[0], f"is not in the unit of {column.cells[counted[0]]!r}. {remedy}")
    values[column.stored] = column.cells[column.stored].astype(np.float64)
    for row in np.flatnonzero(np.abs(values) >= _LARGEST_EXACT_INTEGER).tolist():
        if abs(values[row]) > MAX_MAGNITUDE:
            raise refusal(row, f"is beyond the limit of ±{MAX_MAGNITUDE:g}")
        if column.cells[row].lstrip("-").isdecimal() and int(column.cells[row]) != int(values[row]):
            raise refusal(row, "has more digits than a 64-bit float keeps")
    return values + 0.0  # This turns -0.0 into 0.0.


def _read(cells: np.ndarray, mark: Mark) -> tuple[np.ndarray, np.ndarray]:
    """Return each cell's value and unit. The unit is None for what is not a number."""
    with suppress(ValueError), np.errstate(over="ignore"):  # This is quick, where Python's `float` agrees.
        if not re.search("[_.]" if mark == "comma" else "_", "".join(cells.tolist())):
            plain = np.strings.replace(cells, ",", ".") if mark == "comma" else cells
            return np.where(plain == "", "nan", plain).astype(np.float64), np.full(len(cells), "", dtype=object)
    codes, distinct = pd.factorize(cells.astype(object))
    numbers = [parse_number(cell, mark) or (np.nan, "" if cell.lower() in MISSING else None) for cell in distinct]
    values, units = np.array(numbers, dtype=object)[codes].T
    return values.astype(np.float64), units


def _decimal_mark(table: Cells, column: Column) -> Mark:
    """Return the decimal mark of the column's first unambiguous number, or else that of the other columns."""
    cells = column.cells[~column.stored].tolist()
    doubtful = next(filter(looks_like_number, filter(_ANY_MARK.search, cells)), None)
    if doubtful is None:
        return "point"
    if own := next(_evident_marks(filter(_ANY_MARK.search, cells)), None):
        return own
    witnesses = [other.cells[~other.stored] for other in table.columns if is_numeric(other.cells)]
    if len(marks := {mark for cells in witnesses for mark in _evident_marks(sample(cells))}) == 1:
        return marks.pop()
    if not marks and table.delimiter in (",", " ") and "," not in doubtful:
        return "point"  # Where commas or spaces part the fields, a bare 1.234 has a decimal point.
    place = table.place(int(np.argmax(column.cells == doubtful)), column)
    raise UserError(f"{place}: {doubtful!r:.60} is ambiguous. Name its decimal mark: task.decimal=point or comma.")


def _evident_marks(cells: Iterable[str]) -> Iterator[Mark]:
    """Yield the decimal mark of each cell that is a number with only one of the two."""
    fitting = ([mark for mark in MARKS if parse_number(cell, mark)] for cell in cells)
    return (marks[0] for marks in fitting if len(marks) == 1)
