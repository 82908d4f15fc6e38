"""The circuits that a search passed through, and their front of lines against match."""

from collections.abc import Sequence
from dataclasses import dataclass

from w2c.fit.pareto import pareto_front

# An attempt goes through the first three, or starts from the last.
TRANSLATION = ("linear LayerNorm", "gains", "fine-tuning", "variable scales")
PRUNING = ("components", "paths", "products")
NAMING = "naming"


@dataclass(frozen=True)
class SearchPoint:
    """A circuit that the search passed through, and its match on the check batches."""

    stage: str
    lines: int
    match: float
    swap_agreement: float | None = None  # Measured for programs only, which are the points of the stage `naming`.


def front(points: Sequence[SearchPoint]) -> list[SearchPoint]:
    """The points that no shorter one matches or beats, shortest first."""
    return pareto_front(points, lambda point: point.lines, lambda point: -point.match)
