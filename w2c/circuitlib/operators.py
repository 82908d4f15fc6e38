"""Output operators, which turn the tokens that a head group fetched at the last position into next-token scores.

Each is written for one token. A program calls it on a variable, and gets the sum over the fetched tokens, by weight.
`space=True` or `False` gives the scored tokens a leading space or none. By default they follow the fetched token.
"""

import math
import string
from collections.abc import Callable, Mapping
from itertools import pairwise
from typing import Any, NamedTuple

from w2c.circuitlib.tables import Table, matches
from w2c.circuitlib.variables import CircuitVariable
from w2c.headlib.tagging import tag_tokens

_NEAR = 25  # The distance between numbers at which `near` has fallen to 1/e.
_REACH = 99  # Numbers further apart than this are not compared.
_LONGEST_NUMBER = 9  # A token with more digits than this is not read as a number.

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


class TokenScores(dict[str, float]):
    """Scores for next tokens, which add and scale as vectors do. An absent token scores 0."""

    def __add__(self, other: Mapping[str, float]) -> "TokenScores":
        return TokenScores(self | {token: self.get(token, 0.0) + score for token, score in other.items()})

    def __radd__(self, zero: int) -> "TokenScores":
        """Support `sum`, which starts from 0."""
        return self if zero == 0 else NotImplemented

    def __mul__(self, weight: float) -> "TokenScores":
        return TokenScores({token: weight * score for token, score in self.items()})

    __rmul__ = __mul__

    def __truediv__(self, divisor: float) -> "TokenScores":
        return self * (1 / divisor)

    def __neg__(self) -> "TokenScores":
        return self * -1

    def __sub__(self, other: "TokenScores") -> "TokenScores":
        return self + -other


class OutputOperator(NamedTuple):
    """An output operator's function of one fetched token, and its wording in a program."""

    of_token: Callable[..., dict[str, float]]
    group_name: str  # The variable name for a head group that feeds this operator.
    positive: str  # Completes "This ..." for an output whose weight is above 0.
    negative: str


OPERATORS: dict[str, OutputOperator] = {}  # The search offers them in this order, which breaks its ties.


def _operator(group_name: str, positive: str, negative: str) -> Callable[[Callable], Callable[..., TokenScores]]:
    """Return a decorator that registers a function of one token, and turns it into a function of a variable."""

    def register(of_token: Callable[..., dict[str, float]]) -> Callable[..., TokenScores]:
        def of_variable(variable: CircuitVariable, *arguments: Any, **options: Any) -> TokenScores:
            scores = TokenScores()
            for token, weight in zip(variable.run.vocabulary, variable.fetched[-1].tolist(), strict=True):
                for output, score in of_token(token, *arguments, **options).items() if weight else ():
                    scores[output] = scores.get(output, 0.0) + weight * score
            return scores

        OPERATORS[of_token.__name__] = OutputOperator(of_token, group_name, positive, negative)
        of_variable.__name__, of_variable.__doc__ = of_token.__name__, of_token.__doc__
        return of_variable

    return register


def lookup(variable: CircuitVariable, table: Table) -> TokenScores:
    """Give 1 to each next token under which `table` lists the fetched word. `tables` describes its keys."""
    fetched = variable.run.carry(variable.path, lambda run: run.listed(table))[-1].tolist()
    return TokenScores({output: score for output, score in zip(table, fetched, strict=True) if score})


def _lookup_alone(token: str, table: Table) -> dict[str, float]:
    """Give what `lookup` does for a token without its context."""
    return dict.fromkeys(next(matches([token], tag_tokens([token]), table)), 1.0)


OPERATORS["lookup"] = OutputOperator(
    _lookup_alone, "word", "raises what TABLE gives for it", "suppresses what TABLE gives for it"
)


@_operator("mover", "raises the fetched token", "suppresses the fetched token")
def copy(token: str, space: bool | None = None) -> dict[str, float]:
    """Give 1 to the fetched token."""
    return {token if space is None else _spelt(token.lstrip(" "), token, space): 1.0}


@_operator("initial", "raises its first letter", "suppresses its first letter")
def first_letter(token: str, space: bool | None = None) -> dict[str, float]:
    """Give 1 to the fetched word's first letter, as a capital."""
    letter = token.lstrip(" ")[:1]
    return {_spelt(letter.upper(), token, space): 1.0} if letter.isalpha() else {}


@_operator("item", "raises the item after it", "suppresses the item after it")
def next_in_list(token: str, space: bool | None = None) -> dict[str, float]:
    """Give 1 to what follows the fetched number, letter, weekday, month, season, or English numeral or ordinal."""
    word = token.lstrip(" ")
    if _is_number(word):
        return {_spelt(str(int(word) + 1).zfill(len(word)), token, space): 1.0}
    if (after := _NEXT.get(word.lower())) is None:
        return {}
    cased = after.upper() if word.isupper() else after.capitalize() if word[0].isupper() else after
    return {_spelt(cased, token, space): 1.0}


@_operator("number", "favours larger numbers", "holds back larger numbers")
def larger(token: str, space: bool | None = None) -> dict[str, float]:
    """Give 1 to each number above the fetched one."""
    return _by_gap(token, space, lambda gap: float(gap > 0))


@_operator("number", "favours larger numbers", "holds back larger numbers")
def difference(token: str, space: bool | None = None) -> dict[str, float]:
    """Give each number a hundredth of how far it lies above the fetched one."""
    return _by_gap(token, space, lambda gap: gap / 100)


@_operator("number", "favours numbers near it", "holds back numbers near it")
def near(token: str, space: bool | None = None) -> dict[str, float]:
    """Give each number exp(-distance / 25), by its distance from the fetched one."""
    return _by_gap(token, space, lambda gap: math.exp(-abs(gap) / _NEAR))


def _by_gap(token: str, space: bool | None, score: Callable[[int], float]) -> dict[str, float]:
    """Score the numbers around `token` by their gap to it. The "05" of 1905 is compared with others of two digits."""
    digits = token.lstrip(" ")
    if not _is_number(digits):
        return {}
    value, width = int(digits), len(digits) if digits == token else 1
    numbers = range(max(value - _REACH, 0), min(value + _REACH + 1, 10 ** max(len(digits), 2)))
    return {_spelt(str(number).zfill(width), token, space): score(number - value) for number in numbers}


def _is_number(word: str) -> bool:
    return word.isascii() and word.isdigit() and len(word) <= _LONGEST_NUMBER


def _spelt(word: str, like: str, space: bool | None) -> str:
    """Return `word` with or without a leading space. If `space` is None, it follows the token `like`."""
    return " " + word if (like.startswith(" ") if space is None else space) else word
