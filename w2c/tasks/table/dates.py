"""Date columns, which are read for one purpose: to see that the rows run from the oldest to the newest."""

import re
import warnings
from collections.abc import Iterator
from datetime import datetime
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from w2c.runs.errors import UserError
from w2c.tasks.table.cells import MISSING, Cells, Column, name_key
from w2c.tasks.table.numbers import is_numeric, parse_number

_MONTH = r"[^\W\d_]{3,10}\.?"
_ENGLISH_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}\.?"
_DATE = re.compile(
    rf"""(?:{_MONTH},?\ )?
    (?: \d{{4}}[-/.]\d\d?[-/.]\d\d? | \d\d?[-/.]\d\d?[-/.](?:\d{{4}}|\d\d) | \d{{4}}[-/]\d\d | \d\d?/\d{{4}}
      | \d\d?\.?[-/\ ]{_MONTH}[-/,\ ]+\d{{2,4}} | {_MONTH}\ \d\d?,?\ \d{{4}} | {_ENGLISH_MONTH}[-\ ]\d{{2,4}}
      | \d{{4}}-?Q[1-4] | \d{{4}}年.*
    )(?:[T\ ,]+\d.*)?""",
    re.VERBOSE | re.IGNORECASE,
)
_TIME_OF_DAY = re.compile(r"\d\d?:\d\d(?::\d\d(?:\.\d+)?)?")
_COMPACT_DATE = re.compile(r"(?:19|20)\d\d(?:0[1-9]|1[0-2])(?:0[1-9]|[12]\d|3[01])")
_DATE_NAME = re.compile(r"(.*[ _])?(date|datetime|timestamp|datum|fecha)|time|zeit|year")
_SHORT_FORMATS = [
    day.replace("/", separator) + time
    for day in ("%d/%m/%y", "%m/%d/%y", "%d/%b/%y", "%b/%y", "%m/%Y", "%b/%Y")
    for separator in "/.- "
    for time in ("", " %H:%M", " %H:%M:%S", " %I:%M %p")
]
_REMEDY = "Add task.time_order=oldest_first to take the rows as they stand"


class _Reading(NamedTuple):
    """One way to read a column as times: the first row that is later than the row before it, and the first earlier."""

    column: Column
    rises: int | None
    falls: int | None


def looks_like_date(text: str) -> bool:
    return bool(_DATE.fullmatch(text))


def _mostly(pattern: re.Pattern[str], column: Column) -> bool:
    sample = column.sample()
    return 2 * sum(bool(pattern.fullmatch(cell)) for cell in sample) > len(sample)


def is_clock(column: Column, order: NDArray[np.int64], sequence: NDArray[np.int64]) -> bool:
    """Whether a column of numbers or times of day tells the time: it is named or formed so, and runs one way."""
    times = _clock_values(column)
    if times is None:
        return False
    reading = _reading(column, times, order, sequence)
    return (reading.rises is None) != (reading.falls is None)


def check_direction(table: Cells, columns: list[Column], order: NDArray[np.int64], sequence: NDArray[np.int64]) -> None:
    """Refuse a table whose dates do not run forwards within each sequence.

    `order` lists the rows sequence by sequence, and `sequence` numbers the sequence of each entry in it.
    01/02/2024 is read both ways, and passes if one of them runs forwards and neither runs backwards.
    """
    dated = [column for column in columns if _mostly(_DATE, column)]
    readings = [_reading(column, times, order, sequence) for column in dated for times in _date_values(column)]
    unread = [column for column in dated if all(reading.column is not column for reading in readings)]
    if not unread and all(reading.rises is None and reading.falls is None for reading in readings):
        clocks = [(column, _clock_values(column)) for column in columns if is_clock(column, order, sequence)]
        readings = [_reading(column, times, order, sequence) for column, times in clocks if times is not None]

    for column, rises, falls in readings:
        if falls is not None and rises is None:
            raise UserError(
                f"{table.place(falls, column)}: time runs backwards ({column.cells[falls]!r} is earlier than the row "
                f"before). {_REMEDY}, or task.time_order=newest_first to read them from the bottom up."
            )
    if any(reading.rises is not None and reading.falls is None for reading in readings):
        return
    if unordered := [(reading.falls, reading.column) for reading in readings if reading.falls is not None]:
        row, column = max(unordered, key=lambda pair: pair[0])
        raise UserError(
            f"{table.place(row, column)}: {column.cells[row]!r} is earlier than the row before, so the rows are not "
            f"in order of time. Sort them, or name a column that tells several series apart with task.sequence=COLUMN. "
            f"{_REMEDY}."
        )
    for column in unread:
        cells = enumerate(column.cells.tolist())
        row = next((row for row, cell in cells if cell.lower() not in MISSING and not looks_like_date(cell)), 0)
        raise UserError(
            f"{table.place(row, column)}: cannot read {column.cells[row]!r:.60} and the other dates in one format, "
            f"so it is not known which way time runs. {_REMEDY}, or task.time_order=newest_first."
        )


