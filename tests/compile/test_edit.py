"""`w2c compile base=`: an edit of a circuit program reaches the weights, and any other change is refused."""

import json
import re
import shutil
from itertools import product

import numpy as np
import pytest
import safetensors.numpy
import torch
from transformers import AutoModelForCausalLM

import w2c
from tests import tiny_models
from tests.explain import planted_neurons
from tests.explain.planted_neurons import PROGRAM, TOKENS, edited
from w2c.compile.edit import solving, tuning, weights
from w2c.compile.edit.reading import OpenCircuit, read_edit
from w2c.compile.edit.record import HeldOut
from w2c.explain.output.scoring import IMPORTS
from w2c.models.pretrained.batches import padded
from w2c.models.pretrained.loading import load_model
from w2c.models.pretrained.source import Pretrained
from w2c.models.sites import Site
from w2c.report.page import run_page
from w2c.sandbox import Sandbox
from w2c.tasks.text import TextFile

NEGATED = {"-3.0 * numbers": "3.0 * numbers"}


def compiled(folder, changes):
    lines = [" ".join(words) for words in product(("ant", "bee"), ("bee", "cat"), ("ant", "cat"))]
    (folder / "text.txt").write_text("\n".join([*lines, *(f"{line} ant" for line in lines)]))
    program, text = edited(folder.name, changes), TextFile(path=folder / "text.txt")
    return w2c.compile_program(program, text, base=planted_neurons.run(), run_dir=folder / "run", device="cpu")


def stock_logits(folder, *tokens):
    with torch.no_grad():
        return AutoModelForCausalLM.from_pretrained(folder)(torch.tensor([list(map(TOKENS.index, tokens))])).logits[
            0, -1
        ]


def failed_checks(folder):
    return [check.name for check in w2c.verify_run(folder).checks if check.passed is False]


@pytest.fixture(scope="module")
def negated(tmp_path_factory):
    return compiled(tmp_path_factory.mktemp("negated"), NEGATED)


def test_negated_neurons_flip_the_answers_of_the_stock_model(negated):
    metrics = negated.metrics
    assert (negated.verdict, metrics["edit"]["scales"], len(metrics["edit"]["writes"])) == ("as predicted", {}, 6)
    assert metrics["change"]["r2"] > 0.95
    assert metrics["real"]["flipped"] == metrics["predicted"]["flipped"] > 0.8
    low, high = TOKENS.index("2"), TOKENS.index("33")
    before, after = (
        stock_logits(path, "<s>", "20", "ant") for path in (planted_neurons.model().path, negated.path / "model")
    )
    assert (before[low] - before[high], after[low] - after[high]) == pytest.approx((-3, 3), abs=0.2)
    assert "3.0 * numbers" in run_page(negated)
    assert not failed_checks(negated.path)


def test_a_factor_may_stand_outside_the_neuron(negated):
    texts = [["<s>", " ant", f" {number}"] for number in (3, 20)]
    with Sandbox(IMPORTS) as box:
        base, outside = OpenCircuit(box, PROGRAM), OpenCircuit(box, PROGRAM.replace("+ neurons", "- neurons"))
        writes = read_edit(base, outside, texts, texts).writes
    assert writes["L0N3"] == pytest.approx(negated.metrics["edit"]["writes"]["L0N3"])


def test_nothing_on_which_the_edit_is_measured_shapes_it(tmp_path, monkeypatch):
    """The model does not follow an edit that is never written, so this one also fails."""
    given = []
    monkeypatch.setattr("w2c.compile.edit.stages.write_neurons", lambda *arguments: given.extend(arguments))
    run = compiled(tmp_path, NEGATED)
    held_out, (*_, prompts, documents, _) = HeldOut.read(run.path / "test.json"), given
    assert prompts and not {ids for one in held_out.prompts for ids in (one.ids, one.counterfactual)} & set(prompts)
    assert (len(documents), len(held_out.documents)) == (2, 6)
    assert not {ids[:4] for ids in held_out.documents} & {ids[:4] for ids in documents}
    assert run.verdict == "not as predicted"


