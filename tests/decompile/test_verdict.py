from pathlib import Path

import pytest

from w2c.decompile.record import DecompileRecord
from w2c.runs.store import load_run

RECORD = DecompileRecord.of(load_run(Path(__file__).parents[1] / "fixtures/runs/decompile-2"))


def conclusion(constant, program=None, **figures):
    parts = {
        "constant": RECORD.constant.model_copy(update=constant),
        "program": RECORD.program.model_copy(update=program),
    }
    return RECORD.model_copy(update=parts | figures).conclusion()


@pytest.mark.parametrize(("wins", "losses", "leads"), [(0, 0, False), (4, 0, False), (30, 20, False), (30, 2, True)])
def test_a_lead_over_the_constant_needs_more_than_sampling_error(wins, losses, leads):
    assert (
        "do not show that the program does better" not in conclusion({"wins": wins, "losses": losses}).explanation
    ) == leads


@pytest.mark.parametrize(("accuracy", "verdict"), [(0.5, "constant"), (None, "constant"), (1.0, "symbolic")])
def test_a_constant_program_is_a_success_only_where_the_task_is_constant(accuracy, verdict):
    found = conclusion({"program_varies": False, "match": 0.95}, model_accuracy=accuracy)
    assert found.verdict == verdict
    assert "95.0% of the 120 test sequences, and the program ignores its input" in found.explanation


def test_a_program_that_reads_no_token_says_so():
    assert "reads positions alone" in conclusion({}, {"reads_token": False}).explanation
