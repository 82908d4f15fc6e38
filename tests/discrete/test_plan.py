import numpy as np
import pytest

import w2c
from w2c.discrete.plan import planned_rungs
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
    plan = planned_rungs(data, LADDER)
    assert (plan[: len(first)], plan[-1]) == (first, last)


def test_feedback_can_be_switched_off_for_every_size():
    assert not any(size.feedback for size in w2c.configure("model", "ladder", feedback=False).sizes)
