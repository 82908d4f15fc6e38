"""What a run prints when it ends."""

from pathlib import Path

from rich.console import Console
from rich.syntax import Syntax
from rich.table import Table
from rich.text import Text

from w2c.runs.store import Run


def print_run(run: Run) -> None:
    console = Console(highlight=False, markup=False, emoji=False)
    # A run with many programs names the one to show.
    program = run.path / run.metrics.get("shown_program", "program.py")
    if program.is_file():
        code = program.read_text(encoding="utf-8")
        console.print()
        console.print(Syntax(code, "python", theme="ansi_dark") if console.is_terminal else code, soft_wrap=True)
    console.print(Text.assemble((f"Verdict: {run.verdict}. ", "bold"), run.metrics["explanation"]))
    figures = Table.grid(padding=(0, 2))
    for label, value in {**run.metrics["headline"], "seconds": run.metrics["seconds"]}.items():
        figures.add_row(
            f"  {label}", f"{value:.6g}" if isinstance(value, float) else "-" if value is None else str(value)
        )
    console.print(figures)
    shown = run.path.relative_to(Path.cwd()) if run.path.is_relative_to(Path.cwd()) else run.path
    console.print(f"Run directory: {shown}", soft_wrap=True)
