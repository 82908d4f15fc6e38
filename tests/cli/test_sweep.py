import json
import os
import shutil
import sys

import pytest
import yaml

import w2c
from w2c.cli.cores import threads_per_job
from w2c.cli.handover import run_with_hydra
from w2c.cli.job import Job
from w2c.cli.sweep import _as_started_before, conclude_sweep
from w2c.runs.commands import COMMANDS
from w2c.runs.directory import SWEEP_MARK
from w2c.runs.store import load_run

FRAGILE_BACKEND = """
import os, signal
from dataclasses import dataclass
from pathlib import Path
from w2c.symreg.search import BuiltinSearch

@dataclass(frozen=True)
class Fragile:
    fate: str

    def __post_init__(self):
        Path(f"threads-{self.fate}").write_text(os.environ.get("MKL_NUM_THREADS", ""))
        if self.fate == "killed" and not Path("mended").exists():
            os.kill(os.getpid(), signal.SIGKILL)
        if self.fate == "loses_its_launcher":
            os.kill(os.getppid(), signal.SIGKILL)
            os.kill(os.getpid(), signal.SIGKILL)
        if self.fate == "raises" and not Path("mended").exists():
            raise RuntimeError("</script> went wrong")

    def fit(self, *arguments):
        return BuiltinSearch().fit(*arguments)
"""


@pytest.fixture
def ray_on_loopback(tmp_path, monkeypatch):
    """Ray asks cloud metadata servers where it runs, even with usage statistics off, unless it finds this file."""
    (tmp_path / "ray_bootstrap_config.yaml").write_text("max_workers: 0\n")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    options = {"include_dashboard": "false", "num_cpus": 2, "object_store_memory": 100_000_000}
    return ["hydra.launcher.ray.init.address=local", *(f"+hydra.launcher.ray.init.{k}={v}" for k, v in options.items())]


@pytest.mark.parametrize("launcher", ["joblib", "submitit_local", "ray"])
def test_four_jobs_under_each_launcher(cli, tmp_path, small_run, launcher, request):
    pytest.importorskip(f"hydra_plugins.hydra_{launcher.split('_')[0]}_launcher")
    options = request.getfixturevalue("ray_on_loopback") if launcher == "ray" else []
    sweep = ["-m", f"checkpoint={small_run}", "seed=0,1,2,3", f"hydra/launcher={launcher}", "hydra.sweep.dir=sweep"]
    done = cli("train-discrete", *sweep, *options)
    assert done.returncode == 0, done.stderr
    runs = [load_run(tmp_path / "sweep" / str(job)) for job in range(4)]
    assert [(run.metrics["seed"], run.verdict) for run in runs] == [(seed, "exact") for seed in range(4)]
    assert "table,4,exact" in (tmp_path / "sweep/report.csv").read_text()


@pytest.fixture
def fragile_sweep(tmp_path, small_run):
    pytest.importorskip("hydra_plugins.hydra_joblib_launcher")
    (tmp_path / "mine/backend").mkdir(parents=True)
    (tmp_path / "mine/fragile.py").write_text(FRAGILE_BACKEND)
    (tmp_path / "mine/backend/fragile.yaml").write_text("_target_: fragile.Fragile\nfate: fine\n")
    sweep = ["train-discrete", "-m", "--config-dir", "mine", f"checkpoint={small_run}", "backend=fragile"]
    return [*sweep, "hydra/launcher=joblib", "hydra.sweep.dir=sweep"]


def test_finished_jobs_are_reported_when_the_launcher_gives_up(cli, tmp_path, fragile_sweep):
    assert cli(*fragile_sweep, "backend.fate=fine").returncode == 0
    (tmp_path / "sweep/report.md").unlink()
    done = cli(*fragile_sweep, "backend.fate=fine,loses_its_launcher", "hydra.launcher.n_jobs=2")
    assert (done.returncode, "Traceback" in done.stderr, "hydra.sweep.dir=sweep" in done.stderr) == (1, False, True)
    assert "exact" in (tmp_path / "sweep/report.md").read_text()


def test_a_job_that_could_not_record_its_failure_still_counts(tmp_path, small_run):
    (shutil.copytree(small_run, tmp_path / "0") / "metrics.json").unlink()
    assert conclude_sweep(tmp_path, None) == 1


def test_failed_jobs_cost_the_others_nothing_and_can_be_tried_again(cli, tmp_path, fragile_sweep, monkeypatch):
    monkeypatch.delenv("MKL_NUM_THREADS", raising=False)
    sweep = [*fragile_sweep, "backend.fate=killed,raises,fine"]

    assert cli(*sweep).returncode == 1
    report = (tmp_path / "sweep/report.md").read_text()
    assert "ended with code -9" in report
    assert "RuntimeError: &lt;/script&gt; went wrong" in report
    assert (tmp_path / "threads-fine").read_text() == "1"
    finished = os.stat(tmp_path / "sweep/2/metrics.json").st_mtime_ns

    (tmp_path / "mended").touch()
    assert cli(*sweep).returncode == 0
    assert all(load_run(tmp_path / "sweep" / str(job)).verdict == "exact" for job in range(3))
    assert os.stat(tmp_path / "sweep/2/metrics.json").st_mtime_ns == finished


