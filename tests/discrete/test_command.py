import json
import runpy
import shutil
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import pytest

import w2c

SMALL = w2c.configure("model", "single", seeds=4, steps=150)
LINEAR = w2c.configure("model", "single", seeds=4, steps=60, offset_heads=4, sub_mlps=0, feedback=True)


def program_of(run):
    return runpy.run_path(str(run.path / "program.py"))["run"]


def table(folder, target, sequence=None, **columns):
    pd.DataFrame(columns).to_csv(folder / "table.csv", index=False)
    return w2c.configure("task", "table", path=folder / "table.csv", target=target, sequence=sequence)


def ema(x, first=0.0):
    return np.asarray(pd.Series([first, *x]).ewm(alpha=0.2, adjust=False).mean())[1:]


@pytest.fixture(scope="module")
def xor(tmp_path_factory):
    return w2c.train_discrete("xor", run_dir=tmp_path_factory.mktemp("xor"))


def test_xor_with_the_defaults(xor):
    assert xor.verdict == "exact"
    assert program_of(xor)([1, 1, 0, 1, 0, 0]) == [1, 0, 1, 1, 1, 0]
    assert [(p["length"], p["sequences"], p["network"]["agreement"]) for p in xor.metrics["tests"]] == [
        (10, 10_000, 1),
        (50, 1_000, 1),
    ]
    assert xor.metrics["seeds"]["succeeded"] >= 12
    assert {"model.safetensors", "config.yaml", "report.html"} <= {path.name for path in xor.path.iterdir()}


def test_the_program_follows_the_network_and_not_the_task(xor, tmp_path):
    run = w2c.train_discrete("parity_all", checkpoint=xor.path, run_dir=tmp_path)
    first = run.metrics["tests"][0]
    assert run.verdict == "failed"
    assert "trained on xor" in (run.path / "program.py").read_text()
    assert first["network"]["exact"]
    assert first["counterexample"]["program"] != first["counterexample"]["expected"]
    assert len(first["counterexample"]["inputs"][0]) == first["counterexample"]["step"] + 1


def test_a_network_trained_on_another_rule_gives_that_rule(tmp_path):
    impostor = w2c.configure("task", "abs_diff", name="xor")
    run = w2c.train_discrete(impostor, model=SMALL, run_dir=tmp_path)
    assert program_of(run)([5, 2, -1]) == [5, 3, 3]


def test_pure_noise_gets_a_negative_verdict(tmp_path):
    x, y = np.random.default_rng(0).normal(size=(2, 400))
    run = w2c.train_discrete(table(tmp_path, "y", x=x, y=y), model=SMALL, run_dir=tmp_path / "run")
    assert (run.verdict, run.metrics["solved"], run.metrics["failed_stage"]) == ("failed", False, "training")


def test_noise_and_irrelevant_columns_leave_the_right_terms_and_are_never_exact(tmp_path):
    x, other, noise = np.random.default_rng(0).normal(size=(3, 1500))
    task = table(tmp_path, "y", x=x, other=other, y=ema(x) + 0.01 * ema(x).std() * noise)
    run = w2c.train_discrete(task, model=LINEAR, run_dir=tmp_path / "run")
    assert (run.verdict, run.metrics["program"]["formula"]) == ("approximate", "y = 0.2 * x + 0.8 * y_prev")
    assert run.metrics["tests"][0]["one_step_error"] < run.metrics["tests"][0]["repeat_last_error"] / 10
    assert all((run.path / entry["file"]).is_file() for entry in run.metrics["front"])
    assert len(run.metrics["front"]) >= 2


def test_many_series_that_do_not_start_from_zeros(tmp_path):
    xs = [np.random.default_rng(length).normal(size=length) for length in range(12, 32)]
    columns = {
        "id": np.repeat(range(20), range(12, 32)),
        "x": np.hstack(xs),
        "y": np.hstack([ema(x, 9 * x[-1]) for x in xs]),
    }
    rungs = [{"offset_heads": 2, "feedback": True, "warm_up": warm_up} for warm_up in (False, True)]
    model = w2c.configure("model", "ladder", seeds=2, steps=40, rungs=rungs)
    run = w2c.train_discrete(table(tmp_path, "y", "id", **columns), model=model, run_dir=tmp_path / "run")
    assert (run.verdict, run.metrics["program"]["formula"]) == ("exact", "y = 0.2 * x + 0.8 * y_prev")


