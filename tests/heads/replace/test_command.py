import json
import math

import pytest
import torch

from tests.tiny_models import (
    FAMILIES,
    PREVIOUS_TOKEN,
    evaluate,
    heads_run,
    plain_network,
    replace_run,
    source,
    tiny_model,
)
from w2c.heads.replace import measure
from w2c.heads.replace.documents import DocumentCounts
from w2c.heads.replace.library import open_library
from w2c.heads.replace.measure import head_counts
from w2c.heads.replace.metrics import BASELINES
from w2c.models.sites import parse_head
from w2c.runs.errors import UserError
from w2c.runs.journal import Journal
from w2c.tasks.text import BundledText, TextFile, fingerprint

PIQA = [{"goal": f"Open jar {number}.", "sol1": "Turn the lid.", "sol2": "Sing.", "label": 0} for number in range(3)]


@pytest.fixture
def questions(tmp_path):
    (tmp_path / "piqa.jsonl").write_text("\n".join(map(json.dumps, PIQA)))
    return {"questions": ["piqa"], "questions_dir": tmp_path, "question_fractions": [1.0]}


@pytest.mark.parametrize("family", FAMILIES)
def test_perplexity_with_no_head_replaced_equals_a_plain_transformers_loop(family):
    run, total, count = replace_run(family), 0.0, 0
    for example in json.loads((run.path / "documents.json").read_text())["test"]:
        ids = labels = torch.tensor([example["ids"]])
        if family == "bert":
            labels = torch.full_like(ids, -100)
            labels[0, example["positions"]] = torch.tensor(example["targets"])
            assert set(ids[0, example["positions"]].tolist()) == {4}
        total += plain_network(family)(ids, labels=labels).loss.item() * len(example["targets"])
        count += len(example["targets"])
    assert run.metrics["curve"][0]["perplexity"] == pytest.approx(math.exp(total / count), rel=1e-5)


@pytest.mark.parametrize("family", FAMILIES)
def test_the_curve_has_every_head_and_baseline(family):
    metrics = replace_run(family).metrics
    assert sorted(metrics["order"]) == [f"L{layer}H{head}" for layer in range(2) for head in range(4)]
    assert [point["heads"] for point in metrics["curve"]] == [0, 1, 2, 4, 6, 8]
    first, last = metrics["curve"][0], metrics["curve"][-1]
    assert first["kl"] == first["added_perplexity"] == 0
    assert set(last["baselines"]) == {"programs", "text_blind", "uniform", "first_token", "removed"}
    assert len({round(figures["kl"], 5) for figures in last["baselines"].values()}) >= 4


def test_each_baseline_also_takes_the_heads_that_it_harms_least_on_every_test_document(tmp_path):
    made, counts = heads_run("gpt2").path, DocumentCounts(test=9, calibration=6, damage_tokens=32)
    metrics = evaluate(made, tmp_path / "all", documents=counts, order="random", fractions=[0.25, 1]).metrics
    assert metrics["documents"]["baselines"] == metrics["documents"]["test"] == 9
    _, quarter, whole = metrics["curve"]
    assert all(whole["own_order"][name] == whole["baselines"][name] for name in BASELINES)
    own, same = ([quarter[kind][name]["kl"] for name in BASELINES] for kind in ("own_order", "baselines"))
    assert sum(own) < sum(same)
    named = evaluate(made, tmp_path / "two", documents=counts, heads=metrics["baseline_orders"]["removed"][:2])
    assert named.metrics["curve"][1]["baselines"]["removed"]["kl"] == pytest.approx(
        quarter["own_order"]["removed"]["kl"]
    )


def test_a_null_count_is_the_default():
    assert DocumentCounts(test=None, baselines=None, calibration=None, damage_tokens=None) == DocumentCounts()


def test_orders(tmp_path):
    by_damage = replace_run("gpt2").metrics
    by_iou = evaluate(heads_run("gpt2").path, tmp_path / "iou", order="iou", baselines=[]).metrics
    scores = [by_iou["heads"][head]["iou"] for head in by_iou["order"]]
    assert scores == sorted(scores, reverse=True)
    kl = [by_damage["heads"][head]["kl"] for head in by_damage["order"]]
    assert sum(kl[:4]) < sum(kl[4:])


def test_test_documents_are_new_to_the_programs_whatever_the_seed():
    used = json.loads((heads_run("gpt2").path / "documents.json").read_text())["used"]
    test, calibration = DocumentCounts().draw(BundledText(), 5, used)
    assert len(test) > 30
    assert not set(map(fingerprint, test)) & {*used, *map(fingerprint, calibration)}


