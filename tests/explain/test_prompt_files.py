"""What the three commands that take prompts do with the user's file, from start to finish."""

import json

import pytest
import yaml

from tests import tiny_models
from tests.explain import planted
from w2c.check.command import verify_run
from w2c.explain.record import HeldOutTrials
from w2c.explain.settings import SizeLimits
from w2c.explain.study import Study
from w2c.report.page import run_page
from w2c.runs.errors import UserError
from w2c.runs.journal import Journal
from w2c.tasks.prompts.file import PromptFile
from w2c.tasks.text import BundledText, TextFile

SECRET = {"prompt": "ant bee cat ant", "answer": "my password is swordfish"}


def explain(run_dir, **changes):
    return planted.explain(run_dir, size=SizeLimits(heads=1, rules=2), **changes)


def synthesise(run_dir, **changes):
    return tiny_models.synthesise("gpt2", run_dir, **{"model": planted.model(), "heads": ["L1H2"]} | changes)


def stop(*_, **__):
    raise KeyboardInterrupt


def test_no_file_of_a_run_quotes_a_row_that_was_left_out(tmp_path, capsys):
    task = planted.task(tmp_path, [*planted.shared_rows(20), SECRET])
    made = synthesise(tmp_path / "heads", task=task)
    runs = [made, tiny_models.evaluate(made.path, tmp_path / "swap", task=task), explain(tmp_path / "run", task=task)]
    terminal = capsys.readouterr().err
    assert min(terminal.count("swordfish"), terminal.count("Read 60 prompts, such as")) >= len(runs)
    for run in runs:
        assert "1 of 61 left out" in (page := run_page(run))
        assert "swordfish" not in page
        assert not any(b"swordfish" in path.read_bytes() for path in run.path.rglob("*") if path.is_file())
    held_out = HeldOutTrials.read(runs[2].path / "trials.json")
    assert len(held_out.test) == 3 * len({pair.ids for pair in held_out.test})
    assert {pair.ids for pair in held_out.test}.isdisjoint(held_out.used)


def test_fields_are_named_on_the_command_line_and_serve_verify_too(cli, tmp_path):
    def write(name, rows):
        renamed = [{"foil (top, 1)": row.pop("wrong"), "1": {"a b": "short"}, **row} for row in rows]
        (tmp_path / name).write_text(json.dumps(renamed), encoding="utf-8")

    write("mine.json", planted.rows())
    write("more.json", planted.rows(30, seed=1))
    job = [f"checkpoint={planted.run().path}", f"program={planted.run().path / 'program.py'}", "hydra.run.dir=out"]
    fields = ["task.fields.wrong=foil (top, 1)", "task.fields.group=1.a b"]
    result = cli("explain", *job, "task=prompts", "task.path=mine.json", *fields)
    assert result.returncode == 0, result.stderr
    assert json.loads((tmp_path / "out/metrics.json").read_text())["program"] == planted.run().metrics["program"]
    assert {pair.group for pair in HeldOutTrials.read(tmp_path / "out/trials.json").test} == {"short"}
    assert verify_run(tmp_path / "out", data=tmp_path / "more.json", device="cpu").holds


@pytest.mark.parametrize("command", ["explain", "synth-heads", "replace-eval"])
def test_with_a_checkpoint_a_changed_file_is_judged_or_refused(tmp_path, monkeypatch, command):
    def write(seed):
        if command == "explain":
            return planted.task(tmp_path, planted.rows(30 + seed, seed))
        (tmp_path / "text.txt").write_text("\n".join(BundledText().sample(20 + 20 * seed, seed)), encoding="utf-8")
        return TextFile(path=tmp_path / "text.txt", max_tokens=8)

    def start(run_dir, **changes):
        if command == "explain":
            return planted.explain(run_dir, program=planted.run().path / "program.py", **changes)
        if command == "synth-heads":
            return tiny_models.synthesise("gpt2", run_dir, heads=["L0H1"], **changes)
        return tiny_models.evaluate(tiny_models.heads_run("gpt2").path, run_dir, heads=["L0H1"], **changes)

    finished, bind = start(tmp_path / "finished", task=write(0)), Journal.bind
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Journal, "bind", lambda *inputs: stop(bind(*inputs)))
        start(tmp_path / "stopped", task=write(0))
    with pytest.raises(UserError, match="have changed"):
        start(None, task=write(1), checkpoint=tmp_path / "stopped")
    again = start(tmp_path / "again", task=write(1), checkpoint=finished.path)
    held_out = "trials.json" if command == "explain" else "documents.json"
    assert (again.path / held_out).read_text() != (finished.path / held_out).read_text()


def test_a_run_that_kept_one_pair_for_each_prompt_goes_on_with_those(tmp_path, monkeypatch):
    path = planted.task(tmp_path, [{**row, "wrong": None} for row in planted.shared_rows(24)]).path
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Study, "search", stop)
        explain(tmp_path / "run", task=PromptFile(path=path, first_pair_only=True))
    config = yaml.safe_load((tmp_path / "run/config.yaml").read_text())
    config["task"] = {key: config["task"][key] for key in ("_target_", "path", "encoding")}
    (tmp_path / "run/config.yaml").write_text(yaml.safe_dump(config))
    run = explain(None, task=PromptFile(path=path), checkpoint=tmp_path / "run")
    assert (run.metrics["prompts"]["usable"], run.metrics["prompts"]["left_out"]) == (24, 48)
