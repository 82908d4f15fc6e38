"""Runs, resumes and reports the jobs of a Hydra sweep. Each has its own process, so a crash spares the others."""

import json
import math
import multiprocessing
import os
import shlex
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from importlib import import_module
from pathlib import Path
from typing import Any, cast

from hydra.core.hydra_config import HydraConfig

from w2c.cli.cores import THREAD_VARIABLES, threads_per_job
from w2c.cli.failures import BAD_INPUT
from w2c.cli.job import Job
from w2c.cli.sweep_job import execute
from w2c.runs.commands import COMMANDS
from w2c.runs.cores import usable_cores
from w2c.runs.directory import FREE_ON_RESUME, SWEEP_MARK, agrees
from w2c.runs.failure import FAILURE, Failure, read_failure, record_failure
from w2c.runs.migrate.folders import with_earlier_defaults
from w2c.runs.progress import say
from w2c.runs.record import Summary
from w2c.runs.store import CONFIG, FORMAT_VERSION, is_finished, load_run, read_json, strict_json
from w2c.runs.writing import OwnedFolder

JOBS_FAILED = 1  # The exit code of a sweep in which a job failed for another reason than bad input.


def run_sweep_job(job: Job, import_paths: Sequence[str]) -> float:
    """Run a job and return its objective. A failure gives the worst there is, so that the sweeper goes on."""
    hydra = HydraConfig.get()
    folder = Path(job.run_dir)
    label = f"Job {hydra.job.num} ({' '.join(job.overrides)})"
    worst = -math.inf if "maximize" in str(hydra.sweeper.get("direction")) else math.inf

    with OwnedFolder(folder, "choose another hydra.sweep.dir") as files:
        files.refuse_clashes([SWEEP_MARK, FAILURE])
        files.remove(FAILURE)
    job = replace(job, mark=_mark(job))
    again = _as_started_before(job)
    if again and is_finished(folder):
        say(f"{label} has finished before.")
    else:
        say(label)
        if again:
            # A job that extracts from another run has nothing of its own to resume.
            going_on = {"overwrite": True} if job.values["checkpoint"] else {"checkpoint": job.run_dir}
            job = replace(again, values=again.values | going_on)
        if code := _execute(job, import_paths, threads_per_job(cast(Any, hydra.launcher), usable_cores())):
            if not (folder / FAILURE).exists():
                killed = " It was killed, perhaps for want of memory." if code < 0 else ""
                with suppress(OSError):
                    record_failure(folder, Failure(job.overrides, f"The job ended with code {code}.{killed}", code))
            say(f"{label} failed.")
            return worst
    # A job that went on with an unfinished checkpoint has finished there.
    objective = Summary.of(load_run(folder if is_finished(folder) else job.values["checkpoint"])).objective
    return worst if objective is None else objective


def _as_started_before(job: Job) -> Job | None:
    """Return the job with the settings that it started with, if this sweep has started it in its folder before."""
    folder = Path(job.run_dir)
    if job.values["overwrite"] or not (folder / CONFIG).is_file() or not (folder / SWEEP_MARK).is_file():
        return None
    match read_json(folder / SWEEP_MARK):
        case [job.command, settings]:  # An earlier release's mark has no format, and lacks the keys added since.
            job = replace(job, values=with_earlier_defaults(job.values, job.overrides))
            return job if agrees(settings, job.values) else None
        case mark:
            return job if strict_json(mark) == job.mark else None


def _mark(job: Job) -> str:
    free = {*FREE_ON_RESUME, "trust"} - {"checkpoint"}
    settings = {key: value for key, value in job.values.items() if key not in free}
    return strict_json([job.command, settings, FORMAT_VERSION])


def _execute(job: Job, import_paths: Sequence[str], threads: int | None) -> int:
    if threads is None and sys.platform == "linux" and COMMANDS[job.command].preload:
        return _execute_in_fork(job)
    limits = dict.fromkeys(THREAD_VARIABLES, str(threads)) if threads else {}
    request = json.dumps({"job": asdict(job), "import_paths": list(import_paths)})
    # -P keeps a user's random.py from hiding a library; a checkout that is run in place needs its own folder.
    in_place = Path(__file__).resolve().parents[2] == Path.cwd().resolve()
    command = [sys.executable, *([] if in_place else ["-P"]), "-m", "w2c.cli.sweep_job"]
    return subprocess.run(command, input=request.encode("ascii"), env=limits | os.environ, check=False).returncode


def _execute_in_fork(job: Job) -> int:
    """Run a job of a sequential sweep in a fork. This process only imports, so it has no threads or GPU to lose."""
    command = COMMANDS[job.command]
    for name in command.preload:
        command.module(name)
    import_module("w2c.report.page")
    process = multiprocessing.get_context("fork").Process(target=execute, args=(job,))
    process.start()
    process.join()
    return process.exitcode or 0


def has_jobs(directory: Path) -> bool:
    """Return whether any job of the sweep in `directory` has started."""
    return any(directory.glob("[!.]*/"))  # Hydra makes a folder for each job that starts.


def repeat_with(directory: Path) -> str:
    """Return the advice on how to finish the sweep in `directory`."""
    return f"repeat the command with hydra.sweep.dir={shlex.quote(str(directory))}"


def conclude_sweep(directory: Path, stopped: str | None) -> int:
    """Write and print the sweep's report. The exit code is 0, or 2 if only bad input made jobs fail, or else 1.

    `stopped` is why the launcher gave up, if it did.
    """
    from w2c.cli.summary import print_report
    from w2c.report.command import report_runs

    started = {path.parent for name in (CONFIG, FAILURE) for path in directory.rglob(name)}
    if started:
        print_report(report_runs(directory))
    # On a full disk, or killed along with its launcher, a job cannot record why it failed.
    codes = [
        read_failure(folder).exit_code if (folder / FAILURE).exists() else JOBS_FAILED
        for folder in started
        if (folder / FAILURE).exists() or not is_finished(folder)
    ]
    if stopped:
        say(f"The launcher stopped. {stopped}\nTo go on, {repeat_with(directory)}")
        return JOBS_FAILED
    if not codes:
        return 0
    say(f"{len(codes)} of the jobs failed. To try them again, {repeat_with(directory)}")
    return BAD_INPUT if set(codes) == {BAD_INPUT} else JOBS_FAILED
