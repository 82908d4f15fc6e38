"""What the figures of a `replace-eval` run come to: a verdict, its explanation, and the headline."""

from dataclasses import dataclass
from typing import Any, Protocol

from w2c.check.margins import Margin
from w2c.heads.replace.schema import (
    BASELINES,
    LEAST_MARGIN,
    AnswerFigures,
    BaselineFigures,
    CurvePoint,
    LossFigures,
    SwapFigures,
)
from w2c.heads.wording import counted, ignoring_note

SMALL_LOSS = 0.05  # Added perplexity that the verdict calls small.
SMALL_CHANGE = 0.1  # Of the logit difference, in either direction: a larger one is another model too.
SMALL_DROP = 0.05  # In accuracy.
SHARE = ", as a share"
_STAND_INS = {
    "text_blind": "the text-blind mean",
    "uniform": "uniform attention",
    "first_token": "the first token",
    "removed": "removing them",
}
_ADVICE = "Try smaller fractions, order=damage, or programs fitted on this kind of text."


class Cost(Protocol):
    """What replacing heads is judged by."""

    def size(self, point: LossFigures) -> float:
        """The cost at `point`, to be minimised."""

    def is_small(self, point: LossFigures) -> bool:
        """Whether the model is still much the same at `point`."""

    def distance(self, point: LossFigures) -> float:
        """How far from the original the model is, by the measure on which programs must beat the baselines."""

    def effect(self, point: LossFigures) -> str:
        """The end of the sentence "Replacing 3 heads ..."."""

    def comparison(self, documents: int, own: LossFigures, name: str, other: BaselineFigures) -> str:
        """A sentence that sets the programs, `own`, beside the baseline `name`."""

    def headline(self, points: list[CurvePoint]) -> dict[str, Any]:
        """The original model's figures and those at `points`, by label."""


@dataclass(frozen=True)
class Perplexity:
    """The cost on a text."""

    original: LossFigures

    def size(self, point: LossFigures) -> float:
        return point.added_perplexity

    def is_small(self, point: LossFigures) -> bool:
        return point.added_perplexity <= SMALL_LOSS

    def distance(self, point: LossFigures) -> float:
        return point.kl

    def effect(self, point: LossFigures) -> str:
        return f"changes perplexity by {point.added_perplexity:+.1%}"

    def comparison(self, documents: int, own: LossFigures, name: str, other: BaselineFigures) -> str:
        return (
            f"On the same heads and {counted(documents, 'document')}, the programs give a KL of {own.kl:.2g} and "
            f"{own.added_perplexity:+.1%}, and {name} {other.kl:.2g} and {other.added_perplexity:+.1%}: "
            f"{'a' if other.is_beaten else 'no'} clear lead in KL."
        )

    def headline(self, points: list[CurvePoint]) -> dict[str, Any]:
        added = {f"added perplexity at {point.fraction:.0%}{SHARE}": point.added_perplexity for point in points}
        return {"perplexity": self.original.perplexity, **added}


@dataclass(frozen=True)
class LogitDifference:
    """The cost on prompts."""

    original: AnswerFigures

    def size(self, point: LossFigures) -> float:
        return abs(1 - answers_of(point).kept)

    def is_small(self, point: LossFigures) -> bool:
        drop = round(self.original.accuracy - answers_of(point).accuracy, 9)
        return self.size(point) <= SMALL_CHANGE and drop <= SMALL_DROP

    def distance(self, point: LossFigures) -> float:
        return answers_of(point).change

    def effect(self, point: LossFigures) -> str:
        before, after = self.original, answers_of(point)
        return (
            f"takes the logit difference from {before.logit_difference:.2f} to {after.logit_difference:.2f} "
            f"({after.kept:.0%} of it), and accuracy from {before.accuracy:.0%} to {after.accuracy:.0%}"
        )

    def comparison(self, documents: int, own: LossFigures, name: str, other: BaselineFigures) -> str:
        return (
            f"On the same heads and {counted(documents, 'prompt')}, the programs move a prompt's logit difference by "
            f"{self.distance(own):.2g} on average, and {name} by {self.distance(other):.2g}: "
            f"{'a' if other.is_beaten else 'no'} clear lead."
        )

    def headline(self, points: list[CurvePoint]) -> dict[str, Any]:
        figures = {"logit difference": self.original.logit_difference, "accuracy": self.original.accuracy}
        for point in points:
            figures[f"logit difference kept at {point.fraction:.0%}{SHARE}"] = answers_of(point).kept
            figures[f"accuracy at {point.fraction:.0%}"] = answers_of(point).accuracy
        return figures


