"""Telling a file's format by its content, since extensions often lie, and naming those that w2c does not read."""

import re
from collections.abc import Sequence
from pathlib import Path

from w2c.runs.errors import UserError

_OPENING_BYTES = 1 << 14  # Enough for a zip file's first entry, and for some lines of text.
_SAVE = ".to_csv('table.csv', index=False)"
_ARRAY = f"Save each array as a column, as in pandas.DataFrame({{'x': x.ravel(), 'y': y.ravel()}}){_SAVE}, after "
_FROM_JSON = f"Convert it with pandas.read_json(FILE, dtype=False){_SAVE}, adding lines=True if each line is a record"
# How such a file starts, what it is, and how to make a table of it.
_FORMATS = (
    (rb"\xd0\xcf\x11\xe0", "an old .xls workbook, or one with a password", "Save it as plain xlsx or as CSV"),
    (rb"\x93NUMPY", "a NumPy array", f"Convert it with pandas.DataFrame(numpy.load(FILE)){_SAVE}"),
    (rb"PK\x03\x04.{26}[^/\0]{1,99}\.npy", "a NumPy .npz archive", _ARRAY + "numpy.load(FILE)"),
    (rb"PK\x03\x04.{26}[^\0]{1,99}/data\.pkl", "a PyTorch file", _ARRAY + "torch.load(FILE)"),
    (rb"PK\x03\x04.{26}mimetypeapplication/vnd\.oasis", "an OpenDocument file", "Save it as xlsx or as CSV"),
    (rb"PK\x03\x04.{26}[^\0]{1,99}\.(csv|tsv|txt|dat|jsonl?)", "compressed", "Unpack it"),
    (rb"\x1f\x8b|BZh\d1AY|\xfd7zXZ|\(\xb5/\xfd", "compressed", "Unpack it"),
    (rb"PK\x03\x04", "xlsx", ""),
    (rb"PAR1[\0-\x08\x0e-\x1f]", "Parquet", ""),
    (rb"MATLAB 5\.0 MAT", "a MATLAB file", _ARRAY + "scipy.io.loadmat(FILE)"),
    (rb"MATLAB 7\.3 MAT|\x89HDF", "an HDF5 or MATLAB 7.3 file", _ARRAY + "h5py.File(FILE)"),
    (rb"\x80[\x02-\x05]", "a Python pickle", f"If you trust it, convert it with pandas.read_pickle(FILE){_SAVE}"),
    (rb"ARROW1\0|FEA1\0", "an Arrow or Feather file", f"Convert it with pandas.read_feather(FILE){_SAVE}"),
    (rb"SQLite format 3", "an SQLite database", "Export a table with sqlite3 -header -csv FILE 'select * from TABLE'"),
    (rb"<stata_dta>", "a Stata file", f"Convert it with pandas.read_stata(FILE){_SAVE}"),
    (rb'(\xef\xbb\xbf)?\s*(\[\s*)?\{\s*"[^"\n]*"\s*:', "JSON", _FROM_JSON),
)
_ABBADINGO = (
    "Give each symbol a row, with the columns string (a number for each line), symbol and label. Put the label in a "
    "string's last row, and leave it empty in the others. Then use task.sequence=string task.inputs=symbol "
    "task.target=label"
)


def file_format(path: Path, readable: Sequence[str]) -> str:
    """Return which of the `readable` formats a file has, or refuse it by name.

    A reader may take "text", "JSON", "xlsx" and "Parquet". A file of no known format counts as text.
    """
    with path.open("rb") as file:
        opening = file.read(_OPENING_BYTES)
    name, remedy = next((named for start, *named in _FORMATS if re.match(start, opening, re.DOTALL)), ("text", ""))
    if "xlsx" not in readable:  # The conversions make tables, which this reader does not take.
        remedy = remedy if name == "compressed" else "Save it as text, or as JSONL"
    elif _is_abbadingo([line.split() for line in opening.splitlines()[:-1] if line.strip()]):
        name, remedy = "in the Abbadingo format, with one labelled string a line", _ABBADINGO
    if name not in readable:
        raise UserError(f"{path} is {name}, and w2c reads only these formats here: {', '.join(readable)}. {remedy}.")
    return name


def _is_abbadingo(lines: list[list[bytes]]) -> bool:
    """Return whether two counts are followed by lines that each hold a label, a length and that many symbols."""
    if len(lines) < 2 or len(lines[0]) != 2 or not all(map(bytes.isdigit, lines[0])):
        return False
    return all(line[1:2] == [b"%d" % (len(line) - 2)] for line in lines[1:]) and any(line[2:] for line in lines)
