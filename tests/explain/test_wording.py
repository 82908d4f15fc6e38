import pytest

from tests.explain import planted
from w2c.explain.circuit import CircuitTree, HeadGroup, Output
from w2c.explain.output.wording import group_names
from w2c.explain.record import ExplainRecord, Fit
from w2c.fit.rules.rules import Condition, Rule
from w2c.models.sites import Head


def explanation(swaps=0.9, r2=0.8, baseline=0.7, front=0.6, has_table=False, held_out="words"):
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
    return record.model_copy(update=changes).conclusion().explanation


@pytest.mark.parametrize(
    ("figures", "said"),
    [
        ({"baseline": 0.8}, "That beats the 0.80"),
        ({"baseline": 0.88}, "That is not clearly above the 0.88"),
        ({"front": 0.94}, "That is below the 0.94"),
        ({"r2": 0.01}, "wrong size"),
        ({"has_table": True, "held_out": "prompts"}, "near copies of the test prompts"),
    ],
)
def test_the_explanation_says_no_more_than_the_figures(figures, said):
    assert said in explanation(**figures)
    assert said not in explanation()


@pytest.mark.parametrize(("weight", "name"), [(-3, "inhibitor"), (7, "mover")])
def test_a_line_that_another_avoids_is_an_inhibitor_unless_it_raises_what_it_fetches(weight, name):
    first = HeadGroup((Head(0, 0),), (1.0,), (Rule(2, (Condition("key_is", ("name",)),)),))
    second = HeadGroup((Head(1, 0),), (1.0,), (Rule(-2, (Condition("looked_at", (0,)),)),))
    outputs = (Output(weight, "copy", None, (0,)), Output(5, "copy", None, (1,)))
    assert group_names(CircuitTree({0: first, 1: second}, outputs))[0] == name