def answers_of(point: LossFigures) -> AnswerFigures:
    """The figures of a point of a run on prompts. The record makes sure that all its points have them, or none."""
    assert point.answers is not None
    return point.answers


def cost_of(figures: SwapFigures) -> Cost:
    """The cost by which this run is judged."""
    original = figures.curve[0]
    return Perplexity(original) if original.answers is None else LogitDifference(original.answers)


def verdict_of(figures: SwapFigures, model_heads: int) -> tuple[str, str]:
    """`replaceable` needs a point that costs little, where the programs read the text and beat every baseline."""
    cost, (original, *points) = cost_of(figures), figures.curve
    if original.answers is not None and (absent := _absence(original.answers, figures.documents.test)):
        return "behaviour absent", absent
    if not points:
        return "nothing replaced", _untouched(original)
    cheap = [point for point in points if cost.is_small(point)]
    winning = [
        point
        for point in cheap
        if all(other.is_beaten for other in point.compared.values()) and _ignoring(figures, point) < point.heads
    ]
    point = (winning or cheap or points[:1])[-1]
    explanation = f"Replacing {point.heads} of the model's {model_heads} heads {cost.effect(point)}."
    if point.compared:
        # The closest baseline among those that the programs do not beat, or else among all.
        name, other = min(point.compared.items(), key=lambda item: (item[1].is_beaten, cost.distance(item[1])))
        own = point.baselines["programs"]
        explanation += f" {cost.comparison(figures.documents.baselines, own, _STAND_INS[name], other)}"
    explanation += ignoring_note(_ignoring(figures, point), point.heads)
    if not cheap:
        return "costly", f"{explanation} {_ADVICE}"
    # One behaviour needs few heads, so most can be replaced while the programs miss those that carry it.
    lost_at_last = original.answers is not None and not cost.is_small(points[-1])
    if lost_at_last:
        explanation += f" Replacing {points[-1].heads} {cost.effect(points[-1])}."
    if not winning:
        return "no better than a baseline", explanation
    if left_out := [name for name in BASELINES if name not in point.compared]:
        return "cheap", f"{explanation} Baselines that were not measured may do as well: {', '.join(left_out)}."
    return "partly replaceable" if lost_at_last else "replaceable", explanation


def released_verdict_of(figures: SwapFigures) -> tuple[str, str]:
    """The rule of format 1: any point that costs little counts, whatever the baselines cost."""
    original, *points = figures.curve
    if not points:
        return "nothing replaced", _untouched(original)
    cost = Perplexity(original)
    cheap = [point for point in points if cost.is_small(point)]
    point = (cheap or points[:1])[-1]
    explanation = f"Replacing {counted(point.heads, 'head')} {cost.effect(point)}."
    return ("replaceable", explanation) if cheap else ("costly", f"{explanation} {_ADVICE}")


def _absence(original: AnswerFigures, prompts: int) -> str | None:
    """Why there is nothing to lose, if the model itself does not clearly prefer the answers to their rivals."""
    lead = Margin(mean=original.logit_difference, standard_error=original.logit_difference_stderr, documents=prompts)
    if lead.is_clear(LEAST_MARGIN):
        return None
    return (
        f"The model itself does not clearly prefer the answers: its logit difference is {lead.text('.2f')} on "
        f"{counted(prompts, 'prompt')}, and its accuracy {original.accuracy:.0%}. Check the answers and their spaces."
    )


def _untouched(original: LossFigures) -> str:
    if original.answers is None:
        return f"The model's own perplexity is {original.perplexity:.2f}."
    return f"The model's own logit difference is {original.answers.logit_difference:.2f}."


def _ignoring(figures: SwapFigures, point: CurvePoint) -> int:
    return sum(bool(figures.heads[name].ignores_tokens) for name in figures.order[: point.heads])
