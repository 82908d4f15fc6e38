import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tests.explain.random_circuits import HEADS, assert_program_matches_search, random_circuit, random_data
from w2c.explain.circuit import CircuitTree, HeadGroup, Output
from w2c.explain.output.emitting import emit
from w2c.explain.search.front import ScoredProgram, choose, thin_out
from w2c.explain.search.merit import Estimates
from w2c.explain.search.pruning import in_layer_order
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
    front = [ScoredProgram("", *one) for one in [(40, 0.8), (30, 0.82), (20, 0.804), (15, 0.6), (10, 0.72)]]
    assert [choose(front, slack).rules for slack in (0, 0.01, 0.1)] == [30, 20, 10]
    assert [one.rules for one in thin_out(front)] == [10, 20, 30]
    assert choose([ScoredProgram("#" * 9000, 5, 1), *front], 0).rules == 30


def test_composition_must_earn_its_place():
    flat = ScoredProgram("", 30, 0.8)
    assert choose([flat, ScoredProgram("", 20, 0.805, composed=True)], 0.015) == flat
    assert choose([flat, ScoredProgram("", 20, 0.82, composed=True)], 0.015).composed


def test_an_edge_that_is_out_of_order_is_dropped_with_its_source():
    def reading(shares):
        source = HeadGroup((HEADS[0], HEADS[4]), shares, (Rule(2.0, (Condition("previous_token"),)),))
        rules = (Rule(1.0, (Condition("induction"),)), Rule(3.0, (Condition("fetched_query", (0,)),)))
        outputs = (Output(4.0, "copy", None, (1,)), Output(1.0, "copy", None, (1, 0)))
        return in_layer_order(CircuitTree({0: source, 1: HeadGroup((HEADS[2],), (1.0,), rules)}, outputs))

    assert (reading((0.8, 0.2)).edges, reading((0.8, 0.2)).size) == ({(1, 0)}, 5)
    assert (list(reading((0.2, 0.8)).groups), reading((0.2, 0.8)).size) == ([1], 2)


def test_a_program_that_may_miss_a_criterion_loses_to_one_that_fits_less_well():
    sound = Estimates(0.9, 0.9, 0.8, 0.8, groups={0: 0.7}, sources=0.3, distractors=0.8, order=1)
    closer = sound._replace(response=0.95, patching=0.85)
    assert closer.merit > sound.merit
    for flaw in ({"groups": {0: 0.9, 1: 0.3}}, {"sources": 0.05}, {"distractors": 0.5}, {"order": 0.3}):
        assert closer._replace(**flaw).merit < sound.merit
