from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.explain.random_circuits import random_circuit, random_data
from w2c.explain.circuit import CircuitTree, HeadGroup, Output
from w2c.explain.diagram import _edges, circuit_diagram
from w2c.explain.output.emitting import emit
from w2c.explain.output.parsing import is_composed, parse, rule_count
from w2c.fit.rules.rules import FIRST_TOKEN, Condition, Rule
from w2c.models.sites import Head

STORED = (Path(__file__).parents[1] / "fixtures/runs/explain/program.py").read_text(encoding="utf-8")


def unordered(circuit):
    """All that a circuit says. `emit` sorts the terms of each sum, and `lookup` takes no `space`."""
    groups = {at: (dict(zip(g.heads, g.shares, strict=True)), Counter(g.rules)) for at, g in circuit.groups.items()}
    outputs = [(o.weight, o.operator, o.space if o.operator != "lookup" else None, o.path) for o in circuit.outputs]
    return groups, Counter(outputs)


@given(st.integers(0, 10**6))
def test_parsing_an_emitted_circuit_gives_it_back(seed):
    random = np.random.default_rng(seed)
    circuit = random_circuit(random_data(random), random)
    parsed = parse(source := emit(circuit))
    assert unordered(parsed) == unordered(circuit)
    assert parsed.table == (circuit.table if "TABLE" in source else {})
    assert parse(emit(parsed)) == parsed


def test_a_stored_program_parses():
    previous = HeadGroup((Head(0, 1),), (1.0,), (Rule(6.6, (Condition("previous_token"),)),))
    rules = (Rule(3.4, (FIRST_TOKEN,)), Rule(7.4, (Condition("fetched_query", (0,)),)))
    groups = {0: previous, 1: HeadGroup((Head(1, 2),), (1.0,), rules)}
    assert parse(STORED) == CircuitTree(groups, (Output(6.0, "copy", None, (1,)),))
    assert (rule_count(STORED), is_composed(STORED)) == (4, True)


def test_a_group_without_rules_parses():
    circuit = CircuitTree({0: HeadGroup((Head(0, 1),), (1.0,))}, (Output(6.0, "copy", None, (0,)),))
    assert (parse(emit(circuit)), rule_count(emit(circuit))) == (circuit, 2)


def test_edits_that_the_tree_can_express_parse_and_keep_their_names():
    edited = STORED.replace("6.6 * t.previous_token", "-t.far - t.within(3) * 2 * t.key_is('noun', 'name')")
    circuit = parse(edited.replace("induction", "mine").replace('{"L0H1": 1.0}', '{"L0H1": 3, "L0H0": 1}'))
    narrowed = (Condition("within", (3,)), Condition("key_is", ("noun", "name")))
    rules = (Rule(-1.0, (Condition("far"),)), Rule(-2.0, narrowed))
    assert circuit.groups[0] == HeadGroup((Head(0, 1), Head(0, 0)), (0.75, 0.25), rules)
    assert "mine = t.head" in emit(circuit)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("def circuit(t):", "def circuit(t"),
        ("def circuit(t):", "@print\ndef circuit(t):"),
        ("def circuit(t):", "raise SystemExit\ndef circuit(t):"),
        ("import copy,", "import near as copy,"),
        ("6.6 * t.previous_token", "6.6 * (t.previous_token + t.itself)"),
        ("6.6 * t.previous_token", "t.back(len(t.tokens))"),
        ("6.6 * t.previous_token", "key_has(induction)"),
        ("copy(induction)", "copy(induction.via(t.anywhere))"),
        ("copy(induction)", "copy(induction) * copy(previous)"),
        ("induction", "previous"),
        ('"L0H1"', '"mover"'),
        ("    return locals()", "    scores = -scores\n    return locals()"),
        ("return locals()", "return {'scores': {}}"),
        ("run_circuit(circuit, tokens, swap)", "run_circuit(circuit, tokens)"),
        ("HEADS = heads_of(circuit)", "HEADS = heads_of(circuit)\nrun = print"),
    ],
)
def test_any_other_code_is_free_form(old, new):
    assert old in STORED
    source = STORED.replace(old, new)
    assert [parse(source), rule_count(source), is_composed(source), circuit_diagram(source)] == [None] * 4


def test_an_arrow_has_the_sign_of_the_strongest_rule_that_reads_directly():
    scores = "copy(induction) - 2 * copy(induction.via(previous)) + 9 * copy(t.here)"
    edges = _edges(parse(STORED.replace("6.0 * copy(induction)", scores)))
    assert edges == {"previous": {}, "induction": {"previous": 1}, "scores": {"induction": -1, "previous": 0}}
