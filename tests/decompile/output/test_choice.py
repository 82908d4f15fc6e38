from dataclasses import dataclass

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from w2c.decompile.options import SearchOptions
from w2c.decompile.output.choice import choose, follow_front


@dataclass(frozen=True)
class Draft:
    lines: int
    match: float = 1.0
    swap_agreement: float | None = 1.0
    symbolic: bool = True
    opaque_parameters: int = 0
    attends_alike: bool = True


def options(min_swap_agreement=None):
    return SearchOptions(0.9, min_swap_agreement, 0, 10, 0)


@pytest.mark.parametrize(
    ("short", "faithful", "taken"),
    [
        (2, Draft(6), True),
        (2, Draft(7), False),
        (6, Draft(12), True),
        (6, Draft(13), False),
        (2, Draft(3, symbolic=False), False),
    ],
)
def test_the_mechanism_is_worth_twice_the_lines_or_four_more_and_no_worse_verdict(short, faithful, taken):
    drafts = [Draft(short, swap_agreement=0.3), faithful]
    assert (choose(drafts, 0.92, options()) is faithful) == taken
    assert choose(drafts, 0.92, options(0.8)) is faithful
    assert choose(drafts, 0.92, options(0)) is drafts[0]


def test_a_program_that_attends_otherwise_loses_to_a_longer_one_though_its_swaps_agree():
    mean, largest = Draft(2, attends_alike=False), Draft(3)
    assert choose([mean, largest], 0.92, options()) is largest
    assert choose([mean, largest], 0.92, options(0)) is mean


DRAFTS = st.lists(
    st.builds(Draft, st.integers(1, 30), st.floats(0.5, 1), st.sampled_from([None, 0.3, 0.9]), st.booleans()),
    max_size=6,
)


@settings(max_examples=200)
@given(DRAFTS, st.floats(0.5, 0.92), st.floats(0.5, 0.92))
def test_a_lower_floor_never_gives_a_longer_program(others, one, another):
    drafts = [Draft(20, 0.95, symbolic=False), *others]
    usual = choose(drafts, 0.92, options())
    low, high = (follow_front(usual, drafts, 0.92, floor, options()) for floor in sorted([one, another]))
    assert low.lines <= high.lines <= usual.lines


def test_a_higher_floor_passes_over_a_shorter_program_if_it_can():
    usual, shorter, longer = Draft(6, 0.93), Draft(5, 0.99, symbolic=False), Draft(8, 0.99, symbolic=False)
    assert follow_front(usual, [usual, shorter, longer], 0.92, 0.97, options()) is longer
    assert follow_front(usual, [usual, shorter], 0.92, 0.97, options()) is shorter
