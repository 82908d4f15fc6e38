import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from w2c.discrete.train.rates import RateEquations, Samples
from w2c.tasks.numeric.data import Sequences


def samples(times, states):
    return Samples.of(Sequences.whole(times[..., None], states[..., None]))


@given(st.integers(0, 10**6))
def test_the_true_rates_meet_the_equations_on_uneven_steps(seed):
    times = np.random.default_rng(seed).uniform(0.02, 0.1, (2, 60)).cumsum(axis=1)
    equations = RateEquations(samples(times, np.sin(times) + np.c_[[0, 5]]), 0, np.zeros(1))
    missed = equations.observe(np.cos(times).reshape(-1, 1))[:, 0] - equations.target
    assert len(missed) == 118
    assert np.linalg.norm(missed) < 1e-6 * np.linalg.norm(equations.target)


def test_noise_is_told_from_coarse_sampling():
    times = np.arange(2000)[None] * 0.5
    noise = 0.05 * np.random.default_rng(0).normal(size=times.shape)
    assert samples(times, np.sin(times)).noise() == 0
    assert samples(times, np.sin(times) + noise).noise() == pytest.approx(0.05, rel=0.1)
