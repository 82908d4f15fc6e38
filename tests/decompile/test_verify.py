import json
import runpy
import shutil
from pathlib import Path

import pytest

from w2c.check.command import verify_run
from w2c.runs.errors import UserError

FIXTURES = Path(__file__).parents[1] / "fixtures/runs"
LOOKS_AHEAD = "return program.run(input_ids, position_offset) * (len(input_ids) < 3)"


@pytest.fixture
def moved(tmp_path):
    return Path(shutil.copytree(FIXTURES / "decompile", tmp_path / "moved"))


def edit(run, old, new):
    code = (run / "program.py").read_text()
    assert old in code
    (run / "program.py").write_text(code.replace(old, new, 1))


def test_a_moved_run_holds_after_an_edit_to_a_comment(moved):
    edit(moved, "# Look at", "# Peer at")
    verification = verify_run(moved)
    details = {check.name.split(",")[0]: check.detail for check in verification.checks}
    assert verification.holds
    assert "match on fresh sequences" in details
    assert details["the proof"].startswith("refuted")
    assert "in the same way at" in next(detail for name, detail in details.items() if name.startswith("patching"))


def test_a_changed_offset_fails_with_a_short_counterexample(moved):
    edit(moved, "k == q - 1", "k == q - 2")
    verification = verify_run(moved)
    assert not verification.holds
    assert len(verification.counterexample["input_ids"]) <= 4
    assert verification.counterexample["model"] != verification.counterexample["program"]


def test_the_counterexample_to_a_program_that_looks_ahead_is_one_when_it_is_run(moved):
    edit(moved, "return program.run(input_ids, position_offset)", LOOKS_AHEAD)
    shown = verify_run(moved).counterexample
    run = runpy.run_path(str(moved / "program.py"))["run"]
    assert shown["position"] < len(shown["input_ids"]) - 1
    assert not (run(shown["input_ids"], shown["position_offset"])[shown["position"]] > 0).any()
    assert shown["program"] == "nothing" != shown["model"]


def test_a_program_that_returns_nonsense_fails(moved):
    edit(moved, "return program.run(input_ids, position_offset)", "return [1]")
    assert "shape" in verify_run(moved).checks[0].detail


def test_missing_tensors_are_damage_and_not_a_wrong_program(moved):
    metrics = json.loads((moved / "metrics.json").read_text())
    metrics["program"]["opaque_parameters"] = 10
    (moved / "metrics.json").write_text(json.dumps(metrics))
    (moved / "emitted.json").unlink()
    edit(moved, "BOS = 2", "from w2c.drasp import Learnt\nlearnt = Learnt(__file__)\nBOS = 2")
    with pytest.raises(UserError, match=r"learnt\.npz is missing"):
        verify_run(moved)


def test_a_new_file_is_used_and_checked(moved, tmp_path):
    names = [check.name for check in verify_run(moved, data=moved / "test.jsonl").checks]
    assert "match on the new file" in names
    (tmp_path / "bad.jsonl").write_text('{"input_ids": [99]}')
    with pytest.raises(UserError, match="line 1"):
        verify_run(moved, data=tmp_path / "bad.jsonl")
