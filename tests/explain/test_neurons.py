"""Neurons in circuit programs: the search finds planted ones, and a program with wrong ones fails."""

import re
import runpy
import shutil

import numpy as np
import pytest
import torch

import w2c
from tests import tiny_models
from tests.explain import planted
from tests.explain.planted_neurons import edited, explain, run
from w2c.explain.experiment.last_position import record_neurons
from w2c.explain.neurons.measuring import _later_groups
from w2c.explain.output.scoring import IMPORTS, CircuitProgram, KnownModel
from w2c.explain.record import ExplainRecord
from w2c.explain.trials import PATCHED, PROMPT, Trial
from w2c.models.pretrained.loading import load_model
from w2c.models.pretrained.prompts import run_prompts
from w2c.models.pretrained.source import Pretrained
from w2c.models.sites import Head, parse_neuron
from w2c.report.page import run_page
from w2c.sandbox import Sandbox

WRONG = {
    "idle": {"L0N1": "L0N11", "L0N2": "L0N10", "L0N3": "L0N9", "L0N4": "L0N8"},
    "one idle": {"L0N3": "L0N9"},
    "exchanged": {"L0N1": "L0Nx", "L0N4": "L0N1", "L0Nx": "L0N4"},
}


def test_the_search_finds_the_planted_neurons():
    found = explain("planted-neurons-search")
    program = runpy.run_path(str(found.path / "program.py"))
    assert len(program["NEURONS"]) >= 4
    assert set(program["NEURONS"]) <= {f"L0N{k}" for k in range(6)}
    neurons = found.metrics["neurons"]
    assert neurons["patching"]["correlation"] > max(0.8, neurons["equal_shares"]["correlation"])
    assert "and its neurons" in " ".join([found.metrics["explanation"], *found.metrics["details"]])


def test_a_run_says_when_no_few_neurons_carry_the_effect():
    metrics = planted.run().metrics
    assert (metrics["neurons"], metrics["neuron_search"]["outcome"]) == (None, "spread")
    assert "No small set of neurons" in " ".join([metrics["explanation"], *metrics["details"]])


def test_swap_takes_one_neuron_from_the_other_tokens():
    program = runpy.run_path(str(edited("true", {})))["run"]
    low, high = ["<s>", " 7", " ant"], ["<s>", " 20", " ant"]
    assert program(low)[" 0"] == pytest.approx(-3, abs=0.05)
    assert program(low, swap={"L0N1": high})[" 0"] == pytest.approx(0, abs=0.05)
    assert program(low, swap={"L0N3": high})[" 0"] == pytest.approx(-6, abs=0.05)


def test_the_true_program_is_explained_and_verified(tmp_path):
    neurons = run().metrics["neurons"]
    assert run().verdict == "explained"
    assert neurons["patching"]["r2"] > 0.99
    assert neurons["equal_shares"]["correlation"] < 0.8
    assert "<h2>Neurons" in run_page(run())
    assert w2c.verify_run(run().path).holds
    # Exchanged names leave every score as it was, unless neurons are patched.
    copy = shutil.copytree(run().path, tmp_path / "run")
    shutil.copy(edited("exchanged", WRONG["exchanged"]), copy / "program.py")
    assert "neuron patching" in [check.name for check in w2c.verify_run(copy).checks if check.passed is False]


def test_wrong_neurons_fail():
    for score in w2c.score_programs(run(), [edited(*one) for one in WRONG.items()], run_model=True):
        missed = {one.name for one in score.criteria if one.missed}
        assert score.verdict == "outputs only"
        assert "each neuron alone" in missed <= {"each neuron alone", "neuron patching"}
    same, other = w2c.score_programs(run(), [edited("true", {}), edited("one idle", WRONG["one idle"])])
    assert (same.verdict, other.verdict) == ("explained", "undecided")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"NEURONS = neurons_of(circuit)": ""}, "Add the line NEURONS"),
        ({"neurons_of(circuit)": "['L0N0']"}, "does not list 'L0N"),
        ({"L0N5": "L0N12"}, "has 12 neurons in layer 0"),
        ({"L0N5": "L3N0"}, "has 0 neurons in layer 3"),
    ],
)
def test_neurons_that_cannot_be_tested_are_refused(changes, message):
    with pytest.raises(w2c.UserError, match=re.escape(message)):
        explain("refused", program=edited("refused", changes))


