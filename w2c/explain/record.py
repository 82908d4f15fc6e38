"""The run directory of `explain`: its files, its figures, and the verdict that follows from them."""

from typing import Literal

from scipy import stats

from w2c.explain.trials import RankedHead, Trial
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

MIN_RESPONSE = 0.8
MIN_SWAPS = 0.65
# Groups take 70% of a layer's heads, so idle heads beside the right ones can correlate up to 0.7. They carry nothing.
MIN_CARRIED = 0.2
_MIN_ACCURACY = 0.6
_FALSE_ALARM = 0.01  # The chance that a model which guesses passes a sign test.
_SHAKY_ACCURACY = 0.8
_MARGIN = 2.0  # In standard errors.
_LEAST_GAIN = 0.03  # Programs of one kind, but of other sizes, differ by about this much on swaps.
_RIGHT_SIZE = 0.5  # Of the correlation squared, which is R² with the scores at their best scale.

HeldOut = Literal["words", "templates", "prompts"]
_HELD_OUT = {
    "words": "whose deciding words no fitting prompt has in a slot",
    "templates": "from other templates",
    "prompts": "which may share words and templates with the rest",
}


class Behaviour(Stored):
    """How the model itself does, on prompts for fitting."""

    prompts: int
    accuracy: float  # The share with a logit difference above 0.
    lowered: float  # The share on which the counterfactual lowers it.
    logit_difference: float
    counterfactual_logit_difference: float
    worst: str  # The place of the prompt with the lowest.

    @property
    def shown(self) -> bool:
        return self.beats_chance(self.accuracy) and self.beats_chance(self.lowered)

    def beats_chance(self, share: float) -> bool:
        by_chance = stats.binom.sf(round(share * self.prompts) - 1, self.prompts, 0.5)
        return bool(share >= _MIN_ACCURACY and by_chance < _FALSE_ALARM)


class Fit(Stored):
    """How the program's changes of the centred logits agree with the model's. The error is over prompts."""

    correlation: float
    standard_error: float
    r2: float


class ProgramFigures(Stored):
    """`lines`, `rules` and `composed` are None for a user's program that does not have w2c's form."""

    file: str
    heads: list[str]
    lines: int | None
    rules: int | None
    composed: bool | None  # Whether any head reads another.
    has_table: bool
    responds: bool  # Whether any variation changes its scores for the candidates.
    response: Fit
    swaps: Fit
    top1: float


class Pathways(Stored):
    """What the program's heads do in the model, when all are swapped for the counterfactual's."""

    carried: float | None  # Their share of the change in logit difference.
    through_mlps: float | None  # The share of that which is lost when every MLP keeps its output.


class PromptFigures(Stored):
    name: str
    usable: int
    left_out: int
    fit: int
    choose: int
    test: int
    trials: int
    held_out: HeldOut


