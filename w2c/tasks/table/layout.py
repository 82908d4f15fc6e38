"""Finding the table in the rows of a file, by skipping units, comments, totals and footnotes."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from w2c.runs.errors import UserError
from w2c.tasks.table.cells import MISSING, SPREADSHEET_ERROR, Cells, Column, Roles, Rows, check_size, name_key, share
from w2c.tasks.table.dates import looks_like_date
from w2c.tasks.table.header import find_header, is_value
from w2c.tasks.table.numbers import is_numeric, rough_numbers
from w2c.tasks.table.words import holds_words

_FOOTER_ROWS = 20  # Footnotes are looked for in this many rows at the end.
_NOTED_ROWS = 10  # The most skipped rows that the notes name one by one.
_UNIT_ROWS = 3  # Loggers write one for units, and may add others, as for the kind of sampling.
_COMMENT = re.compile(rf"(?!(?:{SPREADSHEET_ERROR.pattern})$)(#|%|//)\s*(?P<rest>.*)", re.DOTALL)
_TOTAL = "(?:totals?|totale|totaal|sum|summe|suma|somme|gesamt|итого|合计)"
_SUBTOTAL = "(?:grand|sub|sous)[ -]?totals?|zwischensumme|小计"
_OF_A_GROUP = rf".+ (?:{_SUBTOTAL}|{_TOTAL})|(?:{_SUBTOTAL}|{_TOTAL}):? .+"
_SPREAD = ("min", "max", "minimum", "maximum", "sd", "std", "stdev", "std dev", "standard deviation", "variance")
_STATISTIC = "|".join(("average", "avg", "mean", "median", "count", *_SPREAD))
_SUMMARY = re.compile(rf"(?:{_SUBTOTAL}|(?P<group>{_OF_A_GROUP})|{_TOTAL}|{_STATISTIC}):?")


class _Body(NamedTuple):
    """The rows below the header that have not been skipped so far."""

    cells: np.ndarray  # [row, field]
    data: np.ndarray  # [row]: its words make it a row of data, whatever else it looks like
    starts_with_word: bool  # The first column is an input or a target of words.


def lay_out(found: Rows, roles: Roles, source: str, delimiter: str | None) -> Cells:
    """Return the table whose header has the names in `roles`. `delimiter` is None for a spreadsheet."""
    unit, rows, wanted = "line" if delimiter else "row", found.filled(), roles.wanted
    names, start = find_header(rows, wanted, delimiter)
    if not names:
        raise UserError(f"{source} is empty.")
    check_size(source, len(rows.cells) - start, len(names))
    notes = []
    if any(name.isdecimal() for name in wanted) and start < len(rows.cells):
        notes.append(f"The data starts at {unit} {rows.positions[start]}, and its first column is named {names[0]!r}.")
    has_header = start > 0 and rows.cells[start - 1, : len(names)].tolist() == names
    count = start - has_header
    rows = rows.take(slice(start, None))

    def skip(skipped: Sequence[int], kind: str) -> Rows:
        nonlocal count
        count += len(skipped)
        for row in skipped[:_NOTED_ROWS]:
            notes.append(f"Skipped {unit} {rows.positions[row]}, {kind}: {' '.join(rows.cells[row]).strip()!r:.60}")
        if len(skipped) > _NOTED_ROWS:
            notes.append(f"Skipped {len(skipped) - _NOTED_ROWS:,} more such {unit}s.")
        return rows.take(np.delete(np.arange(len(rows.cells)), skipped)) if skipped else rows

    rows = skip(_repeated_headers(rows, names, f"{source}, {unit}"), "the header again")
    data, starts_with_word = _rows_of_words(rows.cells, names, roles)
    if (blank := np.all(rows.cells == "", axis=1) & ~data).any():
        rows, data = rows.take(~blank), data[~blank]
    footer = ("below the data", _footer)  # Remarks may stand below the totals, or above them.
    for kind, find in (("a comment", _comments), ("below the header", _units), footer, ("a total", _totals), footer):
        if len(rows.cells) > 1 and (skipped := find(_Body(rows.cells, data, starts_with_word))):
            rows, data = skip(skipped, kind), np.delete(data, skipped)
    names[0] = re.sub(r"^#\s*(?=\w+$)", "", names[0])  # numpy writes its header as a comment.
    kept = np.searchsorted(found.positions, rows.positions)
    columns = [Column.of(name, found.cells[kept, field], rows.stored[:, field]) for field, name in enumerate(names)]
    table = Cells(source, columns, rows.positions, delimiter, dict.fromkeys(notes, "printed"), count)
    known = set(map(name_key, names))
    if delimiter and len(table) and all(known & {name_key(name), f"column {name}"} for name in wanted):
        _check_fields(rows, wanted, table)
    return table


def _repeated_headers(rows: Rows, names: list[str], place: str) -> list[int]:
    """Return the rows that repeat the header, as in joined files, unless each name is also a word of its column."""
    cells, keys = rows.cells[:, : len(names)], list(map(name_key, names))
    first = np.isin(cells[:, 0].astype(object), [*names, *keys, names[0].upper(), names[0].title()])
    spelt = {row: list(map(name_key, cells[row].tolist())) for row in np.flatnonzero(first).tolist()}
    repeats = [row for row, own in spelt.items() if sorted(own) == sorted(keys)]
    if not repeats or (len(names) == 1 and holds_words(cells[:, 0])):
        return []
    others = [set(column.tolist()) for column in np.delete(cells, repeats, axis=0).T]
    repeats = [row for row in repeats if not all(map(set.__contains__, others, cells[row].tolist()))]
    if swapped := [row for row in repeats if spelt[row] != keys]:
        cause = "the header is repeated with its columns in another order. Put them in one order"
        raise UserError(f"{place} {rows.positions[swapped[0]]}: {cause}.")
    return repeats


def _rows_of_words(cells: np.ndarray, names: list[str], roles: Roles) -> tuple[np.ndarray, bool]:
    """Return which rows can be data of a table with words, and whether the first column is read as words.

    Such a row is never taken for a comment, a total or a remark, since #, subtotal and None are words like any other.
    """

    def fields(given: Sequence[str]) -> set[int]:
        keys = {key for name in given for key in (name_key(name), f"column {name}")}
        return {field for field, name in enumerate(names) if name_key(name) in keys}

    several = np.count_nonzero(cells != "", axis=1) >= min(2, len(names))
    body = (cells if several.all() else cells[several]).T[: len(names)]
    numeric = {field for field, column in enumerate(body) if is_numeric(column)}
    targets, labels = fields(roles.targets), fields(roles.sequence)
    inputs = numeric - targets - labels if roles.inputs is None else fields(roles.inputs)
    words = {field for field in inputs | targets if field in fields(roles.words) or holds_words(body[field])}
    if not words:
        return np.zeros(len(cells), dtype=bool), False
    complete, familiar, answered = (np.full(len(cells), value) for value in (True, True, False))
    for field in inputs | targets | labels:
        codes, distinct = pd.factorize(cells[:, field].astype(object))
        filled, recurs = cells[:, field] != "", np.bincount(codes)[codes] > 1
        if field in numeric - words - labels:
            complete &= np.array([cell.lower() in MISSING or is_value(cell) for cell in distinct], dtype=bool)[codes]
        if field in targets:
            answered |= filled
        else:  # A word that looks empty, such as a space, recurs in rows of data.
            complete &= filled | (field in words and np.sum(~filled & several) > 1)
            familiar &= recurs | (field not in words | labels)
        if field == 0:
            marked = np.any([np.strings.startswith(cells[:, 0], mark) for mark in ("# ", "% ", "// ")], axis=0)
            complete &= recurs | ~marked
    data = complete & (answered | familiar)
    if not numeric:  # Without numbers in the table, their absence says nothing of a row.
        data |= several & ~np.strings.startswith(cells[:, 0], "# ")
    if not labels and words == inputs | targets and np.sum(spaces := np.all(cells == "", axis=1)) > 1:
        data |= spaces  # Every word of these rows is a space.
    return data, 0 in words


def _comments(body: _Body) -> list[int]:
    """Return the rows that start with a comment mark, unless that is a word, or part of a label such as #fff."""
    cells = body.cells
    marked = np.any([np.strings.startswith(cells[:, 0], mark) for mark in "#%/"], axis=0)
    is_word = body.data & (body.starts_with_word or np.strings.str_len(cells[:, 0]) == 1)
    if marked.all() or not (marked := marked & ~is_word).any():
        return []
    others = cells[~marked, 0]
    labels = None if share(is_value, others) > 0.5 else set(others.tolist())
    matches = {row: match for row in np.flatnonzero(marked).tolist() if (match := _COMMENT.fullmatch(cells[row, 0]))}
    remarks = {row for row in matches if cells[row, 0].startswith("# ") or not any(map(is_value, cells[row, 1:]))}
    remarks = {row for row in remarks if not body.data[row]}
    return [row for row, match in matches.items() if labels is None or match["rest"] in labels or row in remarks]


