"""The measured figures of a `decompile` run, as `metrics.json` holds them."""

from collections.abc import Sequence
from typing import Annotated, Any

from pydantic import Field, NonNegativeInt

from w2c.decompile.history import SearchPoint
from w2c.runs.record import Stored
from w2c.tasks.tokens.base import Alphabet, Decision

MIN_CHANGES = 50  # With fewer predictions changed by swaps, their agreement is undefined.
GOOD_SWAP_AGREEMENT = 0.8  # Below this, a program is said to reproduce the outputs only.

Share = Annotated[float, Field(ge=0, le=1)]


class Agreement(Stored):
    """Shares of whole sequences. One is None where there is no program, or no target."""

    sequences: NonNegativeInt
    match: Share | None
    program_accuracy: Share | None
    model_accuracy: Share | None


class Difference(Stored):
    """An input up to the first position at which model and program differ, and what each predicts there."""

    input: str
    input_ids: list[int]
    position_offset: int
    model: str
    program: str
    task: str | None


class ConstantBaseline(Stored):
    """The best program that ignores its input, picked with hindsight on the test sequences."""

    prediction: str
    match: float
    wins: NonNegativeInt  # Sequences that the emitted program matches and this baseline does not.
    losses: NonNegativeInt
    model_varies: bool  # Whether the model makes more than one prediction anywhere.
    program_varies: bool


class SwapCounts(Stored):
    """What happened when a group of heads, and their aggregates, took their values from other inputs."""

    heads: list[str]
    aggregates: list[str]
    changed: NonNegativeInt  # Predictions that changed in the model or in the program.
    agreed: NonNegativeInt  # Those of them on which the two then agreed.


def pooled_agreement(swaps: Sequence[SwapCounts]) -> float | None:
    """The swap agreement over all groups of heads."""
    changed = sum(counts.changed for counts in swaps)
    return sum(counts.agreed for counts in swaps) / changed if changed >= MIN_CHANGES else None


class ProgramFigures(Stored):
    """`heads` gives, for each aggregate by name, the heads of the network that it came from."""

    lines: int
    opaque_parameters: int
    code_bytes: int
    position_free: bool
    reads_token: bool | None = None  # Since format 2.
    validation_match: float
    heads: dict[str, list[str]]


class ModelEntry(Stored):
    """What the model is called, whether w2c trained it, and how its file was read."""

    name: str
    trained: bool
    assumed: dict[str, Any] = Field(default_factory=dict)  # The `model.` options that neither file nor user gave.
    notes: list[str] = Field(default_factory=list)


class Linearity(Stored):
    """How far each norm is from linear, and the match after each step of the translation."""

    norm_variation: dict[str, float | None]
    match: dict[str, float]
    finetune_steps: int


class Figures(Agreement):
    """Everything that a run measured. The figures of `Agreement` are those on the test sequences."""

    model: ModelEntry
    decision: Decision
    min_match: float
    program: ProgramFigures | None
    failed_stage: str | None
    bands: dict[str, Agreement]
    differences: list[Difference]
    linearity: Linearity
    front: list[SearchPoint]
    history: list[SearchPoint]
    alphabet: Alphabet
    # Since format 2.
    constant: ConstantBaseline | None = None
    min_swap_agreement: float | None = None
    swap_agreement: Share | None = None
    swaps: list[SwapCounts] | None = None
    at_chance: bool | None = None  # Whether the model is right no more often than the commonest target is.
    out_of_time: bool | None = None
