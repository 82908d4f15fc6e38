"""Defines the `schedule` config group: how the Gumbel-softmax temperature falls during training.

`Geometric`, from 10 to 0.1, is the annealing schedule of the paper (arXiv 2601.05770). The others are for ablations.
"""

import math
from typing import Annotated, Protocol, runtime_checkable

from pydantic import Field

from w2c.runs.settings import settings

Temperature = Annotated[float, Field(ge=1e-3, le=1e3)]


@runtime_checkable
class Schedule(Protocol):
    """The interface of an annealing schedule."""

    def temperature(self, progress: float) -> float:
        """Return the temperature at `progress`, which runs from 0 to 1 over the annealed part of training."""
        ...


@settings
class _Falling:
    start: Temperature = 10.0
    end: Temperature = 0.1


@settings
class Geometric(_Falling):
    """Falls from `start` to `end` by a constant factor at each step."""

    def temperature(self, progress: float) -> float:
        return float(self.start * (self.end / self.start) ** progress)


@settings
class Linear(_Falling):
    """Falls from `start` to `end` by a constant amount at each step."""

    def temperature(self, progress: float) -> float:
        return self.start + (self.end - self.start) * progress


@settings
class Cosine(_Falling):
    """Falls from `start` to `end` along half a cosine wave."""

    def temperature(self, progress: float) -> float:
        return self.end + (self.start - self.end) * (1 + math.cos(math.pi * progress)) / 2


@settings
class Constant:
    """Stays at `value`."""

    value: Temperature = 1.0

    def temperature(self, progress: float) -> float:
        return self.value
