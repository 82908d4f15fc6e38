"""Flows, maps, words and hidden state, from a table to a verified run."""

import runpy
import shutil

import numpy as np
import pandas as pd
import pytest
from scipy.integrate import solve_ivp

import w2c
from w2c.discrete.command import train_discrete
from w2c.discrete.measure import population_metrics
from w2c.discrete.metrics import SeedMetrics

QUICK = {"seeds": 2, "steps": 15}


def train(folder, columns, rungs, model=None, page=False, **task):
    pd.DataFrame(columns).to_csv(folder / "table.csv", index=False)
    task = w2c.configure("task", "table", path=folder / "table.csv", **task)
    ladder = w2c.configure("model", "ladder", rungs=rungs, **QUICK | (model or {}))
    return (w2c.train_discrete if page else train_discrete)(task, model=ladder, run_dir=folder / "run")


def program(run):
    return runpy.run_path(str(run.path / "program.py"))


def pendulum(noise=0.0, rows=400):
    """Pushed by a ramp, and sampled at uneven times."""
    rng = np.random.default_rng(0)
    t = np.cumsum(rng.uniform(0.02, 0.06, rows))
    rates = lambda t, s: [s[1], 0.02 * t - 1.3 * np.sin(s[0]) - 0.2 * s[1]]  # noqa: E731
    states = solve_ivp(rates, t[[0, -1]], [2.6, 0], t_eval=t, rtol=1e-9, atol=1e-9).y
    angle, speed = states + noise * states.std(axis=1)[:, None] * rng.normal(size=states.shape)
    return {"t": t, "angle": angle, "speed": speed, "push": 0.02 * t}


FLOW = {"rungs": [{"smooth_units": 4}], "target": ["angle", "speed"], "time": "t"}


@pytest.fixture(scope="module")
def flow(tmp_path_factory):
    return train(tmp_path_factory.mktemp("flow"), pendulum(), page=True, **FLOW)


def test_a_flow_with_an_input_and_uneven_steps(flow):
    assert flow.verdict == "exact"
    assert [found["sympy"] for found in flow.metrics["program"]["equations"]] == [
        "speed",
        "push - 0.2*speed - 1.3*sin(angle)",
    ]
    assert program(flow)["rates"](0, 1, 3) == (1, 2.8)
    assert program(flow)["run"](t=[0], push=[0], history=[1, 2]) == ([1], [2])
    assert flow.metrics["table"]["free_steps"] == 399
    assert not flow.metrics["program"]["calling"]["held"]
    assert "Data and program" in (flow.path / "report.html").read_text(encoding="utf-8")
    assert w2c.verify_run(flow.path, data=flow.path.parent / "table.csv").holds


@pytest.mark.parametrize(
    ("file", "old", "new"),
    [
        ("program.py", "1.3 * sin", "1.3001 * sin"),
        ("metrics.json", "1.3*sin(angle)", "1.4*sin(angle)"),
    ],
)
def test_an_edited_flow_fails(flow, tmp_path, file, old, new):
    path = shutil.copytree(flow.path, tmp_path / "run") / file
    path.write_text(path.read_text(encoding="utf-8").replace(old, new), encoding="utf-8")
    assert not w2c.verify_run(path.parent).holds


def test_a_noisy_flow_has_the_right_rates_and_is_not_exact(tmp_path):
    run = train(tmp_path, pendulum(noise=0.003), **FLOW)
    assert (run.verdict, run.metrics["failed_stage"]) == ("approximate", "data")
    assert run.metrics["table"]["noise"] == pytest.approx(0.003, rel=0.3)
    pd.DataFrame(pendulum()).to_csv(tmp_path / "clean.csv", index=False)
    assert w2c.verify_run(run.path, data=tmp_path / "clean.csv").holds
    assert program(run)["rates"](1, 1, 0.2) == pytest.approx((1, -1.3 * np.sin(1)), rel=0.02)


