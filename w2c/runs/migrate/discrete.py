"""Upgrades the metrics of `train-discrete` runs from earlier releases."""

import re
from typing import Any

from w2c.runs.store import Run

_WORST_OBJECTIVE = 1e9  # A larger error was stored as this objective.
NEVER_STORED: dict[int, tuple[str, ...]] = {  # For each format, what it was the last to lack.
    1: (
        "generated",
        "whole_numbers",
        "selection.exact",
        "selection.training_error",
        "selection.within_rounding",
        "selection.a_network_is_exact",
        "table",
        "tests.*.leads",
        "reads_input",
        "calling.chaotic",
        "front.*.calling",
        "seed_programs.json",
        "data.npz: whole",
        "data.npz: probe",
        "the program's own warm-up",  # It stored that of the network, which may be longer.
    ),
    2: ("proof", "open_questions", "table.at_rest", "scatters", "machine.fewest_visits", "machine.fewest_uses"),
}


def upgrade(run: Run) -> dict[str, Any]:
    """Return the run's metrics, with those that format 1 told only through its conclusion."""
    metrics = run.metrics
    if metrics["format_version"] > 1:
        return metrics
    stage, explanation = metrics.get("failed_stage"), str(metrics.get("explanation"))
    problem = re.match(r"Extraction fell short: (.*)\. Try another seed", explanation, re.DOTALL)
    on_training = re.search(r"has an error of (inf|\d+(?:\.\d+)?(?:e[+-]\d+)?) on the rows", explanation)
    return metrics | {
        "generated": "error one step ahead" not in str(metrics.get("headline")),
        "whole_numbers": "is right at all" in explanation,
        "table": None,
        "selection": {
            "error": _validation_error(metrics),
            "exact": stage == "validation",
            "training_error": float(on_training[1]) if on_training else None,
            "within_rounding": stage == "data",
            "a_network_is_exact": stage == "extraction",
            "problem": problem[1] if problem else "",
        },
    }


def _validation_error(metrics: dict[str, Any]) -> object:
    """Return the chosen program's error from another key than `objective` if there is one, so that edits show.

    Only an inexact program has a Pareto front.
    """
    program, front = metrics.get("program"), metrics.get("front")
    if not isinstance(program, dict) or not isinstance(front, list):
        return metrics.get("objective")
    errors = (
        entry.get("validation_error")
        for entry in front
        if isinstance(entry, dict) and entry.get("file") == "program.py"
    )
    error = next(errors, None) if front else 0.0
    return error if isinstance(error, float) and error < _WORST_OBJECTIVE else metrics.get("objective")
