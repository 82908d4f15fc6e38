"""The outcome of trying to prove that two things give the same outputs: a program and its network, or two programs."""

from typing import Any, Literal

from w2c.runs.record import Stored

Status = Literal["proved", "refuted", "undecided"]

# Why a comparison of predictions that found no difference is no proof.
TOO_MANY = "there are too many to try them all"
UNKNOWN_SCORING = "the sequences do not show which positions of a new input are scored"


class Proof(Stored):
    """A proof, a refutation, or neither.

    Attributes:
        status: `proved` only if every input that `covers` names was accounted for, and `refuted` only if an input was
            replayed on both sides.
        covers: One sentence on the inputs for which it holds, on where it fails, or on why it is open.
        method: How it was decided, such as "joint states", "z3" or "enumeration".
        counterexample: For a refutation, the input and both outputs, by label.
    """

    status: Status
    covers: str
    method: str | None = None
    counterexample: dict[str, Any] | None = None
