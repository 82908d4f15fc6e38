from contextlib import nullcontext

import numpy as np
import pytest
import torch

from tests.decompile.circuit.test_translate import translated
from tests.decompile.planted import gpt2
from tests.decompile.toys import network
from w2c.decompile.circuit.evidence import Observations
from w2c.decompile.circuit.fitting import TunableCircuit, _set_gradients, ablate, fit
from w2c.decompile.circuit.scoring import Scorer, measure
from w2c.decompile.circuit.threads import helped_by, helper_threads, in_pairs


@pytest.fixture
def damaged():
    circuit, batch, _ = translated(network(gpt2(spread=0.3, n_layer=2)))
    return ablate(circuit, circuit.edges[-1:], measure(circuit, [batch]).means), batch


@pytest.mark.parametrize("count", range(4))
def test_pairs_come_in_order_and_are_not_started_before_they_are_wanted(count):
    done = []
    with helper_threads(1) as helper, helped_by(helper):
        assert list(in_pairs(str, range(count))) == list(map(str, range(count)))
        next(in_pairs(done.append, range(count + 2)))
    assert sorted(done) == [0, 1]


@torch.enable_grad()
def test_the_halves_of_a_batch_give_the_slopes_of_the_whole(damaged):
    circuit, batch = damaged
    tunable, found = TunableCircuit(circuit, [batch], matrices=True), []
    for parts in ([batch], batch.halves):
        assert _set_gradients(tunable, parts, np.random.default_rng(0))
        found.append([parameter.grad for parameter in tunable.parameters])
    assert [len(half.ids) for half in batch.halves] == [3, 3]
    torch.testing.assert_close(*found, atol=1e-5, rtol=1e-3)


@torch.enable_grad()
def test_a_helper_changes_no_bit_of_a_fit_or_a_score(damaged, monkeypatch):
    monkeypatch.setattr("w2c.decompile.circuit.scoring.HEAVY", 0)
    (circuit, batch), scores = damaged, []
    for threads in (nullcontext(), helper_threads(1)):
        with threads as helper, helped_by(helper):
            fitted = fit(circuit, Observations([batch], [batch]), np.random.default_rng(0), 20, matrices=True)
            scores.append(Scorer([*batch.halves, batch])(fitted))
    assert scores[0] == scores[1]
    assert scores[0].divergence < Scorer([batch])(circuit).divergence
