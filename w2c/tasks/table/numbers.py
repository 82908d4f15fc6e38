"""Numbers as people write them, and which of the point and the comma is the decimal mark."""

import re
from contextlib import suppress
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from w2c.runs.errors import UserError
from w2c.tasks.table.cells import MISSING, Cells, Column, sample

Mark = Literal["point", "comma"]
MARKS: tuple[Mark, ...] = ("point", "comma")

MAX_MAGNITUDE = 1e100
_LARGEST_EXACT_INTEGER = 2**53
_TRUTH = {"true": 1.0, "false": 0.0}
_PLAIN = str.maketrans("−–－＋．，％\u00a0\u202f\u2009’０１２３４５６７８９", "---+.,%   '0123456789")
# A sign, brackets for a negative amount, and a currency or percent sign, around the digits.
_DRESSED = re.compile(r"(\()?([-+])? ?([$€£¥₹])? ?([-+])?([\d.,][\d.,' ]*?(?:[eE][-+]?\d+)?) ?([$€£¥₹%])?(-)?(\))?")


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


def _marks(text: str) -> list[Mark]:
    return [mark for mark in MARKS if parse_number(text, mark)]


def looks_like_number(text: str) -> bool:
    return any(parse_number(text, mark) for mark in MARKS)


def is_numeric(cells: np.ndarray) -> bool:
    """Whether most of a column's values are numbers, so that a word among them is a mistake."""
    return 2 * sum(map(looks_like_number, picked := sample(cells))) >= max(len(picked), 1)


def rough_numbers(cells: np.ndarray) -> np.ndarray:
    """A column's numbers by the decimal mark that fits most of them, and NaN for all else: to judge a layout by."""
    picked = sample(cells)
    return _read(cells, max(MARKS, key=lambda mark: sum(bool(parse_number(cell, mark)) for cell in picked)))[0]


def _read(cells: np.ndarray, mark: Mark) -> tuple[np.ndarray, np.ndarray]:
    """Each cell's value and unit. The unit is None for what is not a number, and empty for zero and for a gap."""
    with suppress(ValueError), np.errstate(over="ignore"):  # The quick way, where Python's own `float` means the same.
        if not any((np.strings.find(cells, sign) >= 0).any() for sign in ("_." if mark == "comma" else "_")):
            return np.where(cells == "", "nan", cells).astype(np.float64), np.full(len(cells), "", dtype=object)
    codes, distinct = pd.factorize(cells.astype(object))
    numbers = [parse_number(cell, mark) or (np.nan, "" if cell.lower() in MISSING else None) for cell in distinct]
    values, units = np.array(numbers, dtype=object)[codes].T
    return values.astype(np.float64), np.where(values == 0, "", units)


def read_numbers(table: Cells, column: Column, mark: Mark | None) -> np.ndarray:
    """The column's values, NaN where a cell is empty. With no `mark`, the cells themselves must settle it."""

    def refusal(row: int, cause: str, other: int | None = None) -> UserError:
        compared = "" if other is None else f"{column.cells[other]!r}, in {table.unit} {table.positions[other]}"
        return UserError(f"{table.place(row, column)}: {column.cells[row]!r:.60} {cause.format(compared)}.")

    written = np.where(column.stored, "", column.cells)
    readings = [_read(written, option) for option in ([mark] if mark else _marks_of(written) or MARKS)]
    values, units = max(readings, key=lambda reading: _first_word(reading[1]))
    if (row := _first_word(units)) < len(units):
        if not looks_like_number(written[row]):
            raise refusal(row, "is not a number")
        if mark:
            raise refusal(row, f"is not a number with task.decimal={mark}")
        other = _first_word(_read(written, _marks(written[row])[0])[1])
        raise refusal(row, "has another decimal mark than {}. Use one mark in the whole column", other)
    counted = np.flatnonzero(np.abs(values) > 0)
    if len(odd := counted[units[counted] != units[counted[:1]]]):
        raise refusal(odd[0], "is not in the unit of {}. Write the whole column in one unit", counted[0])
    as_comma, its_units = readings[-1]
    if _first_word(its_units) == len(units) and len(odd := np.flatnonzero((values != as_comma) & ~np.isnan(values))):
        if not (settled := _mark_of_file(table, written[row := odd[0]])):
            remedy = f"task.decimal=point if it means {values[row]:.15g}, or comma if it means {as_comma[row]:.15g}"
            raise refusal(row, f"is ambiguous, and nothing else in the file settles it. Add {remedy}")
        values = values if settled == "point" else as_comma
    values[column.stored] = column.cells[column.stored].astype(np.float64)
    for row in np.flatnonzero(np.abs(values) >= _LARGEST_EXACT_INTEGER).tolist():
        if abs(values[row]) > MAX_MAGNITUDE:
            raise refusal(row, f"is beyond the limit of ±{MAX_MAGNITUDE:g}")
        if column.cells[row].lstrip("-").isdecimal() and int(column.cells[row]) != int(values[row]):
            raise refusal(row, "has more digits than a 64-bit float keeps")
    return values + 0.0  # No negative zero.


def _first_word(units: np.ndarray) -> int:
    """The first row that is not a number, or the number of rows."""
    return int(np.argmax(np.append(pd.isna(units), True)))


def _marks_of(cells: np.ndarray) -> list[Mark]:
    """The decimal marks that a sample of the cells proves to be in use."""
    proofs = [fitting[0] for fitting in map(_marks, sample(cells)) if len(fitting) == 1]
    return [mark for mark in MARKS if mark in proofs]


def _mark_of_file(table: Cells, doubtful: str) -> Mark | None:
    """The mark that the other numbers in the file use, if they agree on one."""
    marks = {mark for one in table.columns if is_numeric(one.cells) for mark in _marks_of(one.cells[~one.stored])}
    if not marks and table.delimiter in (",", " ") and "," not in doubtful:
        return "point"  # Where commas or spaces part the fields, a bare 1.234 has a decimal point.
    return marks.pop() if len(marks) == 1 else None
