import math
from operator import itemgetter

import numpy as np
import pytest

from w2c.fit.pareto import pareto_front

SIZE, ERROR = itemgetter(0), itemgetter(1)


@pytest.mark.parametrize("seed", range(20))
def test_the_front_is_exactly_the_undominated_points(seed):
    points = [tuple(row) for row in np.random.default_rng(seed).integers(-5, 9, (25, 2)).tolist()]
    undominated = {p for p in points if not any(q != p and q[0] <= p[0] and q[1] <= p[1] for q in points)}
    assert pareto_front(points, SIZE, ERROR) == sorted(undominated)


def test_a_larger_item_must_gain_the_ratio_and_an_undefined_one_never_joins():
    points = [(0, math.inf), (1, 1.0), (2, 0.95), (3, 0.89), (4, 0.85)]
    assert pareto_front(points, SIZE, ERROR, ratio=0.9) == [(1, 1.0), (3, 0.89)]


def test_the_kept_item_joins_although_it_is_dominated():
    points = [(1, 1.0), (2, 3.0), (2, 2.0), (3, 0.5)]
    assert pareto_front(points, SIZE, ERROR, keep=points[2]) == [(1, 1.0), (2, 2.0), (3, 0.5)]
