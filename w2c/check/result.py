"""The results of `verify`: a `Check` for each comparison, and a `Verification` for the run."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from w2c.check.proof import Proof
from w2c.runs.record import Record

NOT_CHECKED = "not checked"


@dataclass(frozen=True)
class Check:
    """One comparison. `passed` is None for a note: a finding about which the run made no claim, or an omission."""

    name: str
    passed: bool | None
    detail: str


def not_measured(metrics: str, reason: str) -> Check:
    """Return the note that says which of a run's claims were taken on trust, and why."""
    return Check(metrics, None, f"{NOT_CHECKED}: {reason}")


def proof_check(stored: Proof | None, again: Proof) -> Check:
    """Compare a run's proof with the one that was just made. It is only a note if the run has none."""
    detail = f"{again.status}. {again.covers}"
    if stored is None or stored.status == again.status:
        return Check("the proof", None if stored is None else True, detail)
    return Check("the proof", False, f"the run has {stored.status}, but it is {detail}")


@dataclass(frozen=True)
class Verification:
    """The checks of one run.

    Attributes:
        checks: Every comparison and note.
        counterexample: The smallest input found on which program and network differ, and both outputs, by label.
        completed: The run's record with what its format never stored, as far as that could be measured now.
        equivalence: If the program was compared with another run's, and not with its network, the outcome.
    """

    checks: tuple[Check, ...]
    counterexample: Mapping[str, object] | None = None
    completed: Record | None = field(default=None, repr=False)
    equivalence: Proof | None = None

    @property
    def holds(self) -> bool:
        """Whether the run's metrics hold, which is when no check failed."""
        return all(check.passed is None or check.passed for check in self.checks)
