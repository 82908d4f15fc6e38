"""Random trials and circuits, which use every relation and every output operator."""

import numpy as np
import pytest
import torch

from w2c.circuitlib.operators import OPERATORS
from w2c.circuitlib.relations import RELATIONS
from w2c.explain.circuit import ANYWHERE, AT_SUBJECT, HERE, CircuitTree, HeadGroup, Output
from w2c.explain.output.emitting import emit
from w2c.explain.search.conditions import text_conditions
from w2c.explain.search.forward import CircuitPass
from w2c.explain.search.rules import may_join
from w2c.explain.search.trial_data import TrialData
from w2c.explain.trials import ROLES, RankedHead, Recording, Trial
from w2c.fit.rules.rules import FIRST_TOKEN, Condition, Rule
from w2c.models.sites import Head

TOKENS = ["<s>", " Ann", "Ann", " ann", " the", " 17", "32", "33", " 18", ",", " May", " June", "A", ' "\\\n', " she"]
TABLE = {" she": "Ann May ann+the", '"""\n': '17 "\\', " June": "<name>e AnnAnn May+Ann"}
HEADS = [Head(layer, number) for layer in range(3) for number in range(2)]
RANKED = [RankedHead(name=str(head), effect=1, by_role=[1] * ROLES) for head in HEADS]


def spell(ids):
    return [TOKENS[token] for token in ids]


def one_of(items, random):
    return items[random.integers(len(items))]


def random_data(random):
    """Four variations with two patched runs each, and a distractor."""
    trials = []
    for size, count in zip(random.integers(2, 8, 5), (2, 2, 2, 2, 0), strict=True):
        own, other = ((0, *random.integers(1, len(TOKENS), size).tolist()) for _ in range(2))
        groups = [tuple(map(str, HEADS[random.integers(3) :: random.integers(1, 4)])) for _ in range(count)]
        candidates = tuple(random.permutation(len(TOKENS))[: random.integers(8, len(TOKENS))].tolist())
        trials += [
            Trial(prompt=own, variation=other, slots=(1,), candidates=candidates, group=group)
            for group in groups or [()]
        ]
    logits = [np.zeros((3, len(trial.candidates))) for trial in trials]
    attention = [np.zeros((3, len(HEADS), len(trial.prompt), len(trial.prompt))) for trial in trials]
    return TrialData(Recording(trials, logits, attention), RANKED, spell, TABLE)


def random_circuit(data, random):
    conditions = text_conditions(data.trials, data.read, TABLE)
    conditions += [Condition(name) for name in ("subject", "after_subject", "subject_modifier", "query_is_subject")]
    groups, paths = {}, []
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
        groups[number] = HeadGroup(tuple(HEADS[2 * number : 2 * number + 2]), (0.25, 0.75), tuple(rules))
        paths += [(number,), *((number, earlier) for earlier in range(number))]
    paths += [HERE, ANYWHERE, AT_SUBJECT, (1, *ANYWHERE), (2, *AT_SUBJECT)]
    whens = [None, one_of([one for one in conditions if one.side == "query"], random)]
    outputs = [
        Output(
            one_of([-1.5, 4.0], random),
            one_of(["lookup", one_of(list(OPERATORS), random)], random),
            one_of([None, True, False], random),
            path,
            one_of(whens, random),
        )
        for path in [(2,), *(one_of(paths, random) for _ in range(5))]
    ]
    return CircuitTree(groups, tuple(outputs), TABLE)


def assert_program_matches_search(circuit, data):
    """The emitted file, in numpy, gives the logits that the search computes in torch."""
    exec(emit(circuit), program := {})
    for batch in data.batches:
        tuned = CircuitPass(batch).run(circuit, torch.tensor(circuit.parameters(), dtype=torch.float32)[None])
        for trial, patched, expected in zip(batch.trials, batch.patched, tuned.numpy(), strict=True):
            own, other = spell(trial.prompt), spell(trial.variation)
            swaps = [{str(head): other for head, flag in zip(HEADS, row, strict=True) if flag} for row in patched]
            runs = [program["run"](own), program["run"](other), *(program["run"](own, swap) for swap in swaps)]
            found = [[scores.get(text, 0) for text in spell(trial.candidates)] for scores in runs]
            assert np.array(found) == pytest.approx(expected[:, : len(trial.candidates)], abs=1e-4)
