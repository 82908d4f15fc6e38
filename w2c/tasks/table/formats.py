"""Reading each kind of file into text cells. The kind is told by content, since extensions often lie."""

import re
import warnings
import zipfile
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from w2c.runs.errors import UserError
from w2c.tasks.files import MAX_BYTES, check_file
from w2c.tasks.table.cells import TEXT, Cells, Column, Rows, check_size, name_key
from w2c.tasks.table.delimited import read_delimited
from w2c.tasks.table.header import SEARCHED_ROWS, find_header
from w2c.tasks.table.layout import lay_out


def read_cells(path: Path, wanted: Sequence[str], sheet: str | None, encoding: str | None = None) -> Cells:
    """`wanted` are names that the header should have; they tell it from titles, and its sheet from others."""
    check_file(path)
    with path.open("rb") as file:
        start = file.read(4)
    if start == b"\xd0\xcf\x11\xe0":
        raise UserError(f"{path} is an old .xls workbook, or one with a password. Save it as plain xlsx or as CSV.")
    if sheet is not None and start != b"PK\x03\x04":
        raise UserError(f"task.sheet is {sheet!r}, but {path} is not an xlsx workbook.")
    if start == b"PAR1":
        return _read_parquet(path)
    if start == b"PK\x03\x04":
        rows, title = _read_workbook(path, wanted, sheet)
        return lay_out(rows, wanted, f"{path}, sheet {title!r}", None)
    rows, delimiter = read_delimited(path, wanted, encoding)
    return lay_out(rows, wanted, str(path), delimiter)


def _read_workbook(path: Path, wanted: Sequence[str], sheet: str | None) -> tuple[Rows, str]:
    try:
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):  # They are about styles.
            if sum(entry.file_size for entry in zipfile.ZipFile(file).infolist()) > MAX_BYTES:
                raise UserError(f"{path} unpacks to more than {MAX_BYTES >> 20:,} MB, which is the limit.")
            with closing(pd.ExcelFile(file, engine="openpyxl")) as workbook:
                pages = {page.title: page for page in workbook.book.worksheets}  # type: ignore[union-attr]
                title = _choose_sheet(pages, wanted, sheet, path)
                return _sheet_rows(pages[title], path), title
    except UserError:
        raise
    except Exception as error:  # A damaged workbook fails in any of the zip, XML and spreadsheet layers.
        raise UserError(f"{path} is not an xlsx workbook, or is damaged ({error}). Save it as xlsx or CSV.") from None


def _choose_sheet(pages: dict[str, Any], wanted: Sequence[str], sheet: str | None, path: Path) -> str:
    if sheet is not None:
        if not (named := [title for title in pages if name_key(title) == name_key(sheet)]):
            raise UserError(f"{path} has no sheet {sheet!r}. Its sheets are {', '.join(map(repr, pages))}.")
        return named[0]
    tops = {title: _sheet_rows(page, path, SEARCHED_ROWS).filled() for title, page in pages.items()}
    names = {title: set(map(name_key, find_header(top, wanted, None)[0])) for title, top in tops.items()}
    if len(fitting := [title for title in pages if names[title].issuperset(map(name_key, wanted))]) > 1:
        titles = ", ".join(map(repr, fitting))
        raise UserError(f"{path} has these columns on several sheets: {titles}. Choose one with task.sheet=NAME.")
    # If no sheet has the columns, the message will list those of the fullest one.
    return fitting[0] if fitting else max(tops, key=lambda title: len(tops[title].cells))


def _sheet_rows(page: Any, path: Path, count: int | None = None) -> Rows:
    """Not by `read_excel`, which makes one gap of #N/A, which is a gap, and of #DIV/0!, which is a mistake."""
    page.reset_dimensions()  # Many writers declare a wrong size.
    rows = list(page.iter_rows(max_row=count, values_only=True))
    width = max(
        (index + 1 for row in rows[:SEARCHED_ROWS] for index, cell in enumerate(row) if cell is not None), default=1
    )
    check_size(path, len(rows), width)
    grid = pd.DataFrame([row[:width] for row in rows], dtype=object).map(_plain)
    stored = grid.map(lambda cell: not isinstance(cell, str)).to_numpy(dtype=bool)
    return Rows(grid.to_numpy(dtype=object).astype(TEXT), stored, np.arange(len(grid)) + 1, np.full(len(grid), width))


def _plain(cell: object) -> str | float:
    if isinstance(cell, int | float):
        return str(int(cell)) if abs(cell) < 1e15 and cell == int(cell) else float(cell)
    return "" if cell is None else str(cell)


def _read_parquet(path: Path) -> Cells:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        with path.open("rb") as file:
            parquet = pq.ParquetFile(file)
            check_size(path, parquet.metadata.num_rows, parquet.metadata.num_columns)
            frame = parquet.read().to_pandas(ignore_metadata=True, integer_object_nulls=True)
    except (pa.ArrowException, OSError) as error:
        raise UserError(f"{path} is a damaged Parquet file: {error}") from None
    columns = []
    for name, values in frame.items():
        cells = np.array(list(map(str, values.astype(object).where(values.notna(), ""))), dtype=TEXT)
        stored = (cells != "") & (pd.api.types.infer_dtype(values) in ("floating", "decimal"))
        columns.append(Column(re.sub(r"__index_level_.*", "", str(name)).strip(), np.strings.strip(cells), stored))
    return Cells(str(path), columns, np.arange(len(frame)) + 1)
