import json
import shutil
from functools import reduce
from operator import getitem
from pathlib import Path

import pytest

from tests.explain import planted
from w2c.check.command import verify_run
from w2c.explain.record import ExplainRecord
from w2c.report.page import run_page
from w2c.runs.errors import UserError
from w2c.runs.store import load_run

CONCLUSION_CHECKS = {"the verdict", "the criteria, headline and objective"}


@pytest.fixture
def run(tmp_path):
    return shutil.copytree(planted.run().path, tmp_path / "run")


def failures(run, **options):
    return [check.name for check in verify_run(run, device="cpu", **options).checks if check.passed is False]


@pytest.mark.parametrize(
    ("key", "value", "consistently"),
    [
        ("verdict", "failed", False),
        ("headline.swaps", 0.5, False),
        ("program.swaps.correlation", 0.9, True),
        ("program.rules", 2, True),
        ("baseline.swaps.correlation", 0.1, True),
        ("baseline", None, True),
        ("program", None, True),
        ("pathways", None, True),
        ("program.lines", None, True),
        ("behaviour.accuracy", 0.9, True),
        ("gain_standard_error", 0.5, True),
        ("mechanism_tests.distractors.value", 0.7, True),
        ("mechanism_tests.edges", [], True),
        ("mechanism_tests", None, True),
        ("constructions", [], True),
        ("prompts.test", 1000, True),
    ],
)
def test_an_edited_metric_fails_even_with_a_conclusion_to_match(run, key, value, consistently):
    metrics = json.loads((run / "metrics.json").read_text(encoding="utf-8"))
    *parents, last = key.split(".")
    reduce(getitem, parents, metrics)[last] = value
    if consistently:
        metrics |= ExplainRecord.model_validate(metrics).conclusion().as_stored()
    (run / "metrics.json").write_text(json.dumps(metrics), encoding="utf-8")
    assert CONCLUSION_CHECKS.isdisjoint(failed := failures(run)) == consistently
    assert failed


@pytest.mark.parametrize(
    ("old", "new", "holds"), [("look at", "peer at", True), ("scores = ", "scores = 1.0001 * ", False)]
)
def test_an_edit_to_the_program_fails_if_it_changes_a_score(run, old, new, holds):
    (run / "program.py").write_text(
        (run / "program.py").read_text(encoding="utf-8").replace(old, new), encoding="utf-8"
    )
    assert (not failures(run)) == holds


def test_a_test_text_that_the_search_saw_fails(run):
    trials = json.loads((run / "trials.json").read_text(encoding="utf-8"))
    trials["used"].append(trials["trials"][0]["variation"])
    (run / "trials.json").write_text(json.dumps(trials), encoding="utf-8")
    assert failures(run) == ["the test prompts are held out"]


def test_new_prompts(run, tmp_path):
    new = planted.task(tmp_path, planted.rows(40, seed=1)).path
    checks = verify_run(run, data=new, device="cpu").checks
    assert [check.passed for check in checks if new.name in check.name] == [True, True]
    with pytest.raises(UserError, match="that the program was not made from"):
        verify_run(run, data=planted.task(tmp_path, planted.rows(22)).path, device="cpu")


def test_trials_that_do_not_fit_the_model_are_damage(run):
    (run / "trials.json").write_text((run / "trials.json").read_text().replace("L1H2", "L9H2"))
    with pytest.raises(UserError, match=r"trials\.json is damaged"):
        verify_run(run, device="cpu")


def test_a_program_with_code_of_its_own_has_counts_and_a_diagram_and_its_counts_are_checked(tmp_path):
    source = (planted.run().path / "program.py").read_text(encoding="utf-8")
    source = source.replace("t.previous_token", "before(t)").replace(
        "def circuit", "before = lambda t: t.back(1)\ndef circuit"
    )
    (tmp_path / "mine.py").write_text(source, encoding="utf-8")
    run = planted.explain(tmp_path / "mine", program=tmp_path / "mine.py")
    assert [run.metrics["program"][key] for key in ("lines", "rules", "composed")] == [
        2,
        planted.run().metrics["headline"]["rules"],
        True,
    ]
    assert "head groups, and which reads which" in run_page(run)
    assert not failures(run.path)
    run.metrics["program"]["lines"] = 1
    (run.path / "metrics.json").write_text(json.dumps(run.metrics), encoding="utf-8")
    assert failures(run.path) == ["the metrics of program.py"]


@pytest.mark.parametrize("verdict", ["explained", "failed"])
def test_the_page_of_an_old_run_does_not_quote_a_row_that_was_left_out(tmp_path, verdict):
    old = shutil.copytree(Path(__file__).parents[1] / "fixtures/runs/explain", tmp_path / "old")
    notes = ["1 of 41 left out for an answer of several tokens. a.jsonl, line 9: 'swordfish: x' is ['sw', 'ord']."]
    metrics = load_run(old).metrics | {"notes": notes, "details": notes, "verdict": verdict}
    (old / "metrics.json").write_text(json.dumps(metrics), encoding="utf-8")
    assert "several tokens. The first is a.jsonl, line 9." in (page := run_page(load_run(old)))
    assert "swordfish" not in page
