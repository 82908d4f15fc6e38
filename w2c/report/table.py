"""One table of results, and its forms for the terminal, spreadsheets, Markdown and LaTeX."""

import csv
import io
import math
import re
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

import rich.box
import rich.table
from rich.text import Text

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
    """A figure across seeds: the mean, and the sample standard deviation where there are two or more."""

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
    """A cell as one line of printable text."""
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

    def __post_init__(self) -> None:
        if any(len(row) != len(self.columns) for row in self.rows):
            raise ValueError(f"Every row of {self.title!r} needs {len(self.columns)} cells.")

    @property
    def numeric(self) -> list[bool]:
        """For each column, whether it holds no text, and so is aligned on the right."""
        return [not any(isinstance(row[i], str | bool) for row in self.rows) for i in range(len(self.columns))]

    def to_rich(self) -> rich.table.Table:
        table = rich.table.Table(
            title=Text(cell_text(self.title), style="bold"),
            caption=Text("\n".join(map(cell_text, self.notes))) or None,
            title_justify="left",
            caption_justify="left",
            box=rich.box.SIMPLE_HEAD,
        )
        for column, numeric in zip(self.columns, self.numeric, strict=True):
            table.add_column(Text(cell_text(column)), justify="right" if numeric else "left", overflow="fold")
        for row in self.rows:
            table.add_row(*(Text(cell_text(cell)) for cell in row))
        return table

    def to_csv(self) -> str:
        """Numbers at full precision; a spread takes two columns."""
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
        """The table and its notes, without the title."""
        rule = ["---:" if numeric else "---" for numeric in self.numeric]
        head, *body = ([_markdown_cell(cell) for cell in row] for row in (self.columns, *self.rows))
        lines = [f"| {' | '.join(cells)} |" for cells in (head, rule, *body)]
        return "\n\n".join(["\n".join(lines), *map(markdown_text, self.notes)]) + "\n"

    def to_latex(self) -> str:
        """A float that needs the booktabs package."""
        head, *body = (" & ".join(map(_latex_cell, row)) + r" \\" for row in (self.columns, *self.rows))
        alignment = "".join("r" if numeric else "l" for numeric in self.numeric)
        caption = " ".join(map(_latex_cell, (self.title.rstrip(".") + ".", *self.notes)))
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
    """Plain text that Markdown shows as it is. An underscore inside a word needs no escape."""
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
