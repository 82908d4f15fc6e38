"""Models whose program is known: they come back as that program, and a look-alike is told from it."""

import itertools
import json
import shutil
from dataclasses import replace

import numpy as np
import pytest

from scripts.roundtrip.draw import load
from scripts.roundtrip.hide import write_hidden_model
from scripts.roundtrip.inputs import scored, task_input
from scripts.roundtrip.judge import judge
from tests.decompile.toys import alphabet, lens_weights
from w2c import UserError, configure, decompile_model, verify_run
from w2c.check.domains import RowsDomain
from w2c.decompile.circuit.deadline import Deadline
from w2c.decompile.circuit.graph import Edge
from w2c.decompile.circuit.rewrites import tidy
from w2c.decompile.circuit.scoring import Scorer
from w2c.decompile.exact.reading import read_exactly
from w2c.decompile.naming.tensors import with_form
from w2c.decompile.output.drafts import draft_program
from w2c.decompile.output.repair import repair
from w2c.decompile.prune.subject import ModelAndInputs
from w2c.models.small.importers.loading import load_network, open_state_dict
from w2c.tasks.tokens.base import Example

BOS = 4
SMALL = {"fit_sequences": 100, "validation_sequences": 60, "test_sequences": 100}
LARGEST = """
top = aggregate(select(k=token, op=lambda k: 8 * k * (k < 4)), token)
result = project(top, op=lambda v, out: 10 * (out == v))
"""
MEAN_FOR_LARGEST = """
top = aggregate(v=token)
result = project(top, op=lambda v, out: 100.0**v * (v < 4) * (out == v))
"""
POSITION_MINUS_COUNT = """
same = aggregate(select(q=token, k=token, op=lambda q, k: 20 * (k == q) * (k < 4) + 20 * (k == 4)), token)
count = element_wise_op([same], op=count_from(4, 32))
gap = element_wise_op([pos, count], op=subtract(32))
there = aggregate(select(q=gap, k=pos, op=lambda q, k: 20 * (k == q + 1)), token)
result = project(there, op=lambda v, out: 10 * (out == (v + 1) % 4))
"""
OPERATOR_THAT_LOOKS_LINEAR = """
previous = aggregate(select(q=pos, k=pos, op=lambda q, k: 20 * (k == q - 1)), token)
lead = element_wise_op([previous], op=balance(1, 0))
result = project(lead, op=lambda v, out: 10 * (out == v))
"""
# The letter below the largest gets 0.00111 of its weight, so many shares lie just above and just below the threshold.
SHARES_NEAR_A_THRESHOLD = """
top = aggregate(select(k=token, op=lambda k: 6.8 * k * (k < 4)), token)
seen = element_wise_op([top], op=exists())
result = project(seen, op=lambda v, out: 10 * (out == v) - out)
"""


def source(body):
    names = "Program, aggregate, balance, count_from, element_wise_op, exists, pos, project, select, subtract, token"
    ending = "program = Program([result], vocabulary=5, positions=32, names=globals())\nrun = program.run\n"
    return f"from w2c.drasp import {names}\n{body}{ending}"


def compiled(body, folder):
    """Write the program's model with its layout hidden, and return it with inputs."""
    program, rng = load(source(body)), np.random.default_rng(0)
    write_hidden_model(program, folder / "model", rng)
    inputs = [task_input(rng, BOS) for _ in range(200)]
    examples = [Example(tuple(ids), 0, tuple(scored(program.run(ids)).tolist()), len(ids)) for ids in inputs]
    model = load_network(folder / "model", "cpu")
    return ModelAndInputs(model, replace(alphabet(model), special=(BOS,)), "argmax", examples[:150], examples[150:])


@pytest.mark.parametrize(
    "body",
    [POSITION_MINUS_COUNT, OPERATOR_THAT_LOOKS_LINEAR, SHARES_NEAR_A_THRESHOLD],
    ids=["count", "linear", "threshold"],
)
def test_a_compiled_program_comes_back_as_its_formulas(tmp_path, body):
    subject = compiled(body, tmp_path)
    (tmp_path / "found.py").write_text(draft_program(read_exactly(subject, Deadline()), subject).code)
    assert judge(source(body), tmp_path / "found.py").faults == []


def test_neurons_that_compute_no_operator_are_not_given_a_name():
    model = open_state_dict(lens_weights(heads=1, norm=""), "cpu").load()
    rows = [
        Example(tuple(ids), 0, (True,) * 8, 8) for ids in np.random.default_rng(0).integers(11, size=(80, 8)).tolist()
    ]
    assert read_exactly(ModelAndInputs(model, alphabet(model), "argmax", rows[:60], rows[60:]), Deadline()) is None


def with_selector_scaled(circuit, factor):
    ((port, read),) = [(port, read) for port, read in circuit.reads.items() if port.role == "query"]
    ((name, form),) = read.forms.items()
    return with_form(circuit, Edge(port, name), tuple(term.scaled_to(term.coefficient * factor) for term in form))


