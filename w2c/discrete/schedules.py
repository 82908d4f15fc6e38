"""The `schedule` group: the temperature at which choices are sampled, as training goes on."""

import math
from typing import Annotated, Protocol, runtime_checkable

from pydantic import Field

from w2c.runs.settings import settings

Temperature = Annotated[float, Field(ge=1e-3, le=1e3)]


@runtime_checkable
class Schedule(Protocol):
    def temperature(self, progress: float) -> float:
        """`progress` runs from 0 to 1 over the annealed part of training."""
        ...


@settings
class _Falling:
    start: Temperature = 10.0
    end: Temperature = 0.1


@settings
class Geometric(_Falling):
    def temperature(self, progress: float) -> float:
        return float(self.start * (self.end / self.start) ** progress)


@settings
class Linear(_Falling):
    def temperature(self, progress: float) -> float:
        return self.start + (self.end - self.start) * progress


@settings
class Cosine(_Falling):
    def temperature(self, progress: float) -> float:
        return self.end + (self.start - self.end) * (1 + math.cos(math.pi * progress)) / 2


@settings
class Constant:
    value: Temperature = 1.0

    def temperature(self, progress: float) -> float:
        return self.value
