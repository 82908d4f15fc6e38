"""The real command, in a new process, when things go right and when they go wrong."""

import csv
import errno
import json
import os
import shutil
import signal
import subprocess
import sys

import pytest
from safetensors import SafetensorError

import w2c
from w2c.cli.failures import reporting_failures
from w2c.runs.directory import open_run

TINY = ["model=single", "model.seeds=1", "model.sub_mlps=0", "model.offset_heads=1"]


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "w2c", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "train-discrete" in done.stdout
    assert imported.isdisjoint({"torch", "transformers", "numpy", "hydra"})


def test_list_has_a_line_for_each_entry(cli):
    lines = [line.split(maxsplit=1) for line in cli("list").stdout.splitlines() if line.startswith("  ")]
    assert {"xor", "table", "gpt2", "geometric", "operon"} <= {name for name, _ in lines}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["train-discrete", "task=xorr"], "Did you mean xor"),
        (["train-discrete", "task.lenght=3"], "Unknown key task.lenght"),
        (["decompile", "task.path=mine.jsonl"], "Unknown key task.path. It goes with task=sequences."),
        (["train-discrete", "task=table"], "task.path and task.target must be given"),
        (["train-discrete", "task=table", "task.path=no (such).csv", "task.target=y"], "no (such).csv does not exist"),
        (["train-discrete", "seed=0,1"], "Add -m"),
        (["train-discrete", "xor"], "Write KEY=VALUE"),
        (["verify", "nowhere"], "not a run directory"),
        (["report", "."], "no runs"),
    ],
)
def test_bad_input_is_one_message_and_leaves_nothing(cli, tmp_path, arguments, message):
    done = cli(*arguments)
    assert (done.returncode, message in done.stderr, len(done.stderr.splitlines())) == (2, True, 1), done.stderr
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


def test_a_stored_run_does_not_choose_where_keys_go(cli, tmp_path):
    url = "http://localhost:1/v1"  # Never reached: the run's model is missing.
    backend = w2c.configure("backend", "llm", model="any", base_url=url)
    config = {"model": w2c.configure("model", "gpt2", path="./missing"), "backend": backend}
    with open_run("synth-heads", config, run_dir=tmp_path / "theirs"):
        pass
    assert f"a key to '{url}'" in cli("synth-heads", "checkpoint=theirs").stderr
    assert "./missing" in cli("synth-heads", "checkpoint=theirs", f"+backend.base_url={url}").stderr


def test_verify_exits_with_0_then_1_after_an_edit(cli, tmp_path, small_run):
    program = shutil.copytree(small_run, tmp_path / "moved") / "program.py"
    assert cli("verify", "moved").returncode == 0
    program.write_text(program.read_text().replace("2 * ", "3 * "))
    done = cli("verify", "moved")
    assert done.returncode == 1
    assert "FAILED" in done.stdout


def test_ctrl_c_then_resume_with_hostile_names(cli, tmp_path):
    names = ["</script><b>", "=1+1", 'Prix (€) """ $x_1$ [red]']
    with (tmp_path / "données (1).csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([names, *([t * t % 17, t % 5, t * t % 17 + t % 5] for t in range(120))])
    task = ["task=table", "task.path=données (1).csv", f"task.target={names[2]}", "task.inputs=[</script><b>,=1+1]"]
    command = [sys.executable, "-m", "w2c", "train-discrete", *task, *TINY, "hydra.run.dir=copy-#2 (x)"]
    with subprocess.Popen(
        command,
        cwd=tmp_path,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # A background test run ignores it.
    ) as process:
        next(line for line in process.stderr if line.startswith("Size 1"))
        process.send_signal(signal.SIGINT)
        rest = process.stderr.read()
    assert (process.returncode, "Traceback" in rest, "checkpoint='" in rest) == (130, False, True), rest

    done = cli("train-discrete", "checkpoint=copy-#2 (x)")
    assert done.returncode == 0, done.stderr
    assert w2c.load_run(tmp_path / "copy-#2 (x)").verdict == "exact"
    page = (tmp_path / "copy-#2 (x)/report.html").read_text(encoding="utf-8")
    assert "&lt;/script&gt;&lt;b&gt;" in page
    assert names[0] not in page


def test_a_full_disk_is_named_and_the_run_can_go_on(small_run, tmp_path, monkeypatch, capsys):
    def fsync(descriptor):
        if (tmp_path / "run/program.py").exists():
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    task = w2c.configure("task", "table", path=small_run.parent / "table.csv", target="y")
    model = w2c.configure("model", "single", seeds=1, steps=10, sub_mlps=0, offset_heads=1)
    with monkeypatch.context() as patch, pytest.raises(SystemExit) as stop, reporting_failures():
        patch.setattr(os, "fsync", fsync)
        w2c.train_discrete(task, model=model, run_dir=tmp_path / "run")
    message = capsys.readouterr().err
    assert (stop.value.code, "The disk is full" in message, "checkpoint=" in message) == (2, True, True)
    assert not list((tmp_path / "run").glob("*.tmp"))
    assert w2c.train_discrete(task, model=model, checkpoint=tmp_path / "run").verdict == "exact"


def test_a_full_disk_is_named_when_safetensors_meets_it(capsys):
    with pytest.raises(SystemExit) as stop, reporting_failures():
        raise SafetensorError("Error while serializing: I/O error: No space left on device (os error 28)")
    assert (stop.value.code, capsys.readouterr().err) == (2, "Error: The disk is full.\n")


def test_a_stored_config_cannot_name_a_function_to_import(cli, tmp_path):
    task = {"_target_": "w2c.tasks.numeric.generated.RuleTask", "name": "t", "rule": "theirs.rule", "inputs": {}}
    (tmp_path / "config.yaml").write_text(json.dumps({"format_version": 1, "command": "train-discrete", "task": task}))
    done = cli("train-discrete", "checkpoint=.")
    assert (done.returncode, "theirs.rule as task.rule" in done.stderr) == (2, True)


@pytest.mark.parametrize("where", [["hydra.run.dir=~/runs/0"], ["-m", "hydra.sweep.dir=~/runs"]])
def test_a_tilde_is_the_home_folder(cli, tmp_path, small_run, monkeypatch, where):
    monkeypatch.setenv("HOME", str(home := small_run.parent / tmp_path.name))
    shutil.copytree(small_run, home / "old")
    done = cli("train-discrete", "checkpoint=~/old", *where)
    assert done.returncode == 0, done.stderr
    assert w2c.load_run("~/runs/0").verdict == "exact"
    assert not list(tmp_path.iterdir())
