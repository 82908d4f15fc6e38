"""The runner, on jobs that take no time."""

import sys
import types

import pytest

from scripts.reproduce import __main__ as reproduce
from scripts.reproduce import fingerprint, runner
from scripts.reproduce.jobs import Job, Setup
from scripts.reproduce.publish import update_docs
from w2c.report.table import Table

SCRIPT = """
import pathlib, sys
value, _, out = sys.argv[1:]
with open("calls", "a") as calls:
    calls.write(value + " ")
if value == "bad":
    raise ValueError("no good")
pathlib.Path(out, "result.json").write_text(value)
"""


@pytest.fixture
def project(tmp_path, monkeypatch):
    """Runs the given jobs as the only route, and returns the exit code and the values of the jobs that started."""
    (tmp_path / "scripts").mkdir()
    (tmp_path / "scripts/echo.py").write_text(SCRIPT)
    (tmp_path / "scripts/__init__.py").touch()
    monkeypatch.setattr(runner, "ROOT", tmp_path)
    monkeypatch.setattr(fingerprint, "ROOT", tmp_path)

    def run(jobs, *options):
        def tables(setup, results):
            cells = [[job.name, results.result(job.name) or results.why_missing(job.name)] for job in jobs]
            return {"values": Table("Values", ["job", "value"], cells)}

        route = types.SimpleNamespace(jobs=lambda setup: jobs, tables=tables)
        monkeypatch.setattr(reproduce, "_routes", lambda patterns: {"discrete": route})
        (tmp_path / "calls").write_text("")
        code = reproduce.main([*options, "--results", str(tmp_path / "results"), "--workers", "1"])
        return code, (tmp_path / "calls").read_text().split()

    return run


def echo(name, value, **keys):
    return Job(f"discrete/{name}", "scripts.echo", [value], **keys)


def test_only_jobs_whose_arguments_code_or_needs_changed_run_again(project, tmp_path):
    second, third = echo("b", "2", needs=["discrete/a"]), echo("c", "3")
    assert project([second, echo("a", "1"), third]) == (0, ["1", "2", "3"])
    assert project([second, echo("a", "1"), third]) == (0, [])
    jobs = [second, echo("a", "7"), third]
    assert project(jobs, "--keep-stale") == (0, [])
    assert project(jobs) == (0, ["7", "2"])
    (tmp_path / "scripts/echo.py").write_text(SCRIPT + "# edited\n")
    assert project(jobs, "discrete/c") == (0, ["3"])


def test_failed_and_impossible_jobs_are_listed_and_the_rest_run(project, tmp_path):
    jobs = [echo("a", "bad"), echo("b", "2", needs=["discrete/a"]), echo("c", "3"), echo("d", "4", not_run="no model")]
    assert project(jobs) == (1, ["bad", "3"])
    rows = (tmp_path / "results/tables/values.csv").read_text().splitlines()[1:]
    assert [row.split(",")[1] for row in rows] == ["failed", "not run", "3", "not run: no model"]


def test_a_killed_run_is_resumed_in_its_folder(tmp_path, monkeypatch):
    started = []
    monkeypatch.setattr(runner.subprocess, "Popen", lambda command, **options: started.append(command))
    job, setup = Job("discrete/xor", "train-discrete", ["task=xor"]), Setup("quick", tmp_path)
    folder = setup.directory(job.name)
    runner._start(job, setup, "same")
    folder.mkdir(parents=True)
    (folder / "config.yaml").touch()
    runner._start(job, setup, "same")
    runner._start(job, setup, "changed")
    fresh = [sys.executable, "-m", "w2c", "train-discrete", "task=xor", f"hydra.run.dir={folder}"]
    assert started == [fresh, [*fresh, f"checkpoint={folder}"], fresh]


def test_an_edit_to_one_route_leaves_the_others_current(tmp_path):
    def hashes(root, code):
        (root / "w2c/discrete").mkdir(parents=True)
        (root / "w2c/discrete/model.py").write_text(code)
        return [fingerprint.code_hash(route, root) for route in ("discrete", "heads")]

    before, after = hashes(tmp_path / "a", "x = 1"), hashes(tmp_path / "b", "x = 2")
    assert (before[0] == after[0], before[1] == after[1]) == (False, True)


def test_the_docs_get_each_table_with_its_notes_and_whether_it_shaped_the_defaults(tmp_path):
    table = Table("Models", ["model", "IoU"], [["GPT-2", 0.7], ["Pythia", 0.5]], ["Seed 0."])
    update_docs({"heads-models": table, "other": table, "plot": b"png", "program": "`code`\n"}, tmp_path)
    benchmarks = tmp_path / "docs/benchmarks"
    assert (benchmarks / "heads-models.csv").read_text().splitlines() == [
        "model,IoU,shaped the defaults,notes on the table",
        "GPT-2,0.7,yes,Seed 0.",
        "Pythia,0.5,no,",
    ]
    assert "Pythia,0.5,not recorded," in (benchmarks / "other.csv").read_text()
    assert (benchmarks / "program.md").read_text() == "`code`\n"
    assert (tmp_path / "docs/figures/plot.png").read_bytes() == b"png"
