"""What the head commands cost: wall time on GPT-2, and memory on a model of TinyLlama's shape."""

from collections.abc import Mapping
from typing import Any

from scripts.reproduce.jobs import Results
from w2c.report.table import Cell, Table


def speed_table(results: Results, commands: Mapping[str, str]) -> Table:
    """`commands` has the label of each job that ran alone."""
    runs = {label: results.run(job) for job, label in commands.items()}
    whole = {label: run.metrics for label, run in runs.items() if run and not run.metrics["resumed"]}
    rows: list[list[Cell]] = [[label, round(metrics["seconds"])] for label, metrics in whole.items()]
    note = "All 144 heads of GPT-2 at the default settings, on two cores, without the page. One run each."
    return Table("Time of the head commands", ["command", "wall seconds"], rows, [note])


def scale_table(result: Mapping[str, Any]) -> Table:
    labels = (
        "synth-heads",
        "replace-eval, 8 tokens, order=iou",
        "replace-eval, 64 tokens, order=damage",
    )
    rows: list[list[Cell]] = [
        [label, row["heads"], round(row["cpu_seconds"]), round(row["bytes"] / 1e9, 1)]
        for label, row in zip(labels, result["rows"], strict=True)
    ]
    note = "1.1 billion random weights in float32, on one thread. scripts/time_scale.py has the settings."
    return Table("A model of TinyLlama's shape", ["command", "heads", "CPU seconds", "peak GB"], rows, [note])
