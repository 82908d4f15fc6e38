"""Scores for the next token, from what a variable has fetched at the last position.

`space=True` or `False` gives the raised tokens a leading space or none. By default they follow the fetched token.
"""

from collections.abc import Callable, Mapping
from typing import Any

from w2c.circuitlib import operators
from w2c.circuitlib.variables import Variable


class Scores(dict[str, float]):
    """Scores by token, which add and scale as vectors do. An absent token scores 0."""

    def __add__(self, other: Mapping[str, float]) -> "Scores":
        return Scores(self | {token: self.get(token, 0.0) + score for token, score in other.items()})

    def __radd__(self, zero: int) -> "Scores":
        """For `sum`, which starts from 0."""
        return self if zero == 0 else NotImplemented

    def __mul__(self, weight: float) -> "Scores":
        return Scores({token: weight * score for token, score in self.items()})

    __rmul__ = __mul__

    def __truediv__(self, divisor: float) -> "Scores":
        return self * (1 / divisor)

    def __neg__(self) -> "Scores":
        return self * -1

    def __sub__(self, other: "Scores") -> "Scores":
        return self + -other


def copy(variable: Variable, space: bool | None = None) -> Scores:
    """1 for the fetched token."""
    return _apply(operators.copy, variable, space)


def first_letter(variable: Variable, space: bool | None = None) -> Scores:
    """1 for the fetched word's first letter, as a capital."""
    return _apply(operators.first_letter, variable, space)


def next_in_list(variable: Variable, space: bool | None = None) -> Scores:
    """1 for what follows the fetched number, letter, weekday, month, season, or English numeral or ordinal."""
    return _apply(operators.next_in_list, variable, space)


def larger(variable: Variable, space: bool | None = None) -> Scores:
    """1 for each number above the fetched one."""
    return _apply(operators.larger, variable, space)


def difference(variable: Variable, space: bool | None = None) -> Scores:
    """For each number, a hundredth of how far it lies above the fetched one."""
    return _apply(operators.difference, variable, space)


def near(variable: Variable, space: bool | None = None) -> Scores:
    """For each number, exp(-distance / 25) from the fetched one."""
    return _apply(operators.near, variable, space)


def lookup(variable: Variable, table: Mapping[str, str]) -> Scores:
    """1 for each token of `table` whose list of words, which spaces separate, holds the fetched word."""
    return _apply(operators.lookup, variable, table)


def _apply(operator: Callable[[str, Any], dict[str, float]], variable: Variable, argument: object) -> Scores:
    scores = Scores()
    for token, weight in zip(variable.reading.vocabulary, variable.fetched[-1].tolist(), strict=True):
        for output, score in operator(token, argument).items() if weight else ():
            scores[output] = scores.get(output, 0.0) + weight * score
    return scores
