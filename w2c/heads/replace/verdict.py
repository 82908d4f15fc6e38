"""The criteria by which a `replace-eval` run is judged, the verdict that they give, and the sentences that say why."""

from w2c.check.margins import Margin
from w2c.heads.record import reading_criterion
from w2c.heads.replace.metrics import (
    BASELINES,
    AnswerMetrics,
    BaselineMetrics,
    CurvePoint,
    LossMetrics,
    ReplacementMetrics,
)
from w2c.heads.wording import counted, ignoring_note
from w2c.runs.record import Criterion

# The model counts as much the same within these limits.
SMALL_LOSS = 0.05  # Added perplexity, as a share.
SMALL_CHANGE = 0.1  # The change of the logit difference, as a share. A larger difference is another model too.
SMALL_DROP = 0.05  # The drop in accuracy.
LEAST_MARGIN = 1e-5  # A margin of fewer nats is within the rounding of single precision.
_BASELINE_NAMES = {
    "text_blind": "the text-blind mean",
    "uniform": "uniform attention",
    "first_token": "first-token attention",
    "removed": "zero ablation",
}
_ADVICE = "Try smaller fractions, order=damage, or programs fitted on this kind of text."


def judge(metrics: ReplacementMetrics, model_heads: int) -> tuple[str, list[Criterion], list[str]]:
    """Return the verdict, its criteria, and sentences that explain it, the most important first.

    The run is judged at the last point of its curve that costs little and beats every baseline; failing that, at the
    last that costs little; and failing that, at the first.
    """
    original, *points = metrics.curve
    criteria = []
    if (answers := original.answers) is not None:
        prompts, error = metrics.documents.test, answers.logit_difference_stderr
        lead = Margin(mean=answers.logit_difference, standard_error=error, documents=prompts)
        criteria.append(lead.criterion("logit difference of the original model", LEAST_MARGIN))
        if _any_missed(criteria):
            absent = (
                f"The model itself does not clearly prefer the answers: its logit difference is {lead.text('.2f')} on "
                f"{counted(prompts, 'prompt')}, and its accuracy {answers.accuracy:.0%}."
            )
            return "behaviour absent", criteria, [absent, "Check the answers and their spaces."]
    if not points:
        name, value = ("logit difference", answers.logit_difference) if answers else ("perplexity", original.perplexity)
        criteria.append(Criterion.at_least("heads replaced", 0, 1))
        return "nothing replaced", criteria, [f"The model's own {name} is {value:.2f}."]

    cheap = [point for point in points if not _any_missed(_cost_criteria(original, point))]
    winning = [point for point in cheap if not _any_missed(_baseline_criteria(metrics, point))]
    point, last = (winning or cheap or points[:1])[-1], points[-1]
    # One behaviour needs few heads, so most can be replaced while the programs miss those that carry it.
    at_last = _cost_criteria(original, last) if answers and cheap and last is not point else []
    by_verdict = {  # The verdict is the first of these with a missed criterion.
        "costly": _cost_criteria(original, point),
        "no better than a baseline": _baseline_criteria(metrics, point),
        "cheap": [Criterion.at_least("baselines measured", len(point.compared), len(BASELINES))],
        "partly replaceable": at_last,
    }
    verdict = next((word for word, own_criteria in by_verdict.items() if _any_missed(own_criteria)), "replaceable")
    left_out = ", ".join(name for name in BASELINES if name not in point.compared)
    sentences = [
        f"Replacing {point.heads} of the model's {model_heads} heads {_effect(original, point)}.",
        _comparison(metrics, point) if point.compared else "",
        f"Replacing {last.heads} {_effect(original, last)}." if _any_missed(at_last) else "",
        f"Baselines that were not measured may do as well: {left_out}." if verdict == "cheap" else "",
        _ADVICE if verdict == "costly" else "",
        ignoring_note(_ignores_tokens(metrics, point).count(True), point.heads),
    ]
    return verdict, criteria + [criterion for group in by_verdict.values() for criterion in group], sentences


def cost(point: LossMetrics) -> float:
    """Return the added perplexity at `point`, or for prompts the change of the logit difference, as a share."""
    return point.added_perplexity if point.answers is None else abs(1 - point.answers.kept)


