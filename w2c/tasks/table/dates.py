"""Date columns, which are read for one purpose: to see that the rows run from the oldest to the newest."""

import re
import warnings

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from w2c.runs.errors import UserError
from w2c.tasks.table.cells import MISSING, Cells, Column, name_key, sample, share
from w2c.tasks.table.numbers import is_numeric, rough_numbers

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
_DAYS = ("%d/%m/%y", "%m/%d/%y", "%d/%b/%y", "%b/%y", "%m/%Y", "%b/%Y")  # pandas cannot guess these.
_HOURS = ("", " %H:%M", " %H:%M:%S", " %I:%M %p")
_SHORT_FORMATS = [day.replace("/", separator) + hour for day in _DAYS for separator in "/.- " for hour in _HOURS]
_UNORDERED = "the rows are not in order of time. Sort them, or name their series with task.sequence=COLUMN"
_REMEDY = "Add task.time_order=oldest_first to take the rows as they stand, or newest_first to read from the bottom up"


def looks_like_date(text: str) -> bool:
    """Return whether a cell is written like a date."""
    return bool(_DATE.fullmatch(text))


def is_clock(column: Column, order: np.ndarray, sequence: np.ndarray) -> bool:
    """Return whether a column tells the time: its name or its form says so, and it runs one way."""
    return len(times := _clock_times(column)) > 0 and _steps(times, order, sequence).nunique() == 1


def check_direction(table: Cells, columns: list[Column], order: np.ndarray, sequence: np.ndarray) -> None:
    """Refuse a table whose dates do not run forwards within each sequence.

    `order` lists the rows sequence by sequence, and `sequence` numbers the sequence of each entry in it.
    01/02/2024 is read both ways, and passes if one of them runs forwards and neither runs backwards.
    """
    dated = {column: _dates(column) for column in columns if share(looks_like_date, column.cells) > 0.5}
    readings = [(column, _steps(times, order, sequence)) for column in dated for times in dated[column]]
    if all(dated.values()) and all(steps.empty for _, steps in readings):  # No dates, or all the same.
        clocks = [column for column in columns if is_clock(column, order, sequence)]
        readings = [(column, _steps(_clock_times(column), order, sequence)) for column in clocks]
    falls = [
        (steps.max() < 0, steps.index[int(steps.argmin())], column) for column, steps in readings if steps.min() < 0
    ]
    backwards, row, column = max(falls, key=lambda fall: fall[:2], default=(False, 0, None))
    if not backwards and any(steps.min() > 0 for _, steps in readings):
        return
    if column:
        cause = "time runs backwards" if backwards else _UNORDERED
        earlier = f"{column.cells[row]!r} is earlier than the row before"
        raise UserError(f"{table.place(row, column)}: {cause} ({earlier}). {_REMEDY}.")
    for column in (column for column in dated if not dated[column]):
        row = int(np.argmax([cell.lower() not in MISSING and not looks_like_date(cell) for cell in column.cells]))
        cause = f"cannot read {column.cells[row]!r:.60} and the other dates in one format"
        raise UserError(f"{table.place(row, column)}: {cause}, so it is not known which way time runs. {_REMEDY}.")


def _steps(times: pd.Series, order: np.ndarray, sequence: np.ndarray) -> pd.Series:
    """Return 1 for each row that is later than the one before it in its sequence, and -1 for each that is earlier."""
    ranks = times.rank().reindex(order).groupby(sequence).ffill()
    return ranks.groupby(sequence).diff().replace(0, np.nan).dropna().pipe(np.sign)


def _clock_times(column: Column) -> pd.Series:
    """Return the column as times of day, or as numbers that stand for times. It is empty if it is neither."""
    if share(_TIME_OF_DAY.fullmatch, column.cells) > 0.5:
        cells = pd.Series(column.cells.tolist()).str.replace(r"^(\d+:\d+)$", r"\1:00", regex=True)
        return pd.to_timedelta(cells, errors="coerce")
    named = _DATE_NAME.fullmatch(name_key(column.name)) and is_numeric(column.cells)
    compact = share(_COMPACT_DATE.fullmatch, column.cells) == 1
    return pd.Series(rough_numbers(column.cells) if named or compact else [], dtype=float)


def _dates(column: Column) -> list[pd.Series]:
    """Return the column as times, once for each format that fits all of it."""
    cells = pd.Series(column.cells.astype(object)).mask(column.marked_gaps() | (column.cells == ""))
    picked, formats = sample(column.cells), ["ISO8601"]
    if re.match(r"\d{4}(年|-?[qQ])", picked[0]):  # Quarters sort like months.
        cells = cells.str.replace(r"\D+", "-", regex=True).str.rstrip("-")
    elif not re.match(r"\d{4}", picked[0]):
        with warnings.catch_warnings(action="ignore"):  # It warns when a date fits only one order of day and month.
            guesses = {guess_datetime_format(cell, dayfirst) for cell in picked[::20] for dayfirst in (False, True)}
        short = [form for form in _SHORT_FORMATS if pd.notna(pd.to_datetime(picked[0], format=form, errors="coerce"))]
        formats = sorted(filter(None, guesses.union(short)))
    readings = (pd.to_datetime(cells, format=form, errors="coerce", utc=True) for form in formats)
    return [times for times in readings if times.count() == cells.count()]
