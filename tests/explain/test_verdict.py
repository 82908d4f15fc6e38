import re

import pytest
from scipy import stats

from tests.explain import planted
from w2c.explain.metrics import Fit
from w2c.explain.record import ExplainRecord
from w2c.explain.verdict import shows_behaviour


def wording(swaps=0.9, r2=0.8, baseline=0.7, front=0.6, has_table=False, held_out="words"):
    record = ExplainRecord.of(planted.run())

    def scoring(program, value, **more):
        return program.model_copy(update={"swaps": Fit(correlation=value, standard_error=0.001, r2=r2), **more})

    changes = {
        "program": scoring(record.program, swaps, has_table=has_table),
        "baseline": scoring(record.baseline, baseline),
        "front": [scoring(record.baseline, front), scoring(record.program, 0.99)],
        "gain_standard_error": 0.001,
        "prompts": record.prompts.model_copy(update={"held_out": held_out}),
    }
    conclusion = record.model_copy(update=changes).conclusion()
    return " ".join([conclusion.explanation, *conclusion.cautions])


@pytest.mark.parametrize(
    ("metrics", "said"),
    [
        ({"baseline": 0.8}, "it beats the 0.80"),
        ({"baseline": 0.88}, "it is not clearly above the 0.88"),
        ({"front": 0.94}, "it is below the 0.94"),
        ({"r2": 0.01}, "wrong size"),
        ({"has_table": True, "held_out": "prompts"}, "near copies of the test prompts"),
    ],
)
def test_the_explanation_says_no_more_than_the_metrics(metrics, said):
    assert said in wording(**metrics)
    assert said not in wording()


@pytest.mark.parametrize(
    ("path", "value", "missed", "verdict"),
    [
        ("behaviour.accuracy", 0.55, "model accuracy", "failed"),
        ("behaviour.lowered", 0.55, "counterfactuals that lower the logit difference", "failed"),
        ("program", None, "response correlation", "failed"),
        ("program.response.correlation", 0.79, "response correlation", "failed"),
        ("program.swaps.correlation", 0.64, "patching correlation", "outputs only"),
        ("pathways.carried", 0.19, "logit difference recovered", "outputs only"),
        ("pathways.carried", None, "logit difference recovered", "outputs only"),
        ("mechanism_tests.groups.0.r2.value", 0.39, "group patching", "outputs only"),
        ("mechanism_tests.source_attention.value", 0.09, "source attention", "outputs only"),
        ("mechanism_tests.heads.working.value", 0.69, "working heads", "outputs only"),
        ("mechanism_tests.heads", None, "working heads", "outputs only"),
        ("mechanism_tests.source_attention", None, "source attention", "outputs only"),
        ("constructions", [], "worst construction", "failed"),
        ("mechanism_tests.distractors.value", 0.59, "distractors", "outputs only"),
        ("mechanism_tests.edges.0.layer_order.value", 0.49, "layer order", "outputs only"),
    ],
)
def test_each_criterion_alone_decides_a_verdict(path, value, missed, verdict):
    metrics = part = ExplainRecord.of(planted.run()).model_dump()
    *parents, last = path.split(".")
    for key in parents:
        part = part[int(key) if key.isdigit() else key]
    part[last] = value
    conclusion = ExplainRecord.model_validate(metrics).conclusion()
    assert (conclusion.verdict, [one.name for one in conclusion.criteria if not one.passed]) == (verdict, [missed])
    assert len(re.findall(r"\.( |$)", conclusion.explanation)) <= 3


@pytest.mark.parametrize("prompts", [5, 7, 14, 33, 64])
def test_the_model_must_pass_a_sign_test(prompts):
    behaviour = ExplainRecord.of(planted.run()).behaviour
    for right in range(prompts + 1):
        found = behaviour.model_copy(update={"prompts": prompts, "accuracy": right / prompts})
        significant = stats.binomtest(right, prompts, alternative="greater").pvalue < 0.01
        assert shows_behaviour(found) == (significant and right / prompts >= 0.6)
