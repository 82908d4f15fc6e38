"""`exact` on a table means every row of it."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import w2c
from w2c.discrete.evaluate.every_row import measure_table, wrong_rows
from w2c.discrete.evaluate.scores import Comparison
from w2c.discrete.metrics import CallingConvention
from w2c.sandbox import Sandbox
from w2c.tasks.numeric.data import Dataset
from w2c.tasks.table.splitting import Series

LINEAR = w2c.configure("model", "single", seeds=2, steps=30, sub_mlps=0)
SOURCE = "def run(x, history=None):\n    return [x[t] + (x[t - 2] if t >= 2 else 0) for t in range(len(x))]"
CALLING = CallingConvention(input_lag=2, output_lag=0, warm_up=2, start=False)


@pytest.fixture(scope="module")
def program():
    with Sandbox() as sandbox:
        yield sandbox.load_source(SOURCE)


@given(st.lists(st.integers(3, 70), min_size=1, max_size=6), st.integers(0, 10**6))
def test_any_one_wrong_row_past_the_lag_is_named(program, lengths, pick):
    x = np.random.default_rng(pick).normal(size=sum(lengths))
    y, steps = x + np.roll(x, 2), np.concatenate([np.arange(length) for length in lengths])
    reached = np.flatnonzero(steps >= 2)
    y[row := reached[pick % len(reached)]] += 1e-4
    whole = Series("table", x[:, None], y[:, None], np.array(lengths), 3 * np.arange(len(x))).whole()
    table = measure_table(
        program, CALLING, Dataset(("x",), ("y",), whole[0], (), (), False, whole=whole), Comparison((False,))
    )
    assert (table.rows, table.scored, table.first_wrong, table.worst.place) == (
        len(x),
        len(reached),
        [3 * row],
        3 * row,
    )


def test_growth_and_spikes_hide_no_wrong_row():
    noise = np.random.default_rng(0).normal(size=(300, 1))
    growths = [noise * rate ** np.arange(300)[:, None] for rate in (1.08, 1.2)]
    for target in (*growths, np.r_[noise[:21], [[1e9]], noise[22:]], np.r_[noise[:99], [[1e15]], noise[100:]]):
        given = target * (1 + 1e-9) + 0.01 * (np.arange(300) == 20)[:, None]
        assert np.flatnonzero(wrong_rows(given, target, Comparison((False,)))).tolist() == [20]


@pytest.mark.parametrize("wrong", [[], [200]])
def test_round_off_that_a_sum_carries_along_is_no_error_and_hides_none(program, wrong):
    source = "def run(x, history=(0,)):\n    y = history[-1]\n    return [y := y + value for value in x]"
    x = np.random.default_rng(0).normal(size=300)
    y = np.cumsum(x)
    y[50] += 1e13
    x[[50, 51]] += 1e13, -1e13
    y[wrong] += 0.01
    whole = Series("table", x[:, None], y[:, None], np.array([300]), np.arange(300)).whole()
    data = Dataset(("x",), ("y",), whole[0], (), (), False, whole=whole)
    calling = CallingConvention(input_lag=0, output_lag=1, warm_up=0, start=False)
    found = measure_table(program.sandbox.load_source(source), calling, data, Comparison((False,))).first_wrong
    assert found[:1] == wrong


def train(folder, columns, **reading):
    pd.DataFrame(columns).to_csv(folder / "table.csv", index=False)
    task = w2c.configure("task", "table", path=folder / "table.csv", target="y", **reading)
    return w2c.train_discrete(task, model=LINEAR, run_dir=folder / "run")


@pytest.mark.parametrize(("rows", "wrong"), [(300, 1), (300, 100), (300, 200), (300, 299), (15_000, 8_500)])
def test_a_run_names_the_line_of_a_wrong_row_wherever_it_is(tmp_path, rows, wrong):
    x = np.random.default_rng(0).integers(0, 50, rows)
    y = 3 * x - np.r_[7, x[:-1]] + (np.arange(rows) == wrong)
    run = train(tmp_path, {"x": x, "y": y})
    assert (run.verdict, run.metrics["solved_at_training_length"]) == ("approximate", False)
    assert f"1 of {rows - 1:,} rows: line {wrong + 2}," in run.metrics["explanation"]
    assert w2c.verify_run(run.path).holds


def test_rare_early_events_in_a_file_that_runs_backwards(tmp_path):
    x, y = np.random.default_rng(0).integers(0, 50, 300), np.isin(np.arange(300), (290, 296)) * 1
    run = train(tmp_path, {"x": x, "y": y}, time_order="newest_first")
    assert run.verdict == "failed"
    assert "lines 292, 298;" in run.metrics["explanation"]
    assert run.metrics["cautions"][-1] == "The program ignores its input."
