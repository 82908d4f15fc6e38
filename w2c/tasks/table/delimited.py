"""Delimited text. pandas splits it; this finds the delimiter, and each row's line and number of fields."""

import io
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from w2c.runs.errors import UserError
from w2c.tasks.files import read_text
from w2c.tasks.table.cells import MAX_COLUMNS, TEXT, Rows, check_size, name_key
from w2c.tasks.table.header import find_header

_DELIMITERS = ",;\t| "  # The space stands for any run of spaces and tabs.
_SAMPLE_CHARACTERS, _SAMPLE_LINES = 1 << 20, 1000
_END = "\x1e"  # A field added to each line: pandas pads short rows, and would not say where they ended.
_LAST = _END + '"'  # A line added to the file. It closes a quotation that was left open, whose row is then the last.


def read_delimited(path: Path, wanted: Sequence[str], encoding: str | None, notes: list[str]) -> tuple[Rows, str]:
    """Return all rows of a text file, and the delimiter that best splits it into columns with the `wanted` names."""
    with path.open("rb") as file:  # A huge file is refused here, before the seconds that decoding it would take.
        counts = np.zeros(4, dtype=np.int64)
        while block := file.read(1 << 24):
            counts += [block.count(sign) for sign in b"\n,;\t"]
            check_size(path, counts[0] - 1, 0, counts[1:].max())
    text = read_text(path, encoding=encoding, notes=notes)
    lines = text.count("\n") - text.endswith("\n")
    top = text[:_SAMPLE_CHARACTERS].lstrip("\n").split("\n")[:_SAMPLE_LINES]
    trials = {option: _trial(top, option, wanted) for option in _DELIMITERS}
    delimiter = max(trials, key=trials.__getitem__)
    check_size(path, lines, width := trials[delimiter][-1])
    rows = _split(text, delimiter, width + 3, width)  # Room to see what spills over the header's end.
    if rows.cells[-1, 0] != _LAST:
        raise UserError(f"{path}, line {rows.positions[-1]}: a quotation mark is not closed.")
    return rows.take(slice(-1)), delimiter


def _trial(lines: list[str], delimiter: str, wanted: Sequence[str]) -> tuple[bool, int, bool, float, int]:
    """Return a sort key for how well a delimiter splits the top of the file.

    In order of weight, it holds whether there are several columns, how many wanted names are found, whether the
    delimiter is other than a space, the share of rows as wide as the header, and the header's width.
    """
    width = min(max(len(line.split(delimiter.strip(" ") or None)) for line in lines), MAX_COLUMNS + 1)
    rows = _split("\n".join(lines), delimiter, width + 1).take(slice(-1)).filled()
    names, start = find_header(rows, wanted, delimiter)
    sizes = rows.sizes[max(start - 1, 0) :]
    found = len(set(map(name_key, wanted)) & set(map(name_key, names)))
    splits = len(names) > 1 and (delimiter != " " or 2 * np.sum(sizes > 1) > len(sizes))
    return bool(splits), found, delimiter != " ", np.sum(sizes == len(names)) / max(len(sizes), 1), len(names)


def _split(text: str, delimiter: str, width: int, header_width: int = 0) -> Rows:
    """Return the first `width` fields of each row, and a last row that is `_LAST` unless a quotation was left open."""
    text = text.replace("\n\ufeff", "\n")  # Files that were joined may each have brought a byte order mark.
    if delimiter == " ":  # A comment mark is no field, unless the row is complete with it.
        marked_line = r"(?m)^[ \t]*([#%])[ \t]+(.*)"
        text = re.sub(marked_line, lambda m: m[0] if len(m[0].split()) == header_width else m[1] + m[2], text)
    # Spaces at the start of a field may be part of a word, but pandas knows a quotation mark only if they are dropped.
    sign = re.escape(delimiter)
    spaced = delimiter == " " or ('"' in text and bool(re.search(rf'(?m)(^|{sign}) +"(?!{sign}|$)', text)))
    end = f"{delimiter}{_END}\n"
    marked = io.BytesIO((delimiter.join(map(str, range(width))) + f"\n{text}\n{_LAST}").replace("\n", end).encode())
    options: dict = {"usecols": range(width), "index_col": False, "skipinitialspace": spaced, "chunksize": 1 << 16}
    chunks = pd.read_csv(marked, sep=delimiter.strip(" ") or r"\s+", dtype=object, na_filter=False, **options)
    cells = np.concatenate([chunk.to_numpy().astype(TEXT) for chunk in chunks])
    sizes = np.where((cells == _END).any(axis=1), (cells == _END).argmax(axis=1), width)
    breaks = np.strings.count(cells, "\n")
    cells[cells == _END], cells[breaks > 0] = "", np.strings.replace(cells[breaks > 0], end, "\n")
    heights = 1 + breaks.sum(axis=1)
    return Rows(cells, np.zeros(cells.shape, dtype=bool), np.cumsum(heights) - heights + 1, sizes)
