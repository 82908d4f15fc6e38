from pathlib import Path

import pytest

from tests.tiny_models import evaluate, source
from w2c.heads.replace.metrics import BASELINES
from w2c.heads.replace.record import ReplaceRecord
from w2c.runs.store import load_run

STORED = load_run(Path(__file__).parents[2] / "fixtures" / "runs" / "replace-2").metrics
FIXED_MATRIX = """\
import numpy as np

def attend(tokens):
    return np.random.default_rng(0).random((64, 64))[: len(tokens), : len(tokens)]
"""


def conclusion(cost, margins, ignoring=False):
    """For one point with this added perplexity, at which the programs lead each named baseline by so much KL."""
    first, *_, last = STORED["curve"]
    figures = last["baselines"]["programs"]
    baselines = {"programs": figures} | {
        name: figures | {"kl_margin": {"mean": mean, "standard_error": 0.01, "documents": 24}}
        for name, mean in margins.items()
    }
    curve = [first | {"baselines": baselines}, last | {"added_perplexity": cost, "baselines": baselines}]
    heads = {name: head | {"ignores_tokens": ignoring} for name, head in STORED["heads"].items()}
    return ReplaceRecord.model_validate(STORED | {"curve": curve, "heads": heads}).conclusion()


AHEAD = dict.fromkeys(BASELINES, 0.1)


@pytest.mark.parametrize(
    ("arguments", "verdict", "words"),
    [
        ((0.02, AHEAD), "replaceable", "Replacing 3 of the model's 8 heads changes perplexity by +2.0%"),
        ((0.02, AHEAD | {"uniform": 0.02}), "no better than a baseline", "uniform attention"),
        ((0.02, AHEAD, True), "no better than a baseline", "ignores the tokens"),
        ((0.02, {"removed": 0.1}), "cheap", "text_blind, uniform, first_token"),
        ((0.02, {}), "cheap", "not measured"),
        ((0.06, AHEAD), "costly", "+6.0%"),
        ((None, AHEAD), "costly", "+inf%"),
    ],
)
def test_verdicts(arguments, verdict, words):
    found = conclusion(*arguments)
    assert found.verdict == verdict
    assert words in found.explanation
    assert all(criterion.passed for criterion in found.criteria) == (verdict == "replaceable")
    assert found.explanation.count(". ") < 3


@pytest.mark.parametrize(("lead", "verdict"), [(0.1, "replaceable"), (0.01, "no better than a baseline")])
def test_a_baseline_must_be_beaten_in_its_own_order_too(lead, verdict):
    def ahead(point, lead):
        margin = {"kl_margin": {"mean": lead, "standard_error": 0.01, "documents": 24}}
        return {name: point["baselines"][name] | margin for name in BASELINES}

    curve = [
        point | {"baselines": point["baselines"] | ahead(point, 0.1), "own_order": ahead(point, lead)}
        for point in STORED["curve"][:2]
    ]
    curve[1]["added_perplexity"] = 0.02
    heads = {name: head | {"ignores_tokens": False} for name, head in STORED["heads"].items()}
    changes = {"curve": curve, "heads": heads, "baseline_orders": dict.fromkeys(BASELINES, STORED["order"][::-1])}
    found = ReplaceRecord.model_validate(STORED | changes).conclusion()
    assert found.verdict == verdict
    missed = [criterion.name for criterion in found.criteria if criterion.missed]
    assert len(missed) == 4 * (verdict != "replaceable") and all(name.endswith("in its own order") for name in missed)


def test_one_fixed_matrix_is_no_replacement_though_it_costs_little(tmp_path):
    for layer in range(2):
        for number in range(4):
            (tmp_path / f"L{layer}H{number}.py").write_text(FIXED_MATRIX)
    run = evaluate(tmp_path, tmp_path / "run", model=source("gpt2"), fractions=[0.25])
    assert run.metrics["curve"][1]["added_perplexity"] < 0.05
    assert run.verdict == "no better than a baseline"
    assert "2 of the model's 8 heads" in run.metrics["explanation"]
    assert "Each of the 2 programs ignores the tokens" in run.metrics["explanation"]
