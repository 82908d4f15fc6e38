"""The conclusion follows from the metrics, and `verify` notices an edit to either."""

import json
import shutil
from dataclasses import replace
from functools import reduce
from pathlib import Path

import pytest

import w2c
from w2c.discrete.record import DiscreteRecord
from w2c.runs.record import Conclusion
from w2c.runs.store import strict_json

FIXTURES = Path(__file__).parents[1] / "fixtures" / "runs"


def edited(name, folder, key, value, consistent=False):
    """A copy of a stored run with one entry changed. If `consistent`, its conclusion is drawn again to fit."""
    path = shutil.copytree(FIXTURES / name, folder / "run") / "metrics.json"
    metrics = json.loads(path.read_text(encoding="utf-8"))
    *parents, last = (int(part) if part.isdigit() else part for part in key.split("/"))
    reduce(lambda node, part: node[part], parents, metrics)[last] = value
    if consistent:
        due = DiscreteRecord.of(replace(w2c.load_run(path.parent), metrics=metrics)).as_stored()
        drawn = {*Conclusion.__annotations__, *DiscreteRecord.model_computed_fields}
        metrics |= {key: due[key] for key in drawn if key in metrics}
    path.write_text(strict_json(metrics), encoding="utf-8")
    return path.parent


@pytest.mark.parametrize("name", ["discrete", "discrete-2", "discrete-3"])
@pytest.mark.parametrize(
    ("key", "value", "consistent"),
    [
        ("verdict", "failed", False),
        ("failed_stage", "data", False),
        ("headline/error against the task", 0.5, False),
        ("headline/error of repeating the last output", 9.0, False),
        ("program/formula", "change = level", False),
        ("tests", [], False),
        ("tests", [], True),
        ("program", None, True),
        ("tests/0/repeat_last_error", 9.0, True),
        ("tests/0/task/steps", 6000, True),
        ("program/lines", 2, True),
        ("program/calling/warm_up", 200, True),
        ("program/calling/output_lag", 9, True),
        ("program/calling/start", True, True),
        ("seeds/succeeded", 40, True),
    ],
)
def test_an_edit_fails(tmp_path, name, key, value, consistent):
    assert not w2c.verify_run(edited(name, tmp_path, key, value, consistent)).holds


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("table/wrong", 0),
        ("table", None),
        ("generated", True),
        ("tests/0/leads", []),
        ("tests/0/leads", None),
        ("tests/0/leads/0/margin", 0.5),
        ("selection/error", 0.25),
        ("program/reads_input", False),
        ("seeds/each/0/formula", "change = 1"),
    ],
)
def test_a_consistent_edit_of_a_metric_that_format_2_added_fails(tmp_path, key, value):
    assert not w2c.verify_run(edited("discrete-2", tmp_path, key, value, consistent=True)).holds


def test_the_stored_run_names_its_wrong_row_and_holds():
    run = w2c.load_run(FIXTURES / "discrete-2")
    assert (run.verdict, run.metrics["table"]["first_wrong"]) == ("approximate", [12])
    assert w2c.verify_run(run.path).holds


def test_an_edit_gives_exit_code_1(tmp_path, cli):
    assert cli("verify", edited("discrete-2", tmp_path, "verdict", "exact")).returncode == 1


def test_a_run_of_format_1_is_extracted_again_without_its_table(tmp_path):
    task = w2c.configure("task", "table", path="levels.csv", target="change")
    run = w2c.train_discrete(task, checkpoint=FIXTURES / "discrete", run_dir=tmp_path)
    assert (run.verdict, run.metrics["table"]["rows"]) == ("exact", 300)
    assert w2c.verify_run(tmp_path).holds
