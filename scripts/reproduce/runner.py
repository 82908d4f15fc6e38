"""Runs jobs in processes of their own, skips those that are up to date, and resumes those that were killed."""

import os
import shutil
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from scripts.reproduce.jobs import ROOT, Job, Setup
from w2c.cli.cores import THREAD_VARIABLES
from w2c.runs.progress import say
from w2c.runs.store import CONFIG, read_json, strict_json
from w2c.runs.writing import write_atomic

_POLL_SECONDS = 0.1


@dataclass(frozen=True)
class Stamp:
    """What a job's folder was started with, and the last line of its output if it failed."""

    fingerprint: str | None = None
    failure: str | None = None


def read_stamp(job: Job, setup: Setup) -> Stamp:
    path = _beside(job, setup, ".json")
    return Stamp(**read_json(path)) if path.is_file() else Stamp()


def _write_stamp(job: Job, setup: Setup, stamp: Stamp) -> None:
    write_atomic(_beside(job, setup, ".json"), strict_json(vars(stamp)))


def _beside(job: Job, setup: Setup, suffix: str) -> Path:
    return setup.results / "logs" / f"{job.name}{suffix}"


def is_current(job: Job, setup: Setup, fingerprint: str) -> bool:
    return job.is_finished(setup) and read_stamp(job, setup).fingerprint == fingerprint


def run_jobs(jobs: Sequence[Job], setup: Setup, fingerprints: Mapping[str, str], workers: int) -> list[Job]:
    """Run `jobs`, which come after the jobs that they need, and return those that failed."""
    waiting = list(jobs)
    running: dict[str, tuple[Job, subprocess.Popen[bytes], float]] = {}
    failed: list[Job] = []
    try:
        while waiting or running:
            while len(running) < workers and (job := _next_job(waiting, [entry[0] for entry in running.values()])):
                waiting.remove(job)
                if lacking := [other.name for other in failed if other.name in job.needs]:
                    say(f"{job.name}: not run, since {lacking[0]} failed")
                    failed.append(job)
                else:
                    running[job.name] = (job, _start(job, setup, fingerprints[job.name]), time.monotonic())
            time.sleep(_POLL_SECONDS)
            for job, process, started in list(running.values()):
                if process.poll() is not None:
                    del running[job.name]
                    outcome = _conclude(job, setup, fingerprints[job.name], process.returncode)
                    failed += [] if job.is_finished(setup) else [job]
                    done = len(jobs) - len(waiting) - len(running)
                    say(f"[{done}/{len(jobs)}] {job.name}: {outcome} ({time.monotonic() - started:.0f} s)")
    finally:
        for _, process, _ in running.values():
            process.terminate()
            process.wait()
    return failed


def _next_job(waiting: Sequence[Job], running: Sequence[Job]) -> Job | None:
    if any(job.alone for job in running):
        return None
    unfinished = {job.name for job in (*waiting, *running)}
    return next((job for job in waiting if unfinished.isdisjoint(job.needs) and not (job.alone and running)), None)


def _start(job: Job, setup: Setup, fingerprint: str) -> subprocess.Popen[bytes]:
    folder = setup.directory(job.name)
    if read_stamp(job, setup).fingerprint != fingerprint and folder.exists():
        shutil.rmtree(folder)
    _write_stamp(job, setup, Stamp(fingerprint))
    if job.is_script:
        folder.mkdir(parents=True, exist_ok=True)
        command = [job.command, *job.arguments, "--out", str(folder)]
    else:
        command = ["w2c", job.command, *job.arguments, f"hydra.run.dir={folder}"]
        if (folder / CONFIG).is_file():
            # A job that extracts from another run has nothing of its own to resume.
            extracts = any(word.startswith("checkpoint=") for word in job.arguments)
            command.append("overwrite=true" if extracts else f"checkpoint={folder}")
    threads = {} if job.alone else dict.fromkeys(THREAD_VARIABLES, "1")
    with _beside(job, setup, ".log").open("wb") as log:
        return subprocess.Popen(
            [sys.executable, "-m", *command],
            cwd=ROOT,
            env=os.environ | threads,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=subprocess.STDOUT,
        )


def _conclude(job: Job, setup: Setup, fingerprint: str, code: int) -> str:
    if job.is_finished(setup):
        return "finished"
    log = _beside(job, setup, ".log")
    lines = log.read_text(encoding="utf-8", errors="replace").strip().splitlines() or [f"exit code {code}"]
    cause = next((line for line in reversed(lines) if "Error" in line), lines[-1])
    _write_stamp(job, setup, Stamp(fingerprint, cause))
    return f"failed: {cause} (see {log})"
