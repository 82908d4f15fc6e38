"""Chooses how many documents to measure on, where the user has not said: fewer if the usual ones would take long."""

from dataclasses import dataclass, replace

from w2c.heads.replace.documents import BaselineCount, CalibrationCount, DocumentCounts, TestCount, TokenCount
from w2c.heads.replace.ranking import TOKENS_PER_ROUND, ordering_rounds
from w2c.runs.settings import settings

_PASSES_PER_ROUND = 4  # One pass without replacement, one with it, and two backward.
HEAVY = 1.5e13  # This many floating-point operations take a few minutes on a laptop.
LEAN = DocumentCounts(test=40, baselines=8, calibration=32, damage_tokens=64)


@dataclass(frozen=True)
class Workload:
    """The size of a job: the model's parameters, a document's mean tokens, and how much is to be measured."""

    parameters: int
    tokens: float
    heads: int
    points: int
    baselines: int
    counts: DocumentCounts

    @property
    def operations(self) -> float:
        """The approximate number of floating-point operations, at two for each parameter and token."""
        counts = self.counts
        curve = counts.test * (self.points + 1) + counts.baselines * self.baselines * self.points
        order = min(ordering_rounds(self.heads) * TOKENS_PER_ROUND, counts.calibration * self.tokens)
        damage = self.heads * max(counts.damage_tokens, self.tokens)
        return 2 * self.parameters * (curve * self.tokens + _PASSES_PER_ROUND * order + damage)


@settings
class SuitedCounts:
    """Counts as in `DocumentCounts`. One that is None takes the default, or that of `LEAN` for a heavy job."""

    test: TestCount | None = None
    baselines: BaselineCount | None = None
    calibration: CalibrationCount | None = None
    damage_tokens: TokenCount | None = None

    def filled_from(self, defaults: DocumentCounts) -> DocumentCounts:
        """Return the counts that are given, and `defaults` for the others."""
        return replace(defaults, **{name: count for name, count in vars(self).items() if count is not None})  # type: ignore[call-overload]

    def suited_to(self, workload: Workload) -> DocumentCounts:
        """Return the counts for a job that would have this `workload` with the default ones."""
        return self.filled_from(LEAN if workload.operations > HEAVY else DocumentCounts())


def lean_note(taken: DocumentCounts, possible: DocumentCounts) -> str | None:
    """Return a note on which counts are lower than was `possible`, if any, and how to get those."""
    keys = [f"documents.{name}={count}" for name, count in vars(possible).items() if count > getattr(taken, name)]
    advice = f"For smaller errors, add {' '.join(keys)}."
    return f"This is a heavy job, so it measures on fewer documents. {advice}" if keys else None
