"""The circuits that a search passed through, and their Pareto front of statements against match."""

from collections.abc import Sequence
from dataclasses import dataclass

from w2c.fit.pareto import pareto_front

# These are the stages' names. An attempt goes through the first three translations, or starts from the last.
TRANSLATION = ("linear LayerNorm", "gains", "fine-tuning", "variable scales")
PRUNING = ("components", "paths", "products")
NAMING = "naming"


@dataclass(frozen=True)
class SearchPoint:
    """A circuit that the search passed through: its number of statements, and its match on validation batches."""

    stage: str
    lines: int
    match: float
    swap_agreement: float | None = None  # Agreement under activation patching, measured in the stage `naming` only.


def translation_matches(points: Sequence[SearchPoint]) -> dict[str, float]:
    """Return the last match in each stage of the translation."""
    return {point.stage: point.match for point in points if point.stage in TRANSLATION}


def front(points: Sequence[SearchPoint]) -> list[SearchPoint]:
    """Return the points whose match is higher than that of every shorter one, shortest first."""
    return pareto_front(points, lambda point: point.lines, lambda point: -point.match)
