import importlib

import numpy as np
import pytest

from tests.explain.random_circuits import HEADS, assert_program_matches_search, random_data, spell
from w2c import circuitlib
from w2c.circuitlib import relations
from w2c.circuitlib.variables import CircuitRun
from w2c.explain.circuit import CircuitTree, HeadGroup, Output
from w2c.explain.output.emitting import emit
from w2c.explain.output.parsing import parse
from w2c.explain.search.forward import CircuitPass
from w2c.explain.search.rules import may_join
from w2c.explain.search.wiring import AllowedEdges
from w2c.explain.trials import PROMPT
from w2c.fit.rules.rules import FIRST_TOKEN, Condition, Rule

SOURCE = HeadGroup((HEADS[0],), (1.0,), (Rule(2.0, (Condition("previous_token"),)),))
# What a contributor would append to relations.py.
NEW_RELATION = '''
@relation("where {} fetched the same word", narrowing="if {} agrees there", reads_at_key=True, group_name="agreeing")
def fetched_same(variable):
    """At the key, `variable` fetched what it fetched at the query."""
    fetched, queries = variable.fetched, variable.query_words.shape[-2]
    return fetched[..., -queries:, :] @ fetched.mT
'''


@pytest.mark.parametrize("last", [False, True])
@pytest.mark.parametrize("name", relations.RELATIONS)
def test_numpy_and_torch_agree(name, last):
    data = random_data(np.random.default_rng(0))
    batch, queries = data.batches[0], slice(-1 if last else 0, None)
    batched = CircuitPass.through({0: SOURCE}, batch).condition(Condition(name, (0,)), last)
    batched = batched.expand(-1, -1, 1 if last else batch.width, batch.width)
    assert batched.any()
    for trial, found in zip(batch.trials, batched.numpy(), strict=True):
        tokens, size = spell(trial.prompt), len(trial.prompt)
        t = CircuitRun(tokens, list(dict.fromkeys(tokens)), {})
        expected = getattr(circuitlib, name)(t.head({"L0H0": 1}, 2.0 * t.previous_token))
        assert found[PROMPT, -size:, -size:] == pytest.approx(
            np.broadcast_to(expected, (size, size))[queries], abs=1e-6
        )


@pytest.fixture
def new_relation():
    exec(NEW_RELATION, vars(relations))
    importlib.reload(circuitlib)
    yield Condition("fetched_same", (0,))
    del relations.RELATIONS["fetched_same"], relations.fetched_same, circuitlib.fetched_same
    importlib.reload(circuitlib)


def test_a_new_relation_needs_only_its_definition(new_relation, monkeypatch):
    reader = HeadGroup((HEADS[2],), (1.0,), (Rule(3.0, (new_relation,)),))
    circuit = CircuitTree({0: SOURCE, 1: reader}, (Output(4.0, "copy", None, (1,)),))
    data, source = random_data(np.random.default_rng(0)), emit(circuit)
    assert "fetched_same" in circuitlib.__all__
    assert "looks where `previous` fetched the same word" in source
    assert "agreeing = t.head" in source
    assert parse(source).groups[1].reads == (("previous", 1),)
    assert_program_matches_search(circuit, data)
    monkeypatch.setattr("w2c.explain.search.wiring._sources", lambda *_: {0})  # The random data has no attention.
    assert new_relation in AllowedEdges(circuit.groups, data, composed=True).relations(1, [(0,)])
    assert may_join((), new_relation)
    assert may_join((Condition("duplicate"),), new_relation)
    assert not may_join((FIRST_TOKEN,), new_relation)
