"""The pruning back ends of `decompile` and their settings. The algorithms are in `prune/`, and imported on use."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from w2c.runs.settings import settings

if TYPE_CHECKING:
    from w2c.decompile.circuit.graph import Circuit
    from w2c.decompile.circuit.search import Search

Steps = Annotated[int, Field(ge=1, le=100_000)]


class Pruner(ABC):
    """Subclass this for a pruning back end of your own."""

    @abstractmethod
    def prune(self, circuit: "Circuit", search: "Search", floor: float) -> "Iterator[Circuit]":
        """Yield ever smaller circuits, until none is found whose `search.match` reaches `floor`."""


@settings
class Greedy(Pruner):
    """Ablates the edges that matter least, and refits. `conf/backend/greedy.yaml` explains the keys."""

    refit_steps: Steps = 30
    max_rise: Annotated[float, Field(gt=0)] = 0.05
    retries: Annotated[int, Field(ge=0)] = 4

    def prune(self, circuit: "Circuit", search: "Search", floor: float) -> "Iterator[Circuit]":
        from w2c.decompile.prune.greedy import prune_greedily

        return prune_greedily(
            circuit, search, floor, refit_steps=self.refit_steps, retries=self.retries, max_rise=self.max_rise
        )


@settings
class Gates(Pruner):
    """Trains a gate on each edge under a rising penalty. `conf/backend/gates.yaml` explains the keys."""

    round_steps: Steps = 40
    refit_steps: Steps = 30
    penalty: Annotated[float, Field(gt=0)] = 1e-4
    penalty_growth: Annotated[float, Field(gt=1)] = 3.0
    rounds: Annotated[int, Field(ge=1)] = 8

    def prune(self, circuit: "Circuit", search: "Search", floor: float) -> "Iterator[Circuit]":
        from w2c.decompile.prune.gates import prune_with_gates

        return prune_with_gates(circuit, search, floor, **vars(self))
