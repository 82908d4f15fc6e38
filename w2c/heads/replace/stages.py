"""The measurements of a `replace-eval` run, in order. They stand apart from the pipeline since they import torch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from w2c.heads.replace.curve import measure_choices, measure_curve
from w2c.heads.replace.documents import DocumentCounts
from w2c.heads.replace.figures import Measurements, head_counts
from w2c.heads.replace.orders import measure_damage, order_heads
from w2c.heads.replace.questions import encode_questions
from w2c.heads.replace.swap_setup import SwapSetup
from w2c.tasks.questions import Question


@dataclass(frozen=True)
class SwapPlan:
    """What to measure: the arguments of `replace_eval`, with their defaults filled in and the questions read."""

    order: str
    fractions: Sequence[float]
    baselines: Sequence[str]
    documents: DocumentCounts
    questions: Mapping[str, Sequence[Question]]
    question_fractions: Sequence[float]
    seed: int


def measure_swaps(setup: SwapSetup, plan: SwapPlan) -> Measurements:
    """Check the programs, measure each alone, order them, and measure the curve and the questions in that order."""
    counts, asked_at = (head_counts(shares, len(setup.heads)) for shares in (plan.fractions, plan.question_fractions))
    choices = encode_questions(setup.model, plan.questions, max(asked_at))
    setup.admit()
    iou = setup.iou
    damage = measure_damage(setup, plan.documents.damage_tokens)
    order = order_heads(setup, plan.order, damage, plan.documents.damage_tokens, plan.seed)
    baselines = plan.baselines if len(counts) > 1 else ()
    sums = measure_curve(setup, [order[:count] for count in counts], baselines, plan.documents.baselines, setup.test)
    replaced = [order[:count] for count in asked_at]
    likelihoods = {name: measure_choices(setup, name, encoded, replaced) for name, encoded in choices.items()}
    return Measurements(
        heads=setup.heads,
        order=order,
        iou=iou,
        ignoring_tokens=setup.ignoring_tokens(),
        damage=damage,
        tokens=setup.scored_tokens,
        counts=counts,
        sums=sums,
        question_counts=asked_at,
        likelihoods=likelihoods,
    )
