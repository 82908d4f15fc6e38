"""`w2c compile` from end to end: its run, its refusals, and that a model which is not its program fails."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import torch
from transformers import AutoModelForCausalLM

import w2c
from w2c.compile import command, source
from w2c.compile.measure import ModelAndProgram
from w2c.compile.record import CompileRecord
from w2c.tasks.tokens.base import Example

RUNS = Path(__file__).parents[1] / "fixtures/runs"
HEAD = "from w2c.drasp import Program, aggregate, element_wise_op, pos, project, select, token\nBOS = 3\n"
FOOT = "\nprogram = Program([result], vocabulary=4, positions=24, names=globals())\n"
SHIFT = """
previous = aggregate(select(q=pos, k=pos, op=lambda q, k: 20 * (k == q - 1)), token)
result = project(previous, op=lambda v, out: 1 * (out == (v + 1) % 3))
"""


def compiled(folder, body, **settings):
    (folder / "mine.py").write_text(HEAD + body + FOOT)
    return w2c.compile_program(folder / "mine.py", run_dir=folder / "run", test_sequences=40, **settings)


def failed_checks(run, **options):
    return [check.name for check in w2c.verify_run(run, **options).checks if check.passed is False]


@pytest.fixture(autouse=True)
def short_search(monkeypatch):
    monkeypatch.setattr("w2c.compile.measure.SEARCH_TOKENS", (4000, 4000))


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(RUNS / "compile-3", tmp_path / "stored")


def test_a_users_program_becomes_a_stock_model_that_generates(tmp_path):
    run = compiled(tmp_path, SHIFT)
    assert (run.verdict, run.metrics["agreement"], run.metrics["sequences"]) == ("exact", 1, 40)
    assert run.metrics["model"]["heads"] == {"previous": "L0H0"}
    model = AutoModelForCausalLM.from_pretrained(run.path / "model")
    assert model.generate(torch.tensor([[3, 0, 2]]), max_new_tokens=4)[0].tolist() == [3, 0, 2, 1, 0, 2, 1]
    assert "L0H0" in (run.path / "report.html").read_text()


def test_a_run_is_measured_on_its_own_task_and_rule(tmp_path):
    run = w2c.compile_program(RUNS / "decompile-2", run_dir=tmp_path / "run", test_sequences=30)
    assert (run.verdict, run.metrics["decision"]) == ("exact", w2c.load_run(RUNS / "decompile-2").metrics["decision"])
    assert run.config["task"] == w2c.load_run(RUNS / "decompile-2").config["task"]


def test_close_logits_get_double_precision(tmp_path):
    run = compiled(tmp_path, "result = project(token, op=lambda v, out: 1 + 1e-8 * (out == v))")
    assert (run.verdict, run.metrics["model"]["dtype"]) == ("exact", "float64")
    run = compiled(
        tmp_path, "result = project(token, op=lambda v, out: 1 + 1e-8 * (out == v))", dtype="float32", overwrite=True
    )
    assert run.verdict == "approximate"
    assert run.metrics["agreement"] < 0.5


def test_a_value_on_a_threshold_is_a_near_tie(tmp_path):
    body = "flags = element_wise_op(aggregate(v=token), op=lambda h: h > 0.3)\n"
    run = compiled(tmp_path, body + "result = project(flags, op=lambda v, out: v == out)", dtype="float32")
    assert (run.verdict, run.metrics["wrong"], run.metrics["search"]["wrong"]) == ("approximate", 0, 0)


def test_a_threshold_that_only_the_longest_inputs_reach_is_kept(tmp_path):
    body = "flag = element_wise_op(aggregate(v=token), op=lambda h: [h[0] > 0.999, 0.5])\n"
    body += "result = project(flag, op=lambda v, out: v == out)"
    (tmp_path / "mine.py").write_text(HEAD + body + FOOT.replace("24", "1010"))
    run = w2c.compile_program(tmp_path / "mine.py", run_dir=tmp_path / "run", test_sequences=3)
    model = AutoModelForCausalLM.from_pretrained(run.path / "model", dtype="auto")
    predictions = model(torch.tensor([[3] + [0] * 1009])).logits[0].argmax(-1).tolist()
    assert predictions[:999] + predictions[1000:] == [1] * 999 + [0] * 10  # At 1,000 tokens the share is 0.999.


def test_a_model_that_is_wrong_only_on_rare_inputs_fails(tmp_path, monkeypatch):
    def moved_threshold(self, dtype):
        (other := tmp_path / "other.py").write_text(self.text.replace("> 0.953", "> 0.96"))
        with command.open_program(other) as program:
            return compile_as_is(program, dtype)

    monkeypatch.undo()  # The search gets its full length.
    compile_as_is = source.SourceProgram.compiled
    monkeypatch.setattr(source.SourceProgram, "compiled", moved_threshold)
    body = "flag = element_wise_op(aggregate(v=token), op=lambda h: [h[2] > 0.953, 0.5])\n"
    run = compiled(tmp_path, body + "result = project(flag, op=lambda v, out: v == out)", dtype="float32")
    assert (run.verdict, run.metrics["agreement"]) == ("failed", 1)
    assert run.metrics["differences"][0]["input_ids"][:22] == [3] + [2] * 21


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (
            "odd = element_wise_op(aggregate(v=token), op=lambda h: 1 / (h[0] - h[1]))\n"
            "result = project(odd, op=[[1] * 4])",
            "statement odd",
        ),
        ("result = (", "syntax error"),
        (SHIFT + "def run(ids): return program.run(ids)", "on every input, such as TypeError: run"),
        (SHIFT + "def run(ids, offset): return program.run(ids, offset)[:, :2]", "must return 4 logits"),
        (SHIFT + "Program = lambda *_, **__: None", "is not D-RASP"),
        (SHIFT + "import functools\nProgram = functools.partial(Program, padding=9)", "none of its 4 tokens"),
        (SHIFT + "Program = lambda *args, own=Program, **_: own(*args, 4, 10**12)", "2,048 positions at most"),
    ],
)
def test_a_refusal_leaves_no_run(tmp_path, body, message):
    with pytest.raises(w2c.UserError, match=message):
        compiled(tmp_path, body)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(("error", "wrong"), [(0.005, False), (0.02, True)])
def test_a_real_output_may_be_off_by_a_hundredth(error, wrong):
    alphabet = CompileRecord.of(w2c.load_run(RUNS / "compile-3")).alphabet
    comparison, wanted = ModelAndProgram(None, None, "real", alphabet), np.array([[0.5]])
    outcome = comparison._outcome(Example((0,), 0, (True,), 1), wanted, wanted + error)
    assert outcome.wrong == outcome.differs == wrong


def test_the_stored_run_holds(stored):
    assert failed_checks(stored, data=stored / "test.jsonl") == []


def test_verify_fails_on_an_edit_that_few_inputs_show(stored):
    program = stored / "program.py"
    program.write_text(
        program.read_text().replace("(h[OPEN] - h[CLOSE]) / h[BOS]", "min(4, (h[OPEN] - h[CLOSE]) / h[BOS])")
    )
    verification = w2c.verify_run(stored)
    assert "a new search for counterexamples" in [check.name for check in verification.checks if check.passed is False]
    assert verification.counterexample["input_ids"] == [2, 0, 0, 0, 0, 0]


def test_an_edit_to_run_alone_is_no_near_tie(tmp_path):
    edit = "def run(ids, offset): return program.run(ids, offset)[:, ::-1]\n"
    run = compiled(tmp_path, SHIFT)
    (run.path / "program.py").write_text(HEAD + SHIFT + FOOT + edit)
    assert "agreement on the test inputs" in failed_checks(run)
    shutil.rmtree(run.path)
    assert compiled(tmp_path, SHIFT + edit).verdict == "failed"


def test_verify_fails_on_an_edit_that_raises_an_error_on_one_input(tmp_path):
    run = compiled(tmp_path, SHIFT)
    edit = "def run(ids, offset): return program.run(ids, offset) * (1 / (list(ids) != [3, 2] or offset != 7))\n"
    (run.path / "program.py").write_text(HEAD + SHIFT + FOOT + edit)
    assert failed_checks(run) == ["a new search for counterexamples"]


def test_verify_fails_on_other_weights_and_other_metrics(stored):
    weights = safetensors.numpy.load_file(file := stored / "model/model.safetensors")
    weights["lm_head.weight"] = np.ascontiguousarray(weights["lm_head.weight"][::-1])
    safetensors.numpy.save_file(weights, file, metadata={"format": "pt"})
    metrics = json.loads((stored / "metrics.json").read_text())
    (stored / "metrics.json").write_text(json.dumps(metrics | {"verdict": "approximate"}))
    failed = failed_checks(stored)
    assert {"the model's weights", "agreement on the test inputs", "a new search for counterexamples"} < set(failed)
