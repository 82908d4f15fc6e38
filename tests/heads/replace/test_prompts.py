"""`synth-heads` and `replace-eval` on prompts."""

import json
import shutil

import numpy as np
import pytest
import torch

from tests.tiny_models import evaluate, plain_network, synthesise, tiny_model
from w2c.check.command import verify_run
from w2c.heads.replace.record import ReplaceRecord
from w2c.report.page import run_page
from w2c.tasks.prompts.file import PromptFile
from w2c.tasks.text import BundledText

HEADS = ["L0H1", "L1H0", "L1H3"]


def write_prompts(path, texts, *, right=True):
    """The answers are the tiny model's two likeliest tokens, and the rival its least likely; or the reverse."""
    words, rows = tiny_model("gpt2").tokenizer, []
    for text in texts:
        prompt = words.backend.decode(words.encode(text, 10))
        ranked = plain_network("gpt2")(torch.tensor([[0, *words.encode(prompt)]])).logits[0, -1].argsort().tolist()
        sides = (ranked[-2:], ranked[:1]) if right else (ranked[:1], ranked[-2:])
        rows.append({"prompt": prompt, "correct_idx": sides[0], "incorrect_idx": sides[1]})
    path.write_text("\n".join(map(json.dumps, [*rows, {"prompt": "The fox", "answer": " quixotically"}])))
    return PromptFile(path=path)


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("prompts")
    task = write_prompts(folder / "prompts.jsonl", BundledText().sample(50, 0))
    made = synthesise("gpt2", folder / "made", task=task, heads=HEADS)
    return made, evaluate(made.path, folder / "swapped", task=task, fractions=[0.34, 1.0])


def documents(run):
    return json.loads((run.path / "documents.json").read_text())


def test_the_logit_difference_is_that_of_transformers_on_prompts_that_the_programs_never_met(runs):
    made, swapped = runs
    test, differences = documents(swapped)["test"], []
    for prompt in test:
        logits = plain_network("gpt2")(torch.tensor([prompt["ids"]])).logits[0, -1]
        differences.append(logits[prompt["targets"]].mean() - logits[prompt["rivals"]].mean())
    original = swapped.metrics["curve"][0]["answers"]
    assert original["logit_difference"] == pytest.approx(np.mean(differences), rel=1e-4)
    assert (original["accuracy"], original["kept"], original["change"]) == (1, 1, 0)
    assert all(prompt["ids"][0] == 0 and prompt["ids"] not in documents(made)["fitting"] for prompt in test)
    assert 0 < swapped.metrics["curve"][-1]["baselines"]["removed"]["answers"]["kept"] < 1


def test_both_runs_say_what_was_left_out_and_hold_on_new_prompts(runs, tmp_path):
    new = write_prompts(tmp_path / "new.jsonl", BundledText().sample(88, 0)[50:]).path
    for run in runs:
        assert "left out for an answer of several tokens" in run.metrics["cautions"][0]
        assert "left out for an answer of several tokens" in run_page(run)
        assert "quixotically" not in run_page(run) + json.dumps(run.metrics)
        verification = verify_run(run.path, data=new, device="cpu")
        assert verification.holds, verification.checks
        assert any("new.jsonl" in check.name for check in verification.checks)
    assert "on the rows that matter" in runs[0].metrics["explanation"]


def test_an_edited_logit_difference_fails(runs, tmp_path):
    path = shutil.copytree(runs[1].path, tmp_path / "run") / "metrics.json"
    metrics = json.loads(path.read_text())
    metrics["curve"][2]["baselines"]["uniform"]["answers"]["change"] += 1
    path.write_text(json.dumps(metrics))
    assert "uniform.answers.change" in str(verify_run(path.parent, device="cpu").checks)


@pytest.mark.parametrize(
    ("middle", "last", "verdict"),
    [
        ({"kept": 1.0}, {"kept": 0.95}, "replaceable"),
        ({"kept": 1.0}, {"kept": 0.6}, "partly replaceable"),
        ({"kept": 0.6}, {"kept": 0.6}, "costly"),
        ({"kept": 1.4}, {"kept": 1.4}, "costly"),
        ({"kept": 1.0, "accuracy": 0.8}, {"kept": 1.0, "accuracy": 0.8}, "costly"),
    ],
)
def test_the_verdict_rests_on_the_answers_whatever_the_perplexity(runs, middle, last, verdict):
    metrics = json.loads(json.dumps(runs[1].metrics))
    for head in metrics["heads"].values():
        head["ignores_tokens"] = False
    for point, changes in zip(metrics["curve"][1:], (middle, last), strict=True):
        point["added_perplexity"], point["answers"] = 0.01, point["answers"] | {"accuracy": 1.0} | changes
        for baseline in (*point["baselines"].values(), *point["own_order"].values()):
            baseline["change_margin"] = {"mean": 1, "standard_error": 0.1, "documents": 24}
    conclusion = ReplaceRecord.model_validate(metrics).conclusion()
    assert conclusion.verdict == verdict
    assert f"({last['kept']:.0%} of it)" in conclusion.explanation


def test_a_model_that_lacks_the_behaviour_has_nothing_to_lose(runs, tmp_path):
    task = write_prompts(tmp_path / "wrong.jsonl", BundledText().sample(40, 3), right=False)
    assert evaluate(runs[0].path, tmp_path / "run", task=task, heads=HEADS[:1]).verdict == "behaviour absent"
