"""The run directory of `explain`: its files, and the types of what they hold."""

from typing import Literal

from pydantic import PositiveInt

from w2c.explain.trials import RankedHead, Trial
from w2c.explain.verdict import conclude
from w2c.models.pretrained.pairs import Ids, PromptPair
from w2c.models.pretrained.record import MODEL_FILES, ModelEntry
from w2c.runs.record import Conclusion, Record, Stored

PROGRAM = "program.py"
BASELINE = "baseline.py"
FRONT = "front"
TRIALS = "trials.json"
EFFECTS = "effects.npz"
EXAMPLE = "example.json"
FILES = (PROGRAM, BASELINE, f"{FRONT}/[0-9]*.py", TRIALS, EFFECTS, EXAMPLE, *MODEL_FILES)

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


class ExplainRecord(Measurements, Record):
    """`metrics.json`: the measurements, and what they were made on."""

    model: ModelEntry
    prompts: PromptMetrics
    notes: list[str]  # What was left out of the user's prompts, added to them, or doubtful in them.
    attribution: list[RankedHead]
    given: bool  # Whether the program is the user's own.

    def conclusion(self) -> Conclusion:
        return conclude(self)


class HeldOutTrials(Stored):
    """`trials.json`: what `verify` needs to measure again."""

    behaviour: list[PromptPair]
    test: list[PromptPair]
    trials: list[Trial]
    used: list[Ids]  # The training and validation prompts, and their variations.

    @property
    def counts(self) -> dict[str, int]:
        """The numbers of test prompts and trials, under their keys in `PromptMetrics`."""
        return {"test": len({trial.prompt for trial in self.trials}), "trials": len(self.trials)}


class TracedVariable(Stored):
    """A head group's attention on one prompt, and the token that it fetches at each position."""

    heads: list[str]
    where: list[list[float]]
    token: list[str | None]


class Example(Stored):
    """`example.json`: the program's variables on one test prompt."""

    tokens: list[str]
    variables: dict[str, TracedVariable]
    scores: dict[str, float]


RECORD = ExplainRecord
