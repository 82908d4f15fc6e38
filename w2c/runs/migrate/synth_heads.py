"""Runs of `synth-heads` from earlier releases."""

from typing import Any

from w2c.runs.store import Run

NEVER_STORED: dict[int, tuple[str, ...]] = {}  # By the last format that lacks them.


def upgrade(run: Run) -> dict[str, Any]:
    """Return the run's metrics with today's keys and labels."""
    return run.metrics
