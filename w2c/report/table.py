"""One table of results, and its forms for the terminal, spreadsheets, Markdown and LaTeX."""

import csv
import io
import math
import re
import statistics
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass

import rich.box
import rich.table
from rich.console import Group
from rich.text import Text

_WRAPPED_CELL = 30  # On a terminal or a page, longer text may take several lines.
_PAGE_WIDTH = 75  # This many characters fit across a LaTeX page.
_LATEX = {char: f"\\{char}" for char in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # After the end of a row, a bracket or a star would be read as its argument.
    "*": "{*}",
    "±": r"$\pm$",
    "×": r"$\times$",
    "≤": r"$\le$",
    "≥": r"$\ge$",
}


@dataclass(frozen=True)
class Spread:
    """A metric across seeds: the mean, and the sample standard deviation where there are two or more."""

    values: Sequence[float]

    @property
    def mean(self) -> float | None:
        return statistics.mean(self.values) if self.values else None

    @property
    def deviation(self) -> float | None:
        return statistics.stdev(self.values) if len(self.values) > 1 else None


class Code(str):
    """Text to be set as code."""


Cell = str | int | float | bool | Spread | None


def cell_text(cell: object) -> str:
    """Return a cell as one line of printable text."""
    if cell is None or (isinstance(cell, float) and math.isnan(cell)):
        return "–"
    if isinstance(cell, bool):
        return "yes" if cell else "no"
    if isinstance(cell, Spread):
        return cell_text(cell.mean) + ("" if cell.deviation is None else f" ± {_number(cell.deviation, 2)}")
    if isinstance(cell, float):
        return _number(cell, 4)
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in str(cell))


def _number(value: float, digits: int) -> str:
    if 10**digits - 1 <= abs(value) < 1e9:
        return f"{value:.0f}"
    # A score just short of 1 must not look perfect.
    while digits < 17 and value != 1 and f"{value:.{digits}g}" == "1" and value < 1:
        digits += 1
    return f"{value:.{digits}g}"


