"""Numbers as people write them, and which of the point and the comma is the decimal mark."""

import re
from contextlib import suppress
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from w2c.runs.errors import UserError
from w2c.tasks.table.cells import MISSING, Cells, Column

Mark = Literal["point", "comma"]
MARKS: tuple[Mark, ...] = ("point", "comma")

MAX_MAGNITUDE = 1e100
_LARGEST_EXACT_INTEGER = 2**53
_TRUTH = {"true": 1.0, "false": 0.0}
_PLAIN = str.maketrans("−–－＋．，％\u00a0\u202f\u2009’０１２３４５６７８９", "---+.,%   '0123456789")
# A sign, brackets for a negative amount, and a currency or percent sign, around the digits.
_DRESSED = re.compile(r"(\()?([-+])? ?([$€£¥₹])? ?([-+])?([\d.,][\d.,' ]*?(?:[eE][-+]?\d+)?) ?([$€£¥₹%])?(-)?(\))?")
_THOUSANDS_OR_DECIMALS = re.compile(r"[-+]?[1-9]\d{0,2}\.\d{3}")


def _digits_pattern(decimal: str, thousands: str) -> re.Pattern[str]:
    grouped = rf"[1-9]\d{{0,2}}(?P<gap>[{thousands}' ])(?:\d{{3}}(?P=gap)|\d\d(?P=gap))*\d{{3}}"  # Lakhs have two.
    return re.compile(rf"(?:(?:\d+|{grouped})(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][-+]?\d+)?")


_DIGITS = {"point": _digits_pattern(".", ","), "comma": _digits_pattern(",", ".")}
_TO_PYTHON = {"point": str.maketrans("", "", ",' "), "comma": str.maketrans(",", ".", ".' ")}


class Number(NamedTuple):
    value: float
    unit: str


def parse_number(text: str, mark: Mark) -> Number | None:
    """`text` as a number with that decimal mark, or None if it is not one."""
    if _DIGITS[mark].fullmatch(digits := text.removeprefix("-")):
        value = float(digits.translate(_TO_PYTHON[mark]))
        return Number(value if digits == text else -value, "")
    if not (match := _DRESSED.fullmatch(text.translate(_PLAIN))):
        return Number(_TRUTH[text.lower()], "") if text.lower() in _TRUTH else None
    opening, sign, prefix, inner_sign, digits, suffix, last_sign, closing = match.groups(default="")
    signs = opening + sign + inner_sign + last_sign
    if len(signs) > 1 or bool(opening) != bool(closing) or (prefix and suffix) or not _DIGITS[mark].fullmatch(digits):
        return None
    value = float(digits.translate(_TO_PYTHON[mark]))
    if suffix == "%":
        value = float(f"{value / 100:.15g}")  # As if typed: 0.7% is 0.007, which 0.7 / 100 is not.
    return Number(-value if signs in ("-", "(") else value, prefix + suffix)


def looks_like_number(text: str) -> bool:
    return any(parse_number(text, mark) for mark in MARKS)


def is_numeric(column: Column) -> bool:
    """Whether most of the column's values are numbers, so that a word among them is a mistake."""
    sample = column.sample()
    return 2 * sum(map(looks_like_number, sample)) >= max(len(sample), 1)


def read_numbers(table: Cells, column: Column, mark: Mark | None) -> NDArray[np.float64]:
    """The column's values, NaN where a cell is empty. With no `mark`, the cells themselves must settle it."""
    values = _read_plain(table, column, mark)
    if values is None:
        values = _read_written(table, column, mark)
    for row in np.flatnonzero(np.abs(values) >= _LARGEST_EXACT_INTEGER).tolist():
        cell = column.cells[row]
        if abs(values[row]) > MAX_MAGNITUDE:
            raise UserError(f"{table.place(row, column)}: {cell!r:.40} is beyond the limit of ±{MAX_MAGNITUDE:g}.")
        if cell.lstrip("-").isdecimal() and int(cell) != int(values[row]):
            raise UserError(f"{table.place(row, column)}: {cell} has more digits than a 64-bit float keeps.")
    return values + 0.0  # No negative zero.


