"""Run directories from the first release: they must still open, and damage to them must be named."""

import errno
import json
import re
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from tests.folders import contents
from w2c.check.command import verify_run
from w2c.check.conclusions import conclusion_checks
from w2c.cli.failures import describe
from w2c.report.command import report_runs
from w2c.runs.commands import COMMANDS
from w2c.runs.errors import UserError
from w2c.runs.opening import record_of
from w2c.runs.store import FORMAT_VERSION, load_run

FIXTURES = Path(__file__).parents[1] / "fixtures" / "runs"


@pytest.fixture(params=sorted(path.name for path in FIXTURES.iterdir()))
def moved(request, tmp_path):
    return shutil.copytree(FIXTURES / request.param, tmp_path / "moved (1) é")


def edit_metrics(run, change):
    metrics = json.loads((run / "metrics.json").read_text(encoding="utf-8"))
    (run / "metrics.json").write_text(json.dumps(change(metrics)), encoding="utf-8")


def test_every_command_has_a_run_in_the_current_format():
    runs = [load_run(path) for path in FIXTURES.iterdir()]
    assert {run.command for run in runs if run.config["format_version"] == FORMAT_VERSION} == set(COMMANDS)


def test_no_part_of_a_conclusion_can_be_edited_unnoticed(moved):
    run = load_run(moved)

    def outcomes(**edits):
        edited = replace(run, metrics=run.metrics | edits)
        return {check.name: check.passed for check in conclusion_checks(edited, record_of(edited))}

    assert False not in outcomes().values()
    label = next(label for label, value in run.metrics["headline"].items() if isinstance(value, float))
    for edit in [
        {"verdict": "splendid"},
        {"objective": 123.0},
        {"headline": {"score": 1}},
        {"headline": run.metrics["headline"] | {label: 123.0}},
        {"headline": run.metrics["headline"] | {label: None}},
        {"criteria": [{"name": "fit", "value": 1, "threshold": 0, "passed": True}]},
    ]:
        assert False in outcomes(**edit).values(), edit
    reworded = outcomes(explanation="All is well.")
    assert reworded["wording"] is None and False not in reworded.values()


def test_it_verifies_and_reports_without_being_changed(moved, tmp_path):
    before = contents(moved)
    verification = verify_run(moved, device="cpu")
    failed = [check for check in verification.checks if check.passed is False]
    if (load_run(moved).command, load_run(moved).verdict) == ("replace-eval", "replaceable"):
        assert "The rule has changed" in failed.pop().detail  # Format 1 did not ask that the baselines be beaten.
    assert not failed
    assert any(check.passed for check in verification.checks)
    report = report_runs(moved, out=tmp_path / "out")
    assert [path.suffix for path in report.files if path.stat().st_size] == [".html", ".csv", ".md", ".tex"]
    assert contents(moved) == before


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda metrics: metrics | {"format_version": 99}, "Upgrade w2c"),
        (lambda metrics: metrics | {"command": "other"}, "not a command"),
        (lambda metrics: {key: metrics[key] for key in ("format_version", "command", "verdict")}, "damaged"),
        (lambda metrics: [], "damaged"),
    ],
)
@pytest.mark.parametrize("read", [verify_run, report_runs])
def test_other_metrics_are_refused(moved, read, change, message):
    edit_metrics(moved, change)
    with pytest.raises(UserError, match=message):
        read(moved)


def test_another_seed_than_the_configs_fails(tmp_path):
    run = shutil.copytree(Path(__file__).parents[1] / "fixtures/runs/discrete-3", tmp_path / "run")
    edit_metrics(run, lambda metrics: metrics | {"seed": 7})
    assert [check.name for check in verify_run(run).checks if check.passed is False] == ["the seed"]