def driven(noise=0.0, rows=150):
    """`valve` jumps at every row and is held, `heat` is ramped, and the times are uneven."""
    rng = np.random.default_rng(0)
    t, (valve, heat) = np.cumsum(rng.uniform(0.1, 0.3, rows)), rng.uniform(-1, 1, (2, rows))

    def rate(now, x, held):
        return 2 * held + np.interp(now, t, heat) - 0.7 * np.sin(x)

    x = [1.0]
    for row in range(rows - 1):
        x.append(solve_ivp(rate, t[row : row + 2], x[-1:], args=[valve[row]], rtol=1e-9, atol=1e-9).y[0, -1])
    return {"t": t, "heat": heat, "valve": valve, "x": x + noise * np.std(x) * rng.normal(size=rows)}


DRIVEN = FLOW | {"target": "x"}


def test_each_input_of_a_flow_is_held_or_ramped_as_the_data_shows(tmp_path):
    run = train(tmp_path, driven(), page=True, **DRIVEN)
    assert (run.verdict, run.metrics["program"]["calling"]["held"]) == ("exact", [2])
    assert run.metrics["program"]["equations"][0]["sympy"] == "heat + 2*valve - 0.7*sin(x)"
    assert "holds valve constant" in " ".join(run.metrics["cautions"])
    assert program(run)["run"]([0, 1], heat=[0, 0], valve=[0, 9]) == [0, 0]
    assert program(run)["run"]([0, 1], heat=[0, 9], valve=[0, 0])[1] > 1
    assert "held until the next row" in (run.path / "report.html").read_text(encoding="utf-8")
    assert w2c.verify_run(run.path, data=tmp_path / "table.csv").holds

    source = (run.path / "program.py").read_text(encoding="utf-8")
    (run.path / "program.py").write_text(source.replace("[False, True]", "[False, False]"), encoding="utf-8")
    assert not w2c.verify_run(run.path).holds


def test_the_jumps_of_a_held_input_are_not_taken_for_noise(tmp_path):
    run = train(tmp_path, driven(noise=0.002), **DRIVEN)
    assert (run.metrics["failed_stage"], run.metrics["program"]["calling"]["held"]) == ("data", [2])
    assert run.metrics["table"]["noise"] == pytest.approx(0.002, rel=0.4)


def test_the_series_of_a_flow_may_have_names(tmp_path):
    t, starts = np.tile(np.arange(10) / 4, 6), np.repeat(np.arange(1, 7), 10)
    columns = {"flask": np.repeat([*"ABCDEF"], 10), "t": t, "x": starts * np.exp(-0.4 * t)}
    run = train(tmp_path, columns, sequence="flask", **DRIVEN)
    assert (run.verdict, run.metrics["program"]["formula"]) == ("exact", "x_rate = -0.4 * x")


def test_noise_is_no_flow(tmp_path):
    x = np.random.default_rng(0).normal(size=200)
    assert train(tmp_path, {"t": range(200), "x": x}, [{"smooth_units": 3}], target="x", time="t").verdict == "failed"


def test_a_flow_needs_smooth_units(tmp_path):
    with pytest.raises(w2c.UserError, match="needs smooth units"):
        train(tmp_path, pendulum(), **FLOW | {"rungs": [{"sub_mlps": 1}]})


@pytest.mark.parametrize(("wrong", "verdict"), [(None, "exact"), (170, "approximate")])
def test_a_chaotic_map_is_judged_one_step_ahead(tmp_path, wrong, verdict):
    x = [0.2]
    for step in range(1, 200):
        x.append(1 - x[-1] ** 2 * 19 / 10 + 1e-4 * (step == wrong))
    run = train(tmp_path, {"x": x}, [{"smooth_units": 3, "feedback": True}], target="x")
    assert (run.verdict, run.metrics["program"]["formula"]) == (verdict, "x = 1 - 1.9 * x_prev * x_prev")
    assert program(run)["run"](2, history=[0.2]) == pytest.approx(x[1:3])
    assert 30 < run.metrics["table"]["free_steps"] < 190
    assert run.metrics["table"]["first_wrong"] == ([] if wrong is None else [wrong + 2])
    assert w2c.verify_run(run.path).holds


