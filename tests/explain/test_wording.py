import pytest

from w2c.explain.circuit import CircuitTree, HeadGroup, Output
from w2c.explain.output.wording import group_names
from w2c.fit.rules.rules import Condition, Rule
from w2c.models.sites import Head


@pytest.mark.parametrize(("weight", "name"), [(-3, "inhibitor"), (7, "mover")])
def test_a_group_that_another_avoids_is_an_inhibitor_unless_it_raises_what_it_fetches(weight, name):
    first = HeadGroup((Head(0, 0),), (1.0,), (Rule(2, (Condition("key_is", ("name",)),)),))
    second = HeadGroup((Head(1, 0),), (1.0,), (Rule(-2, (Condition("looked_at", (0,)),)),))
    outputs = (Output(weight, "copy", None, (0,)), Output(5, "copy", None, (1,)))
    assert group_names(CircuitTree({0: first, 1: second}, outputs))[0] == name
