"""What each release offered still works. `fixtures/releases` lists it, in one file for each release."""

import inspect
import shutil
import sys
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from pathlib import Path

import numpy as np
import pytest
import typer
import yaml
from hydra import compose, initialize_config_dir
from hydra.utils import get_object
from omegaconf import OmegaConf

import w2c
from w2c import circuitlib
from w2c.cli.app import app
from w2c.cli.job import Job
from w2c.runs import catalog
from w2c.runs.directory import agrees
from w2c.runs.settings import build, to_config

FIXTURES = Path(__file__).parent / "fixtures"


@pytest.fixture(scope="module", params=sorted((FIXTURES / "releases").iterdir()), ids=lambda path: path.stem)
def release(request):
    return yaml.safe_load(request.param.read_text(encoding="utf-8"))


def test_stored_settings_build_and_are_stored_as_before(release, monkeypatch):
    """A class that has moved must be found by its stored name, and a resumed run must not count as changed."""
    for extra in {"pysr", "pyoperon"} - set(sys.modules):  # Their back ends refuse to be made without them.
        monkeypatch.setitem(sys.modules, extra, module_from_spec(ModuleSpec(extra, None)))
    for stored in release["stored"]:
        assert agrees(stored, to_config(build(stored, "settings", stored=True)))


def test_stored_rules_and_samplers_resolve(release):
    assert [path for path in release["functions"] if not callable(get_object(path))] == []


def test_calls_still_bind(release):
    assert {name.removeprefix("w2c.") for name in release["signatures"] if name.count(".") == 1} <= set(w2c.__all__)
    for path, written in release["signatures"].items():
        target = get_object(path)
        if written is None:  # A constant, or a class that is only subclassed or caught.
            continue
        signature = inspect.signature(target)
        for words in (written.split(), [word for word in written.split() if not word.endswith("=")]):
            names = {word.strip("*="): word for word in words if not word.startswith(("**", "..."))}
            by_position = [name for name, word in names.items() if not word.startswith("*")]
            bound = signature.bind(*by_position, **{name: name for name in names if name not in by_position})
            assert bound.arguments == {name: name for name in names}, path


def test_classes_keep_their_attributes(release):
    for path, names in release.get("attributes", {}).items():
        kind = get_object(path)
        owner = kind(["a", " b"]) if path == "w2c.headlib.Text" else kind
        known = {*dir(owner), *getattr(owner, "__annotations__", ())}
        assert set(names.split()) <= known, path


def test_output_operators_take_their_documented_arguments():
    def scores(operator, **options):
        return circuitlib.run_circuit(lambda t: {"scores": operator(t.here, **options)}, ["<s>", " 12"])

    assert scores(circuitlib.copy, space=False) == {"12": 1}
    assert scores(circuitlib.lookup, table={" even": "12 14"}) == {" even": 1}
    for name in ("next_in_list", "larger", "difference", "near"):
        assert "13" in scores(getattr(circuitlib, name), space=False)


def dotted(config, prefix=""):
    for key, value in config.items():
        yield prefix + key
        if isinstance(value, dict):
            yield from dotted(value, f"{prefix}{key}.")


def composed(config_name):
    with initialize_config_dir(str(catalog.CONF), version_base="1.3"):
        return compose(config_name)


def test_commands_keep_their_flags_keys_and_entries(release):
    commands = typer.main.get_command(app).commands
    for name, flags in release["flags"].items():
        assert set(flags.split()) <= {flag for option in commands[name].params for flag in option.opts}
    for name, keys in release["keys"].items():
        assert set(keys.split()) <= set(dotted(OmegaConf.to_container(composed(name))))
    for entry, keys in release.get("entry_keys", {}).items():
        assert set(keys.split()) <= set(catalog.entry(*entry.split("/")))
    for group, names in release["entries"].items():
        assert set(names.split()) <= set(catalog.names(group))


def test_an_unfinished_run_of_format_1_resumes(tmp_path, monkeypatch):
    folder = shutil.copytree(FIXTURES / "runs" / "discrete", tmp_path / "run")
    for name in ("metrics.json", "emitted.json", "program.py"):
        (folder / name).unlink()
    with np.load(folder / "data.npz") as data:  # The test part holds the whole table, as its context.
        rows = np.hstack([data["test.0.inputs"][0], data["test.0.outputs"][0]])
    np.savetxt(tmp_path / "levels.csv", rows, fmt="%d", delimiter=",", header="level,change", comments="")
    monkeypatch.chdir(tmp_path)
    values = OmegaConf.to_container(composed("train_discrete")) | {"checkpoint": str(folder)}
    run = Job("train-discrete", values, [f"checkpoint={folder}"], [], str(tmp_path / "unused")).execute()
    assert (run.path, run.metrics["resumed"], run.verdict) == (folder, True, "exact")
    assert w2c.verify_run(folder).holds
