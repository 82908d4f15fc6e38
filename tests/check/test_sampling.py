import numpy as np

from w2c.check.sampling import mean_check, rate_check


def test_one_miss_in_many_trials_is_within_sampling_error():
    assert rate_check("match", 1.0, 1000, 4999, 5000).passed


def test_the_same_rate_passes_and_a_lower_one_fails():
    rng = np.random.default_rng(0)
    for stored, same, lower in rng.binomial(1000, [0.9, 0.9, 0.78], (40, 3)):
        assert rate_check("match", stored / 1000, 1000, same, 1000).passed
        assert not rate_check("match", stored / 1000, 1000, lower, 1000).passed


def test_the_same_mean_passes_and_a_shifted_one_fails():
    for stored, fresh in np.random.default_rng(0).normal(size=(40, 2, 200)):
        assert mean_check("loss", stored.mean(), 200, fresh).passed
        assert not mean_check("loss", stored.mean(), 200, fresh + 0.8).passed


def test_undefined_values_never_pass():
    assert not mean_check("loss", 1.0, 10, [1.0, np.nan]).passed
