"""Upgrades `explain` runs from earlier releases. The command came with format 2, whose metrics keep their keys."""

import re
from typing import Any

from w2c.runs.store import Run

NEVER_STORED: dict[int, tuple[str, ...]] = {
    2: ("mechanism_tests", "constructions")
}  # By the last format that lacks them.
_QUOTING_NOTE = re.compile(r"\A(\d+ of \d+ left out for [^.]+)\. (.*?): .*", re.DOTALL)


def upgrade(run: Run) -> dict[str, Any]:
    """Return the run's metrics, with notes that name the rows that were left out but do not quote them."""
    lists = {key: notes for key in ("notes", "details") if isinstance(notes := run.metrics.get(key), list)}
    return run.metrics | {key: list(map(without_quoted_row, notes)) for key, notes in lists.items()}


def without_quoted_row(note: object) -> object:
    """Return a note on prompts in today's wording. In format 2 it could quote a row, which may be private text."""
    return _QUOTING_NOTE.sub(r"\1. The first is \2.", note) if isinstance(note, str) else note
