"""The rows of a prompts file, in any of its formats. Cells stay as typed: " Mary" and "Mary" are different tokens."""

import csv
import itertools
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from w2c.runs.errors import UserError
from w2c.tasks.files import check_file, parse_records, read_text
from w2c.tasks.rows import SEARCHED_ROWS, open_binary, split_lines

MAX_FILE_BYTES = 64 << 20
MAX_PROMPTS = 20_000

_DELIMITERS = ",;\t|"

# A row's place in the file, for messages, and its cells with their columns' names, of which two may be the same.
Row = tuple[str, list[tuple[str, Any]]]


def column_key(name: object) -> str:
    """Return the form in which columns' names are compared: without regard to case, or to spaces for underscores."""
    return "_".join(str(name).lstrip("\ufeff").casefold().split())


def read_rows(path: Path, encoding: str | None, prompt_keys: Collection[str]) -> list[Row]:
    """Return a file's rows. Its header has one of `prompt_keys`, the `column_key`s for the column of prompts."""
    kind = check_file(path, MAX_FILE_BYTES, ("text", "JSON", "xlsx", "Parquet"))
    if kind in ("text", "JSON"):
        text = read_text(path, MAX_FILE_BYTES, encoding)
        is_json = path.suffix.lower() in (".json", ".jsonl") or re.match(r"\s*(\[\s*)?\{", text)
        return _within_limits(path, (_json_rows if is_json else _delimited_rows)(path, text, prompt_keys))
    with open_binary(path, kind) as opened:
        if kind == "xlsx":
            return _within_limits(path, _workbook_rows(path, opened, prompt_keys))
        rows = enumerate((row for batch in opened.iter_batches(batch_size=1000) for row in batch.to_pylist()), 1)
        return _within_limits(path, ((f"{path}, row {number}", list(row.items())) for number, row in rows))


def _within_limits(path: Path, found: Iterable[Row]) -> list[Row]:
    if not (rows := list(itertools.islice(found, MAX_PROMPTS + 1))):
        raise UserError(f"{path} has no prompts.")
    if len(rows) > MAX_PROMPTS:
        raise UserError(f"{path} has more than {MAX_PROMPTS:,} prompts, the limit. A thousand is plenty.")
    return rows


def _json_rows(path: Path, text: str, prompt_keys: Collection[str]) -> Iterator[Row]:
    records = list(parse_records(text, path))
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


def _workbook_rows(path: Path, sheets: Mapping[str, Any], prompt_keys: Collection[str]) -> Iterator[Row]:
    """Return the rows of the one sheet whose header has a column of prompts."""
    tables, starts = {}, []
    for title, sheet in sheets.items():
        rows = enumerate(sheet.values, 1)
        for _, cells in itertools.islice(rows, SEARCHED_ROWS):
            if _is_header(cells, prompt_keys):
                tables[title] = _below_header(cells, rows, f"{path}, row", "")
                break
            starts.append(", ".join(str(cell) for cell in cells if cell is not None))
    if not tables:
        raise _no_header(path, "\n".join(starts), prompt_keys)
    if len(tables) > 1:
        raise UserError(f"{path} has prompts on several sheets: {', '.join(tables)}. Save one as its own file.")
    return next(iter(tables.values()))


def _delimited_rows(path: Path, text: str, prompt_keys: Collection[str]) -> Iterator[Row]:
    """Yield the rows below the first line that some delimiter splits into a header with a column of prompts."""
    lines = text.split("\n")
    for number, delimiter in itertools.product(range(1, min(len(lines), SEARCHED_ROWS) + 1), _DELIMITERS):
        line = lines[number - 1]
        if _is_header(header := next(split_lines([line], delimiter, skipinitialspace=True))[1], prompt_keys):
            break
    else:
        raise _no_header(path, text, prompt_keys)
    if line.count(delimiter) == line.count(f"{delimiter} "):
        raise UserError(
            f"{path}, line {number}: a space follows each {delimiter!r}, so it is unclear which "
            "spaces belong to the texts and answers. Remove the others, or use JSONL."
        )
    literal = delimiter == "\t" and '"' not in line and _quotes_are_text(lines[number:], len(header))
    rows = split_lines(lines[number:], delimiter, number, strict=True, quotechar=None if literal else '"')
    try:
        yield from _below_header(header, rows, f"{path}, line", f" Put texts that hold {delimiter!r} in quotes.")
    except csv.Error as error:
        start, cause = error.args
        raise UserError(f"{path}, line {start}: a quotation mark is misplaced or not closed ({cause}).") from None


def _quotes_are_text(lines: list[str], width: int) -> bool:
    """Return whether a TSV file has no quoting: each line is a whole row, and its quotes cannot be CSV's."""
    if any('""' in line or line.count("\t") != width - 1 for line in lines if line.strip()):
        return False
    try:
        return any("\t" in cell for _, cells in split_lines(lines, "\t", strict=True) for cell in cells)
    except csv.Error:
        return True


def _is_header(cells: Sequence[Any], prompt_keys: Collection[str]) -> bool:
    keys = [column_key(cell) for cell in cells if cell]
    return len(keys) > 1 and any(f"{prompt}.".startswith(f"{key}.") for key in keys for prompt in prompt_keys)


def _no_header(path: Path, text: str, prompt_keys: Collection[str]) -> UserError:
    return UserError(
        f"{path} has no header row with the column {' or '.join(prompt_keys)} beside others. It starts with "
        f"{text.lstrip()[:120]!r}. Add a header, or name the column of prompts with task.fields.prompt=NAME."
    )


def _below_header(header: Sequence[Any], rows: Iterable[tuple[int, Any]], place: str, advice: str) -> Iterator[Row]:
    """Name each row's cells. Empty rows and repeats of the header are skipped, since they cannot be prompts."""
    names = [str(name or "").strip() for name in header]
    # A first column without a name is a row index. Any other is known by its number.
    columns = [name or (f"column {at + 1}" if at > 0 else "") for at, name in enumerate(names)]
    for number, cells in rows:
        texts = ["" if cell is None else str(cell).strip() for cell in cells]
        if any(texts[len(names) :]):
            raise UserError(f"{place} {number} has more cells than the header.{advice}")
        if any(texts) and list(map(column_key, texts)) != list(map(column_key, names)):
            yield f"{place} {number}", list(itertools.zip_longest(columns, cells[: len(names)]))
