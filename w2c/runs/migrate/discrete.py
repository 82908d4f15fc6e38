"""Runs of `train-discrete` from earlier releases."""

import re
from typing import Any

from w2c.runs.store import Run

NEVER_STORED: dict[int, tuple[str, ...]] = {  # By the last format that lacks them.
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
            "error": metrics.get("objective"),
            "exact": stage == "validation",
            "training_error": float(on_training[1]) if on_training else None,
            "within_rounding": stage == "data",
            "a_network_is_exact": stage == "extraction",
            "problem": problem[1] if problem else "",
        },
    }
