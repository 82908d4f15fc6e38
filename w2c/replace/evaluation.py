"""All the measurements of a `replace-eval` run, in order."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from w2c.lm.journal import Journal
from w2c.lm.model import LanguageModel
from w2c.lm.names import Head, parse_head
from w2c.lm.programs import HeadPrograms
from w2c.replace.curve import measure_choices, measure_curve
from w2c.replace.documents import DocumentCounts
from w2c.replace.figures import correlations, curve_figures, head_counts
from w2c.replace.losses import Example
from w2c.replace.orders import measure_damage, order_heads
from w2c.replace.questions import accuracy, check_lengths, encode_choices
from w2c.replace.stand_ins import ProgramLostError
from w2c.replace.swap_setup import SwapSetup
from w2c.tasks.questions import Question


@dataclass(frozen=True)
class Plan:
    order: str
    fractions: Sequence[float]
    baselines: Sequence[str]
    documents: DocumentCounts
    questions: Mapping[str, Sequence[Question]]
    question_fractions: Sequence[float]
    seed: int


@dataclass(frozen=True)
class Evaluation:
    figures: dict[str, Any]
    arrays: dict[str, Any]  # Values by document, for `verify`.


def evaluate(
    model: LanguageModel,
    programs: HeadPrograms[Head],
    calibration: Sequence[Example],
    test: Sequence[Example],
    plan: Plan,
    journal: Journal,
) -> Evaluation:
    """If a program fails on the way, the measurements start again without it, so that all figures share their heads."""
    programs.rejected |= {parse_head(name): reason for name, reason in (journal.get("rejected") or {}).items()}
    while True:
        try:
            return _evaluate(SwapSetup(model, programs, sorted(programs.accepted), calibration, test, journal), plan)
        except ProgramLostError:
            journal.put("rejected", programs.rejected)


def _evaluate(setup: SwapSetup, plan: Plan) -> Evaluation:
    heads, tokens = setup.heads, np.array([len(example.targets) for example in setup.test])
    choices = {name: [encode_choices(setup.model, one) for one in asked] for name, asked in plan.questions.items()}
    asked_at = head_counts(plan.question_fractions, len(heads))
    for name, encoded in choices.items():
        check_lengths(setup.model, name, encoded, max(asked_at))
    by_document, damage, order = np.zeros((len(setup.calibration), 0)), np.zeros((0, 2)), []
    if heads:
        setup.admit()
        by_document, damage = setup.iou, measure_damage(setup, plan.documents.damage_tokens)
        order = order_heads(setup, plan.order, damage, plan.seed)
    iou, counts = by_document.mean(axis=0), head_counts(plan.fractions, len(heads))
    baselines = plan.baselines if len(counts) > 1 else ()
    sums = measure_curve(setup, [order[:count] for count in counts], baselines, plan.documents.baselines)
    curve = curve_figures(sums, counts, iou[[heads.index(head) for head in order]], tokens)

    answers = {}
    for name, questions in plan.questions.items():
        likelihoods = measure_choices(setup, name, choices[name], [order[:count] for count in asked_at])
        answers[name] = [
            {"fraction": fraction, "heads": count, **accuracy(questions, values)}
            for (count, fraction), values in zip(asked_at.items(), likelihoods, strict=True)
        ]
    figures = {
        "documents": {
            "test": len(tokens),
            "scored_tokens": tokens.sum(),
            "baselines": min(len(tokens), plan.documents.baselines) if baselines else len(tokens),
            "calibration": len(setup.calibration),
        },
        "ordered_by": plan.order,
        "order": list(map(str, order)),
        "curve": curve,
        "rank_correlation": correlations(iou, damage, curve),
        "questions": answers,
        "heads": {
            head: {"iou": score, "added_loss": loss, "kl": kl}
            for head, score, (loss, kl) in zip(heads, iou, damage, strict=True)
        },
        "rejected": setup.programs.rejected,
    }
    arrays = {"heads": np.array(list(map(str, heads)), str), "iou": by_document, "loss": sums["programs"][:, 0]}
    return Evaluation(figures, arrays)
