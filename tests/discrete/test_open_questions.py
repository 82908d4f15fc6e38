"""Proofs, repairs and what the data leaves open, from a table to a verified run."""

import json
import runpy
import shutil

import numpy as np
import pandas as pd
import pytest

import w2c
from w2c.discrete import repair
from w2c.discrete.command import train_discrete
from w2c.discrete.extract.extractor import ProgramExtractor
from w2c.discrete.network.machine import StateHead
from w2c.discrete.network.modules import Input
from w2c.discrete.proof.inputs import CoveredInputs
from w2c.discrete.questions.cases import guessed_cases
from w2c.discrete.questions.transitions import Walks
from w2c.expr.tree import Var, call, const
from w2c.expr.words import Vocabulary
from w2c.symreg.protocol import measure
from w2c.symreg.search import BuiltinSearch
from w2c.tasks.numeric.data import Sequences

COUNTER = [{"sub_mlps": 1, "arity": 2, "hidden": 8, "feedback": True}]


def train(folder, columns, rungs, steps=15, backend="builtin", **task):
    folder.mkdir(exist_ok=True)
    pd.DataFrame(columns).to_csv(folder / "table.csv", index=False)
    task = w2c.configure("task", "table", path=folder / "table.csv", **task)
    model = w2c.configure("model", "ladder", rungs=rungs, seeds=2, steps=steps)
    return train_discrete(task, model=model, backend=backend, run_dir=folder / "run")


def run_of(run):
    return runpy.run_path(str(run.path / "program.py"))["run"]


def by_series(x, rule):
    return {"s": np.repeat(range(len(x)), x.shape[1]), "x": x.ravel(), "y": np.ravel([rule(row) for row in x.tolist()])}


def streaks(cap=99):
    def rule(row, count=0):
        return [count := min(count + 1, cap) * value for value in row]

    x = (np.random.default_rng(0).random((60, 8)) < 0.7).astype(int)
    x[::10] = 1  # So that the longest streak is among the training rows.
    return by_series(x, rule)


def lowest_cap(self, columns, target, tolerance):
    """Stand in for a back end that knows only a count with the lowest cap that fits."""
    count = call("add", Var("y_prev"), const(1))
    capped = call("min", count, call("mul", const(target.max()), Var("x")))
    return [measure(capped, columns, target)] if {"x", "y_prev"} <= set(columns) else []


def test_a_cap_that_no_row_tests_is_removed_or_else_left_open(tmp_path, monkeypatch):
    monkeypatch.setattr(BuiltinSearch, "fit", lowest_cap)
    mended = train(tmp_path / "mended", streaks(), COUNTER, target="y", sequence="s")
    assert (mended.verdict, mended.metrics["open_questions"]) == ("exact", [])
    assert run_of(mended)([1] * 50 + [0, 1]) == [*range(1, 51), 0, 1]

    monkeypatch.setattr(repair, "uncapped", lambda program: [])
    monkeypatch.setattr(repair, "MOST_REPAIRS", 0)
    capped = train_discrete(checkpoint=mended.path, run_dir=tmp_path / "capped")
    assert (capped.verdict, capped.metrics["failed_stage"]) == ("approximate", "data")
    assert "the constant 8 in `8 * x[t]`" in capped.metrics["explanation"]
    assert "x = [1, 1, 1, 1, 1, 1, 1, 1, 1]" in capped.metrics["explanation"]
    assert w2c.verify_run(capped.path).holds

    compared = w2c.verify_run(mended.path, against=capped.path)
    assert (compared.holds, compared.counterexample["input x"]) == (False, [1] * 9)
    assert w2c.verify_run(mended.path, against=mended.path).equivalence.status == "proved"


def test_a_cap_that_the_rows_show_stays(tmp_path):
    run = train(tmp_path, streaks(cap=3), COUNTER, target="y", sequence="s")
    assert (run.verdict, run_of(run)([1] * 6)) == ("exact", [1, 2, 3, 3, 3, 3])


