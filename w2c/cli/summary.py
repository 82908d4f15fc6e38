"""What the commands print when they end."""

from pathlib import Path
from typing import TYPE_CHECKING

from rich.console import Console
from rich.syntax import Syntax
from rich.table import Column, Table
from rich.text import Text

from w2c.cli.excerpt import excerpt
from w2c.report.criteria import criteria_table
from w2c.report.table import cell_text
from w2c.runs.opening import shown_program
from w2c.runs.record import Summary
from w2c.runs.store import PAGE, Run

if TYPE_CHECKING:
    from w2c.check.result import Verification
    from w2c.report.command import Report

_UNWRAPPED = 10_000
_MARKS = {True: ("ok", "green"), False: ("FAILED", "bold red"), None: ("note", "dim")}
_COMPARED = {
    "proved": "The two programs are equivalent.",
    "refuted": "The two programs differ.",
    "undecided": "No difference was found, but there is no proof.",
}


def _console() -> Console:
    console = Console(highlight=False, markup=False, emoji=False)
    if not console.is_terminal:
        console.width = _UNWRAPPED  # Lines in a file or a pipe stay whole, for grep.
    return console


def print_run(run: Run) -> None:
    """Print one screen: the program, the verdict, its criteria, and where the rest is."""
    console, summary = _console(), Summary.of(run)
    with console:  # One write, so that the jobs of a sweep do not interleave.
        if code := excerpt(shown_program(run), summary.shown_program or "program.py"):
            console.print()
            console.print(Syntax(code, "python", theme="ansi_dark") if console.is_terminal else code, soft_wrap=True)
            console.print()
        console.print(Text.assemble((f"Verdict: {summary.outcome}. ", "bold"), summary.explanation))
        grid = Table.grid(padding=(0, 2))
        rows = criteria_table(summary.criteria).rows
        for criterion, (name, value, needs, outcome) in zip(summary.criteria, rows, strict=True):
            grid.add_row(Text(f"  {outcome}", _MARKS[criterion.passed][1]), str(name), str(value), f"({needs})")
        console.print(grid)
        for line in summary.cautions:
            console.print(line, soft_wrap=True)
        console.print(f"Run directory: {_short(run.path)}", soft_wrap=True)
        console.print(f"Page: {_short(run.path / PAGE)}", soft_wrap=True)


def print_verification(verification: "Verification") -> None:
    """Print each check of `w2c verify`, any counterexample, and whether the run holds."""
    console = _console()
    for check in verification.checks:
        mark, style = _MARKS[None if check.passed is None else bool(check.passed)]
        console.print(Text.assemble((f"{mark:<7}", style), f"{cell_text(check.name)}: {cell_text(check.detail)}"))
    if verification.counterexample:
        console.print("\nSmallest disagreement found:")
        grid = Table.grid(Column(), Column(overflow="fold"), padding=(0, 2))
        for label, value in verification.counterexample.items():
            grid.add_row(f"  {cell_text(label)}", cell_text(str(value)))
        console.print(grid)
    outcome = f"The run's metrics {'hold' if verification.holds else 'do not hold'}."
    console.print(
        "\n" + (_COMPARED[verification.equivalence.status] if verification.equivalence else outcome), style="bold"
    )


def print_report(report: "Report") -> None:
    """Print the tables of `w2c report`, and the names of its files."""
    console = _console()
    for table in report.tables:
        console.print(table.to_rich(console.width))
    console.print("Wrote " + ", ".join(str(_short(path)) for path in report.files), soft_wrap=True)


def _short(path: Path) -> Path:
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
