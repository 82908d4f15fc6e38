import numpy as np

from w2c.heads.replace.ranking import GateGradients, rank_heads

NONE = np.zeros(4)


def batch(*, of_kl=NONE, of_text=NONE, variance=NONE, replaced=(True, True, False, False)):
    return GateGradients(100, *map(np.array, (replaced, of_kl, of_text, variance)))


def test_without_slopes_the_order_is_that_of_the_damage_alone():
    assert rank_heads(np.array([3.0, 1, 2, 0]), 10, []) == [3, 1, 2, 0]


def test_a_head_that_the_short_text_never_used_is_found_out_by_its_variance():
    alone = np.array([0.0, 1, 2, 3]) / 100
    slopes = batch(variance=np.array([9.0, 1, 2, 3]), replaced=[False] * 4)
    assert rank_heads(alone, 10, [slopes]) == [1, 2, 3, 0]


def test_a_gain_on_the_text_counts_only_beyond_its_noise():
    alone = np.array([1.0, 1.1, 1.2, 1.3]) / 1000
    gains = {"of_text": np.array([0, 0, 0, -0.01]), "replaced": [False] * 4}
    assert rank_heads(alone, 10, [batch(**gains, variance=alone / 1000)])[0] == 3
    assert rank_heads(alone, 10, [batch(**gains, variance=alone)]) == [0, 1, 2, 3]


def test_a_program_that_is_all_but_exact_does_not_hide_the_gains_of_the_others():
    alone = np.array([1e-9, 1.1, 1.2, 1.3]) / 1000
    slopes = batch(of_text=np.array([0, 0, 0, -0.01]), variance=alone / 1000, replaced=[False] * 4)
    assert rank_heads(alone, 10, [slopes]) == [3, 0, 1, 2]


def test_a_head_that_undoes_the_replaced_ones_moves_up_but_not_to_the_front():
    alone = np.array([1.0, 2, 3, 4])
    assert rank_heads(alone, 10, [batch(of_kl=np.array([2, 4, 0, -3]))]) == [0, 1, 3, 2]
