"""Upgrades the metrics and the saved circuits of `decompile` runs from earlier releases."""

from typing import Any

from w2c.runs.emitted import before_edits, program_sources
from w2c.runs.store import Run

NEVER_STORED: dict[int, tuple[str, ...]] = {  # For each format, what it was the last to lack.
    1: ("constant", "at_chance", "out_of_time", "swaps", "swap_agreement", "program.reads_token"),
    2: (
        *("differences.*.position", "mechanism", "blends", "attention", "logit_r2", "counterexamples", "proof"),
        *("output_position", "circuit"),
    ),
}


def upgrade(run: Run) -> dict[str, Any]:
    """Return the run's metrics with today's keys. Format 1 kept some in its config and in its program."""
    if run.metrics["format_version"] > 1:
        return run.metrics
    metrics = run.metrics | {"min_match": run.config["min_match"], "min_swap_agreement": None}
    held_on_validation = False
    if isinstance(program := metrics.get("program"), dict):
        source = (program_sources(run.path) | before_edits(run.path)).get("program.py", "")
        metrics["program"] = program | {"code_bytes": len(source.partition('\n"""\n\n')[2].encode())}
        match = program.get("validation_match")
        held_on_validation = isinstance(match, int | float) and match >= run.config["min_match"]
    if metrics.get("failed_stage") in ("translation", "naming"):
        metrics["failed_stage"] = "test" if held_on_validation else "pruning"
    return metrics


def upgraded_circuit(outline: dict[str, Any]) -> dict[str, Any]:
    """Return a circuit that an unfinished run saved. Format 1 knew no windows, rotary heads or two-way attention."""
    return {"windows": {}, "rotations": {}, "mask": {}} | outline