def test_a_counterexample_goes_back_into_extraction(tmp_path, monkeypatch):
    """The rows never have a high value twice, where the back end's first formula leaves the network."""
    x = np.random.default_rng(0).integers(0, 3, (40, 10))
    for step in range(1, 10):
        x[x[:, step - 1] == 2, step] %= 2
    columns = by_series(x, lambda row: np.add(row, [0, *row[:-1]]))
    run = train(tmp_path, columns, [{"offset_heads": 1}], target="y", sequence="s")
    assert run.metrics["proof"]["status"] == "proved"

    def with_a_quirk(self, network, output, routed, builder, seen, slack):
        total = call("add", *map(Var, routed))
        quirk = call("where", call("eq", total, const(4)), const(0), total)
        return min((measure(own, routed, seen.outputs[:, 0]) for own in (quirk, total)), key=lambda own: own.error)

    monkeypatch.setattr(ProgramExtractor, "_linear", with_a_quirk)
    monkeypatch.setattr(repair, "uncapped", lambda program: [])
    assert run_of(train_discrete(checkpoint=run.path, run_dir=tmp_path / "mended"))([2, 2]) == [2, 4]
    monkeypatch.setattr(repair, "MOST_REPAIRS", 0)
    left = train_discrete(checkpoint=run.path, run_dir=tmp_path / "left")
    assert (left.metrics["proof"]["status"], left.metrics["proof"]["counterexample"]["input x"]) == ("refuted", [2, 2])


def turnstile(row):
    pairs = zip(row, ["push", *row], strict=False)
    return ["thanks" if word == "coin" else "pass" if before == "coin" else "stop" for word, before in pairs]


MACHINE = {"rungs": [{"states": 4}], "target": "y", "inputs": "x", "sequence": "s"}


def test_a_machine_is_proved_again_as_its_file_stands(tmp_path):
    words = np.random.default_rng(0).choice(["coin", "push"], (40, 8))
    run = train(tmp_path, by_series(words, turnstile), **MACHINE)
    assert (run.verdict, run.metrics["proof"]["status"]) == ("exact", "proved")
    assert "least visited of its 2 states" in run.metrics["explanation"]
    assert any(line.startswith("Proof: proved.") for line in run.metrics["cautions"])
    assert w2c.verify_run(run.path).holds

    forged = shutil.copytree(run.path, tmp_path / "forged")
    metrics = json.loads((forged / "metrics.json").read_text(encoding="utf-8"))
    (forged / "metrics.json").write_text(json.dumps(metrics | {"proof": None}), encoding="utf-8")
    assert not w2c.verify_run(forged).holds

    source = (run.path / "program.py").read_text(encoding="utf-8")
    late = source.replace("y.append(answer)", "y.append('stop' if t == 5000 else answer)")
    (run.path / "program.py").write_text(late, encoding="utf-8")
    (failed,) = (check for check in w2c.verify_run(run.path).checks if check.passed is False)
    assert (failed.name, "5,001 steps" in failed.detail) == ("the proof", True)

    renamed = source.replace("y.append(answer)", "y.append('halt' if answer == 'stop' else answer)")
    (run.path / "program.py").write_text(renamed, encoding="utf-8")
    assert w2c.verify_run(run.path).counterexample["program"] == ["halt"]


def test_a_transition_that_no_trace_takes_is_left_open(tmp_path):
    words = np.random.default_rng(0).choice(["coin", "push"], (40, 8))
    for step in range(1, 8):
        words[words[:, step - 1] == "coin", step] = "push"
    run = train(tmp_path, by_series(words, turnstile), **MACHINE)
    assert (run.verdict, run.metrics["failed_stage"]) == ("approximate", "data")
    assert "traces that begin with 'coin'; 'coin'" in run.metrics["explanation"]


@pytest.mark.parametrize(("telling", "left_open"), [(0, True), (1, True), (2, False)])
def test_a_common_transition_is_open_unless_two_rows_settle_it(telling, left_open):
    """Symbol 0 leads from state 0 to state 1, which differs from state 0 only in its answer to symbol 1."""
    answers = np.array([[0.0, 0.0], [0.0, 1.0]])
    head = StateHead((Input(index=0),), ((0, 1),), np.array([[1, 0], [0, 0]]), answers, answers >= 0)
    x = np.array([[0, 0]] * 30 + [[0, 1]] * telling, dtype=float)
    walks = Walks(head, [Sequences.whole(x[..., None], head.compute(x)[..., None])])
    subjects = [question.subject for question in walks.open_transitions(Vocabulary(((),), ((),)))]
    assert any(subject.startswith("state 0 on 0") for subject in subjects) == left_open