@dataclass(frozen=True)
class Table:
    """All cells, headings and notes are plain text: each form escapes them in its own way."""

    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    notes: Sequence[str] = ()
    keys: int = 1  # How many columns, from the left, tell the rows apart.

    def __post_init__(self) -> None:
        if any(len(row) != len(self.columns) for row in self.rows):
            raise ValueError(f"Every row of {self.title!r} needs {len(self.columns)} cells.")

    @property
    def numeric(self) -> list[bool]:
        """For each column, whether it holds no text, and so is aligned on the right."""
        return [not any(isinstance(row[i], str | bool) for row in self.rows) for i in range(len(self.columns))]

    def to_rich(self, width: int) -> Group:
        """Return the table for a terminal of this width. One that is too wide comes in parts with the same keys."""
        notes = [Text(cell_text(note), style="dim") for note in self.notes]
        return Group(Text(cell_text(self.title), style="bold"), *map(self._rich_part, self._parts(width)), *notes)

    def _parts(self, width: int) -> list[list[int]]:
        keys = list(range(self.keys))
        parts = [keys.copy()]
        for index in range(self.keys, len(self.columns)):
            if len(parts[-1]) > self.keys and sum(map(self._narrowest, [*parts[-1], index])) > width:
                parts.append(keys.copy())
            parts[-1].append(index)
        return parts

    def _narrowest(self, index: int) -> int:
        heading = max(map(len, self.columns[index].split()), default=0)
        return 3 + max([heading, *(min(len(cell_text(row[index])), _WRAPPED_CELL) for row in self.rows)])

    def _rich_part(self, indices: Sequence[int]) -> rich.table.Table:
        table, numeric = rich.table.Table(box=rich.box.SIMPLE_HEAD, pad_edge=False), self.numeric
        for index in indices:
            heading = textwrap.fill(cell_text(self.columns[index]), max(self._narrowest(index) - 3, 1))
            table.add_column(Text(heading), justify="right" if numeric[index] else "left", overflow="fold")
        for row in self.rows:
            table.add_row(*(Text(cell_text(row[index])) for index in indices))
        return table

    def to_csv(self) -> str:
        """Return the table as CSV, with numbers at full precision and two columns for a spread."""
        spread = [any(isinstance(row[i], Spread) for row in self.rows) for i in range(len(self.columns))]
        lines: list[list[Cell]] = [[] for _ in range(len(self.rows) + 1)]
        for index, column in enumerate(self.columns):
            lines[0] += [column, f"{column} (sd)"] if spread[index] else [column]
            for line, row in zip(lines[1:], self.rows, strict=True):
                cell = row[index]
                line += [cell.mean, cell.deviation] if isinstance(cell, Spread) else [cell, None][: 1 + spread[index]]
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerows([_csv_cell(cell) for cell in line] for line in lines)
        return text.getvalue()

    def to_markdown(self) -> str:
        """Return the table and its notes as Markdown, without the title."""
        rule = ["---:" if numeric else "---" for numeric in self.numeric]
        head, *body = ([_markdown_cell(cell) for cell in row] for row in (self.columns, *self.rows))
        lines = [f"| {' | '.join(cells)} |" for cells in (head, rule, *body)]
        return "\n\n".join(["\n".join(lines), *map(markdown_text, self.notes)]) + "\n"

    def to_latex(self) -> str:
        """Return a LaTeX float for each part that fits the width of a page. They need the booktabs package."""
        caption = " ".join(map(_latex_cell, (self.title.rstrip(".") + ".", *self.notes)))
        continued = f"{_latex_cell(self.title.rstrip('.'))}, continued."
        parts = enumerate(self._parts(_PAGE_WIDTH))
        return "\n".join(self._latex_part(part, continued if number else caption) for number, part in parts)

    def _latex_part(self, indices: Sequence[int], caption: str) -> str:
        """Return one LaTeX float, with the columns at these `indices`."""
        numeric, alignment, headings = self.numeric, "", []
        for index in indices:
            side = "r" if numeric[index] else "l"
            long = any(len(cell_text(row[index])) > _WRAPPED_CELL for row in self.rows)
            alignment += rf"p{{{_WRAPPED_CELL / 2:g}em}}" if long else side
            wrapped = textwrap.wrap(cell_text(self.columns[index]), max(self._narrowest(index) - 3, 1))
            heading = r" \\ ".join(map(_latex_cell, wrapped))
            headings.append(rf"\shortstack[{side}]{{{heading}}}" if len(wrapped) > 1 else heading)
        rows = ([_latex_cell(row[index]) for index in indices] for row in self.rows)
        head, *body = (" & ".join(cells) + r" \\" for cells in (headings, *rows))
        lines = [r"\begin{table}", r"\centering", rf"\caption{{{caption}}}", rf"\begin{{tabular}}{{{alignment}}}"]
        lines += [r"\toprule", head, r"\midrule", *body, r"\bottomrule", r"\end{tabular}", r"\end{table}"]
        return "\n".join(lines) + "\n"


def _csv_cell(cell: Cell) -> Cell:
    if isinstance(cell, float) and math.isnan(cell):
        return None
    if not isinstance(cell, str):
        return cell
    text = cell_text(cell)
    # A spreadsheet would run this as a formula; the apostrophe marks it as text.
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def markdown_text(text: str) -> str:
    """Escape text so that Markdown shows it as it is. An underscore inside a word needs no escape."""
    escaped = re.sub(r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])|^[#+-](?=[ #])", r"\\\g<0>", cell_text(text))
    return escaped.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def _markdown_cell(cell: Cell) -> str:
    text = cell_text(cell)
    if isinstance(cell, Code) and text.strip() and "`" not in text and "\\|" not in text:
        return "`" + text.replace("|", "\\|") + "`"
    return markdown_text(text)


def _latex_cell(cell: Cell) -> str:
    text = "".join(_LATEX.get(char, char) for char in cell_text(cell))
    return rf"\texttt{{{text}}}" if isinstance(cell, Code) else text
