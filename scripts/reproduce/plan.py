"""Which jobs there are, which of them to run, and which results stand."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from graphlib import TopologicalSorter

from scripts.reproduce.fingerprint import fingerprint
from scripts.reproduce.jobs import Job, Results, Setup
from scripts.reproduce.runner import read_stamp
from w2c.runs.errors import UserError


def settle(jobs: Sequence[Job], setup: Setup) -> tuple[list[Job], dict[str, str]]:
    """The jobs, each `not_run` if one that it needs is, and their fingerprints."""
    named = {job.name: job for job in jobs}
    if len(named) < len(jobs):
        raise ValueError("Two jobs have the same name.")
    fingerprints: dict[str, str] = {}
    for name in TopologicalSorter({job.name: job.needs for job in jobs}).static_order():
        job = named[name]
        reasons = [job.not_run, *(named[need].not_run for need in job.needs)]
        named[name] = replace(job, not_run=next(filter(None, reasons), None))
        fingerprints[name] = fingerprint(job, setup, fingerprints)
    return list(named.values()), fingerprints


def select(jobs: Sequence[Job], patterns: Sequence[str]) -> list[Job]:
    """The jobs that a pattern names, by a glob or by the folder that they are in; all if there is no pattern."""

    def matches(job: Job, pattern: str) -> bool:
        return fnmatchcase(job.name, pattern) or fnmatchcase(job.name, f"{pattern.rstrip('/')}/*")

    for pattern in patterns:
        if not any(matches(job, pattern) for job in jobs):
            raise UserError(f"No job is named {pattern}. --list shows the names.")
    return [job for job in jobs if not patterns or any(matches(job, pattern) for pattern in patterns)]


def with_needs(chosen: Sequence[Job], jobs: Sequence[Job]) -> list[Job]:
    named: Mapping[str, Job] = {job.name: job for job in jobs}
    wanted = {job.name for job in chosen}
    while more := {need for name in wanted for need in named[name].needs} - wanted:
        wanted |= more
    return [job for job in jobs if job.name in wanted]


def gather(jobs: Sequence[Job], setup: Setup) -> Results:
    missing = {}
    for job in jobs:
        if job.not_run:
            missing[job.name] = f"not run: {job.not_run}"
        elif not job.is_finished(setup):
            missing[job.name] = "failed" if read_stamp(job, setup).failure else "not run"
    return Results(setup, missing)