@pytest.mark.parametrize(("folder", "tokens"), [(".", 16), ("programs", 16), (".", 12), (".", 24)])
def test_a_document_that_starts_as_a_fitting_document_does_is_no_test(tmp_path, folder, tokens):
    made, texts = heads_run("gpt2").path, BundledText().sample(100, 0)
    used = json.loads((made / "documents.json").read_text())["used"]
    seen = [text for text in texts if fingerprint(text) in used]
    lines = [*(f"{text} And more." for text in seen), *texts[-20:]]
    (tmp_path / "text.jsonl").write_text("\n".join(json.dumps({"text": line}) for line in lines))
    task, counts = TextFile(path=tmp_path / "text.jsonl", max_tokens=tokens), DocumentCounts(damage_tokens=1)
    run = evaluate(made / folder, tmp_path / "run", model=source("gpt2"), task=task, documents=counts, heads=["L0H0"])
    tested = {tuple(example["ids"]) for example in json.loads((run.path / "documents.json").read_text())["test"]}
    assert not tested & {tuple(tiny_model("gpt2").tokenizer.encode(text, tokens)) for text in seen}
    assert open_library(run.path, None).made_from.used == used


def test_faulty_programs_are_rejected_even_late_and_the_run_goes_on(tmp_path, questions):
    faults = {
        "L0H0": "while True: pass",
        "L0H1": "matrix += len(tokens)",
        "L0H2": "assert chr(10) not in tokens",  # Only the questions have a line break.
    }
    (tmp_path / "L1H1.py").write_text(PREVIOUS_TOKEN)
    for head, fault in faults.items():
        (tmp_path / f"{head}.py").write_text(PREVIOUS_TOKEN.replace("    return", f"    {fault}\n    return"))
    metrics = evaluate(tmp_path, tmp_path / "run", model=source("gpt2"), program_seconds=4, **questions).metrics
    assert metrics["order"] == ["L1H1"]
    assert [metrics["rejected"][head].split()[0] for head in faults] == ["ran", "looks", "raised"]
    assert "Rejected: L0H0 ran for more than 4 s. L0H1 looks" in metrics["cautions"][-1]
    assert metrics["questions"]["piqa"][0]["n"] == 3


def test_chosen_heads_are_swapped_together(tmp_path, questions):
    metrics = evaluate(heads_run("llama").path, tmp_path / "run", heads=["L1H0", "L0H2"], **questions).metrics
    assert (
        [point["heads"] for point in metrics["curve"]] == [p["heads"] for p in metrics["questions"]["piqa"]] == [0, 2]
    )


def test_an_interrupted_run_goes_on_to_the_same_figures(tmp_path, monkeypatch):
    put, written = Journal.put, []

    def interrupt(journal, key, value):
        put(journal, key, value)
        written.append(key)
        if key.endswith("uniform-slopes-0"):
            raise KeyboardInterrupt

    expected = replace_run("gpt2").metrics["curve"]
    monkeypatch.setattr(Journal, "put", interrupt)
    with pytest.raises(KeyboardInterrupt):
        evaluate(heads_run("gpt2").path, tmp_path / "run")
    assert evaluate(heads_run("gpt2").path, None, checkpoint=tmp_path / "run").metrics["curve"] == expected
    assert len(written) == len(set(written))


def test_a_resumed_run_does_not_keep_losses_that_were_measured_in_another_order(tmp_path, monkeypatch):
    put = Journal.put

    def interrupt(journal, key, value):
        put(journal, key, value)
        if "curve" in key:
            raise KeyboardInterrupt

    expected = replace_run("gpt2").metrics
    with monkeypatch.context() as earlier_release, pytest.raises(KeyboardInterrupt):
        earlier_release.setattr(measure, "order_heads", lambda *_: list(map(parse_head, expected["order"][::-1])))
        earlier_release.setattr(Journal, "put", interrupt)
        evaluate(heads_run("gpt2").path, tmp_path / "run")
    assert evaluate(heads_run("gpt2").path, None, checkpoint=tmp_path / "run").metrics["curve"] == expected["curve"]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (lambda: {"model": source("gpt2", 1)}, "made for another model"),
        (lambda: {"heads": ["L5H0"]}, "no program for L5H0"),
        (lambda: {"fractions": [25]}, "fractions"),
        (lambda: {"questions": ["pika"]}, "Did you mean piqa"),
        (lambda: {"task": "xor"}, "not a task for this command"),
    ],
)
def test_bad_input_is_refused_and_leaves_nothing(tmp_path, changes, message):
    with pytest.raises(UserError, match=message):
        evaluate(heads_run("gpt2").path, tmp_path / "run", **changes())
    assert not (tmp_path / "run").exists()


def test_a_plain_folder_needs_a_model_and_an_encoder_takes_no_questions(tmp_path, questions):
    with pytest.raises(UserError, match="model=gpt2"):
        evaluate(heads_run("gpt2").path / "programs", tmp_path / "run")
    with pytest.raises(UserError, match="is an encoder"):
        evaluate(heads_run("bert").path, tmp_path / "run", **questions)


def test_fractions_that_replace_the_same_heads_count_once():
    assert head_counts([1.0, 0.75, 0.25, 0.5], 2) == {0: 0.0, 1: 0.5, 2: 1.0}