def test_a_word_chooses_the_formula(tmp_path):
    rng = np.random.default_rng(0)
    op, (a, b) = rng.choice(["plus", "times", "left"], 200), rng.integers(1, 20, (2, 200))
    columns = {"op": op, "a": a, "b": b, "y": np.select([op == "plus", op == "times"], [a + b, a * b], a)}
    run = train(tmp_path, columns, [{"smooth_units": 4}], target="y", inputs=["op", "a", "b"])
    assert run.verdict == "exact"
    assert program(run)["run"](["times", "left", "plus"], [30, 30, 30], [40, 40, 40]) == [1200, 30, 70]


def test_numbers_give_a_word(tmp_path):
    x = np.random.default_rng(0).integers(0, 10, 200)
    run = train(tmp_path, {"x": x, "y": np.where(x > 6, "hot", "cold")}, [{"sub_mlps": 1}], target="y")
    assert (run.verdict, run.metrics["program"]["formula"]) == ("exact", "y = 'hot' if x >= 7 else 'cold'")


def traces(answer):
    words = np.random.default_rng(0).choice(["<b>up", "reset"], (80, 12), p=(0.75, 0.25))
    return {"id": np.repeat(range(80), 12), "word": words.ravel(), "y": np.ravel([answer(row) for row in words])}


def every_fourth(words, count=0):
    return ["ring" if (count := (count + 1) % 4 * (word != "reset")) == 3 else "quiet" for word in words]


MACHINE = {"rungs": [{"states": 6}], "target": "y", "inputs": "word", "sequence": "id"}


def test_hidden_state_comes_out_as_the_smallest_machine(tmp_path):
    run = train(tmp_path, traces(every_fourth), page=True, **MACHINE)
    machine = run.metrics["program"]["machine"]
    assert (run.verdict, machine["states"], machine["untaken"]) == ("exact", 4, [])
    assert program(run)["run"](["<b>up"] * 40) == every_fourth(["<b>up"] * 40)
    page = (run.path / "report.html").read_text(encoding="utf-8")
    assert "The machine" in page
    assert "<b>up" not in page
    assert w2c.verify_run(run.path, data=tmp_path / "table.csv").holds


@pytest.mark.parametrize(
    ("model", "wiring"), [({"polish": False, "steps": 120, "seeds": 6}, "annealing"), ({"anneal": False}, "polishing")]
)
def test_a_run_says_where_its_wiring_came_from(tmp_path, model, wiring):
    run = train(tmp_path, traces(every_fourth), model=model, **MACHINE)
    assert (run.verdict, run.metrics["network"]["wiring"]) == ("exact", wiring)


def test_random_words_are_not_learnt_by_heart(tmp_path):
    rng = np.random.default_rng(1)
    run = train(
        tmp_path, traces(lambda row: rng.choice(["a", "b", "z"], len(row))), **MACHINE | {"rungs": [{"states": 256}]}
    )
    assert run.verdict == "failed"
    assert run.metrics["tests"][0]["task"]["agreement"] < 0.45


def test_one_label_for_each_string_leaves_no_last_output_to_beat(tmp_path):
    rng = np.random.default_rng(0)
    words = rng.choice(["a", "b"], (400, 3))
    labels = np.full(words.shape, np.nan)
    labels[:, -1] = (words[:, -1] == "a") ^ (rng.random(400) < 0.05)
    columns = {"id": np.repeat(range(400), 3), "word": words.ravel(), "y": labels.ravel()}
    assert train(tmp_path, columns, **MACHINE).verdict == "approximate"


def test_different_machines_of_one_size_are_different_programs():
    seeds = [
        SeedMetrics(seed=seed, network_error=0, outcome=outcome, formula="y = answer", table=table)
        for seed, (outcome, table) in enumerate([("exact", "a"), ("exact", "a"), ("did not train", "b")])
    ]
    assert [(found.seeds, found.exact) for found in population_metrics(seeds).programs] == [(2, True), (1, False)]
