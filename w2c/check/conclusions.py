"""The checks that every kind of run shares: that its words follow from its figures, and that something was measured."""

from collections.abc import Sequence

from w2c.check.result import Check
from w2c.runs.record import Record, in_words
from w2c.runs.store import Run


def conclusion_check(run: Run, record: Record) -> Check:
    name = "verdict, explanation and headline"
    if not (found := record.contradictions(run)):
        return Check(name, True, f"they follow from the figures, by the rule of format {record.format_version}")
    return Check(name, False, in_words(found))


def emptiness_checks(measured: Sequence[Check]) -> list[Check]:
    """A failure if the route's checks were all notes: a run of which nothing could be checked has not passed."""
    if any(check.passed is not None for check in measured):
        return []
    return [Check("figures measured again", False, "none, since the run holds nothing that could be checked")]
