import json
from dataclasses import MISSING, fields

import pytest
from hydra.utils import get_object

import w2c
from tests.folders import contents
from w2c.runs import catalog
from w2c.runs.directory import open_run
from w2c.runs.errors import UserError
from w2c.runs.settings import build, to_config

NEED_EXTRAS = ("operon", "pysr", "llm")
CONFIG = {"seed": 3, "task": {"name": "a"}}


def finish(run, **figures):
    return run.finish({"verdict": "exact", **figures})


def test_metrics_are_strict_json(tmp_path):
    with open_run("train-discrete", CONFIG, run_dir=tmp_path) as run:
        finish(run, loss=float("nan"))
    metrics = json.loads((tmp_path / "metrics.json").read_text(), parse_constant=pytest.fail)
    assert (metrics["loss"], metrics["seed"], metrics["format_version"]) == (None, 3, 3)


def test_a_finished_run_is_replaced_only_when_asked_and_users_files_stay(tmp_path):
    with open_run("train-discrete", CONFIG, run_dir=tmp_path) as run:
        run.write_text("front/1.py", "")
        finish(run)
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(UserError, match="finished run"), open_run("train-discrete", CONFIG, run_dir=tmp_path):
        pass
    assert (tmp_path / "front/1.py").exists()
    with open_run("train-discrete", CONFIG, run_dir=tmp_path, overwrite=True):
        assert not (tmp_path / "front").exists()
    assert (tmp_path / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize("stop", [UserError("no such head"), KeyboardInterrupt()])
def test_an_overwritten_run_is_given_up_only_for_new_work(tmp_path, stop):
    with open_run("train-discrete", CONFIG, run_dir=tmp_path) as run:
        run.write_text("front/1.py", "old")
        finish(run)
    before, again = contents(tmp_path), {"run_dir": tmp_path, "overwrite": True}
    with pytest.raises(type(stop)), open_run("train-discrete", CONFIG | {"seed": 4}, **again):
        raise stop
    assert contents(tmp_path) == before
    with open_run("train-discrete", CONFIG, **again) as run:
        finish(run)
    assert {path.name for path in tmp_path.iterdir()} == {".w2c-files", "config.yaml", "emitted.json", "metrics.json"}


def test_two_jobs_never_share_a_directory(tmp_path):
    second = open_run("train-discrete", CONFIG, run_dir=tmp_path, overwrite=True)
    with open_run("train-discrete", CONFIG, run_dir=tmp_path), pytest.raises(UserError, match="Another job"):
        second.__enter__()


def test_an_unfinished_run_resumes_in_place_with_the_same_config_only(tmp_path):
    with open_run("train-discrete", CONFIG, run_dir=tmp_path / "a"):
        pass
    with open_run("train-discrete", CONFIG, run_dir=tmp_path / "b", checkpoint=tmp_path / "a") as run:
        assert (run.path, run.resumed) == (tmp_path / "a", True)
    with pytest.raises(UserError, match="another seed"):
        open_run("train-discrete", CONFIG | {"seed": 4}, checkpoint=tmp_path / "a").__enter__()


@pytest.mark.parametrize("target", ["subprocess.Popen", "w2c.runs.source.subprocess.Popen"])
def test_a_stored_config_builds_only_w2c_settings(target):
    with pytest.raises(UserError, match="not part of w2c"):
        build({"_target_": target, "args": ["true"]}, "task", stored=True)


@pytest.mark.parametrize(
    ("values", "message"),
    [({"seeds": "many"}, "model.seeds"), ({"sedes": 3}, "sedes"), ({"forbid": ["x"]}, "FROM->TO")],
)
def test_wrong_keys_and_values_are_named(values, message):
    with pytest.raises(UserError, match=message):
        w2c.configure("model", "ladder", **values)


@pytest.mark.parametrize("group", ["task", "model", "schedule", "backend"])
def test_every_entry_is_described_and_survives_storage(group):
    for name in catalog.names(group):
        entry = catalog.entry(group, name)
        assert catalog.description(group, name), name
        required = {f.name for f in fields(get_object(entry["_target_"])) if f.default is f.default_factory is MISSING}
        assert required <= set(entry), name
        if "???" not in entry.values() and name not in NEED_EXTRAS:
            built = w2c.configure(group, name)
            assert build(to_config(built), group, stored=True) == built
