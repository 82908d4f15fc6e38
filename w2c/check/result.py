"""What a verification finds."""

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class Check:
    """One comparison. `passed` is None for a finding that the run made no claim about."""

    name: str
    passed: bool | None
    detail: str


def not_measured(figures: str, reason: str) -> Check:
    """The note that says which of a run's figures were taken on trust, and why."""
    return Check(figures, None, f"not measured again: {reason}")


@dataclass(frozen=True)
class Verification:
    """`counterexample` maps labels to values: the smallest input found on which the two differ, and both outputs."""

    checks: tuple[Check, ...]
    counterexample: Mapping[str, object] | None = None

    @property
    def holds(self) -> bool:
        """Whether the run's figures hold: no check failed."""
        return all(check.passed is None or check.passed for check in self.checks)
