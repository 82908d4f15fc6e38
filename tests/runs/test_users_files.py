"""No command replaces or removes a file that w2c did not write."""

import os
import random
import re
import shutil
from pathlib import Path

import pytest

import w2c
from tests.folders import contents
from w2c.compile.record import FILES as COMPILE_FILES
from w2c.decompile.record import FILES as DECOMPILE_FILES
from w2c.discrete.record import FILES as DISCRETE_FILES
from w2c.explain.record import FILES as EXPLAIN_FILES
from w2c.heads.record import HEAD_RUN_FILES
from w2c.heads.synth.record import EXAMPLE
from w2c.runs.directory import COMMON_FILES, LOCK, open_run
from w2c.runs.errors import UserError
from w2c.runs.journal import Journal
from w2c.runs.store import REPORT_FILES
from w2c.runs.writing import LEDGER, OwnedFolder

ROOT = Path(__file__).parents[2]
FIXTURES = ROOT / "tests/fixtures/runs"
FILES = {
    "train-discrete": DISCRETE_FILES,
    "decompile": DECOMPILE_FILES,
    "compile": COMPILE_FILES,
    "synth-heads": (*HEAD_RUN_FILES, EXAMPLE),
    "replace-eval": HEAD_RUN_FILES,
    "explain": EXPLAIN_FILES,
}
BYSTANDERS = ("notes.txt", "model/notes.txt", "progress/week1.md", "programs/mine.py", "front/a.py", ".replaced/x")
CONFIG = {"seed": 0}


def names_of(command):
    """A name for each pattern that the command declares."""
    return [re.sub(r"(\[0-9\])?\*", "7", pattern) for pattern in (*COMMON_FILES, *FILES[command])]


def plant(folder, name, rng):
    """Put something of the user's at `name`, and return a function that says whether it is still intact."""
    path, text = folder / name, f"mine {rng.random()}"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    kind = rng.choice(["file", "file", "link", "folder"])
    if kind == "link":
        (target := folder.parent / f"target {rng.random()}").write_text(text)
        path.symlink_to(target)
        return lambda: path.is_symlink() and path.read_text() == text
    if kind == "folder":
        path.mkdir()
        path = path / "inside"
    path.write_text(text)
    return lambda: path.read_text() == text


def job(command, folder, finish=True, **options):
    """Write every file that the command may write, as its stages do."""
    with open_run(command, options.pop("config", CONFIG), FILES[command], run_dir=folder, **options) as run:
        for name in set(names_of(command)) - {"config.yaml", "metrics.json", "emitted.json", "report.html"}:
            run.write_text(name, f"by w2c {random.random()}")
        if finish:
            run.finish({"verdict": "exact"})


@pytest.mark.parametrize("start", ["new", "overwrite", "resume"])
@pytest.mark.parametrize("command", FILES)
def test_a_users_file_at_any_name_stops_the_job_before_it_writes(tmp_path, command, start):
    rng, template = random.Random(f"{command} {start}"), tmp_path / "template"
    template.mkdir()
    if start != "new":
        job(command, template, finish=start == "overwrite")
    for number, name in enumerate([*names_of(command), LOCK, LEDGER]):
        if start == "resume" and name in ("config.yaml", "metrics.json"):
            continue  # With one of these, the folder is no unfinished run.
        folder = shutil.copytree(template, tmp_path / str(number))
        is_intact, before = plant(folder, name, rng), contents(folder)
        options = (
            {"checkpoint": folder} if start == "resume" else {"overwrite": start == "overwrite" or rng.random() < 0.5}
        )
        with pytest.raises(UserError, match=f"{re.escape(name)} (is in the way.*Move|links to a file outside)"):
            job(command, folder, **options)
        assert is_intact() and contents(folder) == before


@pytest.mark.parametrize("command", FILES)
def test_files_at_other_names_outlast_resuming_and_overwriting(tmp_path, command):
    rng, folder = random.Random(command), tmp_path / "run"
    checks = [plant(folder, name, rng) for name in BYSTANDERS]
    job(command, folder, finish=False)
    job(command, folder, checkpoint=folder)
    job("explain", folder, overwrite=True)
    assert all(is_intact() for is_intact in checks)
    assert not (folder / "data.npz").exists() and not (folder / "progress/7.json").exists()


@pytest.mark.parametrize("stored", sorted(path.name for path in FIXTURES.iterdir()))
def test_commands_declare_what_they_write_and_a_stored_run_is_overwritten_whole(tmp_path, stored):
    folder = shutil.copytree(FIXTURES / stored, tmp_path / "run")
    command, written = w2c.load_run(folder).command, [name for name in contents(folder) if name.name[0] != "."]
    assert all(any(map(name.match, (*COMMON_FILES, *FILES[command]))) for name in written)
    checks = [plant(folder, name, random.Random(name)) for name in (*BYSTANDERS, "progress/table.json.txt")]
    with open_run(command, CONFIG, FILES[command], run_dir=folder, overwrite=True) as run:
        run.write_text("program.py", "")
    assert all(is_intact() for is_intact in checks)
    assert {str(name) for name in written if (folder / name).exists()} <= {"config.yaml", "program.py"}