class ExplainRecord(Record):
    """`program` is None if the model does not show the behaviour, or no operator fits its logits."""

    model: ModelEntry
    prompts: PromptFigures
    notes: list[str]
    behaviour: Behaviour
    attribution: list[RankedHead]
    given: bool  # Whether the program is the user's own.
    program: ProgramFigures | None
    pathways: Pathways | None
    baseline: ProgramFigures | None  # The best program in which no line reads another.
    gain_standard_error: float | None  # Of the program's swaps less the baseline's.
    front: list[ProgramFigures]

    def conclusion(self) -> Conclusion:
        program = self.program
        headline = {
            "response": program and program.response.correlation,
            "swaps": program and program.swaps.correlation,
            "swaps without composition": self.uncomposed_swaps,
            "top-1 agreement": program and program.top1,
            "logit difference carried": self.pathways and self.pathways.carried,
            "model accuracy": self.behaviour.accuracy,
            "heads": program and len(program.heads),
            "rules": program and program.rules,
        }
        objective = program.swaps.correlation if program else 0.0
        return Conclusion(self.verdict, " ".join(filter(None, self._sentences())), objective, headline, self.notes)

    @property
    def verdict(self) -> str:
        if not (self.behaviour.shown and self.program and self.program.response.correlation >= MIN_RESPONSE):
            return "failed"
        return (
            "explained"
            if self.program.swaps.correlation >= MIN_SWAPS and self._carried >= MIN_CARRIED
            else "outputs only"
        )

    @property
    def uncomposed_swaps(self) -> float | None:
        """The highest swaps among the run's programs in which no head reads another."""
        chosen = self.program if self.baseline is not None else None  # It counts only beside a baseline.
        programs = filter(None, [self.baseline, *self.front, chosen])
        return max((one.swaps.correlation for one in programs if one.composed is False), default=None)

    @property
    def _carried(self) -> float:
        return (self.pathways and self.pathways.carried) or 0.0

    def _sentences(self) -> list[str]:
        if not self.behaviour.shown:
            return [self._absence(), "Check the answers and their leading spaces, or try a larger model."]
        shaky = f"The model itself is right on only {self.behaviour.accuracy:.0%} of the prompts."
        opening = shaky * (self.behaviour.accuracy < _SHAKY_ACCURACY)
        if (program := self.program) is None:
            return [opening, "No program was found: no operator leads from what the heads fetch to the model's logits."]
        fits = [f"{fit.correlation:.2f} ± {fit.standard_error:.2f}" for fit in (program.response, program.swaps)]
        measured = (
            f"On {self.prompts.test} test prompts {_HELD_OUT[self.prompts.held_out]}, "
            f"{'your' if self.given else 'the'} program's changes correlate {fits[0]} with the model's when the "
            f"prompt is varied, and {fits[1]} when heads are swapped."
        )
        remarks = (self._shortfall, self._scale, self._near_copies, self._against_baseline, self._mlps)
        return [opening, measured, *(remark(program) for remark in remarks)]

    def _absence(self) -> str:
        found, start = self.behaviour, f"{self.model.name} does not show this behaviour:"
        if found.beats_chance(found.accuracy):
            return (
                f"{start} it prefers the answer whatever the prompt says. The counterfactual lowers the logit "
                f"difference on only {found.lowered:.0%} of {found.prompts} prompts."
            )
        return (
            f"{start} it prefers the answer to its rivals on {found.accuracy:.0%} of {found.prompts} prompts, "
            f"where guessing gives 50%. It does worst on {found.worst}."
        )

    def _shortfall(self, program: ProgramFigures) -> str:
        if not program.responds:
            return (
                "No variation changes its scores for the candidates: it ignores its input, or does not spell them as "
                "the model does, with their leading spaces."
            )
        if self.verdict == "failed":
            return f"It does not give the model's outputs: that needs a response of {MIN_RESPONSE}."
        if self._carried < MIN_CARRIED:
            share = max(self._carried, 0)
            return f"It gives the model's outputs, but its heads carry only {share:.0%} of the logit difference."
        if self.verdict == "outputs only":
            return f"It gives the model's outputs, but not by the model's mechanism: that needs {MIN_SWAPS} on swaps."
        bars = ((program.response, MIN_RESPONSE), (program.swaps, MIN_SWAPS))
        close = any(fit.correlation - _MARGIN * fit.standard_error < bar for fit, bar in bars)
        return "It clears the bar by less than sampling error, so try more prompts." * close

    def _scale(self, program: ProgramFigures) -> str:
        wrong = self.verdict == "explained" and program.swaps.r2 < _RIGHT_SIZE * program.swaps.correlation**2
        return f"Its changes are of the wrong size, though: R² on swaps is {program.swaps.r2:.2f}." * wrong

    def _near_copies(self, program: ProgramFigures) -> str:
        if self.given or not program.has_table or self.prompts.held_out != "prompts":
            return ""
        return (
            "Its table may have been read from near copies of the test prompts, which would flatter these figures. "
            "Give three or more unlike templates for a proper test."
        )

    def _against_baseline(self, program: ProgramFigures) -> str:
        if program.composed is False:
            return "No head in it reads another."
        if (other := self.uncomposed_swaps) is None or self.gain_standard_error is None:
            return ""
        gain = program.swaps.correlation - other
        beats = gain > max(_MARGIN * self.gain_standard_error, _LEAST_GAIN)
        comparison = "That beats" if beats else "That is below" if gain < 0 else "That is not clearly above"
        return f"{comparison} the {other:.2f} on swaps of the best program in which no head reads another."

    def _mlps(self, program: ProgramFigures) -> str:
        if self.pathways is None or (share := self.pathways.through_mlps) is None or share <= 0.5:
            return ""
        form = "a table" if program.has_table else "its output operators"
        return f"Most of the effect ({min(share, 1):.0%}) goes through MLPs, which the program has only as {form}."


class HeldOutTrials(Stored):
    """`trials.json`: what `verify` needs to measure again."""

    behaviour: list[PromptPair]
    test: list[PromptPair]
    trials: list[Trial]
    used: list[Ids]  # The fitting and choosing prompts, and their variations.


class TracedVariable(Stored):
    heads: list[str]
    where: list[list[float]]
    token: list[str | None]


class Example(Stored):
    """`example.json`: the program's variables on one test prompt."""

    tokens: list[str]
    variables: dict[str, TracedVariable]
    scores: dict[str, float]


RECORD = ExplainRecord
