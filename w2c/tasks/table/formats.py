"""Reading each kind of file into text cells. The kind is told by content, since extensions often lie."""

import csv
import io
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from w2c.runs.errors import UserError
from w2c.tasks.files import check_file, read_text
from w2c.tasks.table.cells import TEXT, Cells, Column, check_size, name_key
from w2c.tasks.table.layout import HEADER_SEARCH_ROWS, Row, StoredNumber, filled, find_header, lay_out, names_all

MAX_BYTES = 1 << 30
_DELIMITERS = ",;\t|"
_SNIFFED_CHARACTERS = 1 << 20


def read_cells(path: Path, wanted: Sequence[str], sheet: str | None, encoding: str | None) -> Cells:
    """`wanted` are names that the header should have; they tell it from titles, and its sheet from others."""
    check_file(path, MAX_BYTES)
    with path.open("rb") as file:
        start = file.read(4)
    if start == b"PK\x03\x04":
        return _read_workbook(path, wanted, sheet)
    if start == b"\xd0\xcf\x11\xe0":
        raise UserError(f"{path} is an old .xls workbook, or one with a password. Save it as plain xlsx or as CSV.")
    if sheet is not None:
        raise UserError(f"task.sheet is {sheet!r}, but {path} is not an xlsx workbook.")
    if start == b"PAR1":
        return _read_parquet(path)
    text = read_text(path, MAX_BYTES, encoding)
    delimiter = max(_DELIMITERS, key=lambda option: _merit(text[:_SNIFFED_CHARACTERS], option, wanted, path))
    return lay_out(_delimited_rows(text, delimiter, path), wanted, str(path), delimiter)


def _delimited_rows(text: str, delimiter: str, path: Path) -> Iterator[Row]:
    # StringIO would hold four bytes for each character.
    lines = io.TextIOWrapper(io.BytesIO(text.encode("utf-8")), encoding="utf-8", newline="")
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    line = 1
    try:
        for cells in reader:
            if reader.line_num > line and _swallows_rows(cells, delimiter):
                raise csv.Error("it takes in the rows below")
            yield Row(line, cells)
            line = reader.line_num + 1
    except csv.Error as error:
        raise UserError(f"{path}, line {line}: a quotation mark is not closed, or a cell is huge ({error}).") from None


def _swallows_rows(cells: Sequence[str], delimiter: str) -> bool:
    """Whether a line inside a quoted cell has as many fields as a row, and a number among them."""
    inner = [line.split(delimiter) for cell in cells for line in cell.split("\n")[1:]]
    return any(len(fields) >= max(len(cells), 2) and any(part[-1:].isdigit() for part in fields) for fields in inner)


def _merit(text: str, delimiter: str, wanted: Sequence[str], path: Path) -> tuple[bool, int, float, int]:
    """How well a delimiter splits the top of the file: into the wanted names, and into rows as wide as the header."""
    rows: list[Row] = []
    with suppress(UserError):
        rows.extend(islice(filled(_delimited_rows(text, delimiter, path)), HEADER_SEARCH_ROWS))
    if not rows:
        return False, 0, 0.0, 0
    header, *body = rows[find_header(rows, wanted) :]
    width = len(header.cells)
    found = len(set(map(name_key, wanted)) & set(map(name_key, header.cells)))
    return width > 1, found, sum(len(row.cells) == width for row in body) / max(len(body), 1), width


def _read_workbook(path: Path, wanted: Sequence[str], sheet: str | None) -> Cells:
    import openpyxl

    try:
        with zipfile.ZipFile(path) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > MAX_BYTES:
                raise UserError(f"{path} unpacks to more than {MAX_BYTES >> 20:,} MB, which is the limit.")
        with path.open("rb") as file, warnings.catch_warnings():
            warnings.simplefilter("ignore")  # They are about styles and extensions, which are not read.
            with closing(openpyxl.load_workbook(file, read_only=True, data_only=True)) as book:
                page = _choose_sheet(book.worksheets, wanted, sheet, path)
                return lay_out(_sheet_rows(page), wanted, f"{path}, sheet {page.title!r}", None)
    except UserError:
        raise
    except Exception as error:  # A damaged workbook fails in any of the zip, XML and spreadsheet layers.
        raise UserError(f"{path} is not an xlsx workbook, or is damaged ({error}). Save it as xlsx or CSV.") from None


def _choose_sheet(pages: Sequence[Any], wanted: Sequence[str], sheet: str | None, path: Path) -> Any:
    titles = ", ".join(repr(page.title) for page in pages)
    if sheet is not None:
        named = [page for page in pages if name_key(page.title) == name_key(sheet)]
        if not named:
            raise UserError(f"{path} has no sheet {sheet!r}. Its sheets are {titles}.")
        return named[0]
    tops = [list(islice(filled(_sheet_rows(page)), HEADER_SEARCH_ROWS)) for page in pages]
    fitting = [page for page, top in zip(pages, tops, strict=True) if any(names_all(row, wanted) for row in top)]
    if len(fitting) > 1:
        titles = ", ".join(repr(page.title) for page in fitting)
        raise UserError(f"{path} has these columns on several sheets: {titles}. Choose one with task.sheet=NAME.")
    # If no sheet has the columns, the message will list those of the fullest one.
    return fitting[0] if fitting else pages[max(range(len(pages)), key=lambda index: len(tops[index]))]


def _sheet_rows(page: Any) -> Iterator[Row]:
    page.reset_dimensions()  # Many writers declare a wrong size.
    for position, values in enumerate(page.iter_rows(values_only=True), start=1):
        yield Row(position, [_cell_text(value) for value in values])


def _cell_text(value: object) -> str:
    if isinstance(value, int | float):
        return StoredNumber(int(value) if abs(value) < 1e15 and value == int(value) else float(value))
    return "" if value is None else str(value)


def _read_parquet(path: Path) -> Cells:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        with path.open("rb") as file:
            parquet = pq.ParquetFile(file)
            check_size(path, parquet.metadata.num_rows, parquet.metadata.num_columns)
            table = parquet.read()
    except (pa.ArrowException, OSError) as error:
        raise UserError(f"{path} is a damaged Parquet file: {error}") from None
    columns = []
    for name, values in zip(table.column_names, table.columns, strict=True):
        if pa.types.is_floating(values.type):
            values = values.cast(pa.float64())
        kinds = (pa.types.is_floating, pa.types.is_integer, pa.types.is_decimal)
        stored = np.full(len(values), any(is_kind(values.type) for is_kind in kinds))
        try:
            cells = values.cast(pa.large_string()).fill_null("").to_numpy().astype(TEXT)
        except pa.ArrowException:
            cells = np.full(len(values), str(values.type), dtype=TEXT)  # Lists and the like count as text.
        unnamed = name.startswith("__index_level_")  # A row index that pandas saved.
        columns.append(Column("" if unnamed else name.strip(), np.strings.strip(cells), stored))
    return Cells(str(path), columns, np.arange(1, table.num_rows + 1), "row")
