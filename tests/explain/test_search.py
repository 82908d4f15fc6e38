import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from w2c.explain.circuit import ANYWHERE, HERE, RELATIONS, Circuit, Line, Output
from w2c.explain.output.emitting import to_source
from w2c.explain.output.outline import outline, rule_count
from w2c.explain.search.conditions import text_conditions
from w2c.explain.search.evidence import Evidence
from w2c.explain.search.forward import Forward
from w2c.explain.search.front import Candidate, choose, thin_out
from w2c.explain.search.rules import may_join
from w2c.explain.trials import ROLES, RankedHead, Recording, Trial
from w2c.fit.rules.rules import FIRST_TOKEN, Condition, Rule
from w2c.lm.names import Head

TOKENS = ["<s>", " Ann", "Ann", " ann", " the", " 17", "32", "33", " 18", ",", " May", " June", "A", ' "\\\n', " she"]
TABLE = {" she": "Ann May", '"""\n': '17 "\\'}
HEADS = [Head(layer, number) for layer in range(3) for number in range(2)]
RANKED = [RankedHead(name=str(head), effect=1, by_role=[1] * ROLES) for head in HEADS]
OPERATORS = ("copy", "first_letter", "next_in_list", "larger", "difference", "near", "lookup")


def spell(ids):
    return [TOKENS[token] for token in ids]


def one_of(items, random):
    return items[random.integers(len(items))]


def random_evidence(random):
    trials = []
    for size in random.integers(2, 8, 4):
        own, other = ((0, *random.integers(1, len(TOKENS), size).tolist()) for _ in range(2))
        group = tuple(str(head) for head in HEADS if random.random() < 0.5)
        candidates = tuple(random.permutation(len(TOKENS))[: random.integers(8, len(TOKENS))].tolist())
        trials.append(Trial(prompt=own, variation=other, slots=(1,), candidates=candidates, group=group))
    logits = [np.zeros((3, len(trial.candidates))) for trial in trials]
    attention = [np.zeros((3, len(HEADS), len(trial.prompt), len(trial.prompt))) for trial in trials]
    return Evidence(Recording(trials, logits, attention), RANKED, spell, TABLE)


def random_circuit(conditions, random):
    lines, paths = {}, []
    for number in range(3):
        offered = [Condition(name, path) for name in RELATIONS for path in paths] or conditions
        rules = [Rule(2.0, (FIRST_TOKEN,))]
        for pool in (conditions, offered, offered):
            first, second = (
                one_of([one for one in pool if may_join((), one)], random),
                one_of(conditions + offered, random),
            )
            rules.append(
                Rule(one_of([-2.5, 1.5, 3.0], random), (first, second) if may_join((first,), second) else (first,))
            )
        lines[number] = Line(tuple(HEADS[2 * number : 2 * number + 2]), (0.25, 0.75), tuple(rules))
        paths += [(number,), *((number, earlier) for earlier in range(number))]
    reads = [(2,), *(one_of([HERE, ANYWHERE, *paths], random) for _ in range(5))]
    outputs = [
        Output(one_of([-1.5, 4.0], random), one_of(OPERATORS, random), one_of([None, True, False], random), path)
        for path in reads
    ]
    return Circuit(lines, tuple(outputs))


@given(st.integers(0, 10**6))
def test_the_emitted_file_computes_what_the_search_tuned(seed):
    random = np.random.default_rng(seed)
    evidence = random_evidence(random)
    circuit = random_circuit(text_conditions(evidence.trials, evidence.read, TABLE), random)
    (block,), program, source = evidence.blocks, {}, to_source(circuit, TABLE)
    tuned = Forward(block, evidence.slots).run(circuit, torch.tensor(circuit.parameters(), dtype=torch.float32)[None])
    exec(source, program)
    for trial, expected in zip(evidence.trials, tuned.numpy(), strict=True):
        own, other = spell(trial.prompt), spell(trial.variation)
        runs = [program["run"](own), program["run"](other), program["run"](own, dict.fromkeys(trial.group, other))]
        found = [[scores.get(text, 0) for text in spell(trial.candidates)] for scores in runs]
        assert np.array(found) == pytest.approx(expected[:, : len(trial.candidates)], abs=1e-4)
    assert rule_count(source) == circuit.size
    assert len({statement.name for statement in outline(source)}) == 4
    assert program.get("TABLE", TABLE) == TABLE


def test_a_long_word_list_survives_wrapping():
    table = {" he": " ".join(f"Name-{number}" for number in range(60))}
    line = Line((HEADS[0],), (1.0,), (Rule(1.0, (Condition("key_listed"),)),))
    exec(source := to_source(Circuit({0: line}, (Output(1.0, "lookup", None, (0,)),)), table), program := {})
    assert program["TABLE"] == table
    assert max(map(len, source.splitlines())) <= 88


def test_the_shortest_program_within_the_slack_is_chosen():
    front = [
        Candidate("", rules, 0.9, swaps) for rules, swaps in [(40, 0.8), (30, 0.81), (20, 0.8), (15, 0.6), (10, 0.7)]
    ]
    assert [choose(front, slack).rules for slack in (0, 0.01, 0.1)] == [30, 20, 10]
    assert [one.rules for one in thin_out(front)] == [10, 20, 30]
    assert choose([Candidate("#" * 9000, 5, 1, 1), *front], 0).rules == 30
