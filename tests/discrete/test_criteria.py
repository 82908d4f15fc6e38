"""Which criteria a run has, and the verdict and stage that they give."""

import json
from functools import reduce
from pathlib import Path

import pytest

from w2c.discrete.record import DiscreteRecord

STORED = Path(__file__).parents[1] / "fixtures" / "runs" / "discrete-3" / "metrics.json"
CLEAN = {"table/wrong": 0, "table/worst": None, "table/first_wrong": []}
OPEN = {"kind": "transition", "subject": "state 1 on 0", "settled_by": "more traces"}
INEXACT = {"tests/0/task/exact": False, "tests/0/task/error": 0.3, "tests/0/task/agreement": 0.5}


@pytest.mark.parametrize(
    ("changes", "verdict", "stage", "missed"),
    [
        (CLEAN, "exact", None, 0),
        (CLEAN | {"tests/0/leads/0/lead": 0}, "exact", None, 0),
        (CLEAN | {"table/scored": 0}, "approximate", "training", 1),
        ({}, "approximate", "training", 1),
        ({"table/rounding": 0.5}, "approximate", "data", 1),
        ({"tests/0/leads/1/lead": 0}, "failed", "training", 2),
        ({"tests/0/leads/2/margin": None}, "approximate", "training", 1),
        ({"tests/0/leads/0/margin": None}, "approximate", "training", 1),
        (CLEAN | {"open_questions": [OPEN], "tests/0/leads/0/lead": 0}, "approximate", "data", 1),
        (INEXACT, "approximate", "validation", 2),
        (INEXACT | {"selection/exact": False}, "approximate", "extraction", 2),
        (INEXACT | {"table/noise": 0.2}, "approximate", "data", 2),
        (INEXACT | {"tests/0/task/error": 0.9}, "failed", "validation", 3),
        (INEXACT | {"tests/0/task/error": None}, "failed", "validation", 3),
        (INEXACT | {"tests/0/task/error": 5, "tests/0/task/agreement": 0.99}, "approximate", "validation", 2),
        ({"tests": [], "program": None, "table": None}, "failed", "extraction", 1),
    ],
)
def test_the_verdict_follows_from_the_criteria(changes, verdict, stage, missed):
    metrics = json.loads(STORED.read_text(encoding="utf-8")) | {"reading": {"skipped": 2}}
    for key, value in changes.items():
        *parents, last = (int(part) if part.isdigit() else part for part in key.split("/"))
        reduce(lambda node, part: node[part], parents, metrics)[last] = value
    stored = DiscreteRecord.model_validate(metrics).as_stored()
    outcomes = [criterion["passed"] for criterion in stored["criteria"]]
    assert (stored["verdict"], stored["failed_stage"], outcomes.count(False)) == (verdict, stage, missed)
    assert None not in outcomes
    assert stored["explanation"].count(". ") <= 2 and "skipped 2" in stored["explanation"]
