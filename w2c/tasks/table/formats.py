"""Reading each kind of file into text cells."""

from collections.abc import Mapping
from decimal import Decimal
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from w2c.runs.errors import UserError
from w2c.tasks.files import check_file
from w2c.tasks.rows import SEARCHED_ROWS, open_binary
from w2c.tasks.table.cells import TEXT, Cells, Column, Roles, Rows, check_size, name_key
from w2c.tasks.table.delimited import read_delimited
from w2c.tasks.table.header import find_header
from w2c.tasks.table.layout import lay_out


def read_cells(path: Path, roles: Roles, sheet: str | None = None, encoding: str | None = None) -> Cells:
    """Return the table in a text file, a workbook or a Parquet file, whose header has the names in `roles`."""
    kind = check_file(path, readable=("text", "xlsx", "Parquet"))
    if sheet is not None and kind != "xlsx":
        raise UserError(f"task.sheet is {sheet!r}, but {path} is not an xlsx workbook.")
    if kind != "text":
        with open_binary(path, kind) as opened:
            return _read_workbook(str(path), opened, roles, sheet) if kind == "xlsx" else _read_parquet(path, opened)
    sentences: list[str] = []
    rows, delimiter = read_delimited(path, roles.wanted, encoding, sentences)
    table = lay_out(rows, roles, str(path), delimiter)
    table.notes.update(zip(sentences, ("remark", "printed"), strict=False))
    return table


def _read_workbook(source: str, sheets: Mapping[str, Any], roles: Roles, sheet: str | None) -> Cells:
    """Return the table on the named sheet, or else on the one that has the wanted columns."""
    chosen = list(sheets) if sheet is None else [title for title in sheets if name_key(title) == name_key(sheet)][:1]
    if not chosen:
        raise UserError(f"{source} has no sheet {sheet!r}. Its sheets are {', '.join(map(repr, sheets))}.")
    tops = {title: _sheet_rows(sheets[title], source, SEARCHED_ROWS).filled() for title in chosen}
    names = {title: set(map(name_key, find_header(top, roles.wanted, None)[0])) for title, top in tops.items()}
    if len(fitting := [title for title in chosen if names[title].issuperset(map(name_key, roles.wanted))]) > 1:
        listed = ", ".join(map(repr, fitting))
        raise UserError(f"{source} has these columns on several sheets: {listed}. Choose one with task.sheet=NAME.")
    # If no sheet has the columns, the message will list those of the fullest one.
    title = max(fitting or chosen, key=lambda title: len(tops[title].cells))
    return lay_out(_sheet_rows(sheets[title], source), roles, f"{source}, sheet {title!r}", None)


def _sheet_rows(page: Any, source: str, count: int | None = None) -> Rows:
    """Return a sheet's first `count` rows. `read_excel` would turn an error such as #DIV/0! into a gap, like #N/A."""
    rows = list(page.iter_rows(max_row=count, values_only=True))
    width = 1 + np.flatnonzero(pd.DataFrame(rows[:SEARCHED_ROWS]).count()).max(initial=0)
    check_size(source, len(rows), width)
    cells, stored = _as_text(pd.DataFrame([row[:width] for row in rows], dtype=object))
    return Rows(cells, stored, np.arange(len(rows)) + 1, np.full(len(rows), width))


def _read_parquet(path: Path, parquet: Any) -> Cells:
    check_size(path, parquet.metadata.num_rows, parquet.metadata.num_columns)
    frame = parquet.read().to_pandas(ignore_metadata=True, integer_object_nulls=True)
    names = [name.partition("__index_level_")[0].strip() for name in frame.columns]  # A saved row index has no name.
    texts = (_as_text(values) for _, values in frame.items())
    columns = [Column.of(name, *text) for name, text in zip(names, texts, strict=True)]
    return Cells(str(path), columns, np.arange(len(frame)) + 1)


def _as_text(values: pd.DataFrame | pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """Return typed values as text, and which of them the file stores as true numbers."""
    filled = np.where(values.notna(), values.astype(object), "")
    stored = np.vectorize(lambda value: isinstance(value, float | Decimal), otypes=[bool])(filled)
    cells = np.asarray(np.frompyfunc(str, 1, 1)(filled), dtype=TEXT)
    cells[stored] = [cell.removesuffix(".0") for cell in cells[stored].tolist()]  # The year 2020.0 can name a column.
    return cells, stored
