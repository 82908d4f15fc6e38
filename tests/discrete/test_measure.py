"""`measure` against a direct computation from the table and the emitted file."""

import runpy

import numpy as np
import pandas as pd
import pytest

import w2c


def test_the_metrics_are_those_of_running_each_file(tmp_path):
    x, noise = np.random.default_rng(3).normal(size=(2, 300))
    y = 3 * x - np.r_[0, x[:-1]] + 0.1 * noise
    pd.DataFrame({"x": x, "y": y}).to_csv(tmp_path / "table.csv", index=False)
    task = w2c.configure("task", "table", path=tmp_path / "table.csv", target="y")
    model = w2c.configure("model", "single", seeds=2, steps=40, sub_mlps=0)
    run = w2c.train_discrete(task, model=model, run_dir=tmp_path / "run")
    (test,), front = run.metrics["tests"], run.metrics["front"]
    held_out = slice(-test["task"]["steps"], None)

    def misses(file):
        return np.abs(runpy.run_path(str(run.path / file))["run"](x.tolist()) - y)

    def error(file):
        return np.sqrt(np.mean(misses(file)[held_out] ** 2)) / y[held_out].std()

    assert test["task"]["error"] == pytest.approx(error("program.py"))
    assert run.metrics["table"]["worst"]["place"] == np.argmax(misses("program.py")) + 2
    assert len(front) > 1
    assert [entry["test_error"] for entry in front] == pytest.approx([error(entry["file"]) for entry in front])
