"""Scores turned into the figures and the verdict of a `synth-heads` run."""

from collections import Counter
from collections.abc import Mapping, Sequence
from statistics import median
from typing import Any

import numpy as np

from w2c.heads.behaviour import describe
from w2c.heads.emitting import count_rules
from w2c.heads.scoring import Scores
from w2c.lm.names import Head
from w2c.lm.programs import first_reasons

PROGRAM_MEASURES = ("iou", "iou_without_first")
MEASURES = (*PROGRAM_MEASURES, "text_blind", "text_blind_without_first", "uniform", "first_token")


def head_figures(scores: Scores, heads: Sequence[Head], code: Mapping[Head, str]) -> dict[Head, dict[str, Any]]:
    """For each head that has working code: its mean scores, category, summary and size."""
    patterns = scores["patterns"].mean(axis=0)
    figures = {}
    for slot, head in enumerate(heads):
        if head in code:
            category, summary = describe(patterns[slot], patterns[-1])
            means = {name: float(scores[name][:, slot].mean()) for name in MEASURES}
            figures[head] = {**means, "category": category, "summary": summary, "rules": count_rules(code[head])}
    return figures


def mean_figures(scores: Scores, working: Sequence[bool], lengths: Sequence[int]) -> dict[str, Any]:
    """Means over heads and documents. A head without a working program counts with an IoU of 0."""
    by_document = {
        name: (scores[name] * (np.array(working) if name in PROGRAM_MEASURES else 1)).mean(axis=1, dtype=np.float64)
        for name in MEASURES
    }
    error = by_document["iou"].std(ddof=1) / np.sqrt(len(lengths)) if len(lengths) > 1 else None
    means = {name: float(values.mean()) for name, values in by_document.items()}
    return {**means, "iou_standard_error": error, "documents": len(lengths), "mean_tokens": float(np.mean(lengths))}


def size_figures(heads: Mapping[Head, Mapping[str, Any]]) -> dict[str, Any]:
    rules = [figures["rules"] for figures in heads.values() if figures["rules"] is not None]
    return {
        "median_rules": median(rules) if rules else None,
        "max_rules": max(rules, default=None),
        "categories": dict(Counter(figures["category"] for figures in heads.values()).most_common()),
    }


def judge(test: Mapping[str, Any], working: int, rejected: Mapping[Head, str]) -> tuple[str, str]:
    """The verdict and its explanation."""
    if not working:
        return "no programs", f"No program passed validation. {first_reasons(rejected)} Try backend=search."
    comparison = f"Mean IoU is {test['iou']:.3f}, against {test['text_blind']:.3f} for a mean matrix blind to the text."
    if rejected:
        comparison += f" {len(rejected)} of {working + len(rejected)} heads have no working program, and count as 0."
        comparison += f" {first_reasons(rejected)}"
    if test["iou"] > test["text_blind"]:
        return "beats text-blind", comparison
    advice = "The programs explain little beyond position. Try more text, or backend=search with a lower min_gain."
    return "no better than text-blind", f"{comparison} {advice}"