def test_a_fare_that_no_row_has_is_left_open(tmp_path):
    fares = {"s": ["mid", "low", "low"], "m": ["high", "low", "mid"], "l": [None, "mid", "high"]}
    rows = [(a, b, y) for a, own in fares.items() for b, y in zip(["air", "sea", "road"], own, strict=True) if y]
    columns = dict(zip("aby", np.random.default_rng(0).choice(rows, 150).T, strict=True))
    run = train(tmp_path, columns, [{"sub_mlps": 1, "arity": 2, "hidden": 16}], target="y", inputs=["a", "b"])
    assert (run.verdict, run.metrics["failed_stage"]) == ("approximate", "data")
    assert "a row with a = 'l' and b = 'air'" in run.metrics["explanation"]


LOOKUP = "{-1: 7, 0: 6, 3: 8, 4: 8, 5: 3, 6: 1}.get(3 * a[t] - b[t], 5)"


@pytest.mark.parametrize(
    ("formula", "lacking", "subjects"),
    [
        (LOOKUP, (1, 1), ["a = 1 and b = 1"]),
        (LOOKUP, None, []),
        ("{0: 7, 1: 2}.get(a[t], 5) + {0: 3, 1: 9}.get(b[t], 1)", (1, 1), []),
        ("{0: 7}.get(a[t] - b[t], 5)", (1, 1), []),
        ("a[t] * b[t]", (1, 1), []),
    ],
)
def test_a_missing_combination_is_open_in_a_list_of_cases_but_not_in_a_rule(formula, lacking, subjects):
    x = np.array([[case for case in np.ndindex(3, 3) if case != lacking]], dtype=float)
    source = f"def run(a, b, history=None):\n    for t in range(len(a)):\n        y.append({formula})"
    found = guessed_cases(
        source, [Sequences.whole(x, x[..., :1])], CoveredInputs(("a", "b"), (range(3),) * 2, Vocabulary())
    )
    assert [question.subject for question in found] == subjects


FLOW = {"rungs": [{"smooth_units": 6}], "target": "x", "time": "t"}


@pytest.mark.parametrize(("power", "verdict"), [(1.4, "approximate"), (2, "exact")])
def test_an_equation_is_exact_only_if_no_other_fits_as_well(tmp_path, power, verdict):
    t, starts = np.tile(np.linspace(0, 4, 60), 2), np.repeat([3.0, 1.0], 60)
    x = (starts ** (1 - power) + 0.5 * (power - 1) * t) ** (1 / (1 - power))
    run = train(tmp_path, {"s": starts, "t": t, "x": x}, sequence="s", **FLOW)
    assert (run.verdict, run.metrics["table"]["wrong"]) == (verdict, 0)
    assert ("a trajectory that starts near x = " in run.metrics["explanation"]) == (verdict != "exact")
    assert w2c.verify_run(run.path).holds


def test_a_held_out_stretch_at_rest_does_not_fail_the_right_terms(tmp_path):
    t = np.linspace(0, 30, 400)
    x = 3 * np.exp(-0.5 * t) + 0.01 * np.random.default_rng(0).normal(size=400)
    run = train(tmp_path, {"t": t, "x": x}, **FLOW)
    assert (run.verdict, run.metrics["failed_stage"]) == ("approximate", "data")
    assert run.metrics["table"]["at_rest"]["task"]["error"] < 0.05


@pytest.mark.parametrize("is_noise", [True, False])
def test_data_is_called_noisy_only_if_its_errors_scatter(tmp_path, is_noise):
    x, noise = np.random.default_rng(0).normal(size=(2, 600))
    run = train(
        tmp_path, {"x": x, "y": x + 0.1 * (noise if is_noise else np.sin(5 * x))}, [{"offset_heads": 1}], target="y"
    )
    assert (run.verdict, "nois" in run.metrics["explanation"]) == ("approximate", is_noise)
