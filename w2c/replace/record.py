"""The directory of a `replace-eval` run: its typed figures and documents, and the verdict that follows from them.

The names of its files, which are those of `synth-heads`, are in `w2c.lm.record`.
"""

import math
from dataclasses import replace
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import BeforeValidator, Field, NonNegativeInt, model_validator

from w2c.lm.margins import Margin
from w2c.lm.record import HeadName, ModelEntry, TextEntry, TokenIds, UsedDocuments
from w2c.lm.wording import counted, first_reasons, ignoring_note
from w2c.runs.record import Conclusion, Record, Stored
from w2c.runs.store import Run
from w2c.tasks.questions import Question

Baseline = Literal["text_blind", "uniform", "first_token", "removed"]
BASELINES: tuple[Baseline, ...] = get_args(Baseline)
# A figure that may overflow, and is then stored as null.
Unbounded = Annotated[float, BeforeValidator(lambda value: math.inf if value is None else value)]

SMALL_LOSS = 0.05  # Added perplexity that the verdict calls small.
LEAST_KL_MARGIN = 1e-5  # Nats a token. Less is within the rounding of single precision.
_OBJECTIVE_FRACTION = 0.25  # Where the paper reports added perplexity.
_STAND_INS = {
    "text_blind": "the text-blind mean",
    "uniform": "uniform attention",
    "first_token": "the first token",
    "removed": "removing them",
}
_ADVICE = "Try smaller fractions, order=damage, or programs fitted on this kind of text."
_SHARE = ", as a share"


class ScoredText(Stored):
    """A document: the model reads `ids`, and its outputs at `positions` are scored against `targets`."""

    ids: TokenIds
    positions: tuple[NonNegativeInt, ...]
    targets: TokenIds

    @model_validator(mode="after")
    def _has_a_target_for_each_position(self) -> Self:
        if len(self.positions) != len(self.targets) or max(self.positions) >= len(self.ids):
            raise ValueError("its positions do not fit its ids and targets")
        return self


class ReplaceDocuments(UsedDocuments):
    """documents.json. `scored` has the ids of `calibration`. Format 1 has no `calibration` and no `questions`."""

    scored: list[TokenIds] = Field(min_length=1)
    test: list[ScoredText] = Field(min_length=1)
    calibration: list[ScoredText] = Field(default_factory=list)
    questions: dict[str, list[Question]] = Field(default_factory=dict)


class LossFigures(Stored):
    """How well the model predicts a set of documents with some heads replaced. Loss and KL are in nats a token."""

    loss: Unbounded
    perplexity: Unbounded
    added_perplexity: Unbounded  # As a share of the original's.
    added_perplexity_stderr: float | None
    kl: Unbounded


class BaselineFigures(LossFigures):
    """A baseline in the place of the programs, or the programs themselves on the baselines' documents."""

    kl_margin: Margin | None = None  # A baseline's KL less the programs'. Not in format 1.

    @property
    def is_beaten(self) -> bool:
        """Whether the programs keep the model closer to the original than this does, beyond sampling error."""
        return self.kl_margin is not None and self.kl_margin.is_clear(LEAST_KL_MARGIN)


class CurvePoint(LossFigures):
    """The first `heads` of the order replaced by their programs."""

    fraction: float
    heads: NonNegativeInt
    mean_iou: float | None
    baselines: dict[Baseline | Literal["programs"], BaselineFigures]

    @property
    def rivals(self) -> dict[str, BaselineFigures]:
        """The baselines alone."""
        return {name: figures for name, figures in self.baselines.items() if name != "programs"}


class QuestionScores(Stored):
    """The share of `n` questions answered rightly with `heads` heads replaced."""

    fraction: float
    heads: NonNegativeInt
    n: int
    acc: float
    acc_stderr: float | None
    acc_norm: float
    acc_norm_stderr: float | None


class HeadDamage(Stored):
    """One program on the calibration documents: its IoU, and what it costs when it alone is swapped in."""

    iou: float
    added_loss: Unbounded
    kl: Unbounded
    ignores_tokens: bool | None = None  # Whether its matrix depends on the length of the text alone. Not in format 1.


class DocumentTotals(Stored):
    """How many documents had each role, and how many tokens of the test documents were scored."""

    test: int
    scored_tokens: int
    baselines: int
    calibration: int


class RankCorrelations(Stored):
    """Spearman's, of IoU with damage. None where there are too few values, or all are equal."""

    head_by_head_kl: float | None
    head_by_head_loss: float | None
    along_curve: float | None


class SwapFigures(Stored):
    """All that comes from running the model with programs and baselines in the place of heads."""

    documents: DocumentTotals
    order: list[HeadName]
    curve: list[CurvePoint] = Field(min_length=1)  # The first point is the original model.
    rank_correlation: RankCorrelations
    questions: dict[str, Annotated[list[QuestionScores], Field(min_length=1)]]
    heads: dict[HeadName, HeadDamage]


