"""The record that a job of a sweep leaves when it fails, so that reports can list it."""

from collections.abc import Sequence
from pathlib import Path

from w2c.runs.atomic import strict_json, write_atomic
from w2c.runs.store import damaged, read_json

FAILURE = "failure.json"


def record_failure(path: Path, overrides: Sequence[str], message: str) -> None:
    write_atomic(path / FAILURE, strict_json({"overrides": list(overrides), "message": message}))


def read_failure(path: Path) -> tuple[list[str], str]:
    """The job's overrides, and what went wrong."""
    match read_json(path / FAILURE):
        case {"overrides": list(overrides), "message": str(message)}:
            return [str(override) for override in overrides], message
    raise damaged(path / FAILURE, "it has no overrides or no message.")