def _units(body: _Body) -> list[int]:
    """Return the first rows, if they have no value where the next has one. Instruments put units and settings there."""
    cells = body.cells
    count = next((row for row in range(1, min(len(cells), _UNIT_ROWS + 1)) if any(map(is_value, cells[row]))), 0)
    above = [first for first, below in cells[[0, count]].T.tolist() if is_value(below)]
    worded = any(cell.lower() not in MISSING for cell in above) or not any(map(is_value, cells[0]))
    return [row for row in range(count) if not body.data[row]] if worded and not any(map(is_value, above)) else []


def _totals(body: _Body) -> list[int]:
    """Return the rows labelled as a summary, unless the label may be that of a series or a category, such as "sum"."""
    cells = body.cells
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
        # Among words, "total" may be a key that shows a sum. "North Total" is none if it occurs once and adds up.
        once = ~pd.Series(column.tolist()).duplicated(keep=False)
        proven = sums & once & (kind == "group")
        totals |= (kind.notna() & (last | summed | out_of_place) & (~body.data | proven)).to_numpy()
    return np.flatnonzero(totals).tolist()


def _summary_kinds(column: np.ndarray) -> pd.Series | None:
    """Return "group" or the word of each cell that reads like the label of a summary, or None if no cell does."""
    # Numbers and dates are set aside at once, since a column may have millions.
    phrases = (column >= "A") & (np.strings.find(column, " ") > 0)
    words = set(column[(np.strings.rstrip(column, "0123456789") == column) | phrases].tolist())
    matches = {word: match for word in words if (match := _SUMMARY.fullmatch(name_key(word)))}
    kinds = {word: match.lastgroup or match[0].rstrip(":") for word, match in matches.items()}
    return pd.Series(column.tolist()).map(kinds) if kinds else None


