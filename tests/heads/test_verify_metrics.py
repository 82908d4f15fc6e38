"""An edited metric of `synth-heads` or `replace-eval` fails `verify`, even if the conclusion is edited to suit it."""

import json
import re
import shutil
from functools import reduce
from operator import getitem
from pathlib import Path

import numpy as np
import pytest

from tests.tiny_models import FAMILIES, heads_run, replace_run
from w2c.check.command import verify_run
from w2c.heads.replace import verify
from w2c.models.pretrained.tokens import ids_fingerprint
from w2c.runs.errors import UserError
from w2c.runs.opening import record_of
from w2c.runs.store import load_run, read_arrays, strict_json

FIXTURES = Path(__file__).parents[1] / "fixtures" / "runs"
DELETE = object()


def edited(name, folder, key, value, *, consistently=True):
    """A copy of a stored run with another value for one key of its metrics."""
    run = shutil.copytree(FIXTURES / name, folder / name)
    metrics = json.loads((run / "metrics.json").read_text())
    *path, last = (int(part) if part.isdigit() else part for part in key.split("."))
    parent = reduce(getitem, path, metrics)
    if value is DELETE:
        del parent[last]
    else:
        assert parent[last] != value
        parent[last] = value
    (run / "metrics.json").write_text(json.dumps(metrics))
    if consistently:
        due = record_of(load_run(run)).conclusion().as_stored()
        (run / "metrics.json").write_text(strict_json(metrics | {key: due[key] for key in due if key in metrics}))
    return run


def failures(run):
    checks = verify_run(run, device="cpu").checks
    return " ".join(f"{check.name}: {check.detail}" for check in checks if check.passed is False)


@pytest.mark.parametrize("name", ["heads", "heads-2", "heads-3", "replace-2", "replace-3"])
def test_a_stored_run_holds(name):
    assert not failures(FIXTURES / name)


@pytest.mark.parametrize("make", [heads_run, replace_run])
def test_a_run_on_an_encoder_holds(make):
    assert not failures(make(FAMILIES[-1]).path)


@pytest.mark.parametrize(
    ("name", "key", "value"),
    [
        ("heads", "verdict", "beats text-blind"),
        ("heads", "test.text_blind", 0.1),
        ("heads-2", "verdict", "beats text-blind"),
        ("heads-2", "headline.mean IoU", 0.9),
        ("replace", "verdict", "costly"),
        ("replace", "headline.added perplexity at 100%", 0.0),
        ("replace-2", "verdict", "replaceable"),
        ("heads-3", "criteria.1.passed", True),
        ("replace-3", "criteria.0.threshold", 0.5),
        ("replace-2", "headline.piqa acc at 100%", 0.99),
    ],
)
def test_a_conclusion_that_does_not_follow_fails(tmp_path, name, key, value):
    found = failures(edited(name, tmp_path, key, value, consistently=False))
    assert (f"the verdict: the run has {value!r}" if key == "verdict" else "headline and objective") in found


@pytest.mark.parametrize(
    ("name", "key", "value"),
    [
        ("heads", "test.text_blind", 0.1),
        ("heads", "test.uniform", 0.1),
        ("heads", "test.iou_without_first", 0.9),
        ("heads-2", "test.iou", 0.9),
        ("heads-2", "test.margin", 0.3),
        ("heads-2", "heads.L0H1.text_blind", 0.1),
        ("heads-2", "heads.L0H1.category", "induction"),
        ("heads-2", "heads.L1H3.ignores_tokens", DELETE),
        ("heads-2", "long_test", None),
        ("heads-2", "median_rules", 7),
        ("heads", "documents.fit", 70),
        ("heads-2", "shown_program", "programs/L0H1.py"),
        ("replace-2", "ordered_by", "random"),
        ("replace", "curve.0.perplexity", 20.0),
        ("replace", "curve.2.baselines.uniform.added_perplexity", 3.0),
        ("replace", "heads.L0H1.kl", 0.5),
        ("replace-2", "curve.0.perplexity", 20.0),
        ("replace-2", "curve.2.added_perplexity", -0.5),
        ("replace-2", "curve.2.baselines.text_blind.kl", 3.0),
        ("replace-2", "curve.2.baselines.uniform.kl_margin", DELETE),
        ("replace-3", "curve.1.own_order.text_blind.kl", 3.0),
        ("replace-2", "questions.piqa.1.acc", 0.99),
        ("replace-2", "documents.test", 600),
    ],
)
def test_an_edited_metric_fails_though_the_conclusion_follows_from_it(tmp_path, name, key, value):
    found = failures(edited(name, tmp_path, key, value))
    assert re.search("each head|the baselines:|the curve, the heads|kind of order|heads' mean|number of doc", found)
    assert "headline and objective" not in found


