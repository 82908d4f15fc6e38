"""Measurements turned into the figures and the verdict of a `replace-eval` run."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy import stats

from w2c.lm.names import Head
from w2c.lm.programs import first_reasons

SMALL_LOSS = 0.05  # Added perplexity that the verdict calls small.


def head_counts(fractions: Sequence[float], heads: int) -> dict[int, float]:
    """How many heads each fraction replaces, in rising order from none. Of two that agree, the nearer one stays."""
    farthest_first = sorted({0.0, *fractions}, key=lambda fraction: -abs(fraction * heads - round(fraction * heads)))
    return dict(sorted({round(fraction * heads): fraction for fraction in farthest_first}.items()))


def loss_figures(sums: np.ndarray, original: np.ndarray, tokens: np.ndarray) -> dict[str, float | None]:
    """From one point's loss and KL by document (2, documents). `original` and `tokens` may cover more documents."""
    documents = sums.shape[1]
    added, tokens = sums[0] - original[:documents], tokens[:documents]
    loss, change = sums[0].sum() / tokens.sum(), added.sum() / tokens.sum()
    # Tokens of one document are not independent, so the error is that of a ratio of sums over documents.
    spread = np.std(added - change * tokens, ddof=1) * np.sqrt(documents) / tokens.sum() if documents > 1 else None
    return {
        "loss": loss,
        "perplexity": np.exp(loss),
        "added_perplexity": np.expm1(change),
        "added_perplexity_stderr": None if spread is None else np.exp(change) * spread,
        "kl": max(sums[1].sum() / tokens.sum(), 0.0),
    }


def curve_figures(
    sums: Mapping[str, np.ndarray], counts: Mapping[int, float], ordered_iou: np.ndarray, tokens: np.ndarray
) -> list[dict[str, Any]]:
    """A point for each count. Under `baselines` the programs appear again, on the documents of the baselines."""
    original, shared = sums["programs"][0, 0], min(values.shape[-1] for values in sums.values())
    return [
        {
            "fraction": fraction,
            "heads": count,
            "mean_iou": ordered_iou[:count].mean() if count else None,
            **loss_figures(sums["programs"][index], original, tokens),
            "baselines": {name: loss_figures(sums[name][index, :, :shared], original, tokens) for name in sums},
        }
        for index, (count, fraction) in enumerate(counts.items())
    ]


def correlations(iou: np.ndarray, damage: np.ndarray, curve: Sequence[Mapping[str, Any]]) -> dict[str, float | None]:
    """Spearman's rank correlation of IoU with damage."""
    return {
        "head_by_head_kl": _spearman(iou, damage[:, 1]),
        "head_by_head_loss": _spearman(iou, damage[:, 0]),
        "along_curve": _spearman(*([point[key] for point in curve[1:]] for key in ("mean_iou", "added_perplexity"))),
    }


def _spearman(first: Any, second: Any) -> float | None:
    if len(first) < 3 or np.ptp(first) == 0 or np.ptp(second) == 0:
        return None
    return float(stats.spearmanr(first, second).statistic)


def judge(curve: Sequence[Mapping[str, Any]], rejected: Mapping[Head, str]) -> tuple[str, str]:
    """The verdict and its explanation."""
    note = f" {first_reasons(rejected)}" if rejected else ""
    if len(curve) == 1:
        return "nothing replaced", f"The model's own perplexity is {curve[0]['perplexity']:.2f}.{note}"
    cheap = [point for point in curve[1:] if point["added_perplexity"] <= SMALL_LOSS]
    point = cheap[-1] if cheap else curve[1]
    heads = "1 head" if point["heads"] == 1 else f"{point['heads']} heads"
    cost = f"Replacing {heads} changes perplexity by {point['added_perplexity']:+.1%}."
    if cheap:
        return "replaceable", f"{cost}{note}"
    return "costly", f"{cost} Try smaller fractions, order=damage, or programs fitted on this kind of text.{note}"


def headline(curve: Sequence[Mapping[str, Any]], questions: Mapping[str, Any]) -> dict[str, Any]:
    figures = {"perplexity": curve[0]["perplexity"]}
    for point in curve[1:]:
        figures[f"added perplexity at {point['fraction']:.0%}, as a share"] = point["added_perplexity"]
    for name, points in questions.items():
        figures |= {f"{name} acc at {point['fraction']:.0%}": point["acc"] for point in points}
    return figures
