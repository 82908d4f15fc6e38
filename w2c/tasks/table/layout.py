"""From the rows of a file to the table in them: without units, comments, totals and footnotes."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from w2c.runs.errors import UserError
from w2c.tasks.table.cells import MISSING, Cells, Column, Rows, check_size, name_key, share
from w2c.tasks.table.dates import looks_like_date
from w2c.tasks.table.header import find_header, is_value
from w2c.tasks.table.numbers import is_numeric, rough_numbers

_FOOTER_ROWS = 20
_NOTED_ROWS = 10
_UNIT_ROWS = 3  # Loggers write one for units, and may add others, as for the kind of sampling.
_COMMENT = re.compile(r"(?!#(N/A|[A-Z/0]+[!?]|#+)$)(#|%|//)\s*(?P<rest>.*)", re.DOTALL)  # No spreadsheet error.
_TOTAL = "(?:totals?|totale|totaal|sum|summe|suma|somme|gesamt|итого|合计)"
_SUBTOTAL = "(?:grand|sub|sous)[ -]?totals?|zwischensumme|小计"
_OF_A_GROUP = rf".+ (?:{_SUBTOTAL}|{_TOTAL})|(?:{_SUBTOTAL}|{_TOTAL}):? .+"
_SPREAD = ("min", "max", "minimum", "maximum", "sd", "std", "stdev", "std dev", "standard deviation", "variance")
_STATISTIC = "|".join(("average", "avg", "mean", "median", "count", *_SPREAD))
_SUMMARY = re.compile(rf"(?:(?P<sure>{_SUBTOTAL})|(?P<group>{_OF_A_GROUP})|{_TOTAL}|{_STATISTIC}):?")


def lay_out(rows: Rows, wanted: Sequence[str], source: str, delimiter: str | None) -> Cells:
    """The table whose header has the `wanted` names. `delimiter` is None for a spreadsheet."""
    unit, rows = "line" if delimiter else "row", rows.filled()
    names, start = find_header(rows, wanted, delimiter)
    if not names:
        raise UserError(f"{source} is empty.")
    check_size(source, len(rows.cells) - start, len(names))
    notes = []
    if any(name.isdecimal() for name in wanted) and start < len(rows.cells):
        notes.append(f"The data starts at {unit} {rows.positions[start]}, and its first column is named {names[0]!r}.")
    rows = rows.take(slice(start, None))
    footer = ("below the data", _footer)  # Remarks may stand below the totals, or above them.
    steps = (("a comment", _comments), ("below the header", _units), footer, ("a total", _totals), footer)
    for kind, find in (("a remark", _remarks_among_words),) if _is_all_words(rows.cells) else steps:
        if len(rows.cells) > 1 and len(skipped := find(rows.cells)):
            for row in skipped[:_NOTED_ROWS]:
                notes.append(f"Skipped {unit} {rows.positions[row]}, {kind}: {' '.join(rows.cells[row]).strip()!r:.60}")
            notes += [f"Skipped {len(skipped) - _NOTED_ROWS:,} more such {unit}s."] * (len(skipped) > _NOTED_ROWS)
            rows = rows.take(np.delete(np.arange(len(rows.cells)), skipped))
    names[0] = re.sub(r"^#\s*(?=\w+$)", "", names[0])  # numpy writes its header as a comment.
    columns = [Column(*parts) for parts in zip(names, rows.cells.T, rows.stored.T, strict=False)]
    table = Cells(source, columns, rows.positions, delimiter, tuple(notes))
    known = set(map(name_key, names))
    if delimiter and len(table) and all(known & {name_key(name), f"column {name}"} for name in wanted):
        _check_fields(rows, wanted, table)
    return table


def _is_all_words(cells: np.ndarray) -> bool:
    """Whether numbers and dates are so rare that their absence says nothing of a row."""
    body = cells[: _NOTED_ROWS * _FOOTER_ROWS]
    filled = np.count_nonzero(body != "", axis=1)
    full = body[filled >= min(2, filled.max(initial=0))]  # Not the remarks of one cell.
    return len(full) > _FOOTER_ROWS and all(share(is_value, column) < 0.5 for column in full.T)


def _remarks_among_words(cells: np.ndarray) -> list[int]:
    """Rows of one cell that starts with a comment mark and a space, or is a phrase at the end of a wider table."""
    alone = np.all(cells[:, 1:] == "", axis=1)
    marked = np.any([np.strings.startswith(cells[:, 0], mark) for mark in ("# ", "% ", "// ")], axis=0)
    closing = np.logical_and.accumulate((alone & (np.strings.find(cells[:, 0], " ") > 0))[::-1])[::-1]
    return np.flatnonzero(alone & (marked | (closing & ~alone.all()))).tolist()


def _comments(cells: np.ndarray) -> list[int]:
    """Rows that start with a comment mark, unless that is part of a label, such as #1 or #fff."""
    marked = np.any([np.strings.startswith(cells[:, 0], mark) for mark in "#%/"], axis=0)
    if marked.all() or not marked.any():
        return []
    others = cells[~marked, 0]
    labels = None if share(is_value, others) > 0.5 else set(others.tolist())
    matches = {row: match for row in np.flatnonzero(marked).tolist() if (match := _COMMENT.fullmatch(cells[row, 0]))}
    remarks = {row for row in matches if cells[row, 0].startswith("# ") or not any(map(is_value, cells[row, 1:]))}
    return [row for row, match in matches.items() if labels is None or match["rest"] in labels or row in remarks]


