"""Files that hold data in a form which w2c does not read. Each is named for what it is, with a conversion."""

import re
from pathlib import Path

from w2c.runs.errors import UserError

_OPENING_BYTES = 1 << 14  # Enough for a zip file's first entry, and for some lines of text.
_SAVE = ".to_csv('table.csv', index=False)"
_ARRAY = f"Save each array as a column, as in pandas.DataFrame({{'x': x.ravel(), 'y': y.ravel()}}){_SAVE}, after "
# How such a file starts, what it is, and how to make a table of it.
_FORMATS = (
    (rb"\xd0\xcf\x11\xe0", "an old .xls workbook, or one with a password", "Save it as plain xlsx or as CSV"),
    (rb"\x93NUMPY", "a NumPy array", f"Convert it with pandas.DataFrame(numpy.load(FILE)){_SAVE}"),
    (rb"PK\x03\x04.{26}[^/\0]{1,99}\.npy", "a NumPy .npz archive", _ARRAY + "numpy.load(FILE)"),
    (rb"PK\x03\x04.{26}[^\0]{1,99}/data\.pkl", "a PyTorch file", _ARRAY + "torch.load(FILE)"),
    (rb"PK\x03\x04.{26}mimetypeapplication/vnd\.oasis", "an OpenDocument file", "Save it as xlsx or as CSV"),
    (
        rb"PK\x03\x04.{26}[^\0]{1,99}\.(csv|tsv|txt|dat)|\x1f\x8b|BZh\d1AY|\xfd7zXZ|\(\xb5/\xfd",
        "compressed",
        "Unpack it",
    ),
    (rb"MATLAB 5", "a MATLAB file", _ARRAY + "scipy.io.loadmat(FILE)"),
    (rb"MATLAB 7|\x89HDF", "an HDF5 or MATLAB 7.3 file", _ARRAY + "h5py.File(FILE)"),
    (rb"\x80[\x02-\x05]", "a Python pickle", f"If you trust it, convert it with pandas.read_pickle(FILE){_SAVE}"),
    (rb"ARROW1|FEA1", "an Arrow or Feather file", f"Convert it with pandas.read_feather(FILE){_SAVE}"),
    (rb"SQLite format 3", "an SQLite database", "Export a table with sqlite3 -header -csv FILE 'select * from TABLE'"),
    (rb"<stata_dta>", "a Stata file", f"Convert it with pandas.read_stata(FILE){_SAVE}"),
    (
        rb'(\xef\xbb\xbf)?\s*(\[\s*)?\{\s*"[^"\n]*"\s*:',
        "JSON",
        f"Convert it with pandas.read_json(FILE, dtype=False){_SAVE}, adding lines=True if each line is a record",
    ),
)
_ABBADINGO = (
    "Give each symbol a row, with the columns string (a number for each line), symbol and label. Put the label in a "
    "string's last row, and leave it empty in the others. Then use task.sequence=string task.inputs=symbol "
    "task.target=label"
)


def refuse_other_formats(path: Path) -> None:
    """Refuse a file of a known format that is no table, or no table that w2c reads."""
    with path.open("rb") as file:
        opening = file.read(_OPENING_BYTES)
    for start, name, conversion in _FORMATS:
        if re.match(start, opening, re.DOTALL):
            raise UserError(f"{path} is {name}, and w2c reads delimited text, xlsx and Parquet. {conversion}.")
    if _is_abbadingo([line.split() for line in opening.splitlines()[:-1] if line.strip()]):
        raise UserError(f"{path} is in the Abbadingo format, with one labelled string a line. {_ABBADINGO}.")


def _is_abbadingo(lines: list[list[bytes]]) -> bool:
    """Return whether two counts are followed by lines that each hold a label, a length and that many symbols."""
    if len(lines) < 2 or len(lines[0]) != 2 or not all(map(bytes.isdigit, lines[0])):
        return False
    return all(line[1:2] == [b"%d" % (len(line) - 2)] for line in lines[1:]) and any(line[2:] for line in lines)
