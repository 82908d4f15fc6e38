"""The metrics of a `decompile` run, as `metrics.json` holds them. Only a run from an earlier release lacks any."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeInt, computed_field

from w2c.check.proof import Proof
from w2c.decompile.history import SearchPoint, front
from w2c.runs.record import Stored
from w2c.tasks.tokens.base import Alphabet, Decision

MIN_CHANGES = 50  # If patching changes fewer predictions, their agreement is too noisy, and counts as undefined.
GOOD_SWAP_AGREEMENT = 0.8  # Below this, a program is said to reproduce the outputs only.
# A head may give a key this many times less than the program does. Trained heads are softer than a rounded selector,
# and have mild preferences that change no prediction. Attention on keys that the head ignores still counts for nothing.
ATTENTION_FACTOR = 3
CLOSE_ATTENTION = 0.8  # An aggregate that has this share of its attention in common with its heads is like them.

Share = Annotated[float, Field(ge=0, le=1)]


class Agreement(Stored):
    """Match and accuracy, as shares of whole sequences. Each is None if there is no program, or no target."""

    sequences: NonNegativeInt
    match: Share | None
    program_accuracy: Share | None
    model_accuracy: Share | None


class Difference(Stored):
    """An input on which model and program differ, the first `position` at which they do, and their predictions."""

    input: str
    input_ids: list[int]
    position_offset: int
    position: int | None = None
    model: str
    program: str
    task: str | None


class Counterexample(Difference):
    """An input that was sought out, on which program and model differ or both break the task's rule.

    `wrong` says which of them breaks it, and is None where no rule says. `length` is the task's size of the input.
    """

    length: int
    wrong: Literal["program", "network", "both"] | None

    @property
    def differs(self) -> bool:
        return self.model != self.program


class ConstantBaseline(Stored):
    """The best program that ignores its input, picked with hindsight on the test sequences."""

    prediction: str
    match: float
    wins: NonNegativeInt  # Sequences that the emitted program matches and this baseline does not.
    losses: NonNegativeInt
    model_varies: bool  # Whether the model makes more than one prediction anywhere.
    program_varies: bool


class SwapCounts(Stored):
    """The effect of activation patching on a group of heads in the model, and on their aggregates in the program."""

    heads: list[str]
    aggregates: list[str]
    changed: NonNegativeInt  # Predictions that changed in the model or in the program.
    agreed: NonNegativeInt  # Those of them on which the two then agreed.


def pooled_agreement(swaps: Sequence[SwapCounts]) -> float | None:
    """Return the swap agreement: of the predictions that patching changes, the share on which both then agree."""
    changed = sum(counts.changed for counts in swaps)
    return sum(counts.agreed for counts in swaps) / changed if changed >= MIN_CHANGES else None


def needed_overlap(uniform: float) -> float:
    """Return the overlap that counts as alike: a close one, or one that is halfway from a plain mean's to the whole."""
    return min(CLOSE_ATTENTION, (1 + uniform) / 2)


class AttentionOverlap(Stored):
    """The share of an aggregate's attention that its heads give too, up to a factor, where the logits draw on it."""

    aggregate: str
    heads: list[str]
    overlap: Share
    uniform: Share  # The overlap that a plain mean would have.

    @property
    def needed(self) -> float:
        """The overlap from which the aggregate counts as attending like its heads."""
        return needed_overlap(self.uniform)

    @property
    def alike(self) -> bool:
        return self.overlap >= self.needed


class HeldOutMetrics(Agreement):
    """All that is measured by running the model and the emitted program on the test sequences."""

    bands: dict[str, Agreement]  # By range of lengths.
    differences: list[Difference]
    constant: ConstantBaseline | None = None
    at_chance: bool | None = None  # Whether the model is right no more often than the commonest target is.
    swaps: list[SwapCounts] | None = None
    blends: list[SwapCounts] | None = None  # The same with blended outputs, for the heads that an operator reads.
    attention: list[AttentionOverlap] | None = None
    logit_r2: Share | None = None  # None if the program's or the model's logits are constant.


class ProgramSize(Stored):
    """What can be counted in a program's files: its statements, learnt numbers and code, and the inputs it reads."""

    lines: int
    opaque_parameters: int
    code_bytes: int
    position_free: bool
    reads_token: bool | None = None


class FoundProgram(ProgramSize):
    """A program's size, and what the search knew of it. `heads` gives the network's heads behind each aggregate."""

    validation_match: float
    heads: dict[str, list[str]]
    given: bool = False  # Whether the user gave the program, so that nothing was searched for.


class BestCircuit(Stored):
    """The best circuit of a failed search, with its match on validation batches and the variables that each port reads.

    `file` holds it as D-RASP, unless it is too long for that.
    """

    lines: int
    match: Share
    edges: dict[str, list[str]]
    file: str | None


class ModelProvenance(Stored):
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


class DecompileMetrics(HeldOutMetrics):
    """The metrics on the test sequences, with what was asked for and what the search passed through."""

    model: ModelProvenance
    decision: Decision
    min_match: float
    min_swap_agreement: float | None
    program: FoundProgram | None
    linearity: Linearity
    history: list[SearchPoint]
    alphabet: Alphabet
    out_of_time: bool | None = None
    output_position: int | None = None  # Which of each sequence's outputs is scored, if not all are.
    circuit: BestCircuit | None = None  # Only if no short program reached `min_match`.
    counterexamples: list[Counterexample] | None = None  # Smallest first.
    proof: Proof | None = None  # Whether the program predicts as the model does on every input.

    @computed_field  # type: ignore[prop-decorator]
    @property
    def swap_agreement(self) -> float | None:
        return pooled_agreement(self.swaps or ())

    @computed_field  # type: ignore[prop-decorator]
    @property
    def mechanism(self) -> Literal["kept", "not kept", "untested"]:
        """Whether the program works as the model does. One test that fails is enough for `not kept`."""
        if self.program is None or self.match is None:
            return "untested"
        agreements = [self.swap_agreement, pooled_agreement(self.blends or ())]
        if (
            self.match < max(self.min_match, GOOD_SWAP_AGREEMENT)
            or any(agreement is not None and agreement < GOOD_SWAP_AGREEMENT for agreement in agreements)
            or not all(aggregate.alike for aggregate in self.attention or ())
        ):
            return "not kept"
        return "kept" if self.attention is not None and self.swap_agreement is not None else "untested"

    @computed_field  # type: ignore[prop-decorator]
    @property
    def front(self) -> list[SearchPoint]:
        """The Pareto front of statements against validation match."""
        return front(self.history)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def failed_stage(self) -> str | None:
        """Where the match or the wanted swap agreement was lost, or None if the emitted program has both."""
        if self.program is None or self.match is None:
            return "pruning"
        if self.match < self.min_match:
            return "test" if self.program.given or self.program.validation_match >= self.min_match else "pruning"
        agreement = self.swap_agreement
        return "swaps" if agreement is not None and agreement < (self.min_swap_agreement or 0) else None
