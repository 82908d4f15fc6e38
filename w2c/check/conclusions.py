"""Checks that a run's verdict, criteria and headline follow from its metrics, by today's rule."""

from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import Any

from w2c.check.compare import compare
from w2c.check.result import Check, not_measured
from w2c.runs.migrate import is_from_earlier_release, never_stored, upgraded_metrics
from w2c.runs.record import Record
from w2c.runs.store import Run, resume_command

_ARITHMETIC = 1e-9  # The tolerance for numbers that are computed from stored ones alone.
_WORDING = ("explanation", "details", "cautions")


def conclusion_checks(run: Run, record: Record, completed: Record | None = None) -> Iterator[Check]:
    """Compare the stored conclusion with the one that is due. Other wording is only a note.

    Args:
        run: The finished run.
        record: Its metrics as they are stored.
        completed: The same, with what its format never stored. It decides the verdict that is due.
    """
    stored, due, concluded = upgraded_metrics(run), record.as_stored(), (completed or record).conclusion()
    yield _verdict_check(run, concluded.verdict)
    if mechanism := getattr(completed or record, "mechanism", None):
        claimed = stored.get("mechanism")  # An earlier release made no such claim.
        differs = f", and the run has {claimed!r}" if claimed not in (None, mechanism) else ""
        yield Check("the mechanism", None if claimed is None else not differs, f"{mechanism}{differs}")
    if is_from_earlier_release(run):
        yield from _format_checks(run)
        keys = {"objective", *type(record).model_computed_fields}
        labels = stored.get("headline", due["headline"])  # Labels that came after the run's release are left out.
        headline = {label: value for label, value in due["headline"].items() if label in labels}
        numbers = {key: due[key] for key in keys} | {"headline": headline}
    else:
        numbers = {key: value for key, value in due.items() if key not in ("verdict", *_WORDING)}
    kept = {key: stored[key] for key in numbers if key in stored}
    yield compare(
        "the criteria, headline and objective", kept, numbers, tolerance=_ARITHMETIC, ignoring=never_stored(run)
    )
    if any(stored[key] != due[key] for key in _WORDING if key in stored):
        yield Check("wording", None, f"the run's differs from today's, which is: {concluded.explanation}")
    for criterion in concluded.criteria:
        if criterion.passed is None:
            yield not_measured(f'the criterion "{criterion.name}"', "the run holds too little for it")


def _verdict_check(run: Run, due: str) -> Check:
    if run.verdict == due:
        return Check("the verdict", True, f"{due} follows from the criteria")
    detail = f"the run has {run.verdict!r}, but its metrics give {due!r}"
    if is_from_earlier_release(run):
        again = resume_command(run.command, run.path)
        detail += f". The rule has changed since the release that made this run. To run it again: {again}"
    return Check("the verdict", False, detail)


def _format_checks(run: Run) -> Iterator[Check]:
    """Fail a run that claims an earlier format, of which less is checked, but holds what only a later one stores."""
    patterns = never_stored(run)
    held = (key for key in _keys(run.metrics) if any(fnmatchcase(key, f"*.{pattern}") for pattern in patterns))
    if later := next(held, None):
        yield Check("the run's format", False, f"it claims an earlier one, which did not store {later[1:]}")


def _keys(value: Any, path: str = "") -> Iterator[str]:
    items = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for key, item in items:
        if item is not None:
            yield f"{path}.{key}"
            yield from _keys(item, f"{path}.{key}")
