"""Similarity of attention matrices, as in Hayes, Li and Andreas (arXiv 2606.19317), and baselines blind to the text."""

import numpy as np
from scipy.special import rel_entr

_CACHED_WEIGHTS = 2**16  # About this many attention weights are compared at once, to stay in the processor's cache.


def iou(predicted: np.ndarray, actual: np.ndarray) -> np.ndarray:
    """Return the intersection over union, sum(min) / sum(max), over the last two axes. It is 1 where both are 0."""
    shared, covered = np.minimum(predicted, actual).sum(axis=(-2, -1)), np.maximum(predicted, actual).sum(axis=(-2, -1))
    return np.asarray(np.divide(shared, covered, out=np.ones_like(covered), where=covered > 0))


def iou_with_and_without_first(predicted: np.ndarray, actual: np.ndarray) -> np.ndarray:
    """Return the `iou` of each head (heads, n, n) over all keys, and over all but the first: (2, heads).

    `predicted` may be one matrix for all. Heads go a few at a time, so that long texts stay in the processor's cache.
    """
    predicted, step = np.broadcast_to(predicted, actual.shape), max(1, _CACHED_WEIGHTS // actual[0].size)
    sums = np.empty((2, 2, len(actual)))  # Shared and covered; the first key and the rest.
    for start in range(0, len(actual), step):
        heads = slice(start, start + step)
        for own, extreme in zip(sums, (np.minimum, np.maximum), strict=True):
            by_key = np.ones(actual.shape[1], np.float32) @ extreme(predicted[heads], actual[heads])
            own[:, heads] = by_key[:, 0], by_key[:, 1:].sum(axis=1)
    shared, covered = (np.array([first + rest, rest]) for first, rest in sums)
    return np.asarray(np.divide(shared, covered, out=np.ones_like(covered), where=covered > 0))


def jensen_shannon(predicted: np.ndarray, actual: np.ndarray) -> float:
    """Return the Jensen-Shannon distance in bits, from 0 to 1, averaged over rows."""
    predicted, actual = predicted.astype(np.float64), actual.astype(np.float64)
    middle = (predicted + actual) / 2
    divergence = (rel_entr(predicted, middle) + rel_entr(actual, middle)).sum(axis=-1) / (2 * np.log(2))
    return float(np.sqrt(divergence.clip(0)).mean())


def uniform(tokens: int, causal: bool) -> np.ndarray:
    """Return the attention matrix with equal weight on every key that a query may see."""
    visible = np.tri(tokens, dtype=np.float32) if causal else np.ones((tokens, tokens), np.float32)
    return np.asarray(visible / visible.sum(axis=1, keepdims=True))


def first_token(tokens: int) -> np.ndarray:
    """Return the attention matrix with all weight on the first key."""
    matrix = np.zeros((tokens, tokens), np.float32)
    matrix[:, 0] = 1
    return matrix


class TextBlind:
    """Each head's mean attention by position. An encoder's last token, [SEP], has one place whatever the length."""

    def __init__(self, heads: int, max_tokens: int, causal: bool) -> None:
        self._causal = causal
        self._sums = np.zeros((heads, max_tokens, max_tokens), np.float32)
        self._counts = np.zeros((max_tokens, max_tokens), np.float32)
        self._latest: np.ndarray | None = None  # Most texts have the same length.

    def add(self, attention: np.ndarray) -> None:
        """Count the attention (heads, n, n) on one more text."""
        rows, columns = self._places(attention.shape[-1])
        self._sums[:, rows, columns] += attention
        self._counts[rows, columns] += 1
        self._latest = None

    def predict(self, tokens: int) -> np.ndarray:
        """Return the means (heads, tokens, tokens). A row beyond the longest text seen repeats the last that was."""
        if (means := self._latest) is None or means.shape[-1] != tokens:
            means = self._latest = self._means(tokens)
            means.flags.writeable = False
        return means

    def _means(self, tokens: int) -> np.ndarray:
        rows, columns = self._places(tokens)
        counts = self._counts[rows, columns]
        means = self._sums[:, rows, columns] / counts.clip(1)
        for row in np.flatnonzero(counts[1:, 0] == 0) + 1:
            means[:, row] = means[:, row - 1]
        means += 1e-12 * uniform(tokens, self._causal)
        return np.asarray(means / means.sum(axis=-1, keepdims=True))

    def _places(self, tokens: int) -> tuple[slice, slice] | tuple[np.ndarray, ...]:
        if self._causal or tokens == len(self._counts):
            return slice(tokens), slice(tokens)
        places = np.r_[: tokens - 1, len(self._counts) - 1]
        return np.ix_(places, places)
