import numpy as np
import pytest

from tests.decompile.circuit.test_translate import translated
from tests.decompile.planted import gpt2
from tests.decompile.toys import network
from w2c.decompile.circuit.evidence import Observations
from w2c.decompile.circuit.search import Search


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
