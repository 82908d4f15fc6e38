import numpy as np
import pytest

import w2c
from w2c.discrete.plan import ArchitecturePlan, planned_architectures
from w2c.expr.words import Vocabulary
from w2c.tasks.numeric.data import Dataset, Sequences

LADDER = w2c.configure("model", "ladder")
NOISE = np.random.default_rng(0).normal(size=(1, 200, 1))
BITS = 1.0 + (NOISE > 0)


@pytest.mark.parametrize(
    ("inputs", "outputs", "more", "first", "last"),
    [
        (BITS, BITS, {}, [0, 1, 2, 3], 18),
        (NOISE, NOISE, {}, [0, 1, 15, 16, 17, 2], 12),
        (NOISE.cumsum(axis=1), NOISE, {}, [15, 0, 1, 16], 12),
        (NOISE[..., :0], NOISE, {}, [1, 16, 17, 3], 12),
        (NOISE, NOISE, {"flow": True}, [15], 15),
        (BITS, BITS, {"words": Vocabulary((("a", "b"),), (("a", "b"),))}, [0, 1, 2, 18], 18),
    ],
)
def test_the_data_decides_which_sizes_are_tried(inputs, outputs, more, first, last):
    data = Dataset(("x",) * inputs.shape[-1], ("y",), Sequences.whole(inputs, outputs), (), (), False, **more)
    plan = planned_architectures(data, LADDER)
    assert (plan[: len(first)], plan[-1]) == (first, last)


def plan_for(inputs, outputs):
    return ArchitecturePlan(Dataset(("x",), ("y",), Sequences.whole(inputs, outputs), (), (), False), LADDER)


def test_linear_sizes_go_last_if_no_line_can_give_the_whole_outputs():
    digits = np.rint(3 * NOISE)
    assert plan_for(digits, 2 * digits).waiting()[:2] == [0, 1]
    assert plan_for(digits, digits % 2).waiting()[-2:] == [0, 1]


@pytest.mark.parametrize(("error", "larger_is_tried"), [(0.5, False), (0.3, True)])
def test_a_larger_size_is_tried_only_if_the_smaller_one_helped(error, larger_is_tried):
    plan = plan_for(NOISE, NOISE)
    plan.errors |= {0: 0.5, 2: error}
    assert (4 in plan.waiting(), 5 in plan.waiting()) == (larger_is_tried, True)


def test_a_sub_mlp_is_tried_with_feedback_even_if_it_did_not_help_without():
    plan = plan_for(NOISE, NOISE)
    plan.errors |= {0: 0.5, 1: 0.1, 2: 0.5}
    assert 3 in plan.waiting()
    plan.errors[3] = 0.1
    assert 8 not in plan.waiting()


def test_feedback_can_be_switched_off_for_every_size():
    assert not any(size.feedback for size in w2c.configure("model", "ladder", feedback=False).sizes)