def _adds_up(cells: np.ndarray, summaries: pd.Series) -> pd.Series:
    """Return which rows hold, in some column, the sum of the rows since the last summary. A dated row never counts."""
    columns = {index: rough_numbers(column) for index, column in enumerate(cells.T) if is_numeric(column)}
    numbers = pd.DataFrame(columns, summaries.index, dtype=float)
    with_own = numbers.groupby(summaries.cumsum() - summaries).cumsum()
    undated = not any(map(looks_like_date, cells[summaries.argmax()]))
    return (numbers.ne(0) & np.isclose(2 * numbers, with_own)).any(axis=1) & undated


def _footer(body: _Body) -> list[int]:
    """Return the remarks without numbers at the end."""
    last = range(max(len(body.cells) - _FOOTER_ROWS, 1), len(body.cells))
    ends = (row + 1 for row in last if body.data[row] or any(map(is_value, body.cells[row])))
    return list(range(max(ends, default=last.start), len(body.cells)))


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
        count = f"{size} fields, where the header has {width}"
        raise UserError(f"{table.source}, line {line}: {count}. {long if size > width else empty}")
    typed = [column.cells if column.unstripped is None else column.unstripped for column in table.columns]
    for row, cell in ((row, own[row]) for own in typed for row in np.flatnonzero(np.strings.find(own, "\n") >= 0)):
        first, *inner = (line.split(table.delimiter) for line in cell.split("\n"))
        swallowed = any(
            len(fields) >= max(width, 2) and any(part[-1:].isdigit() for part in fields) for fields in inner
        )
        # A quotation mark that is meant as a word runs on to the next one, over the fields between them.
        if swallowed or (not first[0] and len(first) + len(inner[-1]) == width + 1 > 2):
            raise UserError(f"{table.source}, line {rows.positions[row]}: a quotation mark is not closed.")
