"""Measures what attention replacement costs a model, and averages that into the metrics of `replace-eval`."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import stats

from w2c.check.margins import Margin
from w2c.heads.replace.curve import OWN_ORDER, measure_choices, measure_curve
from w2c.heads.replace.metrics import (
    AnswerMetrics,
    BaselineMetrics,
    CurvePoint,
    DocumentTotals,
    HeadDamage,
    LossMetrics,
    QuestionScores,
    RankCorrelations,
    ReplacementMetrics,
)
from w2c.heads.replace.orders import measure_damage, order_baselines, order_heads
from w2c.heads.replace.questions import accuracy, encode_questions
from w2c.heads.replace.replacement_setup import ReplacementSetup
from w2c.models.sites import Head
from w2c.tasks.questions import Question

MEASURES = ("loss", "kl", "logit_difference", "correct")  # As in `ReferenceBatch.measure`. Text has the first two.
_FEWEST_TO_CORRELATE = 3  # Two values always give 1 or -1.


@dataclass(frozen=True)
class ReplacementPlan:
    """What to measure: the arguments of `replace_eval`, with their defaults filled in and the questions read."""

    order: str | Sequence[Head]  # The kind of order to find, or the order itself.
    fractions: Sequence[float]
    baselines: Sequence[str]
    baseline_documents: int
    damage_tokens: int
    questions: Mapping[str, Sequence[Question]]
    question_fractions: Sequence[float]
    seed: int
    # To measure a sample: the indices of the test documents for the curve, and of the heads that are replaced alone.
    documents: Sequence[int] | None = None
    heads: Sequence[int] | None = None
    baseline_orders: Mapping[str, Sequence[Head]] | None = None  # The baselines' own orders, if they are known.


@dataclass(frozen=True)
class RawScores:
    """What the model gave, before anything is averaged. Arrays with an axis of heads follow `heads`."""

    heads: Sequence[Head]
    order: Sequence[Head]
    baseline_orders: Mapping[str, Sequence[Head]]
    iou: np.ndarray  # (calibration documents, heads)
    ignoring_tokens: Collection[Head]
    damage: np.ndarray  # Added loss and KL of each head alone (heads, 2).
    tokens: np.ndarray  # How many are scored in each test document.
    counts: Mapping[int, float]  # The points of the curve, from `head_counts`.
    sums: Mapping[str, np.ndarray]  # From `measure_curve`.
    question_counts: Mapping[int, float]
    likelihoods: Mapping[str, np.ndarray]  # For each question set: (question_counts, choices).

    def arrays(self) -> dict[str, np.ndarray]:
        """Return the content of scores.npz."""
        return {
            "heads": np.array(list(map(str, self.heads)), str),
            "iou": self.iou,
            **{
                array_name(line, name): values
                for line, sums in self.sums.items()
                for name, values in zip(MEASURES, sums.swapaxes(0, 1), strict=False)
            },
            "damage": self.damage,
            **{f"likelihoods_{name}": values for name, values in self.likelihoods.items()},
        }


def array_name(line: str, measure: str) -> str:
    """Return the name in scores.npz of one measure of one line of the curve."""
    return measure if line == "programs" else f"{line}_{measure}"


def measure(setup: ReplacementSetup, plan: ReplacementPlan) -> RawScores:
    """Check the programs, measure each alone, order them, and measure the curve and the questions in that order."""
    counts, asked_at = (head_counts(shares, len(setup.heads)) for shares in (plan.fractions, plan.question_fractions))
    choices = encode_questions(setup.model, plan.questions, max(asked_at))
    test = setup.test if plan.documents is None else [setup.test[index] for index in plan.documents]
    alone = setup if plan.heads is None else replace(setup, heads=[setup.heads[slot] for slot in plan.heads])
    setup.admit()
    iou, damage, order = setup.iou, measure_damage(alone, "programs", plan.damage_tokens), plan.order
    if isinstance(order, str):
        order = order_heads(setup, order, damage, plan.damage_tokens, plan.seed)
    baselines = plan.baselines if len(counts) > 1 else ()
    own_orders = plan.baseline_orders or dict.fromkeys(baselines, order)
    if not plan.baseline_orders and any(0 < count < len(order) for count in counts):  # Otherwise, any order will do.
        own_orders = order_baselines(setup, baselines, plan.damage_tokens)
    orders = {"programs": order}
    for name in baselines:
        orders |= {name: order, name + OWN_ORDER: own_orders[name]}
    lines = {line: [heads[:count] for count in counts] for line, heads in orders.items()}
    sums = measure_curve(setup, lines, plan.baseline_documents, test)
    replaced = [order[:count] for count in asked_at]
    likelihoods = {name: measure_choices(setup, name, encoded, replaced) for name, encoded in choices.items()}
    tokens = np.array([len(example.positions) for example in test])
    ignoring = setup.ignoring_tokens()
    return RawScores(setup.heads, order, own_orders, iou, ignoring, damage, tokens, counts, sums, asked_at, likelihoods)


def head_counts(fractions: Sequence[float], heads: int) -> dict[int, float]:
    """Map each number of heads to replace, in rising order from 0, to the nearest of the fractions that give it."""
    farthest_first = sorted({0.0, *fractions}, key=lambda fraction: -abs(fraction * heads - round(fraction * heads)))
    return dict(sorted({round(fraction * heads): fraction for fraction in farthest_first}.items()))


def replacement_metrics(measured: RawScores, questions: Mapping[str, Sequence[Question]]) -> ReplacementMetrics:
    """Average the measurements. `questions` are those whose likelihoods were measured."""
    iou, damage, curve = measured.iou.mean(axis=0), measured.damage, _curve(measured)
    return ReplacementMetrics(
        documents=DocumentTotals(
            test=len(measured.tokens),
            scored_tokens=int(measured.tokens.sum()),
            baselines=_shared_documents(measured),
            calibration=len(measured.iou),
        ),
        order=list(map(str, measured.order)),
        baseline_orders={name: list(map(str, heads)) for name, heads in measured.baseline_orders.items()},  # type: ignore[misc]
        curve=curve,
        rank_correlation=RankCorrelations(
            head_by_head_kl=_spearman(iou, damage[:, 1]),
            head_by_head_loss=_spearman(iou, damage[:, 0]),
            along_curve=_spearman([at.mean_iou for at in curve[1:]], [at.added_perplexity for at in curve[1:]]),
        ),
        questions={
            name: [
                QuestionScores.model_validate({"fraction": fraction, "heads": count, **accuracy(questions[name], row)})
                for (count, fraction), row in zip(measured.question_counts.items(), likelihoods, strict=True)
            ]
            for name, likelihoods in measured.likelihoods.items()
        },
        heads={
            str(head): HeadDamage(iou=score, added_loss=loss, kl=kl, ignores_tokens=head in measured.ignoring_tokens)
            for head, score, (loss, kl) in zip(measured.heads, iou, damage, strict=True)
        },
    )


def _curve(measured: RawScores) -> list[CurvePoint]:
    """Return a point for each count. Under `baselines` the programs appear again, on the baselines' documents."""
    programs, tokens, shared = measured.sums["programs"], measured.tokens, _shared_documents(measured)
    ordered_iou = measured.iou.mean(axis=0)[[measured.heads.index(head) for head in measured.order]]

    def baseline(name: str, index: int) -> BaselineMetrics:
        sums, own, original = (one[:, :shared] for one in (measured.sums[name][index], programs[index], programs[0]))
        metrics = BaselineMetrics(**dict(_loss_metrics(sums, original, tokens[:shared])))
        if name == "programs":
            return metrics
        margins = {"kl_margin": Margin.of(sums[1] - own[1], tokens[:shared])}
        if metrics.answers is not None:
            margins["change_margin"] = Margin.of(np.abs(sums[2] - original[2]) - np.abs(own[2] - original[2]))
        return metrics.model_copy(update=margins)

    return [
        CurvePoint(
            **dict(_loss_metrics(programs[index], programs[0], tokens)),
            fraction=fraction,
            heads=count,
            mean_iou=ordered_iou[:count].mean() if count else None,
            baselines={name: baseline(name, index) for name in ("programs", *measured.baseline_orders)},  # type: ignore[misc]
            own_order={name: baseline(name + OWN_ORDER, index) for name in measured.baseline_orders},  # type: ignore[misc]
        )
        for index, (count, fraction) in enumerate(measured.counts.items())
    ]


