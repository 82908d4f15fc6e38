"""Scores by document turned into the figures of a `synth-heads` run."""

from collections import Counter
from collections.abc import Mapping, Sequence
from statistics import median

import numpy as np

from w2c.check.margins import Margin
from w2c.fit.rules.printing import count_rules
from w2c.heads.evidence import Ids
from w2c.heads.synth.behaviour import describe
from w2c.heads.synth.record import BASELINES, HeadFigures, MeanFigures, Overlaps, ProgramFigures
from w2c.heads.synth.scoring import HeldOutScores, Scores
from w2c.models.sites import Head

_PROGRAM_MEASURES = ("iou", "iou_without_first")


def program_figures(scores: HeldOutScores, heads: Sequence[Head], code: Mapping[Head, str]) -> ProgramFigures:
    """The figures of a run on `heads`, in the order of the scores. `code` has the programs that work."""
    working = np.array([head in code for head in heads])
    by_head = {str(head): _head_figures(scores, heads, head, code[head]) for head in heads if head in code}
    rules = [figures.rules for figures in by_head.values() if figures.rules is not None]
    return ProgramFigures(
        test=mean_figures(scores.test, working, scores.documents),
        long_test=mean_figures(scores.long, working, scores.long_documents) if scores.long else None,
        median_rules=median(rules) if rules else None,
        max_rules=max(rules, default=None),
        categories=dict(Counter(figures.category for figures in by_head.values()).most_common()),
        heads=by_head,
    )


def _head_figures(scores: HeldOutScores, heads: Sequence[Head], head: Head, code: str) -> HeadFigures:
    slot, patterns = heads.index(head), scores.test["patterns"].mean(axis=0)
    category, summary = describe(patterns[slot], patterns[-1])
    return HeadFigures(
        **{name: float(scores.test[name][:, slot].mean()) for name in Overlaps.model_fields},
        category=category,
        summary=summary,
        rules=count_rules(code),
        ignores_tokens=head in scores.ignoring_tokens,
    )


def mean_figures(scores: Scores, working: np.ndarray, documents: Sequence[Ids]) -> MeanFigures:
    """Means over heads and `documents`. A head that is not `working` counts with an IoU of 0."""
    by_document = {
        name: (scores[name] * (working if name in _PROGRAM_MEASURES else 1)).mean(axis=1, dtype=np.float64)
        for name in Overlaps.model_fields
    }
    # The test documents themselves pick each head's baseline, which can only count against the programs.
    baselines = np.array([scores[name] for name in BASELINES])  # (baselines, documents, heads)
    best = baselines[baselines.mean(axis=1).argmax(axis=0), :, np.arange(len(working))].mean(axis=0, dtype=np.float64)
    lead = Margin.of(by_document["iou"] - best)
    return MeanFigures(
        **{name: float(values.mean()) for name, values in by_document.items()},
        iou_standard_error=Margin.of(by_document["iou"]).standard_error,
        documents=len(documents),
        mean_tokens=float(np.mean([len(ids) for ids in documents])),
        best_baseline=float(best.mean()),
        margin=lead.mean,
        margin_standard_error=lead.standard_error,
    )
