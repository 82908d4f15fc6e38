from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pytest

from w2c.fit.least_squares import Damping, levenberg_marquardt

SCHEDULE = Damping(1e-2, lambda damping: damping * 4, lambda damping: damping / 4, limit=1e6)


class Point(NamedTuple):
    loss: float
    values: np.ndarray | None = None


@pytest.mark.parametrize("seed", range(10))
def test_the_constants_of_a_decay_are_recovered_and_the_loss_never_rises(seed):
    truth, x, seen = np.random.default_rng(seed).uniform(0.5, 3, 2), np.linspace(0, 2, 30), []

    def residual(values):
        return values[0] * np.exp(-values[1] * x) - truth[0] * np.exp(-truth[1] * x)

    def at(values):
        return Point(residual(values) @ residual(values), values)

    def linearise(point):
        seen.append(point.loss)
        jacobian = np.exp(-point.values[1] * x)[:, None] * np.column_stack([np.ones(30), -point.values[0] * x])
        curvature, gradient = jacobian.T @ jacobian, jacobian.T @ residual(point.values)
        return lambda damping: at(point.values - np.linalg.solve(curvature + damping * np.eye(2), gradient))

    found = levenberg_marquardt(at(np.array([0.1, 6.0])), linearise, SCHEDULE, 100, lambda losses: losses[-1] < 1e-22)
    assert found.values == pytest.approx(truth)
    assert all(after < before for before, after in pairwise(seen))


def test_the_damping_follows_the_schedule_until_the_tries_run_out():
    tried, outcomes = [], iter([None, "singular", Point(0.5), Point(0.5), Point(np.nan), Point(2.0)])

    def step(damping):
        tried.append(damping)
        if (outcome := next(outcomes)) == "singular":
            raise np.linalg.LinAlgError
        return outcome

    found = levenberg_marquardt(Point(1.0), lambda _: step, SCHEDULE._replace(first=1, tries=3), 9, lambda _: False)
    assert (found.loss, tried) == (0.5, [1, 4, 40, 10, 40, 160])


@pytest.mark.parametrize(("steps", "enough", "loss"), [(0, 0, 8), (2, 0, 2), (9, 1, 1)])
def test_fitting_stops_after_its_steps_or_at_convergence(steps, enough, loss):
    def halve(point):
        return lambda _: Point(point.loss / 2)

    assert levenberg_marquardt(Point(8), halve, SCHEDULE, steps, lambda losses: losses[-1] <= enough).loss == loss