@pytest.mark.parametrize(
    "typed",
    ["backend.api_key_env=sk-s3cret", "backend.api_key_env=MY_KEY,'sk-s3cret'", "backend.base_url=http://me:s3cret@a/"],
)
def test_a_key_typed_into_a_sweep_reaches_no_file(tmp_path, monkeypatch, capsys, typed):
    monkeypatch.chdir(tmp_path)
    for name in ("argv", "path"):
        monkeypatch.setattr(sys, name, list(getattr(sys, name)))
    monkeypatch.setenv("HYDRA_FULL_ERROR", "1")
    with pytest.raises(SystemExit, match="2"):
        run_with_hydra(COMMANDS["synth-heads"], ["-m", "backend=llm", "backend.model=m", "seed=0,1", typed])
    assert "backend.api_key_env" in (said := "".join(capsys.readouterr())) and "s3cret" not in said
    assert not list(tmp_path.iterdir())


def test_optuna_goes_on_past_a_refused_trial(cli, tmp_path, small_run):
    pytest.importorskip("hydra_plugins.hydra_optuna_sweeper")
    search = ["hydra/sweeper=optuna", "hydra/sweeper/sampler=grid", "hydra.sweeper.n_trials=2", "backend.max_terms=0,2"]
    search += ["hydra.sweeper.storage=sqlite:///study.db", "hydra.sweeper.study_name=terms"]
    done = cli("train-discrete", "-m", f"checkpoint={small_run}", *search, "hydra.sweep.dir=sweep")
    assert done.returncode == 2
    assert "Traceback" not in done.stderr
    best = yaml.safe_load((tmp_path / "sweep/optimization_results.yaml").read_text())
    assert (int(best["best_params"]["backend.max_terms"]), best["best_value"]) == (2, pytest.approx(0, abs=1e-9))
    (failure,) = (tmp_path / "sweep").glob("*/failure.json")
    assert "max_terms" in json.loads(failure.read_text())["message"]


@pytest.mark.parametrize(
    ("launcher", "threads"),
    [
        ({}, None),
        ({"n_jobs": -1}, 1),
        ({"n_jobs": 4}, 4),
        ({"n_jobs": 64}, 1),
        ({"n_jobs": -15}, 8),
        ({"cpus_per_task": None}, 1),
        ({"cpus_per_task": 6}, 6),
        ({"ray": {"remote": {}}}, 1),
        ({"ray": {"remote": {"num_cpus": 3}}}, 3),
    ],
)
def test_jobs_share_out_the_cores(launcher, threads):
    assert threads_per_job(launcher, 16) == threads


@pytest.mark.parametrize("name", ["multirun.yaml", "report.tex", "0/failure.json"])
def test_a_sweep_keeps_the_users_files(cli, tmp_path, small_run, name):
    (mine := tmp_path / "sweep" / name).parent.mkdir(parents=True)
    mine.write_text("mine")
    done = cli("train-discrete", "-m", f"checkpoint={small_run}", "seed=0", "hydra.sweep.dir=sweep")
    assert (done.returncode, f"{name} is in the way" in done.stderr, mine.read_text()) == (2, True, "mine")
    assert not list(tmp_path.rglob("metrics.json"))


def test_a_job_is_known_by_the_run_that_it_made_and_by_no_other(cli, tmp_path, small_run):
    sweep = ["train-discrete", "-m", f"checkpoint={small_run}", "hydra.sweep.dir=sweep"]
    assert cli(*sweep, "seed=0").returncode == 0
    assert cli(*sweep, "seed=1").returncode == 2
    assert "has finished before" in cli(*sweep, "seed=0", "trust=true").stderr
    w2c.train_discrete(checkpoint=small_run, seed=5, run_dir=tmp_path / "sweep/0", overwrite=True)
    assert "already holds a finished run" in cli(*sweep, "seed=0").stderr


@pytest.mark.parametrize(
    ("seed", "overrides", "same"), [(0, [], True), (1, [], False), (0, ["task.exact_labels=true"], False)]
)
def test_a_job_of_an_earlier_release_is_known_despite_new_keys_and_defaults(tmp_path, seed, overrides, same):
    then = {"task": {"path": "t.csv", "exact_labels": False}, "seed": 0}
    (tmp_path / "config.yaml").touch()
    (tmp_path / SWEEP_MARK).write_text(json.dumps(["train-discrete", then]))
    now = {"task": {"path": "t.csv", "exact_labels": True, "numbers": []}, "seed": seed, "overwrite": False}
    job = _as_started_before(Job("train-discrete", now, overrides, [], str(tmp_path)))
    assert (job is not None and not job.values["task"]["exact_labels"]) if same else job is None