@pytest.mark.parametrize("family", ["gpt2", "llama"])
def test_tuning_keeps_a_write_and_lowers_its_cost(family):
    model = load_model(Pretrained(path=str(tiny_models.model_folder(family))), "cpu")
    prompts, documents = [(0, 9, 7, 8), (0, 9, 6, 8)], tiny_models.sequences(family)
    site, tokens, row = Site("neuron", 1, 5), [20, 21], weights.rows_of(model, "L1N5")

    def effects(addition):
        row.add_(addition)
        asked = model.log_probabilities(model.hidden(padded(prompts, causal=True))[:, -1], torch.tensor(tokens))
        text = model.log_probabilities(model.hidden(padded(documents[:1], causal=True))[0])
        row.sub_(addition)
        return asked - asked.mean(dim=1, keepdim=True), text

    start, jacobian = (
        torch.linspace(-1, 1, row.shape[1]) * row.abs().max(),
        solving._jacobians(model, prompts, [1], tokens)[1],
    )
    (asked, text), (wanted, costly) = effects(0), effects(start)
    goal = tuning.EditGoal([site], tokens, (jacobian @ start)[None], [jacobian], prompts, wanted - asked)
    reached, cheaper = effects(tuning.tune(model, start[None], goal, documents, seed=0))
    assert (reached - wanted).norm() < 0.2 * (asked - wanted).norm()
    assert (text.exp() * (text - cheaper)).sum() < 0.5 * (text.exp() * (text - costly)).sum()


def test_a_head_groups_scale_has_the_predicted_effect(tmp_path):
    run = compiled(tmp_path, {'key_is("number"))': 'key_is("number"), scale=0.5)'})
    assert run.metrics["edit"] == {"scales": {"L0H0": 0.5}, "writes": {}}
    assert (run.verdict, run.metrics["slope"]) == ("as predicted", pytest.approx(1, abs=0.1))
    assert not failed_checks(run.path)
    (run.path / "metrics.json").write_text(json.dumps(run.metrics | {"edit": {"scales": {"L0H0": 2}, "writes": {}}}))
    assert "the heads' scales" in failed_checks(run.path)


def test_a_factor_on_all_that_reads_a_group_is_its_scale():
    source = PROGRAM.replace("copy(number) + neurons", "copy(number)").replace("neurons = (", "unused = lambda: (")
    texts = [["<s>", " ant", f" {number}"] for number in range(4)]
    with Sandbox(IMPORTS) as box:
        base, halved = OpenCircuit(box, source), OpenCircuit(box, source.replace("1.0 * copy", "0.5 * copy"))
        assert read_edit(base, halved, texts[:2], texts[2:]).scales == {"L0H0": pytest.approx(0.5)}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({}, "no edit to write"),
        ({"12 * t": "1 * t"}, "where the head group of L0H0 attends"),
        ({"between(number, 18, 23": "between(number, 18, 20"}, "what L0N3 reads"),
        ({"1.0 * copy(number)": "1.0 * next_in_list(number)"}, "the outputs in `scores`"),
        ({"1.0 * copy(number)": "0.5 * copy(number)"}, "the outputs in `scores`"),  # The neurons read it too.
        ({"L0N3": "L0N9"}, "adds the neuron L0N9"),
        ({'"L0H0": 1': '"L0H0": 1, "L0H1": 1'}, "a new head group"),
        ({"def circuit": "TABLE = {}\ndef circuit"}, "changes TABLE"),
        ({"def circuit": "def other"}, "is no circuit program"),
        ({"+ neurons": "+ 0 * neurons", "between(number, 18, 23": "between(number, 18, 20"}, "what L0N3 reads"),
        ({"1.0 * copy(number) + neurons": "0 * neurons", "12 * t": "1 * t"}, "where the head group of L0H0 attends"),
        ({'+ neuron("L0N0"': '# neuron("L0N0"', "1.0 * copy": "2 * copy"}, "the outputs in `scores`"),
        (
            NEGATED | {"(0, 2, soft=0.1, space=True)": '(0, 2, soft=0.1, space=True) + words("cat")'},
            "'cat', which is no",
        ),
        ({"-3.0 * numbers": 'float("nan") * numbers'}, "NaN"),
        ({"return run_circuit": "run_circuit"}, "other than a dict"),
    ],
)
def test_an_edit_without_weights_is_refused_by_name(tmp_path, changes, message):
    with pytest.raises(w2c.UserError, match=re.escape(message)):
        compiled(tmp_path, changes)


