import shutil

import numpy as np
import pandas as pd
import pytest

import w2c
from w2c.discrete.checks.edits import NAME


def write_table(path, seed, noise=0.0):
    x, error = np.random.default_rng(seed).normal(size=(2, 400))
    pd.DataFrame({"x": x, "y": 3 * x - np.r_[0, 0, x[:-2]] + noise * error}).to_csv(path, index=False)
    return path


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    model = w2c.configure("model", "single", seeds=4, steps=150)
    w2c.train_discrete("xor", model=model, run_dir=folder / "rule")
    for name, noise in (("table", 0.0), ("noisy", 0.1)):
        task = w2c.configure("task", "table", path=write_table(folder / f"{name}.csv", 0, noise), target="y")
        w2c.train_discrete(
            task, model=w2c.configure("model", "single", seeds=2, steps=40, sub_mlps=0), run_dir=folder / name
        )
    return folder


def edited(runs, name, tmp_path, old, new):
    path = shutil.copytree(runs / name, tmp_path / "moved") / "program.py"
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))
    return path.parent


@pytest.mark.parametrize("name", ["rule", "table", "noisy"])
def test_a_moved_run_with_a_new_comment_holds(runs, name, tmp_path):
    result = w2c.verify_run(edited(runs, name, tmp_path, "    y = []", "    y = []  # mine"))
    assert result.holds
    (intervention,) = (check for check in result.checks if "intervention" in check.name)
    assert name == "noisy" or "100.0%" in intervention.detail


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [("table", "3 * x", "3.001 * x"), ("noisy", "x[t - 2]", "x[t - 1]"), ("rule", "y = []", "y = [0]")],
)
def test_an_edit_that_changes_the_function_fails(runs, name, old, new, tmp_path):
    assert not w2c.verify_run(edited(runs, name, tmp_path, old, new)).holds


def test_an_edit_that_the_held_out_rows_never_reach_fails_too(runs, tmp_path):
    result = w2c.verify_run(edited(runs, "table", tmp_path, "else 0", "else 1"))
    assert [check.name for check in result.checks if check.passed is False] == [NAME]
    assert result.counterexample == {"input x": [0], "step": 0, "program": [-1], "before the edit": [0]}


def test_a_rewrite_of_the_same_function_holds(runs, tmp_path):
    assert w2c.verify_run(edited(runs, "table", tmp_path, "3 * x[t]", "x[t] * 0.3 / 0.1")).holds


def test_a_tables_counterexample_shows_only_the_rows_that_are_read(runs):
    assert len(w2c.verify_run(runs / "noisy").counterexample["input x"]) == 3


def test_a_run_on_a_task_of_the_users_takes_a_new_file(runs, tmp_path):
    config = shutil.copytree(runs / "table", tmp_path / "moved") / "config.yaml"
    config.write_text(config.read_text().replace("w2c.tasks.table.task.TableTask", "my_data.Signals"))
    result = w2c.verify_run(config.parent, data=write_table(tmp_path / "new.csv", 1))
    assert result.holds
    assert any("new.csv" in check.name and check.passed for check in result.checks)


def test_the_counterexample_is_as_small_as_can_be(runs, tmp_path):
    result = w2c.verify_run(edited(runs, "rule", tmp_path, "x[t - 1] if t >= 1", "x[t - 2] if t >= 2"))
    assert not result.holds
    assert result.counterexample == {"input x": [1, 0], "step": 1, "program": [0], "task": [1]}


@pytest.mark.parametrize(
    ("name", "noise", "holds"), [("table", 0, True), ("table", 0.1, False), ("noisy", 0.1, True), ("noisy", 1, False)]
)
def test_a_new_file(runs, tmp_path, name, noise, holds):
    assert w2c.verify_run(runs / name, data=write_table(tmp_path / "new.csv", 1, noise)).holds == holds
