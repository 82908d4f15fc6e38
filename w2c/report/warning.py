"""Chooses the conclusion that pages and tables show for a run, and warns if it does not follow from the metrics."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from w2c.check.conclusions import conclusion_checks
from w2c.report.table import Table
from w2c.runs.errors import UserError
from w2c.runs.migrate import upgraded_metrics
from w2c.runs.opening import record_of
from w2c.runs.record import Summary
from w2c.runs.store import Run


def warning_about(run: Run) -> str:
    """Return a sentence if the stored conclusion does not follow from the run's metrics, or these are damaged."""
    try:
        failed = [check.detail for check in conclusion_checks(run, record_of(run)) if check.passed is False]
    except UserError as error:
        return f"The stored conclusion cannot be checked. {error}"
    return f"The stored conclusion does not follow from the run's metrics: {'; '.join(failed)}." if failed else ""


def shown_summary(run: Run) -> Summary:
    """Return the stored verdict and numbers, with today's criteria and wording where these give the same verdict."""
    summary = Summary.of(run)
    with suppress(UserError):
        details = upgraded_metrics(run).get("details", ())  # As an earlier release stored them, they may quote rows.
        summary, record = summary.model_copy(update={"details": tuple(details)}), record_of(run)
        summary = summary.model_copy(update={"mechanism": summary.mechanism or getattr(record, "mechanism", None)})
        if (due := record.conclusion()).verdict == run.verdict:
            worded = {key: getattr(due, key) for key in ("explanation", "details", "cautions", "criteria")}
            return summary.model_copy(update=worded)
    return summary


def with_warnings(table: Table, rows: Iterable[Sequence[Run]], warnings: Mapping[Path, str], directory: Path) -> Table:
    """Return `table` with a note on each run that has a warning, and a column that counts them for CSV's sake.

    `rows` are the runs of each of its rows, and `warnings` what `warning_about` says of each run under `directory`.
    """
    cells, notes = [], []
    for runs in rows:
        doubted = [run.path for run in runs if warnings[run.path]]
        cells.append(f"not borne out by the metrics in {len(doubted)} of {len(runs)} runs" if doubted else None)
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
