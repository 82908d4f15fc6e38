from pathlib import Path

import pytest

from w2c.decompile import criteria
from w2c.decompile.record import DecompileRecord
from w2c.runs.store import load_run

RECORD = DecompileRecord.of(load_run(Path(__file__).parents[1] / "fixtures/runs/decompile-2"))


def conclusion(constant, program=None, **metrics):
    parts = {
        "constant": RECORD.constant.model_copy(update=constant),
        "program": RECORD.program.model_copy(update=program),
    }
    return RECORD.model_copy(update=parts | metrics).conclusion()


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


@pytest.mark.parametrize(
    ("changes", "verdict", "missed"),
    [
        ({}, "symbolic", []),
        ({"match": 0.89}, "failed", [criteria.MATCH]),
        ({"min_swap_agreement": 0.8}, "failed", [criteria.SWAP_AGREEMENT]),
        ({"min_swap_agreement": 0.8, "swaps": []}, "symbolic", []),
        ({"program": {"opaque_parameters": 1}}, "partial", [criteria.LEARNT_NUMBERS]),
        ({"program": {"code_bytes": 5400}}, "symbolic", []),
        ({"program": {"code_bytes": 5401}}, "partial", [criteria.CODE_BYTES]),
        ({"constant": {"model_varies": False}, "match": 0.0}, "constant", [criteria.MATCH, criteria.NOT_CONSTANT]),
    ],
)
def test_the_verdict_follows_from_the_criteria_that_are_missed(changes, verdict, missed):
    found = conclusion(**{"constant": {}} | changes)
    assert (found.verdict, [one.name for one in found.criteria if not one.passed]) == (verdict, missed)
    assert found.explanation.count(". ") < 3


def test_a_program_that_reads_no_token_says_so():
    assert "reads positions alone" in conclusion({}, {"reads_token": False}).explanation
