"""What fetching one token does to the scores of next tokens. Each function returns those that it raises."""

import math
import string
from collections.abc import Callable, Mapping
from itertools import pairwise

_NEAR = 25  # The distance between numbers at which `near` has fallen to 1/e.
_REACH = 99  # Numbers further apart than this are not compared.
_LONGEST_NUMBER = 9

_LISTS = (
    "monday tuesday wednesday thursday friday saturday sunday monday",
    "january february march april may june july august september october november december january",
    "spring summer autumn winter spring",
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen "
    "seventeen eighteen nineteen twenty",
    "first second third fourth fifth sixth seventh eighth ninth tenth eleventh twelfth",
    " ".join(string.ascii_lowercase),
)
_NEXT = {word: after for words in map(str.split, _LISTS) for word, after in pairwise(words)}


def copy(token: str, space: bool | None = None) -> dict[str, float]:
    return {token if space is None else _spelt(token.lstrip(" "), token, space): 1.0}


def first_letter(token: str, space: bool | None = None) -> dict[str, float]:
    letter = token.lstrip(" ")[:1]
    return {_spelt(letter.upper(), token, space): 1.0} if letter.isalpha() else {}


def next_in_list(token: str, space: bool | None = None) -> dict[str, float]:
    word = token.lstrip(" ")
    if _is_number(word):
        return {_spelt(str(int(word) + 1).zfill(len(word)), token, space): 1.0}
    if (after := _NEXT.get(word.lower())) is None:
        return {}
    cased = after.upper() if word.isupper() else after.capitalize() if word[0].isupper() else after
    return {_spelt(cased, token, space): 1.0}


def larger(token: str, space: bool | None = None) -> dict[str, float]:
    return _by_gap(token, space, lambda gap: float(gap > 0))


def difference(token: str, space: bool | None = None) -> dict[str, float]:
    return _by_gap(token, space, lambda gap: gap / 100)


def near(token: str, space: bool | None = None) -> dict[str, float]:
    return _by_gap(token, space, lambda gap: math.exp(-abs(gap) / _NEAR))


def lookup(token: str, table: Mapping[str, str]) -> dict[str, float]:
    return {output: 1.0 for output, words in table.items() if token.strip() in words.split()}


def _by_gap(token: str, space: bool | None, score: Callable[[int], float]) -> dict[str, float]:
    """A score for the numbers around `token`. The "05" of 1905 is compared with others of two digits."""
    digits = token.lstrip(" ")
    if not _is_number(digits):
        return {}
    value, width = int(digits), len(digits) if digits == token else 1
    numbers = range(max(value - _REACH, 0), min(value + _REACH + 1, 10 ** max(len(digits), 2)))
    return {_spelt(str(number).zfill(width), token, space): score(number - value) for number in numbers}


def _is_number(word: str) -> bool:
    return word.isascii() and word.isdigit() and len(word) <= _LONGEST_NUMBER


def _spelt(word: str, like: str, space: bool | None) -> str:
    """`word` with a leading space or without; if `space` is None, as the token `like` has it."""
    return " " + word if (like.startswith(" ") if space is None else space) else word
