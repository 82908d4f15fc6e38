"""Selectors on distance, aggregates that see more or less than all earlier positions, and what a tensor is close to."""

import numpy as np
import pytest

from w2c.drasp import Program, aggregate, distance, project, select, token
from w2c.drasp.resemblance import nearest_diagonal

IDS = [0, 1, 2, 1]


def fetched(variable, **options):
    return Program([project(variable, op=np.eye(3))], 3, 8, **options).run(IDS, position_offset=6)


def test_a_selector_on_distance_looks_back_at_any_offset():
    two_back = aggregate(select(k=distance, op=lambda k: 50 * (k == 2)), token)
    assert fetched(two_back).argmax(-1).tolist()[2:] == [0, 1]
    as_far_as_the_token = aggregate(select(q=token, k=distance, op=lambda q, k: 50 * (k == q)), token)
    assert fetched(as_far_as_the_token).argmax(-1).tolist() == [0, 0, 0, 2]
    assert not Program([project(two_back, op=np.eye(3))], 3, 8).position_free


def test_both_ways_a_window_and_padding_change_what_is_seen():
    np.testing.assert_allclose(fetched(aggregate(v=token, both_ways=True))[0], [0.25, 0.5, 0.25])
    np.testing.assert_allclose(fetched(aggregate(v=token, window=2))[-1], [0, 0.5, 0.5])
    np.testing.assert_allclose(fetched(aggregate(v=token, both_ways=True), padding=1)[0], [0.5, 0, 0.5])
    np.testing.assert_allclose(fetched(aggregate(v=token), padding=0)[:2], [[1, 0, 0], [0, 1, 0]])


def test_distance_is_only_a_key():
    with pytest.raises(TypeError, match="pair of positions"):
        aggregate(v=distance)


def test_a_noisy_diagonal_is_told_from_noise():
    noise = np.random.default_rng(0).normal(size=(16, 16)) + 40 * np.arange(16)
    assert str(nearest_diagonal(27 * np.eye(16) + noise)) == "about 27 × identity"
    assert str(nearest_diagonal(-30 * np.eye(16, k=-1) + noise)) == "about -30 × identity, shifted by -1"
    assert nearest_diagonal(noise) is None
