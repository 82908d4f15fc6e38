from hypothesis import given
from hypothesis import strategies as st

from w2c.check.shrinking import shrink, simpler_numbers


@given(st.lists(st.integers(0, 99), max_size=30), st.lists(st.integers(0, 99), max_size=30))
def test_a_drop_of_twenty_shrinks_to_the_smallest_one(before, after):
    def fails(steps):
        return any(value >= 20 and 0 in steps[index:] for index, value in enumerate(steps))

    assert shrink([*before, 87, 0, *after], fails, lambda value: simpler_numbers(value, 0, 99)) == [20, 0]


def test_reals_lose_their_digits_and_stay_in_range():
    assert shrink([0.3, -0.73219], lambda steps: min(steps) < -0.5, lambda x: simpler_numbers(x, -0.9, 0.9)) == [-0.7]


def test_the_trials_are_bounded():
    trials = []
    assert len(shrink(range(100), lambda steps: trials.append(steps), max_trials=7)) == 100
    assert len(trials) == 7