def test_gradients_that_are_not_finite_reach_no_weights(tmp_path, monkeypatch):
    monkeypatch.setattr(solving, "tune", lambda _, additions, *__: additions * torch.nan)
    with pytest.raises(w2c.UserError, match="not finite"):
        compiled(tmp_path, NEGATED)


def test_verify_notices_other_weights_programs_and_metrics(tmp_path, negated):
    run = shutil.copytree(negated.path, tmp_path / "run")
    metrics = json.loads((run / "metrics.json").read_text())
    (run / "metrics.json").write_text(json.dumps(metrics | {"perplexity_after": 1.0}))
    assert failed_checks(run) == ["the edit's effects"]
    shutil.copy(negated.path / "metrics.json", run)
    shutil.copy(run / "base.py", run / "program.py")
    assert failed_checks(run) == ["the stated edit", "the edit's effects"]
    shutil.copy(negated.path / "program.py", run)
    metrics["edit"]["writes"]["L0N3"][" 2"] = -6
    (run / "metrics.json").write_text(json.dumps(metrics))
    assert failed_checks(run) == ["the stated edit"]
    shutil.copy(negated.path / "metrics.json", run)
    tensors = safetensors.numpy.load_file(run / "model/model.safetensors")
    tensors["transformer.h.0.attn.c_attn.weight"][0, 1] += 1e-3
    safetensors.numpy.save_file(tensors, run / "model/model.safetensors", {"format": "pt"})
    assert failed_checks(run) == ["the weights outside the edit"]


def test_verify_names_a_damaged_file(tmp_path, negated):
    run = shutil.copytree(negated.path, tmp_path / "run")
    np.savez(run / "original.npz", **dict.fromkeys(negated.metrics["edit"]["writes"], np.zeros(3)))
    with pytest.raises(w2c.UserError, match=r"original\.npz"):
        w2c.verify_run(run)
    (run / "test.json").write_text(json.dumps(json.loads((run / "test.json").read_text()) | {"documents": [[0, 999]]}))
    with pytest.raises(w2c.UserError, match=r"test\.json"):
        w2c.verify_run(run)


def test_an_edit_cannot_overwrite_its_base(tmp_path):
    base = shutil.copytree(planted_neurons.run().path, tmp_path / "base")
    with pytest.raises(w2c.UserError, match="would remove"):
        w2c.compile_program(edited("over", NEGATED), base=base, run_dir=base, overwrite=True)


@pytest.mark.parametrize("family", ["gpt2", "llama"])
def test_a_row_of_zeros_is_the_same_as_a_silent_head_or_neuron(family):
    model, batch = (
        load_model(Pretrained(path=str(tiny_models.model_folder(family))), "cpu"),
        padded([(0, 9, 7, 8)], causal=True),
    )
    plain = model.hidden(batch)
    silent = model.run(batch, dict.fromkeys((Site("head", 0, 1), Site("neuron", 1, 5)), torch.zeros_like)).output
    rows = weights.exchange_rows(
        model, {name: np.zeros(weights.rows_of(model, name).shape) for name in ("L0H1", "L1N5")}
    )
    assert torch.allclose(model.hidden(batch), silent, atol=1e-5) and not torch.allclose(silent, plain, atol=1e-5)
    weights.exchange_rows(model, rows)
    assert torch.equal(model.hidden(batch), plain)
