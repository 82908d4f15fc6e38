"""What the commands cost beside their passes through the user's model, and the memory that a large model takes."""

from collections.abc import Mapping
from typing import Any

from scripts.reproduce.heads import stories_job, unavailable
from scripts.reproduce.jobs import TIMED, Job, Results, Setup
from scripts.reproduce.tuned_heads import UNTUNED
from w2c.report.table import Cell, Table

_EXPLAIN, _DECOMPILE, _SCALE = "costs/explain", "costs/decompile", "costs/scale"
_CHECKPOINT = "sort-1l1h256d"
_COMMANDS = {
    stories_job("gpt2"): "synth-heads, all heads of GPT-2",
    UNTUNED: "replace-eval, all heads of GPT-2",
    _EXPLAIN: "explain, IOI on GPT-2",
    _DECOMPILE: f"decompile, {_CHECKPOINT}",
}


def jobs(setup: Setup) -> list[Job]:
    sorting = ["decompile", "task=sort", f"model.path={setup.models}/{_CHECKPOINT}"]
    found = [
        Job(_EXPLAIN, TIMED, ["explain", "model=gpt2", "task=ioi"], not_run=unavailable("gpt2")),
        Job(_DECOMPILE, TIMED, sorting, not_run=None if setup.models else "needs MODELS"),
        Job(_SCALE, "scripts.time_scale"),
    ]
    return found if setup.full else []


def tables(setup: Setup, results: Results) -> dict[str, Table]:
    scale = results.result(_SCALE)
    return {"costs": _passes_table(results)} | ({"heads-scale": _scale_table(scale)} if scale else {})


def _passes_table(results: Results) -> Table:
    rows: list[list[Cell]] = []
    for job, label in _COMMANDS.items():
        if found := results.result(job):
            seconds, passes = found["cpu_seconds"], found["passes"]
            rows.append([label, round(seconds), round(passes, 1), round(seconds / passes, 2), found["megabytes"]])
        else:
            rows.append([label, results.why_missing(job), None, None, None])
    note = (
        "Default settings on one thread, with the start, the sandbox and the page. The passes are the time that is "
        "spent inside the model, without w2c's patches. scripts/time_passes.py measures it."
    )
    return Table("Time and memory", ["command", "CPU s", "of those, passes", "ratio", "peak MB"], rows, [note])


def _scale_table(result: Mapping[str, Any]) -> Table:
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
