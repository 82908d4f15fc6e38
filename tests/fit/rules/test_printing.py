import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.headlib.test_text import CAUSAL_CONDITIONS, WORDS
from w2c.fit.rules.printing import from_source, is_surely_causal, to_source
from w2c.fit.rules.rules import (
    FIRST_TOKEN,
    Condition,
    Rule,
    attention_of,
    condition_names,
    main_relations,
    other_relations,
)
from w2c.headlib import Text
from w2c.heads.programs import HeadPrograms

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
    code = to_source([Rule(2.0, (FIRST_TOKEN,))], True).replace(old, new)
    assert from_source(code, True) is None
    assert not is_surely_causal(code)


@given(st.lists(WORDS, min_size=2, max_size=14), st.integers(1, 13))
def test_every_rule_that_counts_as_surely_causal_gives_a_prefix_its_own_rows(tokens, cut):
    conditions = [*CAUSAL_CONDITIONS, *main_relations(False), *other_relations(False), *LISTS]
    assert {condition.name for condition in conditions} == condition_names()
    whole, prefix = Text(tokens), Text(tokens[:cut])
    lists = [[Rule(3.0, (condition,))] for condition in set(conditions)]
    for rules in (rules for rules in lists if is_surely_causal(to_source(rules, True))):
        expected = attention_of(rules, whole, True)[:cut, :cut]
        np.testing.assert_allclose(attention_of(rules, prefix, True), expected, atol=1e-6, err_msg=str(rules))


def test_only_rules_that_look_at_the_last_token_are_tried_on_prefixes():
    sources = {name: to_source([Rule(3.0, (Condition(name),))], True) for name in ("first_token", "last_token")}
    assert list(map(is_surely_causal, sources.values())) == [True, False]
    with HeadPrograms(sources, causal=True, surely_causal=is_surely_causal) as programs:
        assert list(programs.attend_checked(["a", "b", "c"], [2])) == ["first_token"]
        assert "looks at later tokens" in programs.rejected["last_token"]
