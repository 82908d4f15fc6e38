"""Reading each kind of file into text cells. The kind is told by content, since extensions often lie."""

import warnings
import zipfile
from collections.abc import Sequence
from dataclasses import replace
from decimal import Decimal
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pandas as pd
import pyarrow.parquet

from w2c.runs.errors import UserError
from w2c.tasks.files import MAX_BYTES, check_file
from w2c.tasks.table.cells import TEXT, Cells, Column, Roles, Rows, check_size, name_key
from w2c.tasks.table.delimited import read_delimited
from w2c.tasks.table.header import SEARCHED_ROWS, find_header
from w2c.tasks.table.layout import lay_out
from w2c.tasks.table.other_formats import refuse_other_formats

_KINDS = {b"PK\x03\x04": "xlsx", b"PAR1": "Parquet"}  # The keys are the first four bytes.


def read_cells(
    path: Path, wanted: Sequence[str], sheet: str | None, encoding: str | None = None, roles: Roles | None = None
) -> Cells:
    """Return the table in a text file, a workbook or a Parquet file.

    Args:
        path: The file.
        wanted: Names that the header should have. They tell it from titles, and its sheet from others.
        sheet: The sheet of a workbook; by default the one with the `wanted` columns.
        encoding: The encoding of a text file, if the user has named it.
        roles: What the `wanted` columns are for. By default all are inputs.
    """
    check_file(path)
    refuse_other_formats(path)
    roles = roles or Roles(wanted)
    with path.open("rb") as file:
        kind = _KINDS.get(file.read(4))
        if sheet is not None and kind != "xlsx":
            raise UserError(f"task.sheet is {sheet!r}, but {path} is not an xlsx workbook.")
        if kind is None:
            notes: list[str] = []
            rows, delimiter = read_delimited(path, wanted, encoding, notes)
            table = lay_out(rows, wanted, roles, str(path), delimiter)
            return replace(table, notes=(*notes, *table.notes), remarks=tuple(notes[:1]))
        try:
            with warnings.catch_warnings(action="ignore"):  # They are about a workbook's styles.
                return _read_workbook(file, wanted, roles, sheet) if kind == "xlsx" else _read_parquet(file)
        except UserError:
            raise
        except Exception as error:  # Damage shows in any of the libraries' layers: zip, XML, compression.
            raise UserError(f"{path} is damaged, or is no {kind} file ({error}). Save it again, or as CSV.") from None


def _read_workbook(file: BinaryIO, wanted: Sequence[str], roles: Roles, sheet: str | None) -> Cells:
    """Return the table on the named sheet, or else on the one that has the `wanted` columns."""
    if sum(entry.file_size for entry in zipfile.ZipFile(file).infolist()) > MAX_BYTES:
        raise UserError(f"{file.name} unpacks to more than {MAX_BYTES >> 20:,} MB, which is the limit.")
    book: Any = pd.ExcelFile(file, engine="openpyxl").book
    titles = [page.title for page in book.worksheets]
    chosen = titles if sheet is None else [title for title in titles if name_key(title) == name_key(sheet)][:1]
    if not chosen:
        raise UserError(f"{file.name} has no sheet {sheet!r}. Its sheets are {', '.join(map(repr, titles))}.")
    tops = {title: _sheet_rows(book[title], file.name, SEARCHED_ROWS).filled() for title in chosen}
    names = {title: set(map(name_key, find_header(top, wanted, None)[0])) for title, top in tops.items()}
    if len(fitting := [title for title in chosen if names[title].issuperset(map(name_key, wanted))]) > 1:
        listed = ", ".join(map(repr, fitting))
        raise UserError(f"{file.name} has these columns on several sheets: {listed}. Choose one with task.sheet=NAME.")
    # If no sheet has the columns, the message will list those of the fullest one.
    title = max(fitting or chosen, key=lambda title: len(tops[title].cells))
    return lay_out(_sheet_rows(book[title], file.name), wanted, roles, f"{file.name}, sheet {title!r}", None)


def _sheet_rows(page: Any, source: str, count: int | None = None) -> Rows:
    """Return a sheet's first `count` rows. `read_excel` would turn an error such as #DIV/0! into a gap, like #N/A."""
    page.reset_dimensions()  # Many writers declare a wrong size.
    rows = list(page.iter_rows(max_row=count, values_only=True))
    width = 1 + np.flatnonzero(pd.DataFrame(rows[:SEARCHED_ROWS]).count()).max(initial=0)
    check_size(source, len(rows), width)
    cells, stored = _as_text(pd.DataFrame([row[:width] for row in rows], dtype=object))
    return Rows(cells, stored, np.arange(len(rows)) + 1, np.full(len(rows), width))


def _read_parquet(file: BinaryIO) -> Cells:
    parquet = pyarrow.parquet.ParquetFile(file)
    check_size(file.name, parquet.metadata.num_rows, parquet.metadata.num_columns)
    frame = parquet.read().to_pandas(ignore_metadata=True, integer_object_nulls=True)
    names = [name.partition("__index_level_")[0].strip() for name in frame.columns]  # A saved row index has no name.
    texts = (_as_text(values) for _, values in frame.items())
    columns = [Column.of(name, *text) for name, text in zip(names, texts, strict=True)]
    return Cells(file.name, columns, np.arange(len(frame)) + 1)


def _as_text(values: pd.DataFrame | pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """Return typed values as text, and which of them the file stores as true numbers."""
    filled = np.where(values.notna(), values.astype(object), "")
    stored = np.vectorize(lambda value: isinstance(value, float | Decimal), otypes=[bool])(filled)
    cells = np.asarray(np.frompyfunc(str, 1, 1)(filled), dtype=TEXT)
    cells[stored] = [cell.removesuffix(".0") for cell in cells[stored].tolist()]  # The year 2020.0 can name a column.
    return cells, stored
