"""The record that a job of a sweep leaves when it fails, so that reports can list it."""

from dataclasses import asdict, dataclass
from pathlib import Path

from w2c.runs.store import damaged, read_json, strict_json
from w2c.runs.writing import OwnedFolder

FAILURE = "failure.json"


@dataclass(frozen=True)
class Failure:
    """The content of `failure.json`: a job's overrides, and how it ended."""

    overrides: list[str]
    message: str
    exit_code: int


def record_failure(path: Path, failure: Failure) -> None:
    """Write `failure.json` into a job's folder."""
    with OwnedFolder(path) as folder:
        folder.write(FAILURE, strict_json(asdict(failure)))


def read_failure(path: Path) -> Failure:
    """Read `failure.json` from a job's folder."""
    match read_json(path / FAILURE):
        case {"overrides": list(overrides), "message": str(message), "exit_code": int(code)}:
            return Failure([str(override) for override in overrides], message, code)
    raise damaged(path / FAILURE, "it lacks the overrides, the message or the exit code.")
