import numpy as np
import pytest

from tests.decompile.circuit.test_translate import translated
from tests.decompile.planted import gpt2
from tests.decompile.toys import network
from w2c.decompile.circuit.evidence import Observations
from w2c.decompile.circuit.search import Search
from w2c.decompile.prune.greedy import _mended


@pytest.mark.parametrize(
    ("heavy", "swap_weight", "near"),
    [(False, 0, [0.82, 0.88]), (True, 0, [0.88]), (True, 1, [0.82, 0.88])],
)
def test_a_heavy_circuit_must_miss_by_less_to_get_a_long_refit(monkeypatch, heavy, swap_weight, near):
    monkeypatch.setattr("w2c.decompile.circuit.scoring.HEAVY", 0 if heavy else np.inf)
    circuit, batch, _ = translated(network(gpt2()))
    search = Search(Observations([batch], [batch]), np.random.default_rng(0), swap_weight=swap_weight)

    def is_near(match):
        monkeypatch.setattr(Search, "match", lambda *_: match)
        return search.is_near_miss(circuit, floor=0.9, least=0.8)

    assert list(filter(is_near, [0.78, 0.82, 0.88, 0.92])) == near


@pytest.mark.parametrize(("heavy", "match", "refits"), [(False, 0.88, [5, 10]), (True, 0.88, [10]), (True, 0.5, [5])])
def test_a_heavy_circuit_that_is_near_already_skips_the_short_refit(monkeypatch, heavy, match, refits):
    monkeypatch.setattr("w2c.decompile.circuit.scoring.HEAVY", 0 if heavy else np.inf)
    circuit, batch, _ = translated(network(gpt2()))
    made = []
    monkeypatch.setattr(Search, "match", lambda *_: match)
    monkeypatch.setattr(Search, "refit", lambda _, same, steps: made.append(steps) or same)
    _mended(circuit, Search(Observations([batch], [batch]), np.random.default_rng(0)), before=1, floor=0.9, steps=5)
    assert made == refits
