import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tests.explain.random_circuits import HEADS, assert_program_matches_search, random_circuit, random_data
from w2c.explain.circuit import CircuitTree, HeadGroup, Output
from w2c.explain.output.emitting import emit
from w2c.explain.search.front import ScoredProgram, choose, thin_out
from w2c.fit.rules.rules import Condition, Rule


@given(st.integers(0, 10**6))
def test_the_emitted_file_computes_what_the_search_tuned(seed):
    random = np.random.default_rng(seed)
    data = random_data(random)
    assert_program_matches_search(random_circuit(data, random), data)


def test_a_long_word_list_survives_wrapping():
    table = {" he": " ".join(f"Name-{number}" for number in range(60))}
    group = HeadGroup((HEADS[0],), (1.0,), (Rule(1.0, (Condition("key_listed"),)),))
    exec(source := emit(CircuitTree({0: group}, (Output(1.0, "lookup", None, (0,)),), table)), program := {})
    assert program["TABLE"] == table
    assert max(map(len, source.splitlines())) <= 88


def test_the_shortest_program_within_the_slack_is_chosen():
    front = [
        ScoredProgram("", rules, 0.9, swaps)
        for rules, swaps in [(40, 0.8), (30, 0.81), (20, 0.8), (15, 0.6), (10, 0.7)]
    ]
    assert [choose(front, slack).rules for slack in (0, 0.01, 0.1)] == [30, 20, 10]
    assert [one.rules for one in thin_out(front)] == [10, 20, 30]
    assert choose([ScoredProgram("#" * 9000, 5, 1, 1), *front], 0).rules == 30
