"""Explains a content head by hypothesis testing, on the values that it really sees.

As in the paper (arXiv 2601.05770), the hypotheses are a fixed offset, and the maximum or minimum in a window.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from w2c.discrete.network.graph import Stream
from w2c.discrete.network.modules import ContentHead, delayed

LEAST_AGREEMENT = 0.98  # This leaves room for a learnt score that slips on a few near ties.


@dataclass(frozen=True)
class FixedOffset:
    """The hypothesis that a head copies the value `offset` steps ago."""

    offset: int


@dataclass(frozen=True)
class Extremum:
    """The hypothesis that a head copies the largest or the smallest value in a window."""

    pick: Literal["max", "min"]
    window: int | None  # None: all steps so far.
    padded: bool  # The zeros before the start take part.


def explain_head(head: ContentHead, stream: Stream, rows: np.ndarray) -> tuple[FixedOffset | Extremum | None, float]:
    """Return the simplest hypothesis that agrees best with the head, and the share of `rows` on which it agrees.

    The hypothesis is None if that share is below LEAST_AGREEMENT.
    """
    values, routed = stream[head.sources[1]], stream[head]
    widest = max(len(head.bias), 2)
    predictions: dict[FixedOffset | Extremum, np.ndarray] = {FixedOffset(k): delayed(values, k) for k in range(widest)}
    picks: dict[Literal["max", "min"], np.ufunc] = {"max": np.maximum, "min": np.minimum}
    for padded in (False, True):
        for name, pick in picks.items():
            running = pick.accumulate(values, axis=1)
            predictions[Extremum(name, None, padded)] = pick(running, 0) if padded else running
            windowed, neutral = values, 0.0 if padded else -np.inf if name == "max" else np.inf
            for window in range(2, widest + 1):
                windowed = predictions[Extremum(name, window, padded)] = pick(
                    windowed, delayed(values, window - 1, neutral)
                )
    agreement = {name: float(np.mean((predicted == routed)[rows])) for name, predicted in predictions.items()}
    best = max(agreement, key=agreement.__getitem__)
    return best if agreement[best] >= LEAST_AGREEMENT else None, agreement[best]
