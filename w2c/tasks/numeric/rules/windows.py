"""Rules that look at the last few inputs only."""

from math import isqrt


def delay(x: list[int], k: int) -> list[int]:
    """Return the input `k` steps earlier."""
    return ([0] * k + x)[: len(x)]


def _with_previous(x: list[int]) -> "zip[tuple[int, int]]":
    return zip(x, delay(x, 1), strict=True)


def _windows(x: list[int], k: int) -> list[list[int]]:
    padded = [0] * (k - 1) + x
    return [padded[t : t + k] for t in range(len(x))]


def window_sum(x: list[int], k: int) -> list[int]:
    """Return the sum of the last `k` inputs."""
    return [sum(window) for window in _windows(x, k)]


def window_parity(x: list[int], k: int) -> list[int]:
    """Return the sum of the last `k` inputs, mod 2."""
    return [total % 2 for total in window_sum(x, k)]


def window_max(x: list[int], k: int) -> list[int]:
    """Return the largest of the last `k` inputs."""
    return [max(window) for window in _windows(x, k)]


def window_min(x: list[int], k: int) -> list[int]:
    """Return the smallest of the last `k` inputs."""
    return [min(window) for window in _windows(x, k)]


def alternating(x: list[int], k: int) -> list[int]:
    """Return 1 where the last `k` bits alternate."""
    patterns = [[(first + step) % 2 for step in range(k)] for first in (0, 1)]
    return [int(window in patterns) for window in _windows(x, k)]


def difference(x: list[int]) -> list[int]:
    """Return the change since the previous input."""
    return [now - before for now, before in _with_previous(x)]


def absolute(x: list[int]) -> list[int]:
    """Return the absolute value."""
    return [abs(value) for value in x]


def absolute_difference(x: list[int]) -> list[int]:
    """Return the size of the change since the previous input."""
    return absolute(difference(x))


def difference_of_absolutes(x: list[int]) -> list[int]:
    """Return the change in the absolute value."""
    return difference(absolute(x))


def product_with_previous(x: list[float]) -> list[float]:
    """Return the input times the previous input."""
    return [now * before for now, before in zip(x, [0.0, *x], strict=False)]


def equals_previous(x: list[int]) -> list[int]:
    """Return 1 where the input repeats the previous one."""
    return [int(now == before) for now, before in _with_previous(x)]


def is_even(x: list[int]) -> list[int]:
    """Return 1 where the input is even."""
    return [1 - value % 2 for value in x]


def is_square(x: list[int]) -> list[int]:
    """Return 1 where the input is a perfect square, as 0 is."""
    return [int(isqrt(value) ** 2 == value) for value in x]


def bit_not(x: list[int]) -> list[int]:
    """Return each bit flipped."""
    return [1 - bit for bit in x]


def bit_and(a: list[int], b: list[int]) -> list[int]:
    """Return 1 where both bits are 1."""
    return [left & right for left, right in zip(a, b, strict=True)]


def bit_or(a: list[int], b: list[int]) -> list[int]:
    """Return 1 where either bit is 1."""
    return [left | right for left, right in zip(a, b, strict=True)]


def bit_xor(a: list[int], b: list[int]) -> list[int]:
    """Return 1 where the bits differ."""
    return [left ^ right for left, right in zip(a, b, strict=True)]
