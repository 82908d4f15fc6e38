"""A table as text, before any cell is taken for a number or a date."""

import re
import textwrap
import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from w2c.runs.errors import UserError, did_you_mean

MAX_ROWS, MAX_COLUMNS, MAX_CELLS = 5_000_000, 2_000, 50_000_000
TEXT = np.dtypes.StringDType()
# What people and programs write for "no value".
MISSING = frozenset({"", "-", "–", "—", "--", ".", "?", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "none"})
SPREADSHEET_ERROR = re.compile(r"#(N/A|[A-Z/0]+[!?]|#{2,})")
# The run prints every note. The verdict repeats a remark, and also a doubt unless it is exact.
NoteKind = Literal["printed", "remark", "doubt"]
_SAMPLE_SIZE = 200  # The most cells from which a column's kind is judged.
_LISTED_CHARACTERS = 600


def name_key(name: str) -> str:
    """Return the form in which names are compared. It ignores case, spacing, Unicode forms and a comment mark."""
    return re.sub(r"^[#%] ?(?=\w)", "", " ".join(unicodedata.normalize("NFKC", name).casefold().split()))


def check_size(source: str | Path, rows: int, columns: int, cells: int = 0) -> None:
    """Refuse a table with too many rows, columns or cells."""
    cells = cells or rows * columns
    limits = {"columns": (columns, MAX_COLUMNS), "rows": (rows, MAX_ROWS), "cells": (cells, MAX_CELLS)}
    for unit, (size, limit) in limits.items():
        if size > limit:
            raise UserError(f"{source} has more than {limit:,} {unit}, which is the limit.")


class Rows(NamedTuple):
    """The rows of a file, before any is taken for a header."""

    cells: np.ndarray  # [row, field] of text
    stored: np.ndarray  # [row, field]: held as a true number, so written with a decimal point whatever the locale
    positions: np.ndarray  # [row]: the line of a text file, or the row of a sheet, from 1
    sizes: np.ndarray  # [row]: how many fields the file gives it

    def take(self, which: slice | np.ndarray) -> "Rows":
        return Rows(*(part[which] for part in self))

    def filled(self) -> "Rows":
        """Return the rows that are not empty, without the space around their cells.

        A row with spaces in every field is kept, since a space may be a word.
        """
        cells = np.strings.strip(self.cells)
        spaces = np.count_nonzero(self.cells != "", axis=1) >= np.maximum(self.sizes, 2)
        return self._replace(cells=cells).take(np.asarray((cells != "").any(axis=1) | spaces))


class Roles(NamedTuple):
    """The names of the columns that a task reads. Their roles tell its data from comments and totals."""

    wanted: Sequence[str]  # All that the user has named. They tell the header from titles.
    inputs: Sequence[str] | None = None  # None stands for all columns of numbers.
    targets: Sequence[str] = ()
    sequence: Sequence[str] = ()
    words: Sequence[str] = ()  # These hold words, whatever they look like.


@dataclass(frozen=True, eq=False)
class Column:
    """One column of a table, as text."""

    name: str
    cells: np.ndarray  # [row] of text, stripped
    stored: np.ndarray  # [row], as in `Rows`
    unstripped: np.ndarray | None = None  # [row] of text, if any cell has spaces around it

    @classmethod
    def of(cls, name: str, unstripped: np.ndarray, stored: np.ndarray) -> "Column":
        cells = np.strings.strip(unstripped)
        return cls(name, cells, stored, unstripped if (cells != unstripped).any() else None)

    @cached_property
    def counts(self) -> Counter[str]:
        """How often each value occurs. An empty cell is no value."""
        counts = Counter(self.cells.tolist())
        del counts[""]
        return counts

    def marked_gaps(self) -> np.ndarray:
        """Return which cells hold a sign that may stand for no value, such as NA or a dash."""
        short = set(self.cells[np.strings.str_len(self.cells) <= max(map(len, MISSING))].tolist()) - {""}
        return np.isin(self.cells, np.array([cell for cell in short if cell.lower() in MISSING], dtype=TEXT))


def sample(cells: np.ndarray) -> list[str]:
    """Return filled cells from all over a column, to tell what kind of column it is."""
    filled = np.flatnonzero(cells != "")
    picks = filled[np.linspace(0, len(filled) - 1, min(len(filled), _SAMPLE_SIZE)).astype(int)]
    return [cell for cell in cells[picks].tolist() if cell.lower() not in MISSING]


def share(test: Callable[[str], object], cells: np.ndarray) -> float:
    """Return the share of a column's values that pass a test, estimated from a sample."""
    return sum(map(bool, map(test, picked := sample(cells)))) / max(len(picked), 1)


@dataclass(frozen=True, eq=False)
class Cells:
    """The data rows of a table, by column. `notes` say what was skipped or assumed on the way."""

    source: str  # The file, and the sheet, as messages name them.
    columns: Sequence[Column]
    positions: np.ndarray  # [row]: where the user finds it, counted in `unit`
    delimiter: str | None = None
    notes: dict[str, NoteKind] = field(default_factory=dict)
    skipped: int = 0  # How many rows are neither data, nor the header, nor empty.

    def __len__(self) -> int:
        return len(self.positions)

    @property
    def unit(self) -> str:
        """The word by which messages count places in the file: lines of a text file, or else rows."""
        return "line" if self.delimiter else "row"

    def note(self, text: str, kind: NoteKind = "printed") -> None:
        self.notes[text] = kind

    def place(self, row: int, column: Column) -> str:
        return f"{self.source}, {self.unit} {self.positions[row]}, column {column.name!r}"

    def column(self, name: str, key: str) -> Column:
        """Return the column of exactly this name or number, or else the one that differs from it in spelling only."""
        found = [column for column in self.columns if column.name in (name, f"column {name}")]
        found = found or [column for column in self.columns if name_key(column.name) == name_key(name)]
        if len(found) > 1:
            raise UserError(f"{self.source} has {len(found)} columns named {name!r}. Rename all but one.")
        if found:
            return found[0]
        names = [column.name for column in self.columns if column.name]
        listed = textwrap.shorten(", ".join(map(repr, names)), _LISTED_CHARACTERS)
        if all(re.fullmatch(r"[\d\W]+", name) for name in names):
            listed += f". The table needs a header row that names them, or give all by number, as in {key}=2"
        hint = did_you_mean(name, names)
        raise UserError(f"{self.source} has no column {name!r} ({key}). Its columns are {listed}.{hint}")
