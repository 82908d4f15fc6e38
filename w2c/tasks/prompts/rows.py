"""The rows of a prompts file, in any of its formats. Cells stay as typed: " Mary" and "Mary" are different tokens."""

import csv
import io
import itertools
import warnings
import zipfile
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO

from w2c.runs.errors import UserError
from w2c.tasks.files import MAX_BYTES, check_file, read_records, read_text

MAX_FILE_BYTES = 64 << 20
MAX_PROMPTS = 20_000

_DELIMITERS = ",;\t|"
_BINARY_FORMATS = {b"PK\x03\x04": "xlsx", b"PAR1": "Parquet"}  # They are told by their first four bytes.
_HEADER_ROWS = 200  # A header may stand below titles and notes, but not further down than this.

# A row's place in the file, for messages, and its cells with their columns' names, of which two may be the same.
Row = tuple[str, list[tuple[str, Any]]]


def column_key(name: object) -> str:
    """Return the form in which columns' names are compared: without regard to case, or to spaces for underscores."""
    return "_".join(str(name).lstrip("\ufeff").casefold().split())


def read_rows(path: Path, encoding: str | None, prompt_keys: Collection[str]) -> Iterator[Row]:
    """Yield the rows of a JSONL, JSON, CSV, TSV, xlsx or Parquet file.

    Args:
        path: The file.
        encoding: The encoding of a text file, if the user named one.
        prompt_keys: The `column_key`s that the column of prompts may have. They tell a header from a title.
    """
    check_file(path, MAX_FILE_BYTES)
    with path.open("rb") as file:
        if kind := _BINARY_FORMATS.get(file.read(4)):
            try:
                yield from _workbook_rows(file, prompt_keys) if kind == "xlsx" else _parquet_rows(file)
            except UserError:
                raise
            except Exception as error:  # Damage shows in any of the libraries' layers: zip, XML, compression.
                raise UserError(f"{path} is damaged, or is no {kind} file ({error}). Save it again.") from None
            return
    if path.suffix.lower() not in (".json", ".jsonl"):
        text = read_text(path, MAX_FILE_BYTES, encoding)
        if not text.lstrip().startswith(("{", "[")):
            yield from _delimited_rows(path, text, prompt_keys)
            return
    records = read_records(path, MAX_FILE_BYTES, encoding)
    for line, record in records:
        may_hold_rows = len(records) == 1 or isinstance(record.get("prompts"), list)
        if not may_hold_rows or (inner := _rows_within(path, record, prompt_keys)) is None:
            yield f"{path}, line {line}", list(record.items())
            continue
        for number, row in enumerate(inner, 1):
            if not isinstance(row, dict):
                raise UserError(f"{path}, prompt {number}: expected a JSON object in braces.")
            yield f"{path}, prompt {number}", list(row.items())


def _rows_within(path: Path, record: Mapping[str, Any], prompt_keys: Collection[str]) -> list[Any] | None:
    """Return the rows that one JSON object holds: as a list, column by column, or by id. None if it is itself a row."""
    lists = {name: rows for name, rows in record.items() if isinstance(rows, list) and dict in map(type, rows)}
    if "prompts" in lists:
        return lists["prompts"]
    prompts = [value for name, value in record.items() if column_key(name) in prompt_keys]
    if not prompts and len(lists) > 1:
        raise UserError(f"{path} has several lists of rows: {', '.join(lists)}. Save the one to use as its own file.")
    if not prompts and lists:
        return next(iter(lists.values()))
    if not prompts and all(isinstance(row, dict) for row in record.values()):
        return list(record.values())
    columns = {name: dict(enumerate(cells)) for name, cells in record.items() if isinstance(cells, list)}
    columns |= {name: cells for name, cells in record.items() if isinstance(cells, dict)}  # As pandas writes them.
    if not columns or str in map(type, prompts):
        return None
    first = next(iter(columns.values()))
    if any(cells.keys() != first.keys() for cells in columns.values()):
        sizes = ", ".join(f"{name} has {len(cells)}" for name, cells in columns.items())
        raise UserError(f"{path} holds columns that do not have the same rows: {sizes}.")
    return [{**record, **{name: cells[index] for name, cells in columns.items()}} for index in first]


def _parquet_rows(file: BinaryIO) -> Iterator[Row]:
    import pyarrow.parquet

    batches = pyarrow.parquet.ParquetFile(file).iter_batches(batch_size=1000)
    for number, row in enumerate(itertools.chain.from_iterable(batch.to_pylist() for batch in batches), 1):
        yield f"{file.name}, row {number}", list(row.items())


