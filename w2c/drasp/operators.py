"""The library of element-wise operators, with which the decompiler replaces MLPs (step 3 of arXiv 2602.08857)."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class VectorOperator:
    """An operator on the last axis of arrays, together with its source text.

    `label` names its result, and `meaning` is its comment, with `{0}`, `{1}` or `{all}` in place of the inputs.
    """

    function: Callable[..., np.ndarray]
    source: str
    label: str
    meaning: str
    keeps_basis: bool = False
    helpers: tuple[str, ...] = ()  # The definitions that `source` needs.

    def __call__(self, *inputs: np.ndarray) -> np.ndarray:
        return self.function(*inputs)


def _normalised(x: np.ndarray) -> np.ndarray:
    total = x.sum(-1, keepdims=True)
    return x / np.where(total == 0, 1, total)


def sharpen(power: float) -> VectorOperator:
    """Return an operator that raises each entry to this power, and scales the entries to sum to 1."""
    meaning = "Shift the weight of {0} towards its largest entries."
    source = f"sharpen({power})"
    return VectorOperator(lambda x: _normalised(abs(x) ** power), source, "sharp", meaning, keeps_basis=True)


def exists(threshold: float = 1e-3) -> VectorOperator:
    """Return an operator that gives 1 for each entry above the threshold, and 0 for the others."""
    meaning = "Mark what occurs in {0}."
    return VectorOperator(lambda x: 1.0 * (x > threshold), f"exists({threshold})", "any", meaning, keeps_basis=True)


def for_all(threshold: float = 0.95) -> VectorOperator:
    """Return an operator that gives 1 for an entry that holds nearly all the weight, and 0 for the others."""
    meaning = "Mark an entry that makes up nearly all of {0}."
    return VectorOperator(lambda x: 1.0 * (x > threshold), f"for_all({threshold})", "all", meaning, keeps_basis=True)


def balance(first: int, second: int, tolerance: float = 1e-3) -> VectorOperator:
    """Return an operator that says, one-hot, whether entry `first` is below, level with or above entry `second`."""

    def compare(x: np.ndarray) -> np.ndarray:
        gap = x[..., first] - x[..., second]
        return 1.0 * np.stack([gap < -tolerance, abs(gap) <= tolerance, gap > tolerance], -1)

    meaning = f"Is entry {first} of {{0}} below (0), level with (1) or above (2) entry {second}?"
    return VectorOperator(compare, f"balance({first}, {second}, {tolerance})", "balance", meaning)


def difference(period: int) -> VectorOperator:
    """Return an operator for the distribution of `(i - j) % period`, with `i` and `j` drawn from its two inputs."""

    def gap(x: np.ndarray, y: np.ndarray) -> np.ndarray:
        x, y = (z @ np.eye(period)[np.arange(z.shape[-1]) % period] for z in (x, y))
        return np.stack([(x * np.roll(y, shift, -1)).sum(-1) for shift in range(period)], -1)

    return VectorOperator(gap, f"difference({period})", "phase", f"{{0}} minus {{1}}, modulo {period}.")


def pair_sum(period: int) -> VectorOperator:
    """Return an operator for the distribution of `(i + j) % period`, for indices below `period`.

    With two inputs, one index is drawn from each. With one input, both are drawn from it, and differ if they can.
    """

    def total(*inputs: np.ndarray) -> np.ndarray:
        x, y = inputs[0][..., :period], inputs[-1][..., :period]
        sums = np.fft.irfft(np.fft.rfft(x, period) * np.fft.rfft(y, period), period)
        if len(inputs) == 1:
            different = sums - np.square(x) @ np.eye(period)[2 * np.arange(period) % period]
            sums = np.where(different.sum(-1, keepdims=True) > 1e-3 * sums.sum(-1, keepdims=True), different, sums)
        return _normalised(sums)

    meaning = f"The sum of a pair of tokens from {{all}}, modulo {period}."
    return VectorOperator(total, f"pair_sum({period})", "total", meaning)


def count_from(marker: int, size: int) -> VectorOperator:
    """Return an operator for the number of positions that shared attention equally with the one token `marker`.

    The marker's share is 1 / (count + 1). The result is one-hot, and stops at `size - 1`.
    """

    def count(x: np.ndarray) -> np.ndarray:
        return 1.0 * (np.arange(size) == np.round(1 / np.clip(x[..., marker, None], 1 / size, 1) - 1))

    meaning = f"The count n, up to {size - 1}, for which entry {marker} of {{0}} is 1 / (n + 1)."
    return VectorOperator(count, f"count_from({marker}, {size})", "count", meaning)


def _sums(x: np.ndarray, y: np.ndarray, first: int, size: int) -> np.ndarray:
    """Return the distribution of `i + j` from `first` on, with `i` and `j` drawn from `x` and `y`."""
    before = max(0, -first)
    sums = np.zeros((*x.shape[:-1], before + max(x.shape[-1] + y.shape[-1], first + size)))
    for j in range(y.shape[-1]):
        sums[..., before + j : before + j + x.shape[-1]] += x * y[..., j, None]
    return sums[..., before + first : before + first + size]


def add(size: int) -> VectorOperator:
    """Return an operator for the sum of two one-hot whole numbers. A sum of `size` or more gives all zeros."""
    return VectorOperator(lambda x, y: _sums(x, y, 0, size), f"add({size})", "total", "{0} plus {1}.")


def subtract(size: int, lowest: int = 0) -> VectorOperator:
    """Return an operator for the difference of two one-hot whole numbers, whose entry n stands for `lowest + n`."""

    def gap(x: np.ndarray, y: np.ndarray) -> np.ndarray:
        return _sums(x, y[..., ::-1], lowest + y.shape[-1] - 1, size)

    source = f"subtract({size}, lowest={lowest})" if lowest else f"subtract({size})"
    shift = f", {'plus' if lowest < 0 else 'minus'} {abs(lowest)}" if lowest else ""
    return VectorOperator(gap, source, "gap", f"{{0}} minus {{1}}{shift}.")


def _harden(x: np.ndarray) -> np.ndarray:
    return 1.0 * (np.arange(x.shape[-1]) == x.argmax(-1)[..., None])


def _combine(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return np.reshape(x[..., :, None] * y[..., None, :], (*x.shape[:-1], -1))


harden = VectorOperator(_harden, "harden", "top", "Keep only the largest entry of {0}.", keeps_basis=True)
equal = VectorOperator(lambda x, y: (x * y).sum(-1, keepdims=True), "equal", "equal", "How far {0} and {1} agree.")
combine = VectorOperator(_combine, "combine", "pair", "Each pair of an entry of {0} and an entry of {1}.")
times = VectorOperator(lambda x, y: x * y, "times", "scaled", "{0} times {1}.", keeps_basis=True)
