import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.headlib.test_text import CAUSAL_CONDITIONS, WORDS
from w2c.headlib import Text
from w2c.rulefit.printing import from_source, to_source
from w2c.rulefit.rules import FIRST_TOKEN, Condition, Rule, attention_of

LISTS = [Condition("key_in", ('"', "the")), Condition("query_in", ("\n", "old"))]
TERMS = st.lists(st.sampled_from([*CAUSAL_CONDITIONS, *LISTS]), min_size=1, max_size=3).map(tuple)
RULES = st.lists(st.builds(Rule, st.sampled_from([-2.5, -0.03, 0.4, 7.0]), TERMS), max_size=5)


@given(RULES, st.lists(WORDS, min_size=1, max_size=14), st.integers(1, 3))
def test_rules_come_back_from_their_source_and_give_the_last_rows_of_its_matrix(rules, tokens, count):
    code, module = to_source(rules, True), {}
    assert from_source(f'"""A summary."""\n\n{code}', True) == rules
    exec(code, module)
    last = attention_of(rules, Text(tokens, slice(-count, None)), True)
    np.testing.assert_allclose(last, module["attend"](tokens)[-count:], atol=1e-6)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("sum(rules)", "2 * sum(rules)"),
        ("read(tokens)", "read(tokens[::-1])"),
        ("causal=True", "causal=False"),
        ("t.first_token", "t.__class__('a')"),
        ("t.first_token", "np.first_token"),
        ("2.0", "len(tokens)"),
        ("import numpy as np", "import numpy as np\nsum = max"),
    ],
)
def test_a_program_that_does_anything_else_has_no_rules(old, new):
    assert from_source(to_source([Rule(2.0, (FIRST_TOKEN,))], True).replace(old, new), True) is None
