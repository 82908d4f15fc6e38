"""The circuits that a search passed through, and their front of lines against match."""

from collections.abc import Sequence
from dataclasses import dataclass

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
    best: list[SearchPoint] = []
    for point in sorted(points, key=lambda point: (point.lines, -point.match)):
        if not best or point.match > best[-1].match:
            best.append(point)
    return best
