"""Polishing mends a state head that is nearly right, starting from its own table."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

import w2c
from w2c.discrete.network.machine import visited_states
from w2c.discrete.refit.state_edits import FittedTable, merged, repointed
from w2c.discrete.refit.state_seeds import state_networks
from w2c.discrete.refit.state_splits import split
from w2c.discrete.sizes import Size
from w2c.discrete.train.traces import Traces

# Symbol 0 counts to three, 1 waits, and 2 asks whether the count is full.
COUNTER = np.array([[1, 0, 0], [2, 1, 1], [0, 2, 2]])
ANSWERS = np.array([[0, 0, 0], [0, 0, 0], [0, 0, 1]])


def traces(shape=(200, 12), noise=0.0, **training):
    rng = np.random.default_rng(0)
    symbols = rng.integers(0, 3, shape)
    answers = ANSWERS[visited_states(COUNTER, symbols), symbols] ^ (rng.random(shape) < noise)
    model = w2c.configure("model", "ladder", **training)
    return Traces(Size(states=8), model, ((0, 1, 2),), np.array([0.0, 1.0]), symbols, answers)


def test_a_wrong_transition_is_pointed_back():
    spoilt = COUNTER.copy()
    spoilt[1, 1] = 0
    assert np.array_equal(repointed(FittedTable(spoilt, traces())).following, COUNTER)


def test_copies_of_a_state_are_merged():
    doubled = np.vstack([COUNTER + 3, COUNTER])
    assert np.array_equal(merged(FittedTable(doubled, traces()), repoint=False).following, COUNTER)


def test_splitting_finds_what_a_head_forgot():
    forgetful = FittedTable(np.zeros((1, 3), dtype=int), traces())
    assert forgetful.wrong > 100
    assert min(split(forgetful, 4, np.random.default_rng(seed)).wrong for seed in range(4)) == 0


def test_wrong_answers_in_one_long_trace_add_no_states():
    (member,) = state_networks([COUNTER], traces((1, 3000), noise=0.02), 0, 0)
    assert (np.array_equal(member.network.columns[0].following, COUNTER), member.wiring) == (True, "annealing")


def test_without_polishing_a_wrong_head_stays_wrong():
    (member,) = state_networks([np.zeros((1, 3), dtype=int)], traces(polish=False), 0, 0)
    assert (len(member.network.columns[0].following), member.error[0] > 0) == (1, True)


@given(st.integers(0, 10**6))
def test_few_and_many_sequences_are_walked_alike(seed):
    rng = np.random.default_rng(seed)
    following, symbols = rng.integers(0, 4, (4, 3)), rng.integers(0, 3, (30, 7))
    assert np.array_equal(visited_states(following, symbols[:2]), visited_states(following, symbols)[:2])
