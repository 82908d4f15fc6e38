"""Delimited text as rows of cells, with the delimiter that suits the file."""

import re
from collections.abc import Sequence
from itertools import islice, zip_longest
from pathlib import Path

import numpy as np

from w2c.runs.errors import UserError
from w2c.tasks.files import read_text
from w2c.tasks.rows import split_lines
from w2c.tasks.table.cells import MAX_COLUMNS, TEXT, Rows, check_size, name_key
from w2c.tasks.table.header import find_header

_DELIMITERS = ",;\t| "  # The space stands for any run of spaces and tabs.
_SAMPLE_CHARACTERS, _SAMPLE_LINES = 1 << 20, 1000
# Rows are packed into arrays in batches. Larger ones take more memory, and keep the garbage collector busy.
_ROWS_AT_ONCE = 200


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
    if rows.sizes[-1]:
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
    """Return the first `width` fields of each row, and a last row that is empty unless a quotation was left open."""
    text = text.replace("\n\ufeff", "\n")  # Files that were joined may each have brought a byte order mark.
    if delimiter == " ":  # A comment mark is no field, unless the row is complete with it.
        marked_line = r"(?m)^[ \t]*([#%])[ \t]+(.*)"
        text = re.sub(marked_line, lambda m: m[0] if len(m[0].split()) == header_width else m[1] + m[2], text)
        text = "\n".join(line.strip(" ") for line in text.replace("\t", " ").split("\n"))
    # Spaces at the start of a field may be part of a word, but csv knows a quotation mark only if they are dropped.
    sign = re.escape(delimiter)
    spaced = delimiter == " " or ('"' in text and bool(re.search(rf'(?m)(^|{sign}) +"(?!{sign}|$)', text)))
    rows, batches = split_lines(f"{text}\n".split("\n"), delimiter, skipinitialspace=spaced), []
    while batch := list(islice(rows, _ROWS_AT_ONCE)):
        positions, cells = zip(*batch, strict=True)
        columns = islice(zip_longest(*cells, [""] * width, fillvalue=""), width)  # The added row pads all to `width`.
        batches.append((np.array(list(columns), dtype=TEXT)[:, :-1], np.array(positions), list(map(len, cells))))
    fields, lines, sizes = (np.hstack(part) for part in zip(*batches, strict=True))
    fields = fields[: max(sizes.max(), 1)].T
    return Rows(fields, np.zeros(fields.shape, dtype=bool), lines, sizes)
