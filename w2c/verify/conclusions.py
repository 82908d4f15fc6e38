"""The checks that every kind of run shares: that its words follow from its figures, and that something was measured."""

from collections.abc import Sequence

from w2c.runs.record import Record
from w2c.runs.store import Run
from w2c.verify.result import Check


def conclusion_check(run: Run, record: Record) -> Check:
    name = "verdict, explanation and headline"
    if not (found := record.contradictions(run)):
        return Check(name, True, f"they follow from the figures, by the rule of format {record.format_version}")
    return Check(name, False, "; ".join(_difference(key, *pair) for key, pair in found.items()))


def _difference(key: str, stored: object, due: object) -> str:
    if isinstance(stored, dict) and isinstance(due, dict):
        label = next(label for label in {**due, **stored} if stored.get(label, ...) != due.get(label, ...))
        return _difference(f"{key} {label!r}", stored.get(label), due.get(label))
    return f"the run has the {key} {stored!r}, but its figures give {due!r}"


def emptiness_checks(measured: Sequence[Check]) -> list[Check]:
    """A failure if the route's checks were all notes: a run of which nothing could be checked has not passed."""
    if any(check.passed is not None for check in measured):
        return []
    return [Check("figures measured again", False, "none, since the run holds nothing that could be checked")]
