"""The tables of docs/decompile.md: the published checkpoints, the two back ends, and models trained here."""

import csv
import statistics
from collections.abc import Sequence
from typing import Any

from scripts.reproduce.jobs import Job, Results, Setup
from w2c.report.table import Cell, Table
from w2c.runs.store import Run

BACKENDS = ("greedy", "gates")
TRAINED_QUICKLY = ("bin_majority", "unique_copy")
TRAINED = (*TRAINED_QUICKLY, "dyck2")
QUICK = ("unique_copy-2l1h64d", "most_frequent-1l4h256d", "dyck2-1l1h16d", "aastar-1l2h16d", "tomita4-2l2h16d")
LONG = "101-150"
GENERALISES = 0.9
SUCCESS = ("symbolic", "partial")


def _checkpoints(setup: Setup) -> list[dict[str, str]]:
    """The rows of the `index.csv` beside the checkpoints, those that the paper decompiled first."""
    if setup.models is None or not (setup.models / "index.csv").is_file():
        return []
    with (setup.models / "index.csv").open(encoding="utf-8", newline="") as file:
        rows = [row for row in csv.DictReader(file) if setup.full or row["name"] in QUICK]
    return sorted(rows, key=lambda row: (row["paper_decompiled"] != "yes", row["name"]))


def _trained(setup: Setup) -> Sequence[str]:
    return TRAINED if setup.full else TRAINED_QUICKLY


def jobs(setup: Setup) -> list[Job]:
    def published(backend: str) -> list[Job]:
        return [
            Job(
                f"decompile/{backend}/{row['name']}",
                "decompile",
                [f"task={row['task']}", f"model.path={setup.models}/{row['name']}", f"backend={backend}"],
            )
            for row in _checkpoints(setup)
            if backend == BACKENDS[0] or (setup.full and row["paper_decompiled"] == "yes")
        ]

    trained = [Job(f"decompile/trained/{task}", "decompile", [f"task={task}"]) for task in _trained(setup)]
    return [*published(BACKENDS[0]), *trained, *published(BACKENDS[1])]


def tables(setup: Setup, results: Results) -> dict[str, Table | bytes]:
    outputs: dict[str, Table | bytes] = {"decompile-trained": _trained_table(setup, results)}
    if rows := _checkpoints(setup):
        outputs["decompile-checkpoints"] = _checkpoint_table(rows, results)
        outputs["decompile-generalisation"] = _generalisation_table(rows, results)
    if rows and setup.full:
        outputs["decompile-snapshots"] = _snapshot_table(rows, results)
        outputs["decompile-backends"] = _backend_table(
            [row for row in rows if row["paper_decompiled"] == "yes"], results
        )
    return outputs


def _percent(share: float | None) -> float | None:
    return None if share is None else round(100 * share, 1)


def _long_accuracy(run: Run) -> float:
    return float(run.metrics["bands"][LONG]["model_accuracy"])


def _outcome(run: Run) -> list[Cell]:
    metrics = run.metrics
    verdict = f"failed in {metrics['failed_stage']}" if metrics["failed_stage"] else run.verdict
    shares = (metrics[name] for name in ("match", "program_accuracy", "model_accuracy"))
    lines = metrics["program"] and metrics["program"]["lines"]
    return [verdict, lines, *map(_percent, shares), _percent(_long_accuracy(run)), round(metrics["cpu_seconds"])]


OUTCOME = ("verdict", "lines", "match %", "program right %", "model right %", f"model right, {LONG} %", "CPU s")


def _row(results: Results, job: str) -> list[Cell]:
    run = results.run(job)
    return _outcome(run) if run else [results.why_missing(job), *[None] * (len(OUTCOME) - 1)]


def _checkpoint_table(rows: Sequence[dict[str, str]], results: Results) -> Table:
    cells = [[row["name"], row["paper_decompiled"], *_row(results, f"decompile/greedy/{row['name']}")] for row in rows]
    note = "Default settings, seed 0. The paper's pipeline has manual steps, and this one has none."
    return Table(
        "Decompiling the published checkpoints", ["checkpoint", "paper decompiled it", *OUTCOME], cells, [note]
    )


def _runs(rows: Sequence[dict[str, str]], results: Results, backend: str) -> list[Run]:
    return [run for row in rows if (run := results.run(f"decompile/{backend}/{row['name']}"))]


def _generalisation_table(rows: Sequence[dict[str, str]], results: Results) -> Table:
    cells: list[list[Cell]] = []
    for generalises, label in ((True, f"{GENERALISES:.0%} or more"), (False, f"below {GENERALISES:.0%}")):
        runs = [run for run in _runs(rows, results, "greedy") if (_long_accuracy(run) >= GENERALISES) == generalises]
        counts = (sum(run.verdict == verdict for run in runs) for verdict in (*SUCCESS, "failed"))
        cells.append([label, *counts])
    return Table("Generalising and decompiling", [f"model right on lengths {LONG}", *SUCCESS, "failed"], cells)


def _snapshot_table(rows: Sequence[dict[str, str]], results: Results) -> Table:
    cells: list[list[Cell]] = []
    snapshots = [row["name"] for row in rows if row["task"] == "unique_copy"]
    for name in sorted(snapshots, key=lambda name: ("-step" not in name, name)):
        if run := results.run(f"decompile/greedy/{name}"):
            accuracies = (_percent(band["model_accuracy"]) for band in run.metrics["bands"].values())
            translated = _percent(list(run.metrics["linearity"]["match"].values())[-1])
            cells.append([name.partition("-step")[2] or "final", *accuracies, translated, _outcome(run)[0]])
    columns = ["step", "right, 1-50 %", "51-100 %", f"{LONG} %", "match with linear LayerNorms %", "verdict"]
    return Table("One unique_copy model during training", columns, cells)


def _backend_table(rows: Sequence[dict[str, str]], results: Results) -> Table:
    def median(values: Sequence[Any]) -> Cell:
        return round(statistics.median(values), 1) if values else None

    cells: list[list[Cell]] = []
    for backend in BACKENDS:
        runs = _runs(rows, results, backend)
        found = [run.metrics for run in runs if run.verdict in SUCCESS]
        pruned = [[point["lines"] for point in one["history"] if point["stage"] != "naming"][-1] for one in found]
        cells.append(
            [
                *(backend, len(runs), len(found), sum(run.verdict == "symbolic" for run in runs)),
                *(median(pruned), median([one["program"]["lines"] for one in found])),
                median([100 * one["match"] for one in found]),
                round(sum(run.metrics["cpu_seconds"] for run in runs)),
            ]
        )
    columns = ["backend", "run", "decompiled", "symbolic", "median lines, pruned", "median lines, named"]
    note = "On the checkpoints that the paper decompiled. Medians are over the decompiled ones."
    return Table("The two pruning back ends", [*columns, "median match %", "CPU s in all"], cells, [note])


def _trained_table(setup: Setup, results: Results) -> Table:
    cells = [[task, *_row(results, f"decompile/trained/{task}")] for task in _trained(setup)]
    return Table(
        "Models trained by w2c", ["task", *OUTCOME], cells, ["Default settings, seed 0. The time includes training."]
    )