def headline(metrics: ReplacementMetrics) -> dict[str, float]:
    """Return the main metrics of the original model and of each point of the curve, by label."""
    original, *points = metrics.curve
    if original.answers is None:
        shown = {"perplexity": original.perplexity}
        shown |= {f"added perplexity at {point.fraction:.0%}, as a share": point.added_perplexity for point in points}
    else:
        shown = {"logit difference": original.answers.logit_difference, "accuracy": original.answers.accuracy}
        for point in points:
            shown[f"logit difference kept at {point.fraction:.0%}, as a share"] = answers_of(point).kept
            shown[f"accuracy at {point.fraction:.0%}"] = answers_of(point).accuracy
    for name, scores in metrics.questions.items():
        shown |= {f"{name} acc at {score.fraction:.0%}": score.acc for score in scores}
    return shown


def answers_of(point: LossMetrics) -> AnswerMetrics:
    """Return the answers at a point of a run on prompts. The record ensures that all points have them, or none."""
    assert point.answers is not None
    return point.answers


def _any_missed(criteria: list[Criterion]) -> bool:
    return any(criterion.missed for criterion in criteria)


def _cost_criteria(original: CurvePoint, point: CurvePoint) -> list[Criterion]:
    where = f"with {counted(point.heads, 'head')} replaced"
    if point.answers is None:
        return [Criterion.at_most(f"relative added perplexity {where}", cost(point), SMALL_LOSS)]
    drop = round(answers_of(original).accuracy - point.answers.accuracy, 9)
    return [
        Criterion.at_most(f"relative change in logit difference {where}", cost(point), SMALL_CHANGE),
        Criterion.at_most(f"drop in accuracy {where}", drop, SMALL_DROP),
    ]


def _baseline_criteria(metrics: ReplacementMetrics, point: CurvePoint) -> list[Criterion]:
    margins = [_margin_criterion(point, name, rival) for name, rival in _rivals(metrics, point).items()]
    return [*margins, reading_criterion(_ignores_tokens(metrics, point))]


def _rivals(metrics: ReplacementMetrics, point: CurvePoint) -> dict[str, BaselineMetrics | None]:
    """Return what the programs must beat at `point`, by its name in a sentence. None was not measured."""
    rivals: dict[str, BaselineMetrics | None] = {_BASELINE_NAMES[name]: one for name, one in point.compared.items()}
    if point.heads < len(metrics.order):
        measured = [name for name in BASELINES if name in point.compared]
        rivals |= {f"{_BASELINE_NAMES[name]} in its own order": point.own_order.get(name) for name in measured}
    return rivals


def _margin_criterion(point: CurvePoint, name: str, rival: BaselineMetrics | None) -> Criterion:
    """Return the criterion that the programs keep the model closer to the original than the rival does."""
    name = f"{'KL' if point.answers is None else 'logit difference'} margin over {name}"
    margin = None if rival is None else rival.kl_margin if point.answers is None else rival.change_margin
    return margin.criterion(name, LEAST_MARGIN) if margin else Criterion.at_least(name, None, LEAST_MARGIN).unchecked()


def _ignores_tokens(metrics: ReplacementMetrics, point: CurvePoint) -> list[bool | None]:
    return [metrics.heads[name].ignores_tokens for name in metrics.order[: point.heads]]


def _effect(original: CurvePoint, point: CurvePoint) -> str:
    """Return the end of the sentence "Replacing 3 heads ..."."""
    if point.answers is None:
        return f"changes perplexity by {point.added_perplexity:+.1%}"
    before, after = answers_of(original), point.answers
    return (
        f"takes the logit difference from {before.logit_difference:.2f} to {after.logit_difference:.2f} "
        f"({after.kept:.0%} of it), and accuracy from {before.accuracy:.0%} to {after.accuracy:.0%}"
    )


def _comparison(metrics: ReplacementMetrics, point: CurvePoint) -> str:
    """Return a sentence on the closest baseline among those that the programs do not beat, or else among all."""
    rivals = {name: rival for name, rival in _rivals(metrics, point).items() if rival is not None}
    beaten = {name: _margin_criterion(point, name, rival).passed for name, rival in rivals.items()}
    distances = {name: result.answers.change if result.answers else result.kl for name, result in rivals.items()}
    name = min(distances, key=lambda name: (bool(beaten[name]), distances[name]))
    own, other, documents = point.baselines["programs"], rivals[name], metrics.documents.baselines
    lead = {True: ": a clear lead.", False: ": no clear lead.", None: "."}[beaten[name]]
    if own.answers is None:
        return (
            f"On {counted(documents, 'document')}, the programs give a KL of {own.kl:.2g} "
            f"({own.added_perplexity:+.1%} perplexity), and {name} {other.kl:.2g} ({other.added_perplexity:+.1%}){lead}"
        )
    return (
        f"On {counted(documents, 'prompt')}, the programs move a prompt's logit difference by "
        f"{own.answers.change:.2g} on average, and {name} by {distances[name]:.2g}{lead}"
    )
