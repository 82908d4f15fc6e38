"""Edits to the stored metrics of a run, in each format. The outcomes are measured once for each."""

import copy
import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from w2c.check.command import verify_run
from w2c.decompile import measure, verify
from w2c.decompile.record import DecompileRecord
from w2c.runs.errors import UserError
from w2c.runs.store import load_run

FIXTURES = Path(__file__).parents[1] / "fixtures/runs"
OUTCOMES, SWAPS = {}, {}
CONCLUSION = ("verdict", "explanation", "headline", "objective", "criteria", "front", "failed_stage", "swap_agreement")
CONCLUSION += ("mechanism",)
VERDICT, NUMBERS = "the verdict", "the criteria, headline and objective"

EDITS = {
    "match": lambda old: old - 1 / 120,
    "program_accuracy": lambda old: None,
    "model_accuracy": lambda old: 0.5,
    "sequences": lambda old: 10 * old,
    "bands": lambda old: {},
    "bands/17-24/match": lambda old: 0.5,
    "differences": lambda old: [],
    "differences/0/model": lambda old: "other",
    "history": lambda old: [],
    "linearity/match": lambda old: {},
    "program": lambda old: None,
    "program/lines": lambda old: old - 1,
    "program/opaque_parameters": lambda old: 7,
    "program/position_free": lambda old: not old,
    "program/validation_match": lambda old: 0.999,
    "program/heads": lambda old: {},
}
EDITS_OF_FORMAT_2 = {
    "min_match": lambda old: 0.5,
    "min_swap_agreement": lambda old: 0.1,
    "swaps/0/agreed": lambda old: old - 9,
    "swaps": lambda old: [],
    "swaps/0/aggregates": lambda old: [],
    "at_chance": lambda old: True,
    "program/code_bytes": lambda old: 9,
    "program/reads_token": lambda old: False,
    "constant/match": lambda old: old / 2 + 0.3,
    "constant/wins": lambda old: old + 5,
    "constant/program_varies": lambda old: False,
}


@pytest.fixture
def failures(tmp_path, monkeypatch):
    """The checks that fail after an edit to the value at a path. With `consistent`, the conclusion follows the edit."""
    predict, measure_mechanism = measure.predict, measure.measure_mechanism

    def run_with(fixture, path, change, consistent=False):
        def remembered(*arguments):
            if fixture not in OUTCOMES:
                OUTCOMES[fixture] = list(predict(*arguments))
            return OUTCOMES[fixture]

        def remembered_swaps(*arguments):
            if fixture not in SWAPS:
                SWAPS[fixture] = measure_mechanism(*arguments)
            return SWAPS[fixture]

        monkeypatch.setattr(measure, "predict", remembered)
        monkeypatch.setattr(verify._Trials, "on_sought_inputs", lambda *arguments: ([], None))
        monkeypatch.setattr(verify, "_builtin_task", lambda run: None)
        monkeypatch.setattr(measure, "measure_mechanism", remembered_swaps)
        run = load_run(shutil.copytree(FIXTURES / fixture, tmp_path / "run"))
        owner = metrics = copy.deepcopy(run.metrics)
        *parents, key = (int(part) if part.isdigit() else part for part in path.split("/"))
        for parent in parents:
            owner = owner[parent]
        owner[key] = change(owner[key])
        if consistent:
            due = DecompileRecord.of(replace(run, metrics=metrics)).as_stored()
            metrics |= {key: due[key] for key in CONCLUSION if key in metrics}
        (run.path / "metrics.json").write_text(json.dumps(metrics))
        return [check.name for check in verify_run(run.path).checks if check.passed is False]

    return run_with


@pytest.mark.parametrize("fixture", ["decompile", "decompile-2", "decompile-3"])
class TestEachFormat:
    def test_no_edit_fails_nothing(self, failures, fixture):
        assert failures(fixture, "match", lambda old: old, consistent=True) == []

    def test_an_edited_verdict_fails(self, failures, fixture):
        assert failures(fixture, "verdict", lambda old: "partial") == [VERDICT]

    @pytest.mark.parametrize(
        ("path", "value"), [("headline/match", 1), ("objective", 0), ("front", []), ("failed_stage", "test")]
    )
    def test_an_edit_to_what_follows_from_the_metrics_fails(self, failures, fixture, path, value):
        assert failures(fixture, path, lambda old: value) == [NUMBERS]

    @pytest.mark.parametrize("path", EDITS)
    def test_an_edited_metric_fails_though_the_conclusion_follows_it(self, failures, fixture, path):
        failed = failures(fixture, path, EDITS[path], consistent=True)
        assert set(failed) - {VERDICT, NUMBERS, "the mechanism"}


@pytest.mark.parametrize("path", EDITS_OF_FORMAT_2)
def test_an_edit_to_what_format_2_added_fails(failures, path):
    assert failures("decompile-2", path, EDITS_OF_FORMAT_2[path], consistent=True)


@pytest.mark.parametrize("path", ["constant", "program/reads_token", "swaps"])
def test_format_2_may_not_leave_out_what_it_added(failures, path):
    with pytest.raises(UserError, match="damaged"):
        failures("decompile-2", path, lambda old: None)


@pytest.mark.parametrize(
    "path", ["swap_agreement", "differences/0/position", "criteria/0/threshold", "attention/0/overlap", "logit_r2"]
)
def test_an_edit_to_a_run_of_format_3_fails(failures, path):
    assert failures("decompile-3", path, lambda old: old // 2)


def test_a_later_run_does_not_pass_for_one_of_format_1(tmp_path):
    run = load_run(shutil.copytree(FIXTURES / "decompile-2", tmp_path / "run"))
    metrics = run.metrics | {"format_version": 1}
    (run.path / "metrics.json").write_text(json.dumps(metrics))
    (run.path / "config.yaml").write_text(json.dumps(run.config | {"format_version": 1}))
    assert [check.name for check in verify_run(run.path).checks if check.passed is False] == ["the run's format"]