def _shared_documents(measured: RawScores) -> int:
    return min(sums.shape[-1] for sums in measured.sums.values())


def _loss_metrics(sums: np.ndarray, original: np.ndarray, tokens: np.ndarray) -> LossMetrics:
    """Average one point's sums (measures, documents), beside the original model's on the same documents."""
    loss, added = sums[0].sum() / tokens.sum(), sums[0] - original[0]
    change, error = added.sum() / tokens.sum(), Margin.of(added, tokens).standard_error
    return LossMetrics(
        loss=loss,
        perplexity=np.exp(loss),
        added_perplexity=np.expm1(change),
        added_perplexity_stderr=None if error is None else np.exp(change) * error,
        kl=max(sums[1].sum() / tokens.sum(), 0.0),
        answers=_answer_metrics(sums[2], sums[3], original[2]) if len(sums) == len(MEASURES) else None,
    )


def _answer_metrics(differences: np.ndarray, correct: np.ndarray, original: np.ndarray) -> AnswerMetrics:
    """Average each prompt's logit difference and correctness, beside its `original` logit difference."""
    with np.errstate(divide="ignore", invalid="ignore"):
        kept = Margin.of(differences, original)
    return AnswerMetrics(
        logit_difference=differences.mean(),
        logit_difference_stderr=Margin.of(differences).standard_error,
        kept=kept.mean,  # type: ignore[arg-type]
        kept_stderr=kept.standard_error and abs(kept.standard_error),
        change=np.abs(differences - original).mean(),
        accuracy=correct.mean(),
    )


def _spearman(first: Any, second: Any) -> float | None:
    if len(first) < _FEWEST_TO_CORRELATE or np.ptp(first) == 0 or np.ptp(second) == 0:
        return None
    return float(stats.spearmanr(first, second).statistic)
