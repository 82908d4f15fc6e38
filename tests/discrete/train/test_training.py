from dataclasses import replace

import numpy as np
import pytest
import torch

import w2c
from tests.discrete.spaces import CPU, anneal, space_of
from w2c.discrete.network.graph import Stream, upstream
from w2c.discrete.network.modules import Input, OffsetHead, Previous, Register, SubMLP
from w2c.discrete.refit.weights import solve_head
from w2c.discrete.schedules import Geometric
from w2c.discrete.train.anneal import Annealing
from w2c.discrete.train.harden import MOST_SUB_MLPS, harden, without_spares
from w2c.discrete.train.population import Sampler
from w2c.discrete.train.space import first_steps
from w2c.tasks.numeric.data import Sequences

SIZES = {
    "offsets": {"offset_heads": 3, "sub_mlps": 2, "arity": 3, "feedback": True},
    "state": {"sum_heads": 1, "count_heads": 1, "registers": 1, "sub_mlps": 1, "position": True, "feedback": True},
    "content": {"content_heads": 2, "queries": True, "sub_mlps": 1},
    "deep": {"layers": 2, "deep_heads": True, "offset_heads": 2, "sub_mlps": 1},
}


@pytest.mark.parametrize("size", SIZES)
def test_the_hardened_network_computes_the_soft_model_at_its_argmax(size):
    space = space_of("dithering", **SIZES[size])
    annealing = anneal(Annealing(space, Geometric(), 0, CPU))
    batch = annealing.batches.draw(torch.Generator().manual_seed(5))
    soft = batch.sources.T.expand(3, -1, -1)
    for layer in annealing.population.stack:
        soft = layer(soft, annealing.population.zeros, batch, Sampler(None))
    picked = torch.randint(
        space.scored.size, (len(batch.step) // batch.steps,), generator=torch.Generator().manual_seed(5)
    )
    rows = (picked[:, None] // batch.steps * batch.steps + torch.arange(batch.steps)).flatten()
    for seed in range(3):
        last = harden(annealing.population, annealing.batches, seed)[-1]
        hard = Stream(space.stream.inputs, space.stream.outputs)[last].ravel()[rows]
        np.testing.assert_allclose(hard, soft[seed, -1].detach(), rtol=1e-3, atol=1e-3)


def test_hardening_undoes_the_standardising_of_a_deep_network(monkeypatch):
    monkeypatch.setattr("w2c.discrete.train.harden.without_spares", lambda columns, _: columns)
    space = space_of("dithering", layers=3, offset_heads=2, sub_mlps=2)
    annealing = anneal(Annealing(space, Geometric(), 0, CPU))
    batches, rows = annealing.batches, len(space.target)
    monkeypatch.setattr(torch, "randint", lambda *_, **__: torch.arange(rows))  # One batch holds every row.
    batch = batches.draw(torch.Generator())
    soft = batch.sources.T.expand(3, -1, -1)
    for layer in annealing.population.stack:
        soft = layer(soft, annealing.population.zeros, batch, Sampler(None))
    for seed in range(3):
        hard = space.values(harden(annealing.population, batches, seed)[-1:]).ravel()
        np.testing.assert_allclose((hard - hard.mean()) / hard.std(), soft[seed, -1].detach(), atol=1e-2)


def test_spare_sub_mlps_are_dropped_and_the_one_that_matters_stays():
    space, rng, x = space_of("xor", offset_heads=1), np.random.default_rng(0), Input(index=0)
    product = SubMLP((x, OffsetHead((x,), 1)), np.array([[0, 1, 0], [0, 0, 1], [0, 0, 0.0]]), np.array([0, 1.0]))
    spares = [SubMLP((x, OffsetHead((x,), 2 + n % 7)), rng.normal(size=(3, 6)), rng.normal(size=5)) for n in range(30)]
    columns = [*product.sources, *spares[:9], product, *spares[9:]]
    kept = without_spares(columns, space)
    assert product in kept
    assert len(kept) < 6
    assert solve_head(kept, space).settled
    # Each of these explains a part of the output, so only their number is limited.
    lags = [OffsetHead((x,), lag) for lag in range(1, 9)]
    useful = [replace(product, sources=(first, second)) for first in lags[:3] for second in lags[3:]]
    outputs = sum(space.stream[mlp] for mlp in useful)[..., None]
    kept = without_spares(useful, replace(space, stream=Stream(space.stream.inputs, outputs)))
    assert sum(module.kind == "mlp" for module in upstream(kept)) == MOST_SUB_MLPS < len(useful)


@pytest.mark.parametrize(
    ("lengths", "first_known", "least"), [([12] * 5 + [1100] + [12] * 300, 0, 3660), ([10_000], 8300, 1700)]
)
def test_cutting_the_training_split_keeps_its_rows(lengths, first_known, least):
    steps, lengths = np.arange(max(lengths)), np.array(lengths)
    outputs = np.where((steps >= first_known) & (steps < lengths[:, None]), 1.0, np.nan)[..., None]
    cut = first_steps(Sequences(np.zeros(outputs.shape), outputs, lengths, 0 * lengths), 8192)
    assert cut.scored.sum() >= least
    assert cut.outputs.size <= 4 * 8192


def test_stored_annealing_goes_on_as_if_never_stopped():
    space = space_of("xor", offset_heads=2, sub_mlps=1)
    state = anneal(Annealing(space, Geometric(), 0, CPU), until=9).state()
    resumed = Annealing(space, Geometric(), 0, CPU)
    resumed.restore(state)
    straight = anneal(Annealing(space, Geometric(), 0, CPU)).state()
    assert all(np.array_equal(value, straight[name]) for name, value in anneal(resumed).state().items())


def test_the_log_shows_loss_and_entropy_falling():
    curves = anneal(Annealing(space_of("prev3", offset_heads=2, steps=100), Geometric(), 0, CPU)).curves()
    assert curves["entropy"][0].min() > 1.5
    assert curves["entropy"][-1].max() == 0
    assert np.median(curves["hard_loss"][-1]) < 1e-3 < np.median(curves["soft_loss"][0])


@pytest.mark.parametrize(("name", "middle"), [("geometric", 1.0), ("linear", 5.05), ("cosine", 5.05)])
def test_schedules(name, middle):
    assert [w2c.configure("schedule", name).temperature(p) for p in (0, 0.5, 1)] == pytest.approx([10, middle, 0.1])


def test_a_register_is_solved_for_hidden_state():
    remainder = Register((Input(index=0), Previous(index=0)), 2, (1, -10), 0)
    assert remainder in space_of("div5", registers=1, feedback=True).options


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
@pytest.mark.parametrize("size", SIZES)
def test_a_gpu_starts_from_the_same_loss(size):
    space = space_of("dithering", **SIZES[size])
    first = [anneal(Annealing(space, Geometric(), 0, d)).curves()["soft_loss"][0] for d in (CPU, torch.device("cuda"))]
    np.testing.assert_allclose(*first, rtol=1e-2)
