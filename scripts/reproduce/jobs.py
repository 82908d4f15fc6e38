"""What a route's module works with.

Each module that `ROUTES` names in `__main__` defines two functions:

    def jobs(setup: Setup) -> list[Job]
    def tables(setup: Setup, results: Results) -> dict[str, Table | bytes | str]   # bytes: a PNG; str: Markdown
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from w2c.runs.store import Run, is_finished, load_run

ROOT = Path(__file__).resolve().parents[2]
RESULT = "result.json"
TIMED = "scripts.time_passes"  # It runs the command in its arguments, so its job has both a run and a result.


@dataclass(frozen=True)
class Setup:
    scale: Literal["quick", "full"]
    results: Path
    data: Path | None = None  # A folder of local texts, question sets and series.
    models: Path | None = None  # A folder of local checkpoints.
    toys: Path | None = None  # A folder of published toy transformers.
    known: Path | None = None  # A folder of transformers that tracr compiled, each with its sequences.

    @property
    def full(self) -> bool:
        return self.scale == "full"

    def directory(self, job: str) -> Path:
        """Where the job of this name runs."""
        return self.results / "runs" / job


@dataclass(frozen=True)
class Job:
    """One process: `w2c COMMAND ARGUMENTS`, or `python -m COMMAND ARGUMENTS` if the command starts with `scripts.`.

    A script gets `--out FOLDER` as well, and writes `result.json` there as its last step.
    """

    name: str  # Starts with the route, as in "discrete/suite/xor".
    command: str
    arguments: Sequence[str] = ()
    needs: Sequence[str] = ()  # Jobs that must finish first.
    not_run: str | None = None  # Why this job cannot run here, such as a model that is not to be had.
    alone: bool = False  # It measures wall time, so it gets the machine to itself and all threads.

    @property
    def is_script(self) -> bool:
        return self.command.startswith("scripts.")

    def is_finished(self, setup: Setup) -> bool:
        folder = setup.directory(self.name)
        return (folder / RESULT).is_file() if self.is_script else is_finished(folder)


@dataclass(frozen=True)
class Results:
    """What has finished so far. Tables are made from partial results too, so any job may be missing."""

    setup: Setup
    missing: dict[str, str]  # For each job without a result, why.

    def run(self, job: str) -> Run | None:
        folder = self.setup.directory(job)
        return load_run(folder) if job not in self.missing and is_finished(folder) else None

    def result(self, job: str) -> Any:
        """What a script wrote to `result.json`, or None."""
        path = self.setup.directory(job) / RESULT
        return json.loads(path.read_text(encoding="utf-8")) if job not in self.missing and path.is_file() else None

    def why_missing(self, job: str) -> str:
        """Text for the cell of a job without a result, such as "not run" or "failed"."""
        return self.missing.get(job, "not run")
