"""How many documents to measure on, where the user has not said: fewer if the usual ones would take long."""

from dataclasses import asdict, dataclass, replace
from typing import Annotated

from pydantic import Field

from w2c.replace.documents import DocumentCounts
from w2c.runs.settings import settings

HEAVY = 1.5e13  # Floating-point operations: a few minutes on a laptop.
LEAN = DocumentCounts(test=40, baselines=8, calibration=32, damage_tokens=64)


@dataclass(frozen=True)
class Workload:
    """The size of a job: the model's parameters, a document's mean tokens, and how many things are swapped."""

    parameters: int
    tokens: float
    heads: int
    points: int
    baselines: int

    def operations(self, counts: DocumentCounts) -> float:
        """About how many the curve and the damage of each head take, at two for each parameter and token."""
        documents = counts.test * (self.points + 1) + min(counts.baselines, counts.test) * self.baselines * self.points
        return 2 * self.parameters * (documents * self.tokens + self.heads * max(counts.damage_tokens, self.tokens))


@settings
class SuitedCounts:
    """As `DocumentCounts`. A count that is None is the usual one, or the one of `LEAN` for a heavy job."""

    test: Annotated[int, Field(ge=2, le=20_000)] | None = None
    baselines: Annotated[int, Field(ge=1, le=20_000)] | None = None
    calibration: Annotated[int, Field(ge=2, le=5000)] | None = None
    damage_tokens: Annotated[int, Field(ge=1, le=1_000_000)] | None = None

    @property
    def usual(self) -> DocumentCounts:
        """The counts for a light job."""
        return self._filled(DocumentCounts())

    def suited_to(self, workload: Workload) -> DocumentCounts:
        """The counts for this job."""
        return self._filled(LEAN) if workload.operations(DocumentCounts()) > HEAVY else self.usual

    def _filled(self, defaults: DocumentCounts) -> DocumentCounts:
        return replace(defaults, **{name: count for name, count in asdict(self).items() if count is not None})  # type: ignore[call-overload]


def lean_note(taken: DocumentCounts, usual: DocumentCounts) -> str:
    """Tells the user which counts were lowered, and how to get the usual ones."""
    keys = [f"documents.{name}={count}" for name, count in vars(usual).items() if count != getattr(taken, name)]
    return f"This is a heavy job, so it measures on fewer documents. For smaller errors, add {' '.join(keys)}."