def test_a_selector_that_is_too_weak_for_rare_inputs_is_repaired(tmp_path):
    subject = compiled(LARGEST, tmp_path)
    subject = replace(subject, domain=RowsDomain(subject.fit, subject.alphabet))
    weak = draft_program(with_selector_scaled(read_exactly(subject, Deadline()), 0.15), subject)
    outnumbered = [BOS, 3, *[2] * 6]
    assert weak.match > 0.8 and weak.exported.program.run(outnumbered)[-1].argmax() == 2
    assert repair(weak, subject, 0.8, seed=0).exported.program.run(outnumbered)[-1].argmax() == 3


def test_the_search_counts_other_attention_against_a_circuit(tmp_path):
    subject = compiled(LARGEST, tmp_path)
    true = read_exactly(subject, Deadline())
    batches = subject.with_patching.validation
    mean = tidy(with_selector_scaled(true, 0))
    blind, seeing = (Scorer(batches, swap_weight=1, attention=flag) for flag in (False, True))
    assert seeing(true).match > 0.99
    assert seeing(mean).match <= min(0.8, blind(mean).match)


@pytest.fixture(scope="module")
def largest(tmp_path_factory):
    """A run on a model that attends to the largest letter, whose 256 inputs can all be tried."""
    folder = tmp_path_factory.mktemp("largest")
    compiled(LARGEST, folder)
    rows = [
        {"input_ids": [BOS, *word], "supervised": [0, 1, 1, 1, 1]} for word in itertools.product(range(4), repeat=4)
    ]
    (folder / "data.json").write_text(json.dumps(rows))
    task = configure("task", "sequences", path=folder / "data.json")
    model = configure("model", "small_gpt2", path=str(folder / "model"))

    def run(name, body=None, **options):
        if body is not None:
            options["program"] = folder / f"{name}.py"
            options["program"].write_text(source(body))
        return decompile_model(task, model, run_dir=folder / name, **SMALL | options)

    return run("found"), run


def test_the_true_program_keeps_the_mechanism_and_is_proved(largest):
    found, _ = largest
    assert (found.verdict, found.metrics["mechanism"], found.metrics["counterexamples"]) == ("symbolic", "kept", [])
    assert found.metrics["proof"]["status"] == "proved" and "all 256 inputs" in found.metrics["proof"]["covers"]
    assert found.metrics["logit_r2"] > 0.99


def test_a_mean_that_predicts_the_same_does_not_keep_the_mechanism(largest):
    found, run = largest
    mean = run("mean", MEAN_FOR_LARGEST)
    assert (mean.metrics["match"], mean.metrics["program"]["given"]) == (1, True)
    assert mean.metrics["swap_agreement"] > 0.8 and mean.metrics["mechanism"] == "not kept"
    assert verify_run(mean.path, against=found.path).equivalence.status == "proved"


def test_an_edit_that_is_wrong_on_one_input_is_refuted_with_it(largest):
    found, run = largest
    fault = "faulty = element_wise_op([top], op=lambda top: top[::-1] if top[0] > 0.78 else top)"
    edit = run("edit", LARGEST.replace("result = project(top", f"{fault}\nresult = project(faulty"))
    assert edit.metrics["proof"]["status"] == "refuted"
    assert edit.metrics["mechanism"] == "kept" and "although the program is refuted" in edit.metrics["explanation"]
    assert [(one["input_ids"], one["wrong"]) for one in edit.metrics["counterexamples"]] == [([BOS, 0, 0, 0, 0], None)]
    compared = verify_run(edit.path, against=found.path)
    assert not compared.holds and compared.equivalence.counterexample["input_ids"] == [BOS, 0, 0, 0, 0]


def test_one_output_can_be_scored_by_itself(largest):
    _, run = largest
    first = run("first", "result = project(token, op=lambda v, out: 1 * (out == v))\n", output_position=0)
    assert (first.metrics["match"], first.metrics["output_position"]) == (1, 0)
    assert "Only one output" in first.metrics["explanation"] and verify_run(first.path).holds
    with pytest.raises(UserError, match="output_position=4 leaves 0 of"):
        run("fifth", output_position=4)


def tracr(shared, name, folder):
    known = shared / "known-programs" / name
    model = configure("model", "small_gpt2", path=str(known / "model.safetensors"), causal=False)
    task = configure("task", "sequences", path=known / "sequences.jsonl")
    return decompile_model(task, model, run_dir=folder / "run", **SMALL)


def test_tracrs_histogram_is_a_count(shared, tmp_path):
    run = tracr(shared, "hist", tmp_path)
    assert (run.verdict, run.metrics["program_accuracy"]) == ("symbolic", 1)
    assert "count_from(0, 11)" in (run.path / "program.py").read_text()


def test_a_real_output_is_read_as_a_number(shared, tmp_path):
    run = tracr(shared, "frac_prevs", tmp_path)
    assert (run.verdict, run.metrics["decision"], run.metrics["program_accuracy"]) == ("symbolic", "real", 1)
    assert verify_run(run.path).holds
    file = shutil.copytree(run.path, tmp_path / "edited") / "program.py"
    file.write_text(file.read_text().replace("1 * (v == 5)", "0.9 * (v == 5)"))
    checked = verify_run(file.parent)
    assert not checked.holds and float(checked.counterexample["program"]) < float(checked.counterexample["model"])