def _workbook_rows(file: BinaryIO, prompt_keys: Collection[str]) -> Iterator[Row]:
    import openpyxl

    if sum(entry.file_size for entry in zipfile.ZipFile(file).infolist()) > MAX_BYTES:
        raise UserError(f"{file.name} unpacks to more than {MAX_BYTES >> 20:,} MB, which is the limit.")
    with warnings.catch_warnings(action="ignore"):  # They are about the workbook's styles.
        sheets = openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets
    tables, starts = {}, []
    for sheet in sheets:
        sheet.reset_dimensions()  # Many writers declare a wrong size.
        rows = ((f"{file.name}, row {number}", cells) for number, cells in enumerate(sheet.values, 1))
        for _, cells in itertools.islice(rows, _HEADER_ROWS):
            if _is_header(cells, prompt_keys):
                tables[sheet.title] = _below_header(cells, rows, "")
                break
            starts.append(", ".join(str(cell) for cell in cells if cell is not None))
    if not tables:
        raise _no_header(file.name, "\n".join(starts), prompt_keys)
    if len(tables) > 1:
        raise UserError(f"{file.name} has prompts on several sheets: {', '.join(tables)}. Save one as its own file.")
    yield from next(iter(tables.values()))


def _delimited_rows(path: Path, text: str, prompt_keys: Collection[str]) -> Iterator[Row]:
    lines = text.split("\n")
    for (number, line), delimiter in itertools.product(enumerate(lines[:_HEADER_ROWS], 1), _DELIMITERS):
        header = next(csv.reader([line[: csv.field_size_limit()]], delimiter=delimiter, skipinitialspace=True))
        if not _is_header(header, prompt_keys):
            continue
        if line.count(delimiter) == line.count(f"{delimiter} "):
            raise UserError(
                f"{path}, line {number}: a space follows each {delimiter!r}, so it is unclear which "
                "spaces belong to the texts and answers. Remove the others, or use JSONL."
            )
        body = "\n".join(lines[number:])
        literal = delimiter == "\t" and '"' not in line and _quotes_are_text(body, len(header))
        rows = _split(path, body, number, delimiter, csv.QUOTE_NONE if literal else csv.QUOTE_MINIMAL)
        return _below_header(header, rows, f" Put texts that hold {delimiter!r} in quotes.")
    raise _no_header(str(path), text, prompt_keys)


def _quotes_are_text(body: str, width: int) -> bool:
    """Whether a TSV file was written without quoting: each line is a whole row, and its quotes cannot be CSV's."""
    if '""' in body or any(line.count("\t") != width - 1 for line in body.split("\n") if line.strip()):
        return False
    try:
        rows = list(csv.reader(io.StringIO(body), delimiter="\t", strict=True))
    except csv.Error:
        return True
    return any("\t" in cell for cells in rows for cell in cells)


def _split(path: Path, body: str, above: int, delimiter: str, quoting: Any) -> Iterator[tuple[str, list[str]]]:
    """Yield the place and the cells of each row of `body`, which has `above` lines of the file before it."""
    reader = csv.reader(io.StringIO(body), delimiter=delimiter, quoting=quoting, strict=True)
    place = f"{path}, line {above + 1}"
    try:
        for cells in reader:
            yield place, cells
            place = f"{path}, line {above + reader.line_num + 1}"
    except csv.Error as error:
        raise UserError(f"{place}: a quotation mark is misplaced or not closed ({error}).") from None


def _is_header(cells: Sequence[Any], prompt_keys: Collection[str]) -> bool:
    keys = [column_key(cell) for cell in cells if cell]
    return len(keys) > 1 and any(f"{prompt}.".startswith(f"{key}.") for key in keys for prompt in prompt_keys)


def _no_header(source: str, text: str, prompt_keys: Collection[str]) -> UserError:
    return UserError(
        f"{source} has no header row with the column {' or '.join(prompt_keys)} beside others. It starts with "
        f"{text.lstrip()[:120]!r}. Add a header, or name the column of prompts with task.fields.prompt=NAME."
    )


def _below_header(header: Sequence[Any], rows: Iterable[tuple[str, Sequence[Any]]], advice: str) -> Iterator[Row]:
    """Name each row's cells. Empty rows and repeats of the header are skipped, since they cannot be prompts."""
    names = [str(name or "").strip() for name in header]
    # A first column without a name is a row index. Any other is known by its number.
    columns = [name or f"column {at + 1}" * (at > 0) for at, name in enumerate(names)]
    for place, cells in rows:
        texts = ["" if cell is None else str(cell).strip() for cell in cells]
        if any(texts[len(names) :]):
            raise UserError(f"{place} has more cells than the header.{advice}")
        if any(texts) and list(map(column_key, texts)) != list(map(column_key, names)):
            yield place, list(itertools.zip_longest(columns, cells[: len(names)]))