class ReplaceRecord(SwapFigures, Record):
    """metrics.json. `heads` and `order` have those with a working program, and `rejected` the reason for the others."""

    model: ModelEntry
    text: TextEntry
    ordered_by: str
    rejected: dict[HeadName, str]

    @model_validator(mode="after")
    def _has_parts_that_agree(self) -> Self:
        self.model.check_has(self.heads)
        if sorted(self.order) != sorted(self.heads):
            raise ValueError("order does not list each of the heads once")
        if any(point.baselines.keys() != {"programs", *self.curve[0].baselines} for point in self.curve):
            raise ValueError("the points of the curve do not have the same baselines")
        return self

    def conclusion(self) -> Conclusion:
        original, *points = self.curve
        if not points:
            verdict, explanation = "nothing replaced", f"The model's own perplexity is {original.perplexity:.2f}."
        else:
            verdict, explanation = self._released_verdict() if self.format_version == 1 else self._verdict()
        headline: dict[str, Any] = {"perplexity": original.perplexity}
        headline |= {f"added perplexity at {point.fraction:.0%}{_SHARE}": point.added_perplexity for point in points}
        for name, scores in self.questions.items():
            headline |= {f"{name} acc at {point.fraction:.0%}": point.acc for point in scores}
        nearest = min(points, key=lambda point: abs(point.fraction - _OBJECTIVE_FRACTION), default=None)
        objective = math.nan if nearest is None else nearest.added_perplexity
        return Conclusion(verdict, f"{explanation} {first_reasons(self.rejected)}".strip(), objective, headline)

    def contradictions(self, run: Run) -> dict[str, tuple[Any, Any]]:
        """Some runs of format 1 label added perplexity without saying that it is a share."""
        if self.format_version == 1 and isinstance(stored := run.metrics.get("headline"), dict):
            labels = [key + _SHARE * (key.startswith("added perplexity") and key.endswith("%")) for key in stored]
            run = replace(run, metrics={**run.metrics, "headline": dict(zip(labels, stored.values(), strict=True))})
        return super().contradictions(run)

    def _verdict(self) -> tuple[str, str]:
        """`replaceable` needs a point that costs little, where the programs read the text and beat every baseline."""
        cheap = [point for point in self.curve[1:] if point.added_perplexity <= SMALL_LOSS]
        winning = [
            point
            for point in cheap
            if all(rival.is_beaten for rival in point.rivals.values()) and self._ignoring(point) < point.heads
        ]
        point = (winning or cheap or self.curve[1:2])[-1]
        explanation = (
            f"Replacing {point.heads} of the model's {self.model.layers * self.model.heads_per_layer} heads changes "
            f"perplexity by {point.added_perplexity:+.1%}.{self._against_baselines(point)}"
            f"{ignoring_note(self._ignoring(point), point.heads)}"
        )
        if not cheap:
            return "costly", f"{explanation} {_ADVICE}"
        if not winning:
            return "no better than a baseline", explanation
        if left_out := [name for name in BASELINES if name not in point.rivals]:
            return "cheap", f"{explanation} Baselines that were not measured may do as well: {', '.join(left_out)}."
        return "replaceable", explanation

    def _against_baselines(self, point: CurvePoint) -> str:
        """A sentence on the baseline with the least KL among those that the programs do not beat, or else among all."""
        if not point.rivals:
            return ""
        name, rival = min(point.rivals.items(), key=lambda item: (item[1].is_beaten, item[1].kl))
        own = point.baselines["programs"]
        return (
            f" On the same heads and {counted(self.documents.baselines, 'document')}, the programs give a KL of "
            f"{own.kl:.2g} and {own.added_perplexity:+.1%}, and {_STAND_INS[name]} {rival.kl:.2g} and "
            f"{rival.added_perplexity:+.1%}: {'a' if rival.is_beaten else 'no'} clear lead in KL."
        )

    def _ignoring(self, point: CurvePoint) -> int:
        return sum(bool(self.heads[name].ignores_tokens) for name in self.order[: point.heads])

    def _released_verdict(self) -> tuple[str, str]:
        """The rule of format 1: any point that costs little counts, whatever the baselines cost."""
        cheap = [point for point in self.curve[1:] if point.added_perplexity <= SMALL_LOSS]
        point = cheap[-1] if cheap else self.curve[1]
        cost = f"Replacing {counted(point.heads, 'head')} changes perplexity by {point.added_perplexity:+.1%}."
        return ("replaceable", cost) if cheap else ("costly", f"{cost} {_ADVICE}")


RECORD = ReplaceRecord
