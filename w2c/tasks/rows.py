"""The rows of delimited text, workbooks and Parquet files, with every cell as it was saved."""

import csv
import warnings
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from w2c.runs.errors import UserError
from w2c.tasks.files import MAX_BYTES

SEARCHED_ROWS = 200  # A header may stand below titles and notes, but not further down than this.


def split_lines(
    lines: Iterable[str], delimiter: str, above: int = 0, **dialect: Any
) -> Iterator[tuple[int, list[str]]]:
    """Yield the line on which each row starts, and its cells. The file has `above` lines before these.

    `dialect` is passed to `csv.reader`. If it is strict, a misplaced quotation mark raises `csv.Error(line, cause)`.
    """
    csv.field_size_limit(MAX_BYTES)
    reader, start = csv.reader((line + "\n" for line in lines), delimiter=delimiter, **dialect), above + 1
    try:
        for cells in reader:
            yield start, cells
            start = above + reader.line_num + 1
    except csv.Error as error:
        raise csv.Error(start, error) from None


@contextmanager
def open_binary(path: Path, kind: str) -> Iterator[Any]:
    """Yield a `ParquetFile`, or the sheets of an xlsx workbook by title. Damage that shows later is refused too."""
    try:
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):  # They are about a workbook's styles.
            if kind == "Parquet":
                import pyarrow.parquet

                yield pyarrow.parquet.ParquetFile(file)
                return
            import openpyxl

            if sum(entry.file_size for entry in zipfile.ZipFile(file).infolist()) > MAX_BYTES:
                raise UserError(f"{path} unpacks to more than {MAX_BYTES >> 20:,} MB, which is the limit.")
            sheets = openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False).worksheets
            for sheet in sheets:
                sheet.reset_dimensions()  # Many writers declare a wrong size.
            yield {sheet.title: sheet for sheet in sheets}
    except UserError:
        raise
    except Exception as error:  # Damage shows in any of the libraries' layers: zip, XML, compression.
        raise UserError(f"{path} is damaged, or is no {kind} file ({error}). Save it again, or as CSV.") from None