def test_a_finished_run_cannot_be_given_another_model(xor, tmp_path):
    with pytest.raises(w2c.UserError, match="another model"):
        w2c.train_discrete("xor", model=SMALL, checkpoint=xor.path, run_dir=tmp_path)


def test_a_target_that_has_stopped_changing_does_not_make_a_constant_exact(tmp_path):
    x, events = np.random.default_rng(0).integers(0, 2, (2, 400))
    task = table(tmp_path, "y", x=x, y=events * (np.arange(400) < 200))
    assert w2c.train_discrete(task, model=LINEAR, run_dir=tmp_path / "run").verdict == "failed"


@pytest.mark.parametrize(
    ("saved", "stage"),
    [
        (lambda values: values * 1e30, None),
        (lambda values: np.round(values / 100, 4), "data"),
        (lambda values: (values + 100).astype(np.float32), "data"),
        (lambda values: [float(f"{value:.4g}") for value in values], "data"),
    ],
)
def test_the_precision_of_a_table_is_not_taken_for_noise(tmp_path, saved, stage):
    x = np.random.default_rng(0).normal(size=400)
    run = w2c.train_discrete(table(tmp_path, "y", x=saved(x), y=saved(ema(x))), model=LINEAR, run_dir=tmp_path / "run")
    assert (run.metrics["failed_stage"], run.metrics["program"]["formula"]) == (stage, "y = 0.2 * x + 0.8 * y_prev")


def test_a_few_long_series_need_not_start_from_zeros(tmp_path):
    xs = np.random.default_rng(0).normal(size=(3, 300))
    task = table(tmp_path, "y", "id", id=np.repeat(range(3), 300), x=xs.ravel(), y=np.hstack([ema(x, 5) for x in xs]))
    run = w2c.train_discrete(task, model=LINEAR, run_dir=tmp_path / "run")
    assert (run.verdict, run.metrics["program"]["formula"]) == ("exact", "y = 0.2 * x + 0.8 * y_prev")


def test_several_inputs_and_outputs(tmp_path):
    run = w2c.train_discrete("newton_magnetic", model=LINEAR, run_dir=tmp_path)
    assert run.verdict == "exact"
    assert program_of(run)([1, 0, 0], [0, 0, 2]) == ([1, 2, 2], [0, 1, 5])
    assert program_of(run)([0], [2], history=([1, 2], [0, 1])) == ([2], [5])


@pytest.mark.parametrize(
    ("file", "target", "formula"),
    [
        ("sp500_ema20.csv", "ema20", "ema20 = 2 / 21 * close + 19 / 21 * ema20_prev"),
        ("sp500_momentum20.csv", "mom20", "mom20 = close - close_prev20"),
    ],
)
def test_real_series(shared, tmp_path, file, target, formula):
    task = w2c.configure("task", "table", path=shared / "data/series" / file, target=target, inputs=["close"])
    run = w2c.train_discrete(task, run_dir=tmp_path)
    assert (run.verdict, run.metrics["program"]["formula"]) == ("exact", formula)


def test_a_moved_run_is_extracted_again_without_its_table(tmp_path, cli):
    x = np.random.default_rng(0).normal(size=200)
    first = w2c.train_discrete(table(tmp_path, "y", x=x, y=ema(x)), model=LINEAR, run_dir=tmp_path / "first")
    (tmp_path / "table.csv").unlink()
    shutil.move(first.path, tmp_path / "moved")
    result = cli("train-discrete", "checkpoint=moved", "backend.max_terms=2", "hydra.run.dir=again")
    assert result.returncode == 0, result.stderr
    assert w2c.load_run(tmp_path / "again").metrics["program"] == first.metrics["program"]


def test_a_killed_run_resumes_to_the_same_program(xor, tmp_path, cli):
    command = [sys.executable, "-m", "w2c", "train-discrete", "task=xor", "hydra.run.dir=run"]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None and not (tmp_path / "run/population.safetensors").exists():
            time.sleep(0.02)
        process.kill()
    assert not (tmp_path / "run/metrics.json").exists()
    result = cli("train-discrete", "checkpoint=run")
    assert "Size 1 of" not in result.stderr
    assert json.loads((tmp_path / "run/metrics.json").read_text())["resumed"]
    for name in ("program.py", "model.safetensors"):
        assert (tmp_path / "run" / name).read_bytes() == (xor.path / name).read_bytes()
