"""Orders heads by least damage, from gradients that backward passes give for all heads at once.

To second order, what a head adds to the loss has three parts: its KL when replaced alone; its interaction with the
heads that are replaced already; and a part that comes from the text, on which a program may do better or worse than
the head. Each is small beside the noise of one batch, so each is averaged over all batches before any head is placed.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

# Loss alone would favour programs that happen to suit the text, however far they take the model from the original.
WEIGHT_OF_TEXT = 1 / 3
_MOST_ROUNDS, TOKENS_PER_ROUND = 16, 256  # A round takes the gradients on one batch.


@dataclass(frozen=True)
class GateGradients:
    """Gradients of a batch's mean over `scored` tokens, by each head's gate from its own attention to its program."""

    scored: int
    replaced: np.ndarray  # Whether the head was replaced during the pass.
    of_kl: np.ndarray
    of_text: np.ndarray  # The gradient of the loss, less that of the KL.
    variance: np.ndarray  # The sum of the squares of `of_text` over the rows of attention.


def ordering_rounds(heads: int) -> int:
    """Return the most rounds that are worth their time. A few heads have few orders to tell apart."""
    return min(_MOST_ROUNDS, heads - 1)


def rank_heads(
    alone: np.ndarray, alone_scored: int, batches: Sequence[GateGradients], weight_of_text: float = WEIGHT_OF_TEXT
) -> list[int]:
    """Return the heads' indices, least damage first. `alone` is each one's KL, measured on `alone_scored` tokens."""
    if not batches:
        return list(np.argsort(alone, kind="stable").tolist())
    sizes = np.array([batch.scored for batch in batches])
    shares, scored = sizes / sizes.sum(), sizes.sum()
    variance = shares**2 @ np.array([batch.variance for batch in batches])
    # The variance is the Fisher information, and so a second estimate of the KL alone, on far more text.
    own = (alone_scored * alone + scored * _rescaled(variance, alone)) / (alone_scored + scored)
    interaction = shares @ np.array([batch.of_kl - 2 * own * batch.replaced for batch in batches])
    text = _shrunk(shares @ np.array([batch.of_text for batch in batches]), variance)
    order: list[int] = []
    measured_at = max(int(batches[-1].replaced.sum()), 1)
    for place in range(len(alone)):
        cost = own + weight_of_text * text + interaction * min(place / measured_at, 1)
        order.append(next(slot for slot in np.argsort(cost, kind="stable").tolist() if slot not in order))
    return order


def _rescaled(estimate: np.ndarray, measured: np.ndarray) -> np.ndarray:
    """Return `estimate` on the scale of `measured`, going by the median head."""
    known = (estimate > 0) & (measured > 0)
    return estimate * np.median(measured[known] / estimate[known]) if known.any() else measured


def _shrunk(values: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """Return `values`, less the share of them that is noise.

    The share is one for all heads, since a head's effect on the text grows with its noise. A common spread in place
    of that would be set by the quietest head, and leave nothing of the others.
    """
    noisy = variance > 0
    signal = np.mean(values[noisy] ** 2 / variance[noisy]) if noisy.any() else np.inf
    return np.asarray(values * (1 - 1 / max(signal, 1)))