def test_only_the_verdict_fails_in_a_run_that_an_earlier_rule_called_replaceable():
    (failed,) = (check for check in verify_run(FIXTURES / "replace", device="cpu").checks if check.passed is False)
    assert "'no better than a baseline'. The rule has changed" in failed.detail


def test_a_reworded_summary_is_only_a_note(tmp_path):
    verification = verify_run(edited("heads-3", tmp_path, "heads.L0H1.summary", "Looks about."), device="cpu")
    assert verification.holds
    assert any("summaries" in check.name and "L0H1" in check.detail for check in verification.checks)


@pytest.mark.parametrize(
    ("name", "array", "check"),
    [
        ("replace-2", "kl", "loss and KL"),
        ("replace-2", "likelihoods_piqa", "likelihoods of piqa"),
        ("replace-3", "removed_own_order_loss", "loss and KL of the baselines"),
    ],
)
def test_the_stored_values_behind_the_metrics_are_measured_again(tmp_path, name, array, check):
    path = shutil.copytree(FIXTURES / name, tmp_path / "run") / "scores.npz"
    arrays = read_arrays(path)
    np.savez(path, **arrays | {array: arrays[array] / 2})
    assert check in failures(path.parent)


@pytest.mark.parametrize(("name", "key"), [("heads-2", "heads.L0H1"), ("replace-2", "curve.2")])
def test_a_poor_result_cannot_be_left_out(tmp_path, name, key):
    with pytest.raises(UserError, match="damaged"):
        verify_run(edited(name, tmp_path, key, DELETE), device="cpu")


@pytest.mark.parametrize("name", ["heads-2", "replace-2"])
def test_a_run_cannot_claim_the_laxer_rule_of_format_1(tmp_path, name):
    run = edited(name, tmp_path, "model.tokenizer_fingerprint", DELETE, consistently=False)
    (run / "config.yaml").write_text((run / "config.yaml").read_text().replace("version: 2", "version: 1"))
    (run / "metrics.json").write_text((run / "metrics.json").read_text().replace('version": 2', 'version": 1'))
    assert "claims an earlier one" in failures(run)


def test_what_format_1_does_not_allow_is_listed():
    notes = [check.name for check in verify_run(FIXTURES / "heads", device="cpu").checks if check.passed is None]
    assert any("text-blind" in note for note in notes)


@pytest.mark.parametrize("name", ["heads-2", "replace-2"])
def test_a_test_document_that_made_the_programs_fails(tmp_path, name):
    path = shutil.copytree(FIXTURES / name, tmp_path / name) / "documents.json"
    documents = json.loads(path.read_text())
    ids = documents["test"][0]["ids"] if "test" in documents else documents["scored"][0]
    path.write_text(json.dumps(documents | {"used_tokens": [ids_fingerprint(ids)]}))
    assert "held out: 1 of them" in failures(path.parent)


def test_values_that_were_changed_outside_the_last_sample_fail(tmp_path, monkeypatch):
    plans, measure = [], verify.measure
    monkeypatch.setattr(verify, "_SAMPLE", 2)
    monkeypatch.setattr(verify, "measure", lambda setup, plan: plans.append(plan) or measure(setup, plan))
    run = shutil.copytree(replace_run("gpt2").path, tmp_path / "run")
    assert verify_run(run).holds
    arrays = dict(read_arrays(run / "scores.npz"))
    changed = np.ones(arrays["uniform_kl"].shape[1], bool)
    changed[plans[0].documents[:2]] = False
    arrays["uniform_kl"] = arrays["uniform_kl"] + 10 * changed
    np.savez(run / "scores.npz", **arrays)
    assert any(
        check.name.startswith("loss and KL of the baselines")
        for check in verify_run(run).checks
        if check.passed is False
    )