def _units(cells: np.ndarray) -> list[int]:
    """The first rows, if they have no value where the next has one. Instruments put settings in their other cells."""
    count = next((row for row in range(1, min(len(cells), _UNIT_ROWS + 1)) if any(map(is_value, cells[row]))), 0)
    above = [first for first, below in cells[[0, count]].T.tolist() if is_value(below)]
    worded = any(cell.lower() not in MISSING for cell in above) or not any(map(is_value, cells[0]))
    return list(range(count)) if worded and not any(map(is_value, above)) else []


def _totals(cells: np.ndarray) -> list[int]:
    """Rows labelled as a summary, unless the label may be that of a series or a category, such as "sum"."""
    labelled = [(column, kind) for column in cells.T if (kind := _summary_kinds(column)) is not None]
    if not labelled:
        return []
    closing = np.logical_and.accumulate(np.any([kind.notna() for _, kind in labelled], axis=0)[::-1])[::-1]
    totals = np.zeros(len(cells), dtype=bool)
    for column, kind in labelled:
        last = closing & ~kind.duplicated(keep=False) & (kind != "group")
        sums = _adds_up(cells, kind.notna()) | _adds_up(cells[::-1], kind.notna()[::-1])[::-1]
        summed = sums.groupby(kind).transform("mean") > 0.5
        out_of_place = (share(is_value, column) > 0.5) & ~kind.isin(_SPREAD)  # Among numbers, "max" may be a setting.
        totals |= (kind.notna() & ((kind == "sure") | last | summed | out_of_place)).to_numpy()
    return np.flatnonzero(totals).tolist()


def _summary_kinds(column: np.ndarray) -> pd.Series | None:
    """For each cell that reads like the label of a summary: "sure", "group" or its word. None if no cell does."""
    digits = "0123456789"  # Numbers and dates are set aside at once, since a column may have millions.
    phrases = (np.strings.lstrip(column, digits) == column) & (np.strings.find(column, " ") > 0)
    words = set(column[(np.strings.rstrip(column, digits) == column) | phrases].tolist())
    matches = {word: match for word in words if (match := _SUMMARY.fullmatch(name_key(word)))}
    kinds = {word: match.lastgroup or match[0].rstrip(":") for word, match in matches.items()}
    return pd.Series(column.tolist()).map(kinds) if kinds else None


def _adds_up(cells: np.ndarray, summaries: pd.Series) -> pd.Series:
    """Which rows hold, in some column, the sum of the rows since the last summary. A dated one is part of a series."""
    columns = {index: rough_numbers(column) for index, column in enumerate(cells.T) if is_numeric(column)}
    numbers = pd.DataFrame(columns, summaries.index, dtype=float)
    with_own = numbers.groupby(summaries.cumsum() - summaries).cumsum()
    undated = not any(map(looks_like_date, cells[summaries.argmax()]))
    return (numbers.ne(0) & np.isclose(2 * numbers, with_own)).any(axis=1) & undated


def _footer(cells: np.ndarray) -> list[int]:
    """The remarks without numbers at the end."""
    last = range(max(len(cells) - _FOOTER_ROWS, 1), len(cells))
    return list(range(max((row + 1 for row in last if any(map(is_value, cells[row]))), default=last.start), len(cells)))


def _check_fields(rows: Rows, wanted: Sequence[str], table: Cells) -> None:
    """Refuse a row whose fields may have slipped into other columns.

    A row may end early during the warm-up at the top, or if all that it leaves off is columns of remarks.
    """
    width, sizes = len(table.columns), rows.sizes
    named = [table.column(name, "") for name in wanted]
    last = max(index for index, column in enumerate(table.columns) if column in named or is_numeric(column.cells))
    whole = min(max(last + 1, int(np.bincount(sizes).argmax())), width)
    short = np.flatnonzero((sizes < whole) & np.maximum.accumulate(sizes >= whole)).tolist()
    short = [row for row in short if not is_value(rows.cells[row, last])]
    if table.delimiter == " ":  # An empty cell leaves no trace between spaces.
        short = np.flatnonzero(sizes < width).tolist()
    if wrong := short[:1] + np.flatnonzero((rows.cells[:, width:] != "").any(axis=1))[:1].tolist():
        line, size, mark = rows.positions[min(wrong)], sizes[min(wrong)], repr(table.delimiter)
        long = f"A value that contains {mark} needs quotes around it, and every column needs a name."
        empty = "Write nan in an empty cell." if table.delimiter == " " else f"An empty cell needs its {mark} too."
        count = f"{size} fields{' or more' if size == rows.cells.shape[1] else ''}, where the header has {width}"
        raise UserError(f"{table.source}, line {line}: {count}. {long if size > width else empty}")
    for row, field in np.argwhere(np.strings.find(rows.cells, "\n") >= 0).tolist():
        inner = [line.split(table.delimiter) for line in rows.cells[row, field].split("\n")[1:]]
        if any(len(fields) >= max(width, 2) and any(part[-1:].isdigit() for part in fields) for fields in inner):
            raise UserError(f"{table.source}, line {rows.positions[row]}: a quotation mark is not closed.")
