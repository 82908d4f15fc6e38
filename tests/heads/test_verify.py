import json
import re
import shutil

import pytest

from tests.tiny_models import heads_run, model_folder, replace_run
from w2c.check.command import verify_run
from w2c.runs.errors import UserError
from w2c.tasks.text import BundledText


@pytest.fixture(params=[heads_run, replace_run])
def moved(request, tmp_path):
    return shutil.copytree(request.param("llama").path, tmp_path / "moved")


def edit(run, change):
    """Change the longest program, which is sure to have a rule."""
    path = max((run / "programs").iterdir(), key=lambda path: path.read_text().count(" * "))
    path.write_text(change(path.read_text()))
    return path.stem


def failures(verification):
    return " ".join(check.detail for check in verification.checks if check.passed is False)


def test_a_moved_run_holds_with_an_edited_comment_and_on_new_text(moved, tmp_path):
    edit(moved, lambda code: code + "# A note.\n")
    (tmp_path / "new.txt").write_text("\n".join(BundledText().sample(40, 9)))
    verification = verify_run(moved, data=tmp_path / "new.txt", device="cpu")
    assert verification.holds, failures(verification)
    assert any("new.txt" in check.name for check in verification.checks)


def test_a_slightly_changed_weight_fails_with_a_counterexample(moved):
    head = edit(moved, lambda code: re.sub(r"\d+\.\d+(?=\s+\*)", lambda m: f"{float(m[0]) + 0.1:.2f}", code, count=1))
    verification = verify_run(moved, device="cpu")
    assert head in failures(verification)
    assert verification.counterexample["head"] == head


def test_a_change_too_small_for_the_iou_fails(moved):
    edit(moved, lambda code: re.sub(r"\d+\.\d+(?=\s+\*)", lambda m: f"{float(m[0]) + 1e-4:.4f}", code, count=1))
    (failed,) = (check for check in verify_run(moved, device="cpu").checks if check.passed is False)
    assert "edited programs" in failed.name


def test_a_model_that_has_moved_can_be_named(moved, tmp_path):
    metrics = json.loads((moved / "metrics.json").read_text())
    metrics["model"] |= {"kept": False, "path": str(tmp_path / "gone")}
    (moved / "metrics.json").write_text(json.dumps(metrics))
    with pytest.raises(UserError, match="--model"):
        verify_run(moved, device="cpu")
    assert verify_run(moved, model=(moved / "model").rename(tmp_path / "here"), device="cpu").holds
    with pytest.raises(UserError, match="another model"):
        verify_run(moved, model=model_folder("llama", seed=1), device="cpu")


def test_a_program_that_looks_ahead_fails(moved):
    edit(moved, lambda code: code.replace("sum(rules)", "sum(rules) + t.last_token"))
    assert "looks at later tokens" in failures(verify_run(moved, device="cpu"))


@pytest.mark.parametrize("name", ["documents.json", "scores.npz", "programs/L0H0.py"])
def test_a_missing_file_is_named(moved, name):
    (moved / name).unlink()
    with pytest.raises(UserError, match=name):
        verify_run(moved, device="cpu")