def _read_plain(table: Cells, column: Column, mark: Mark | None) -> NDArray[np.float64] | None:
    """The quick way, for a column that Python's own `float` reads and that can mean nothing else."""
    written = column.cells[~column.stored]
    if (np.strings.find(written, "_") >= 0).any():
        return None
    pointed = written[np.strings.find(written, ".") >= 0]
    if len(pointed) and mark == "comma":
        return None
    if len(pointed) and mark is None and all(map(_THOUSANDS_OR_DECIMALS.fullmatch, pointed)):
        return None
    cells = column.cells.copy()
    cells[cells == ""] = "nan"
    with suppress(ValueError), np.errstate(over="ignore"):
        return cells.astype(np.float64)
    return None


def _read_written(table: Cells, column: Column, mark: Mark | None) -> NDArray[np.float64]:
    readings = {option: _read_with(column, option) for option in ([mark] if mark else MARKS)}
    complete = {option: reading for option, reading in readings.items() if not isinstance(reading, int)}
    if not complete:
        raise _unreadable(table, column, {option: row for option, row in readings.items() if isinstance(row, int)})
    values, units = next(iter(complete.values()))
    if len(units) > 1:
        (_, first), (_, second) = list(units.items())[:2]
        raise UserError(
            f"{table.place(second, column)}: {column.cells[second]!r} is not in the unit of {column.cells[first]!r}, "
            f"in {table.unit} {table.positions[first]}. Write the whole column in one unit."
        )
    if len(complete) == 1:
        return values
    differing = np.flatnonzero((values != complete["comma"][0]) & ~np.isnan(values))
    if not len(differing):
        return values
    row = differing[0]
    if settled := _mark_of_file(table, column.cells[row]):
        return complete[settled][0]
    raise UserError(
        f"{table.place(row, column)}: {column.cells[row]!r} is ambiguous, and nothing else in the file settles it. "
        f"Add task.decimal=point if it means {values[row]:.15g}, "
        f"or task.decimal=comma if it means {complete['comma'][0][row]:.15g}."
    )


def _read_with(column: Column, mark: Mark) -> tuple[NDArray[np.float64], dict[str, int]] | int:
    """The values and the first row in each unit; or the first row that is not a number with this mark."""
    values = np.full(len(column.cells), np.nan)
    units: dict[str, int] = {}
    for row, (cell, stored) in enumerate(zip(column.cells, column.stored.tolist(), strict=True)):
        if stored:
            values[row] = float(cell)
        elif cell.lower() not in MISSING:
            if (number := parse_number(cell, mark)) is None:
                return row
            values[row] = number.value
            if number.value:
                units.setdefault(number.unit, row)
    return values, units


def _mark_of_file(table: Cells, doubtful: str) -> Mark | None:
    """The mark that the other numbers in the file use, if they agree on one."""
    marks = set()
    for column in filter(is_numeric, table.columns):
        for cell in Column(column.name, column.cells[~column.stored], column.stored[~column.stored]).sample():
            if len(fitting := [mark for mark in MARKS if parse_number(cell, mark)]) == 1:
                marks.add(fitting[0])
    if not marks and table.delimiter == "," and "," not in doubtful:
        return "point"  # Where commas part the fields, a bare 1.234 has a decimal point.
    return marks.pop() if len(marks) == 1 else None


def _unreadable(table: Cells, column: Column, stuck_at: dict[Mark, int]) -> UserError:
    row = max(stuck_at.values())
    cell = column.cells[row]
    if not looks_like_number(cell):
        return UserError(f"{table.place(row, column)}: {cell!r:.60} is not a number.")
    if len(stuck_at) == 1:
        (mark,) = stuck_at
        return UserError(f"{table.place(row, column)}: {cell!r} is not a number with task.decimal={mark}.")
    other = min(stuck_at.values())
    return UserError(
        f"{table.place(row, column)}: {cell!r} has another decimal mark than {column.cells[other]!r}, "
        f"in {table.unit} {table.positions[other]}. Use one mark in the whole column."
    )
