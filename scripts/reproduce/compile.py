"""The tables of `compile`: the programs of the published checkpoints, and the round trip of random programs."""

from collections.abc import Mapping, Sequence
from typing import Any

from scripts.reproduce import decompile
from scripts.reproduce.jobs import Job, Results, Setup
from w2c.report.table import Cell, Table

CHECKPOINTS, ROUND_TRIP = "compile/checkpoints", "compile/round-trip"
SEED = 8  # Seeds 0 to 7 were used in development.

Rows = Sequence[Mapping[str, Any]]


def jobs(setup: Setup) -> list[Job]:
    sources = [job.name for job in decompile.jobs(setup) if job.name.startswith("decompile/checkpoints/")]
    runs = [str(setup.directory(name)) for name in sources]
    trip = Job(ROUND_TRIP, "scripts.roundtrip", ["--seed", str(SEED), "--count", "40" if setup.full else "5"])
    return [trip, Job(CHECKPOINTS, "scripts.time_compile", runs, needs=sources, alone=True)] if sources else [trip]


def tables(setup: Setup, results: Results) -> dict[str, Table]:
    makers = {CHECKPOINTS: checkpoints_table, ROUND_TRIP: round_trip_table}
    return {job.replace("/", "-"): make(rows) for job, make in makers.items() if (rows := results.result(job))}


def checkpoints_table(rows: Rows) -> Table:
    keys = (
        "model",
        "decompiled",
        "verdict",
        "agreement",
        "sequences",
        "dtype",
        "layers",
        "width",
        "seconds",
        "cpu_seconds",
        "megabytes",
    )
    columns = [{"cpu_seconds": "CPU s", "megabytes": "peak MB"}.get(key, key) for key in keys]
    note = "Time and memory are those of the whole command, with its start and its measurements."
    return Table(
        "The checkpoints' programs, compiled", columns, [[row.get(key) for key in keys] for row in rows], [note]
    )


def round_trip_table(rows: Rows) -> Table:
    cells: list[list[Cell]] = [
        [
            *(row["program"], row["letters"], row["depth"], ", ".join(row["parts"])),
            *(", ".join(row["faults"]) or "recovered", row["verdict"], row["mechanism"], round(row["cpu_seconds"])),
        ]
        for row in rows
    ]
    wrong = [row for row in rows if row["faults"]]
    kept = sum(row["mechanism"] == "kept" for row in wrong)
    note = f"{len(rows) - len(wrong)} of {len(rows)} were recovered. Of the others, {kept} have the mechanism kept."
    columns = ["program", "letters", "depth", "made of", "outcome", "verdict", "mechanism", "CPU s"]
    return Table("Random programs, compiled and decompiled", columns, cells, [note])
