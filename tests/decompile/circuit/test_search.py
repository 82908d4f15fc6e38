import itertools
from types import SimpleNamespace

import numpy as np
import pytest

from tests.decompile.circuit.test_translate import translated
from tests.decompile.planted import gpt2
from tests.decompile.toys import network
from w2c.decompile.circuit.deadline import Deadline
from w2c.decompile.circuit.evidence import Observations
from w2c.decompile.circuit.search import Search
from w2c.decompile.history import TRANSLATION, SearchPoint
from w2c.decompile.options import SearchOptions
from w2c.decompile.prune.greedy import _recovered
from w2c.decompile.prune.staged import Attempt, Goal
from w2c.decompile.prune.state import SearchState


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
    _recovered(circuit, Search(Observations([batch], [batch]), np.random.default_rng(0)), before=1, floor=0.9, steps=5)
    assert made == refits


@pytest.mark.parametrize(("heavy", "start", "steps"), [(False, 0.91, 800), (True, 0.91, 200), (True, 0.88, 800)])
def test_fine_tuning_that_stalls_above_the_floor_ends_for_a_heavy_circuit(monkeypatch, heavy, start, steps):
    monkeypatch.setattr("w2c.decompile.circuit.scoring.HEAVY", 0 if heavy else np.inf)
    circuit, batch, _ = translated(network(gpt2()))
    evidence, matches = Observations([batch], [batch]), itertools.count(start + 0.002, 0.002)
    monkeypatch.setattr(Search, "match", lambda *_: next(matches))
    monkeypatch.setattr(Search, "refit", lambda _, same, steps: same)
    subject = SimpleNamespace(sample=evidence, everything=evidence, floor=lambda match: match)
    attempt = Attempt(subject, Goal(0.9), None, SearchOptions(0.9, None, 800, 10, 0), Deadline())
    *_, last = attempt._recover(SearchState(TRANSLATION[1], circuit, history=(SearchPoint(TRANSLATION[1], 9, start),)))
    assert last.finetune_steps == steps
