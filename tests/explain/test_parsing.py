from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.explain.random_circuits import random_circuit, random_data
from w2c.explain.diagram import circuit_diagram
from w2c.explain.output.emitting import emit
from w2c.explain.output.parsing import Definition, ParsedCircuit, parse

STORED = (Path(__file__).parents[1] / "fixtures/runs/explain/program.py").read_text(encoding="utf-8")


@given(st.integers(0, 10**6))
def test_an_emitted_circuit_parses_to_its_own_heads_size_and_edges(seed):
    random = np.random.default_rng(seed)
    circuit = random_circuit(random_data(random), random)
    parsed = parse(emit(circuit))
    numbers = {statement.name: number for statement, number in zip(parsed.groups, circuit.groups, strict=True)}
    for statement, group in zip(parsed.groups, circuit.groups.values(), strict=True):
        assert (set(statement.heads), statement.rules) == (set(map(str, group.heads)), max(len(group.rules), 1))
        assert {numbers[name] for name, _ in statement.reads} == {at for _, path in group.relations() for at in path}
    assert parsed.scores.rules == len(circuit.outputs)
    assert {numbers[name] for name, _ in parsed.scores.reads} == {
        at for o in circuit.outputs for at in o.path if at >= 0
    }


def test_a_stored_program_parses():
    groups = (Definition("previous", ("L0H1",), 1, ()), Definition("induction", ("L1H2",), 2, (("previous", 1),)))
    assert (parsed := parse(STORED)) == ParsedCircuit(groups, Definition("scores", (), 1, (("induction", 1),)))
    assert (parsed.rules, parsed.is_composed) == (4, True)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("def circuit(t):", "raise SystemExit\ndef circuit(t):\n    subject = subject_of(t)"),
        ("6.6 * t.previous_token", "6.6 * (subject + t.itself)"),
        ("copy(induction)", "float(subject[-1, 0]) * copy(induction.via(t.anywhere))"),
    ],
)
def test_code_of_the_users_own_leaves_the_structure_as_it_is(old, new):
    assert old in STORED
    assert parse(STORED.replace(old, new)) == parse(STORED)


@pytest.mark.parametrize(
    ("old", "new"),
    [("circuit(t):", "circuit(t"), ("w2c.circuitlib", "mine"), ("    return locals()", "    scores = -scores")],
)
def test_a_program_of_another_form_has_no_structure(old, new):
    assert old in STORED
    assert [parse(STORED.replace(old, new)), circuit_diagram(STORED.replace(old, new))] == [None, None]


def test_the_strongest_rule_that_reads_a_group_directly_comes_first():
    scores = "copy(induction) - 2 * copy(induction.via(previous)) + 9 * copy(t.here)"
    reads = parse(STORED.replace("6.0 * copy(induction)", scores)).scores.reads
    assert reads == (("induction", -1), ("induction", 1), ("previous", 0))