def test_a_neuron_under_another_name_must_be_listed_too():
    changes = {"NEURONS = neurons_of(circuit)": "", "neuron(": "unit(", "def circuit": "unit = neuron\ndef circuit"}
    (score,) = w2c.score_programs(run(), [edited("hidden", WRONG["idle"] | changes)])
    assert score.verdict == "failed"
    assert "does not list 'L0N0'" in score.explanation


def test_a_neuron_cannot_read_heads_of_a_later_layer():
    source = """
from w2c.circuitlib import *

def circuit(t):
    early = t.head({"L0H0": 1}, 2 * t.previous_token)
    late = t.head({"L1H0": 0.2, "L3H0": 0.8}, 2 * looked_at(early))
    last = t.head({"L3H1": 1}, 2 * looked_at(late))
    scores = neuron("L0N0", between(early, 0, 9), words("a")) + neuron("L2N0", between(late, 0, 9), words("a"))
    scores += neuron("L3N0", between(last, 0, 9), words("a"))
    return locals()

def run(tokens, swap=None):
    return run_circuit(circuit, tokens, swap)

HEADS, NEURONS = heads_of(circuit), neurons_of(circuit)
"""
    heads = [Head(layer, number) for layer in range(4) for number in range(2)]
    with Sandbox(IMPORTS) as box:
        program = CircuitProgram(box, source, KnownModel("deep", heads, lambda ids: [f" {one}" for one in ids]))
        program.trace_groups([Trial(prompt=(0, 5, 20), variation=(0, 6, 20), slots=(1,), candidates=(1,), group=())])
    read = {name: list(groups) for name, groups in program.neuron_inputs.items()}
    assert read == {"L0N0": ["early"], "L2N0": ["late"], "L3N0": ["last"]}
    later = [_later_groups(program, name) for name in program.neurons]
    assert later == [{}, {"late": pytest.approx(0.2)}, {}]

    metrics = ExplainRecord.of(run()).model_dump()
    metrics["neurons"]["each"][1]["reads_later"] = later[1]
    found = ExplainRecord.model_validate(metrics).conclusion()
    assert (found.verdict, [one.name for one in found.criteria if one.missed]) == ("outputs only", ["layer order"])
    assert "`L0N1` cannot read `late`" in found.explanation


@pytest.mark.parametrize("family", ["gpt2", "llama"])
def test_patching_with_shared_prefixes_equals_plain_patching(family):
    model = load_model(Pretrained(path=str(tiny_models.model_folder(family))), "cpu")
    texts = [((1, 20, 30, 40), (1, 21, 30, 40)), ((1, 20, 30, 41, 9), (1, 20, 33, 41, 9))]
    groups = [("L0N3",), ("L1N2", "L1N5"), ("L0N1", "L1N7")]
    trials = [
        Trial(prompt=own, variation=other, slots=(), candidates=(7, 5, 90), group=group)
        for own, other in texts
        for group in groups
    ]
    for trial, found in zip(trials, record_neurons(model, trials), strict=True):
        donor = run_prompts(model, [trial.variation], record=map(parse_neuron, trial.group)).activations
        patch = {
            site: lambda own, value=value: torch.cat([own[:, :-1], value[:, -1:]], dim=1)
            for site, value in donor.items()
        }
        plain, patched = (run_prompts(model, [trial.prompt], one).output[0, [7, 5, 90]].numpy() for one in ({}, patch))
        assert np.ptp(patched - plain) > 1e-3
        assert np.ptp(found[PATCHED] - found[PROMPT] - (patched - plain)) < 1e-4
