"""What a page or a table says of a run whose stored conclusion cannot be trusted."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from w2c.report.table import Table
from w2c.runs.errors import UserError
from w2c.runs.record import in_words
from w2c.runs.routes import record_of
from w2c.runs.store import Run


def warning_about(run: Run) -> str:
    """A sentence if the stored conclusion does not follow from the run's figures, or these are damaged; else empty."""
    try:
        found = in_words(record_of(run).contradictions(run))
    except UserError as error:
        return f"The stored conclusion cannot be checked. {error}"
    return found and f"The stored conclusion does not follow from the run's figures: {found}."


def with_warnings(table: Table, rows: Iterable[Sequence[Run]], warnings: Mapping[Path, str], directory: Path) -> Table:
    """`table` with a note on each run that has a warning, and a column that counts them, since CSV has no notes.

    `rows` are the runs of each of its rows, and `warnings` what `warning_about` says of each run under `directory`.
    """
    cells, notes = [], []
    for runs in rows:
        doubted = [run.path for run in runs if warnings[run.path]]
        cells.append(f"not borne out by the figures in {len(doubted)} of {len(runs)} runs" if doubted else None)
        notes += [f"{directory.resolve().name / path.relative_to(directory)}: {warnings[path]}" for path in doubted]
    if not notes:
        return table
    at = table.columns.index("verdict") + 1
    return replace(
        table,
        columns=[*table.columns[:at], "warning", *table.columns[at:]],
        rows=[[*row[:at], cell, *row[at:]] for row, cell in zip(table.rows, cells, strict=True)],
        notes=[*table.notes, *notes],
    )
