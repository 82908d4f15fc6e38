"""Date columns, which are read for one purpose: to see that the rows run from the oldest to the newest."""

import re
import warnings

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from w2c.runs.errors import UserError
from w2c.tasks.table.cells import MISSING, Cells, Column, name_key, sample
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
_DAYS = ("%d/%m/%y", "%m/%d/%y", "%d/%b/%y", "%b/%y", "%m/%Y", "%b/%Y")  # Those that pandas cannot guess.
_HOURS = ("", " %H:%M", " %H:%M:%S", " %I:%M %p")
_SHORT_FORMATS = [day.replace("/", separator) + hour for day in _DAYS for separator in "/.- " for hour in _HOURS]
_REMEDY = "Add task.time_order=oldest_first to take the rows as they stand, or newest_first to read from the bottom up"


def looks_like_date(text: str) -> bool:
    return bool(_DATE.fullmatch(text))


def _share(pattern: re.Pattern[str], column: Column) -> float:
    return sum(map(bool, map(pattern.fullmatch, picked := sample(column.cells)))) / max(len(picked), 1)


def is_clock(column: Column, order: np.ndarray, sequence: np.ndarray) -> bool:
    """Whether a column of numbers or times of day tells the time: it is named or formed so, and runs one way."""
    return any(bool(rise) != bool(fall) for rise, fall in _turns(_clock_times(column), order, sequence))


def check_direction(table: Cells, columns: list[Column], order: np.ndarray, sequence: np.ndarray) -> None:
    """Refuse a table whose dates do not run forwards within each sequence.

    `order` lists the rows sequence by sequence, and `sequence` numbers the sequence of each entry in it.
    01/02/2024 is read both ways, and passes if one of them runs forwards and neither runs backwards.
    """
    dated = {column: _turns(_dates(column), order, sequence) for column in columns if _share(_DATE, column) > 0.5}
    if all(turns and not any(map(any, turns)) for turns in dated.values()):  # No dates, or all the same.
        clocks = [column for column in columns if is_clock(column, order, sequence)]
        dated = {column: _turns(_clock_times(column), order, sequence) for column in clocks}
    readings = [(column, rise, fall) for column, turns in dated.items() for rise, fall in turns]
    falling = [(not rise, fall[0], column) for column, rise, fall in readings if fall]
    backwards, row, column = max(falling, key=lambda entry: entry[:2], default=(False, 0, None))
    if not backwards and any(rise and not fall for _, rise, fall in readings):
        return
    if column is not None:
        earlier = f"{column.cells[row]!r} is earlier than the row before"
        unordered = (
            f"{earlier}, so the rows are not in order of time. Sort them, or name their series: task.sequence=COLUMN"
        )
        cause = f"time runs backwards ({earlier})" if backwards else unordered
        raise UserError(f"{table.place(row, column)}: {cause}. {_REMEDY}.")
    for column in (column for column, turns in dated.items() if not turns):
        row = int(np.argmax([cell.lower() not in MISSING and not looks_like_date(cell) for cell in column.cells]))
        cause = f"cannot read {column.cells[row]!r:.60} and the other dates in one format"
        raise UserError(f"{table.place(row, column)}: {cause}, so it is not known which way time runs. {_REMEDY}.")


def _turns(readings: list[pd.Series], order: np.ndarray, sequence: np.ndarray) -> list[tuple[list[int], list[int]]]:
    """For each way to read a column as times: the first row later than the one before it, if any; the first earlier."""
    ranks = (times.rank().iloc[order].set_axis(pd.MultiIndex.from_arrays([sequence, order])) for times in readings)
    steps = (rank.dropna().groupby(level=0).diff().droplevel(0) for rank in ranks)
    return [(step.index[step > 0][:1].tolist(), step.index[step < 0][:1].tolist()) for step in steps]


def _clock_times(column: Column) -> list[pd.Series]:
    if _share(_TIME_OF_DAY, column) > 0.5:
        cells = pd.Series(column.cells.tolist()).str.replace(r"^(\d+:\d+)$", r"\1:00", regex=True)
        return [pd.to_timedelta(cells, errors="coerce")]
    named = _DATE_NAME.fullmatch(name_key(column.name)) and is_numeric(column.cells)
    return [pd.Series(rough_numbers(column.cells))] if named or _share(_COMPACT_DATE, column) == 1 else []


def _dates(column: Column) -> list[pd.Series]:
    """The column as times, once for each format that fits all of it."""
    cells = pd.Series([None if cell.lower() in MISSING else cell for cell in column.cells.tolist()])
    picked, formats = sample(column.cells), ["ISO8601"]
    if re.match(r"\d{4}(年|-?[qQ])", picked[0]):  # Quarters sort like months.
        cells = cells.str.replace(r"\D+", "-", regex=True).str.rstrip("-")
    elif not re.match(r"\d{4}", picked[0]):
        with warnings.catch_warnings(action="ignore"):  # It warns when a date fits only one order of day and month.
            formats = [
                guess_datetime_format(cell, dayfirst=first) or "" for cell in picked[::20] for first in (False, True)
            ]
        formats += [
            form for form in _SHORT_FORMATS if pd.notna(pd.to_datetime(picked[0], format=form, errors="coerce"))
        ]
    readings = (pd.to_datetime(cells, format=form, errors="coerce", utc=True) for form in sorted(set(formats) - {""}))
    return [times for times in readings if times.count() == cells.count()]
