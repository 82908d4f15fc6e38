"""The Levenberg-Marquardt loop for nonlinear least squares. Callers supply the linear algebra of a damped step."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol, TypeVar

from numpy.linalg import LinAlgError

SINGULAR_GROWTH = 10  # The damping grows by this factor when the damped system cannot be solved.


class HasLoss(Protocol):
    """A point in the space of parameters, with its sum of squared residuals."""

    @property
    def loss(self) -> float: ...


Point = TypeVar("Point", bound=HasLoss)


class Damping(NamedTuple):
    """A damping schedule. Fitting gives up when the damping reaches `limit`, or after `tries` failures in a row."""

    first: float
    after_failure: Callable[[float], float]
    after_success: Callable[[float], float]
    tries: float = math.inf
    limit: float = math.inf


def levenberg_marquardt(
    start: Point,
    linearise: Callable[[Point], Callable[[float], Point | None] | None],
    schedule: Damping,
    steps: int,
    converged: Callable[[Sequence[float]], bool],
) -> Point:
    """Return the point reached from `start` by at most `steps` steps, each of which lowers the loss.

    Args:
        start: The initial point.
        linearise: Takes a point and returns its step function, or None if no step is possible. The step function
            takes a damping and returns the point that the damped Gauss-Newton step reaches, or None to reject it.
        schedule: How the damping changes.
        steps: The most steps to accept.
        converged: Takes the losses so far, beginning with that of `start`, and says whether to stop.
    """
    point, losses, damping = start, [start.loss], schedule.first
    while len(losses) <= steps and not converged(losses) and (step := linearise(point)):
        failures = 0
        while failures < schedule.tries and damping < schedule.limit:
            try:
                if (trial := step(damping)) is not None and trial.loss < point.loss:
                    break
                damping = schedule.after_failure(damping)
            except LinAlgError:
                damping *= SINGULAR_GROWTH
            failures += 1
        else:
            break
        point, damping = trial, schedule.after_success(damping)
        losses.append(point.loss)
    return point
