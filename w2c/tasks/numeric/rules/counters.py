"""Rules that carry whole-number state from the start of the sequence."""

from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

from w2c.tasks.numeric.rules.windows import bit_and, bit_not, difference, is_even

_PALINDROME_LENGTHS = (2, 10)


def running_sum(x: list[int]) -> list[int]:
    """Return the sum of the inputs so far."""
    return list(accumulate(x))


def running_max(x: list[int]) -> list[int]:
    """Return the largest input so far."""
    return list(accumulate(x, max))


def running_min(x: list[int]) -> list[int]:
    """Return the smallest input so far; the 0 before the start does not count."""
    return list(accumulate(x, min))


def running_sum_mod(x: list[int], k: int) -> list[int]:
    """Return the sum of the inputs so far, mod `k`."""
    return [total % k for total in accumulate(x)]


def zeros_parity(x: list[int]) -> list[int]:
    """Return the number of zeros so far, mod 2."""
    return running_sum_mod(bit_not(x), 2)


def index_parity(x: list[int]) -> list[int]:
    """Return the step number, mod 2."""
    return [t % 2 for t in range(len(x))]


def dot_parity(a: list[int], b: list[int]) -> list[int]:
    """Return the dot product so far, mod 2."""
    return running_sum_mod(bit_and(a, b), 2)


def count_evens(x: list[int]) -> list[int]:
    """Return the number of even inputs so far."""
    return running_sum(is_even(x))


def addition(a: list[int], b: list[int], base: int) -> list[int]:
    """Return the digits of the sum of two numbers, least significant first."""
    digits, carry = [], 0
    for left, right in zip(a, b, strict=True):
        carry, digit = divmod(left + right + carry, base)
        digits.append(digit)
    return digits


def long_division(x: list[int], divisor: int) -> list[int]:
    """Return the bits of a quotient, most significant first."""
    bits, remainder = [], 0
    for value in x:
        bit, remainder = divmod(2 * remainder + value, divisor)
        bits.append(bit)
    return bits


def dithering(x: list[int], step: int) -> list[int]:
    """Return how many multiples of `step` the running sum has just passed."""
    return difference([total // step for total in accumulate(x)])


def majority(x: list[int]) -> list[int]:
    """Return the most frequent input so far, the smallest on a tie."""
    counts = [0] * (max(x) + 1)
    winners = []
    for value in x:
        counts[value] += 1
        winners.append(counts.index(max(counts)))
    return winners


def balanced(x: list[int]) -> list[int]:
    """Return 1 where the brackets so far are balanced; 0 opens and 1 closes."""
    depths = list(accumulate(1 - 2 * bit for bit in x))
    return [int(depth == 0 and lowest >= 0) for depth, lowest in zip(depths, running_min(depths), strict=True)]


def is_palindrome(x: list[int]) -> list[int]:
    """Return 1 where the inputs so far read the same backwards."""
    return [int(x[: t + 1] == x[t::-1]) for t in range(len(x))]


def draw_palindromes(rng: np.random.Generator, count: int, length: int) -> NDArray[np.int64]:
    """Draw bit sequences, (count, length, 1), that start with a palindrome, which uniform bits seldom do."""
    shortest, longest = _PALINDROME_LENGTHS
    bits = rng.integers(0, 2, (count, length))
    sizes = rng.integers(min(shortest, length), min(longest, length), (count, 1), endpoint=True)
    steps = np.arange(length)
    sources = np.where(steps < sizes, np.minimum(steps, sizes - 1 - steps), steps)
    return np.take_along_axis(bits, sources, axis=1)[:, :, None]
