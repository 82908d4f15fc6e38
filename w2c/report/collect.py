"""Finding the runs under a folder, and the jobs there that gave none."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from w2c.runs.errors import UserError
from w2c.runs.failure import FAILURE, read_failure
from w2c.runs.opening import guarded
from w2c.runs.store import CONFIG, METRICS, Run, is_finished, load_run


@dataclass(frozen=True)
class FailedJob:
    """A job that left no readable run: its folder, its command line's overrides, and why."""

    path: Path
    overrides: str
    cause: str


def collect(directory: Path) -> tuple[list[Run], list[FailedJob]]:
    """Return the runs under a folder, and its failed jobs. A damaged, unfinished or newer run counts as one."""
    runs, failed = [], []
    for folder, children, files in os.walk(directory):
        path = Path(folder)
        children[:] = sorted((child for child in children if not child.startswith(".")), key=_natural_order)
        if not {CONFIG, METRICS, FAILURE} & set(files):
            continue
        try:
            if FAILURE in files and not is_finished(path):
                failure = read_failure(path)
                failed.append(FailedJob(path, " ".join(failure.overrides), failure.message))
            else:
                runs.append(guarded(load_run(path)))
        except UserError as error:
            failed.append(FailedJob(path, "", str(error)))
    return runs, failed


def _natural_order(name: str) -> list[str]:
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", name)]
