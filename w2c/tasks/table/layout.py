"""From the rows of a file to the table in them: past titles and units, and short of totals and footnotes."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import NamedTuple

import numpy as np

from w2c.runs.errors import UserError
from w2c.tasks.table.cells import MISSING, TEXT, Cells, Column, check_size, name_key
from w2c.tasks.table.dates import looks_like_date
from w2c.tasks.table.numbers import looks_like_number

HEADER_SEARCH_ROWS = 100
_FOOTER_SEARCH_ROWS = 20
_CHUNK_ROWS = 4096
_SUMMARY = re.compile(
    r"((grand|sub) ?)?(totals?|sum|average|avg|mean|median|count|totale|totaal|summe|suma|somme|gesamt|итого|合计):?"
)


class StoredNumber(str):
    """The text of a spreadsheet cell that holds a true number."""


class Row(NamedTuple):
    position: int
    cells: list[str]


def filled(rows: Iterable[Row]) -> Iterator[Row]:
    return (row for row in rows if "".join(row.cells).strip())


def names_all(row: Row, names: Sequence[str]) -> bool:
    return set(map(name_key, names)) <= set(map(name_key, row.cells))


def find_header(rows: Sequence[Row], wanted: Sequence[str]) -> int:
    """The row that has most of the wanted names; among equals the one with most words, and one that numbers follow."""
    keys = set(map(name_key, wanted))

    def merit(index: int) -> tuple[int, int, bool]:
        cells = [cell.strip() for cell in rows[index].cells]
        words = sum(cell.lower() not in MISSING and not _is_value(cell) for cell in cells)
        followed = any(_has_value(row) for row in rows[index + 1 : index + 2])
        return len(keys.intersection(map(name_key, cells))), words, followed

    return max(range(len(rows)), key=merit)


def lay_out(rows: Iterable[Row], wanted: Sequence[str], source: str, delimiter: str | None) -> Cells:
    """The table whose header has the `wanted` names. `delimiter` is None for a spreadsheet."""
    unit = "line" if delimiter else "row"
    rows = filled(rows)
    top = list(islice(rows, HEADER_SEARCH_ROWS))
    if not top:
        raise UserError(f"{source} is empty.")
    check_size(source, 0, max(len(row.cells) for row in top) if delimiter else 0)
    header, *below = top[find_header(top, wanted) :]
    names = [cell.strip() for cell in header.cells]
    while not names[-1]:
        names.pop()
    check_size(source, 0, len(names))

    notes: list[str] = []
    if len(below) > 1 and not _has_value(below[0]) and _has_value(below[1]):
        notes.append(f"Skipped {unit} {below.pop(0).position}, below the header: it has no numbers.")
    body = _without_footer(chain(below, rows), unit, notes)
    if delimiter and names_all(header, wanted):
        body = _aligned(body, len(names), source, delimiter)

    text = [np.empty((0, len(names)), dtype=TEXT)]
    stored = [np.empty((0, len(names)), dtype=bool)]
    positions: list[int] = []
    blanks = [""] * len(names)
    while chunk := list(islice(body, _CHUNK_ROWS)):
        positions += [row.position for row in chunk]
        check_size(source, len(positions), len(names))
        grid = [row.cells if len(row.cells) == len(names) else (row.cells + blanks)[: len(names)] for row in chunk]
        text.append(np.strings.strip(np.array(grid, dtype=TEXT)))
        if delimiter:
            stored.append(np.zeros(text[-1].shape, dtype=bool))
        else:
            stored.append(np.array([[isinstance(cell, StoredNumber) for cell in cells] for cells in grid]))
    columns = [Column(*parts) for parts in zip(names, np.concatenate(text).T, np.concatenate(stored).T, strict=True)]
    return Cells(source, columns, np.array(positions, dtype=np.int64), unit, delimiter, tuple(notes))


def _is_value(cell: str) -> bool:
    return looks_like_number(cell) or looks_like_date(cell)


def _has_value(row: Row) -> bool:
    return any(_is_value(cell.strip()) for cell in row.cells)


def _without_footer(rows: Iterator[Row], unit: str, notes: list[str]) -> Iterator[Row]:
    tail: list[Row] = []
    while chunk := list(islice(rows, _CHUNK_ROWS)):
        tail += chunk
        yield from tail[:-_FOOTER_SEARCH_ROWS]
        tail = tail[-_FOOTER_SEARCH_ROWS:]
    end = len(tail)
    while end > 1 and _is_footer(tail[end - 1], tail[: end - 1]):
        end -= 1
    notes += [
        f"Skipped {unit} {row.position}, below the data: {' '.join(row.cells).strip()!r:.60}" for row in tail[end:]
    ]
    yield from tail[:end]


def _is_footer(row: Row, above: Sequence[Row]) -> bool:
    """A remark without numbers, or a row labelled as a total when the rows above have no such label."""
    if not _has_value(row) or row.cells[0].startswith("# "):
        return True
    labels = {key for key in map(name_key, row.cells) if _SUMMARY.fullmatch(key)}
    return bool(labels) and all(labels.isdisjoint(map(name_key, other.cells)) for other in above)


def _aligned(rows: Iterator[Row], width: int, source: str, delimiter: str) -> Iterator[Row]:
    """Refuse rows whose fields may have slipped into other columns. Only warm-up rows, at the top, may end early."""
    seen_whole = False
    for row in rows:
        size = len(row.cells)
        if (size < width and seen_whole) or (size > width and "".join(row.cells[width:]).strip()):
            remedy = (
                f"A value that contains {delimiter!r} needs quotes around it, and every column needs a name."
                if size > width
                else f"An empty cell needs its {delimiter!r} too."
            )
            raise UserError(f"{source}, line {row.position}: {size} fields, where the header has {width}. {remedy}")
        seen_whole = seen_whole or size >= width
        yield row