def test_a_cut_file_gives_a_message_or_does_not_matter(moved, tmp_path):
    """Every file of a run in the current format. Older runs' other files go through the same readers."""
    needed, refused = {"metrics.json", "config.yaml", "model.safetensors"}, set()
    current = load_run(moved).config["format_version"] == FORMAT_VERSION
    for path in [path for path in moved.rglob("*") if path.is_file() and (current or path.name in needed)]:
        content = path.read_bytes()
        path.write_bytes(content[:9])
        try:
            report_runs(moved, out=tmp_path / "out")
            if not verify_run(moved, device="cpu").holds:
                refused.add(path.name)
        except UserError:
            refused.add(path.name)
        path.write_bytes(content)
    assert needed <= refused


@pytest.mark.parametrize(
    ("name", "damage", "read"),
    [
        ("discrete/program.py", None, verify_run),
        ("discrete/data.npz", lambda old: old[:70] + bytes(40 * [255]) + old[110:], verify_run),
        ("decompile/config.yaml", lambda old: old[: old.index(b"task:")], verify_run),
        ("decompile/lines.json", lambda old: b"{}", report_runs),
    ],
)
def test_other_damage_is_named(tmp_path, name, damage, read):
    path = shutil.copytree(FIXTURES, tmp_path / "runs") / name
    path.write_bytes(damage(path.read_bytes())) if damage else path.unlink()
    with pytest.raises(UserError, match=f"{path.name} is (damaged|missing)"):
        read(path.parent)


@pytest.mark.parametrize("alone", [True, False])
def test_a_conclusion_that_does_not_follow_is_shown_with_a_warning(tmp_path, alone):
    run = shutil.copytree(FIXTURES / "decompile", tmp_path / "0")
    assert "warning" not in report_runs(run if alone else tmp_path).tables[0].columns
    edit_metrics(run, lambda old: old | {"verdict": "splendid"})
    page, *tables = (path.read_text(encoding="utf-8") for path in report_runs(run if alone else tmp_path).files)
    assert "splendid" in page and "does not follow from the run" in page
    assert all("splendid" in table and "not borne out by the metrics" in table for table in tables)


def test_a_report_on_a_read_only_run_names_the_file_and_the_remedy(tmp_path, monkeypatch):
    def refuse(path, *_, **__):
        raise OSError(errno.EROFS, "Read-only file system", str(path))

    opened, run = Path.open, shutil.copytree(FIXTURES / "decompile", tmp_path / "0")
    with monkeypatch.context() as disk, pytest.raises(OSError) as caught:
        disk.setattr(
            Path, "open", lambda path, mode="r", *a, **k: (refuse if mode[0] in "wa" else opened)(path, mode, *a, **k)
        )
        disk.setattr(Path, "unlink", refuse)
        report_runs(run)
    assert re.search(r"0/report\.html\.\n.*--out", describe(caught.value)[0])


def test_a_run_that_lacks_a_figure_does_not_stop_the_report_of_a_folder(tmp_path):
    run = shutil.copytree(FIXTURES / "discrete", tmp_path / "0")
    edit_metrics(run, lambda old: old | {"seeds": {}})
    assert "has no succeeded in seeds" in report_runs(tmp_path).files[0].read_text(encoding="utf-8")


def test_a_folder_of_runs_lists_the_broken_ones_beside_the_rest(tmp_path):
    folder = shutil.copytree(FIXTURES, tmp_path / "runs")
    (shutil.copytree(folder / "discrete", folder / "killed") / "metrics.json").unlink()
    edit_metrics(shutil.copytree(folder / "discrete", folder / "newer"), lambda old: old | {"format_version": 2})
    edit_metrics(folder / "discrete", lambda old: old | {"verdict": "=1+1</script>"})
    *tables, failed = report_runs(folder).tables
    assert {table.title for table in tables} == set(COMMANDS)
    assert [row[0] for row in failed.rows] == ["killed", "newer"]
    assert "'=1+1</script>" in (folder / "report.csv").read_text(encoding="utf-8")
    assert "=1+1&lt;/script&gt;" in (folder / "report.html").read_text(encoding="utf-8")
