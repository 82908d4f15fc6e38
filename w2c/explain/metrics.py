"""The metrics of an `explain` run, under the keys that they have in `metrics.json`."""

from typing import Literal

from pydantic import PositiveInt

from w2c.explain.trials import RankedHead
from w2c.models.pretrained.record import ModelEntry
from w2c.runs.record import Stored

HeldOut = Literal["words", "templates", "prompts"]


class Behaviour(Stored):
    """How the model itself does on some training and validation prompts."""

    prompts: PositiveInt
    accuracy: float  # The share with a logit difference above 0.
    lowered: float  # The share on which the counterfactual lowers it.
    logit_difference: float
    counterfactual_logit_difference: float
    worst: str  # Where the prompt with the lowest logit difference stands in its file.


class Fit(Stored):
    """How the program's changes of the centred logits agree with the model's. The error is over prompts."""

    correlation: float
    standard_error: float
    r2: float


class ProgramMetrics(Stored):
    """One program's size and scores. `lines`, `rules` and `composed` are None if it has no head groups to parse."""

    file: str
    heads: list[str]
    lines: int | None  # The number of head groups.
    rules: int | None
    composed: bool | None  # Whether any head reads another.
    has_table: bool
    responds: bool  # Whether any variation changes its scores for the candidates.
    response: Fit  # When the prompt is varied.
    swaps: Fit  # When heads are patched.
    top1: float  # How often it ranks the same candidate first as the model does.


class Pathways(Stored):
    """What the program's heads do in the model, when all are patched with their outputs on the counterfactual."""

    carried: float | None  # The logit difference recovered, as a share of what the counterfactual changes.
    through_mlps: float | None  # The share of that which is lost when every MLP keeps its output.


class PromptMetrics(Stored):
    """The numbers of prompts. `fit`, `choose` and `test` count distinct training, validation and test texts."""

    name: str
    usable: int
    left_out: int
    fit: int
    choose: int
    test: int
    trials: int
    held_out: HeldOut


class Measurements(Stored):
    """What `measure` finds. `program` is None if the model does not show the behaviour, or no operator fits it."""

    behaviour: Behaviour
    program: ProgramMetrics | None
    pathways: Pathways | None
    baseline: ProgramMetrics | None  # The best program in which no head group reads another.
    gain_standard_error: float | None  # The error of the program's patching correlation less the baseline's.
    front: list[ProgramMetrics]  # Programs of other sizes, from the Pareto front.

    @property
    def programs(self) -> list[ProgramMetrics]:
        return [one for one in (self.program, self.baseline, *self.front) if one]

    @property
    def uncomposed_swaps(self) -> float | None:
        """The highest patching correlation among the run's programs in which no head reads another."""
        chosen = self.program if self.baseline is not None else None  # It counts only beside a baseline.
        programs = filter(None, [self.baseline, *self.front, chosen])
        return max((one.swaps.correlation for one in programs if one.composed is False), default=None)


class RunMetrics(Measurements):
    """The measurements, and what they were made on."""

    model: ModelEntry
    prompts: PromptMetrics
    notes: list[str]  # What was left out of the user's prompts, added to them, or doubtful in them.
    attribution: list[RankedHead]
    given: bool  # Whether the program is the user's own.
