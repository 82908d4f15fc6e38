"""A table as text, before any cell is taken for a number or a date."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from w2c.runs.errors import UserError, did_you_mean

MAX_ROWS = 5_000_000
MAX_CELLS = 50_000_000
MAX_COLUMNS = 2_000

TEXT = np.dtypes.StringDType()
# What people and programs write for "no value".
MISSING = frozenset({"", "-", "–", "—", "--", ".", "?", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "none"})
_SAMPLE_SIZE = 200
_LISTED_COLUMNS = 40


def name_key(name: str) -> str:
    """The form in which names are compared: without regard to case, spacing or how accents are stored."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def check_size(source: str | Path, rows: int, columns: int) -> None:
    limits = {"columns": (columns, MAX_COLUMNS), "rows": (rows, MAX_ROWS), "cells": (rows * columns, MAX_CELLS)}
    for unit, (size, limit) in limits.items():
        if size > limit:
            raise UserError(f"{source} has more than {limit:,} {unit}, which is the limit.")


@dataclass(frozen=True, eq=False)
class Column:
    """`stored` marks cells that the file holds as true numbers: their text has a decimal point whatever the locale."""

    name: str
    cells: np.ndarray  # [row] of text, stripped
    stored: NDArray[np.bool_]

    def sample(self) -> list[str]:
        """Cells from all over the column that hold a value, to tell what kind of column it is."""
        filled = self.cells[self.cells != ""]
        picks = np.linspace(0, len(filled) - 1, min(len(filled), _SAMPLE_SIZE)).astype(int)
        return [cell for cell in filled[picks].tolist() if cell.lower() not in MISSING]


@dataclass(frozen=True, eq=False)
class Cells:
    source: str  # The file, and the sheet, as messages name them.
    columns: Sequence[Column]
    positions: NDArray[np.int64]  # [row]: where the user finds it, counted in `unit`
    unit: str  # "line" or "row"
    delimiter: str | None = None
    notes: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.positions)

    def place(self, row: int, column: Column) -> str:
        return f"{self.source}, {self.unit} {self.positions[row]}, column {column.name!r}"

    def column(self, name: str, key: str) -> Column:
        """The column of exactly this name, or else the one that differs from it in case and spacing only."""
        found = [column for column in self.columns if column.name == name.strip()]
        found = found or [column for column in self.columns if name_key(column.name) == name_key(name)]
        if len(found) > 1:
            raise UserError(f"{self.source} has {len(found)} columns named {name!r}. Rename all but one.")
        if found:
            return found[0]
        names = [column.name for column in self.columns if column.name]
        listed = ", ".join(f"{name!r:.60}" for name in names[:_LISTED_COLUMNS])
        more = f" and {len(names) - _LISTED_COLUMNS} more" if len(names) > _LISTED_COLUMNS else ""
        if all(re.fullmatch(r"[\d\W]+", name) for name in names):
            more += ". The table needs a header row that names them"
        raise UserError(
            f"{self.source} has no column {name!r} ({key}). Its columns are {listed}{more}.{did_you_mean(name, names)}"
        )