def _reading(
    column: Column, times: NDArray[np.float64], order: NDArray[np.int64], sequence: NDArray[np.int64]
) -> _Reading:
    known = ~np.isnan(times[order])
    rows = order[known]
    changes = np.where(np.diff(sequence[known]) == 0, np.diff(times[rows]), 0)
    rises, falls = rows[1:][changes > 0], rows[1:][changes < 0]
    return _Reading(column, int(rises[0]) if len(rises) else None, int(falls[0]) if len(falls) else None)


def _clock_values(column: Column) -> NDArray[np.float64] | None:
    if _mostly(_TIME_OF_DAY, column):
        return np.array([_seconds(cell) for cell in column.cells.tolist()])
    named = _DATE_NAME.fullmatch(name_key(column.name)) and is_numeric(column)
    if not named and not (_mostly(_COMPACT_DATE, column) and all(map(_COMPACT_DATE.fullmatch, column.sample()))):
        return None
    numbers = (parse_number(cell.replace(",", "."), "point") for cell in column.cells.tolist())
    return np.array([number.value if number else np.nan for number in numbers])


def _seconds(cell: str) -> float:
    if not _TIME_OF_DAY.fullmatch(cell):
        return np.nan
    return sum(float(part) * size for part, size in zip(cell.split(":"), (3600, 60, 1), strict=False))


def _date_values(column: Column) -> Iterator[NDArray[np.float64]]:
    """The column as times, once for each format that fits all of it; NaN where a cell is empty."""
    import pandas as pd
    from pandas.tseries.api import guess_datetime_format

    cells = pd.Series(column.cells.tolist(), dtype=object).map(lambda cell: None if cell.lower() in MISSING else cell)
    sample = column.sample()
    if all(re.fullmatch(r"\d{4}\D+\d\d?\D*(\d\d?\D*)?", cell) for cell in sample) and not sample[0].isascii():
        cells = cells.str.replace(r"\D+", "-", regex=True).str.rstrip("-")  # 2024年1月31日
        sample = cells.dropna().head(1).tolist()
    formats: list[str | None] = ["ISO8601"]
    if not re.match(r"\d{4}", sample[0]):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # It warns when a date fits only the other order of day and month.
            formats = [guess_datetime_format(cell, dayfirst=first) for cell in sample[::20] for first in (False, True)]
        formats += [form for form in _SHORT_FORMATS if _fits(sample[0], form)]
    elif "q" in sample[0].lower():
        cells = cells.str.replace(r"-?[qQ]", "-0", regex=True)  # Quarters sort like months.
    for form in filter(None, dict.fromkeys(formats)):
        times = pd.to_datetime(cells, format=form, errors="coerce", utc=True)
        if (times.isna() == cells.isna()).all():
            yield np.asarray((times - times.min()).dt.total_seconds(), dtype=np.float64)


def _fits(cell: str, form: str) -> bool:
    try:
        return bool(datetime.strptime(cell, form))
    except ValueError:
        return False