@pytest.mark.parametrize("stored", ["discrete", "heads-2"])
def test_an_edited_program_is_the_users(tmp_path, stored):
    folder = shutil.copytree(FIXTURES / stored, tmp_path / "run")
    (program := next(folder.rglob("*.py"))).write_text("# my edit")
    with pytest.raises(UserError, match=program.name):
        job(w2c.load_run(folder).command, folder, overwrite=True)
    assert program.read_text() == "# my edit"


@pytest.mark.parametrize("source", [{"task": {"path": "run/test.jsonl"}}, {"model": {"path": "run"}}])
def test_a_job_does_not_overwrite_its_own_input(tmp_path, monkeypatch, source):
    monkeypatch.chdir(tmp_path)
    job("decompile", Path("run"))
    before = contents(tmp_path)
    with pytest.raises(UserError, match="The job reads run"):
        job("decompile", Path("run"), overwrite=True, config=source)
    assert contents(tmp_path) == before


def test_nothing_is_written_or_removed_outside_the_folder(tmp_path):
    with OwnedFolder(tmp_path / "theirs") as theirs:
        theirs.write("a", "same")
    (tmp_path / "a").write_text("same")
    ledger = tmp_path / "theirs" / LEDGER
    ledger.write_text(ledger.read_text().replace('"a"', '"../a"') + ledger.read_text().replace('"a"', '"up/a"'))
    (tmp_path / "theirs/up").symlink_to(tmp_path)
    folder = OwnedFolder(tmp_path / "theirs")
    folder.remove("../a", "up/a")
    with pytest.raises(UserError, match="up is in the way"):
        folder.write("up/b", "new")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a", "theirs"]


def test_an_unfinished_run_of_format_2_keeps_its_saved_state(tmp_path):
    (tmp_path / "config.yaml").write_text("format_version: 2\ncommand: decompile\nseed: 0\n")
    (tmp_path / ".files").write_text("config.yaml\ntrainer.npz\n")
    shutil.copy(FIXTURES / "decompile/checksums.npz", tmp_path / "trainer.npz")
    with open_run("decompile", CONFIG, DECOMPILE_FILES, checkpoint=tmp_path) as run:
        assert "test" in Journal(run).get_arrays("trainer")


@pytest.mark.parametrize("name", REPORT_FILES)
@pytest.mark.parametrize("earlier", ["no report", "a report", "a report without a ledger"])
def test_a_report_keeps_the_users_file_and_writes_none(tmp_path, name, earlier):
    shutil.copytree(FIXTURES / "discrete-2", tmp_path / "0")
    if earlier != "no report":
        w2c.report_runs(tmp_path)
        if earlier != "a report":
            (tmp_path / LEDGER).unlink()
    (tmp_path / name).write_text("My paper.")
    before = contents(tmp_path)
    with pytest.raises(UserError, match=rf"{name} is in the way.*--out"):
        w2c.report_runs(tmp_path)
    assert contents(tmp_path) == before


def test_a_report_without_a_ledger_is_brought_up_to_date_unless_it_was_edited(tmp_path):
    shutil.copytree(FIXTURES / "discrete-2", tmp_path / "0")
    table = w2c.report_runs(tmp_path).files[-1]
    (tmp_path / LEDGER).unlink()
    shutil.copytree(FIXTURES / "decompile-2", tmp_path / "1")
    written = table.stat().st_mtime
    os.utime(table, (written + 60, written + 60))
    with pytest.raises(UserError, match=r"report\.tex is in the way"):
        w2c.report_runs(tmp_path)
    os.utime(table, (written, written))
    assert "decompile" in w2c.report_runs(tmp_path).files[-1].read_text()


def test_only_the_owner_writes_files():
    calls = re.compile(
        r"(?<!run)(?<!self)\.write_(text|bytes)\(|\.(unlink|rename|touch)\(|rmtree\(|shutil\.(copy|move)|write_atomic\("
        r"|open\([^)]*['\"][wax]b?['\"]"
    )
    writers = {
        path.relative_to(ROOT / "w2c").as_posix()
        for path in (ROOT / "w2c").rglob("*.py")
        if calls.search(path.read_text())
    }
    in_scratch_folders = {"runs/source.py", "symreg/pysr.py", "symreg/pysr_worker.py"}
    lock_and_cache = {"runs/directory.py", "heads/llm/author.py"}
    assert writers - in_scratch_folders - lock_and_cache == {"runs/writing.py"}


def test_a_program_of_which_an_earlier_release_kept_no_copy_is_the_users_once_edited(tmp_path):
    folder = shutil.copytree(FIXTURES / "explain", tmp_path / "run")
    (folder / "baseline.py").write_text("# my edit")
    os.utime(folder / "baseline.py", (later := (folder / "metrics.json").stat().st_mtime + 60, later))
    job("decompile", folder, overwrite=True)
    assert (folder / "baseline.py").read_text() == "# my edit"


@pytest.mark.parametrize("file", ["data.npz", "population.safetensors"])
def test_a_finished_checkpoint_cannot_have_an_outside_file_copied(tmp_path, file):
    folder = shutil.copytree(FIXTURES / "discrete-2", tmp_path / "run")
    (folder / file).symlink_to((folder / file).rename(tmp_path / "private"))
    with pytest.raises(UserError, match=f"{file} links to a file outside"):
        job("train-discrete", tmp_path / "new", checkpoint=folder)
    assert not (tmp_path / "new").exists()
