"""MLP neurons as code: `neuron(name, reads, writes)`, and the vocabularies of what a neuron reads and writes.

A neuron acts at the last position. What it reads is a number, which stands for its activation up to a constant. What
it writes is its total effect on the next-token scores for each unit of that number, later layers included.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache
from typing import Any

import numpy as np

from w2c.circuitlib.operators import TokenScores
from w2c.circuitlib.variables import CircuitVariable
from w2c.headlib.tagging import TAGS, tag_tokens

MAX_NEURONS = 25  # The most neurons that one program may have.
WORD_CLASSES = (*TAGS, "capitalised")
_NAME = re.compile(r"L(0|[1-9]\d{0,3})N(0|[1-9]\d{0,6})")
_TAIL = 6  # This many times `soft` beyond its ends, an interval has fallen below 1%.

# What each neuron of the running circuit has read so far, and the values that patching puts in their place.
_running: ContextVar[tuple[dict[str, float], Mapping[str, float]]] = ContextVar("neurons")


@contextmanager
def tracking(patched: Mapping[str, float]) -> Iterator[dict[str, float]]:
    """Open a block for one run of a circuit, with some neurons `patched`. It yields every neuron's activation."""
    activations: dict[str, float] = {}
    token = _running.set((activations, patched))
    try:
        yield activations
    finally:
        _running.reset(token)


def neuron(name: str, reads: float, writes: Mapping[str, float]) -> TokenScores:
    """Return `reads` times `writes`. If the neuron is patched, `reads` comes from the run on the other tokens."""
    activations, patched = _running.get(({}, {}))
    if not (isinstance(name, str) and _NAME.fullmatch(name)):
        raise ValueError(f"{name!r} is not the name of a neuron. Write L9N697 for layer 9, neuron 697")
    if name in activations:
        raise ValueError(f"{name} has two terms, and may have only one")
    if len(activations) == MAX_NEURONS:
        raise ValueError(f"a program may have at most {MAX_NEURONS} neurons")
    activations[name] = patched.get(name, float(reads))
    return TokenScores(writes) * activations[name]


def between(variable: CircuitVariable, low: float, high: float, soft: float = 1) -> float:
    """Read how much of what `variable` fetched is a number from `low` to `high`. The edges are `soft` wide."""
    return _read(variable, lambda token: 0 if (value := number_of(token)) is None else interval(value, low, high, soft))


def multiple_of(variable: CircuitVariable, divisor: int) -> float:
    """Read how much of what `variable` fetched is a multiple of `divisor`."""
    return _read(variable, lambda token: (value := number_of(token)) is not None and value % divisor == 0)


def word_class(variable: CircuitVariable, kind: str) -> float:
    """Read how much of what `variable` fetched is a word of this `kind`, such as "noun" or "capitalised"."""
    if kind not in WORD_CLASSES:
        raise ValueError(f"{kind!r} is no word class. They are {', '.join(WORD_CLASSES)}")
    return _read(variable, lambda token: kind in classes_of(token))


def favours(scores: Mapping[str, float], token: str, over: str | None = None) -> float:
    """Read an output's score for `token`, less its score for `over`. With `lookup`, that is a class of the table."""
    return scores.get(token, 0.0) - (0.0 if over is None else scores.get(over, 0.0))


def numbers(low: int, high: int, soft: float = 1, digits: int = 1, space: bool = False) -> TokenScores:
    """Write 1 to the numbers from `low` to `high`, with edges that are `soft` wide. Zeros pad each to `digits`."""
    return TokenScores(_numbers(low, high, soft, digits, space))


def multiples(divisor: int, up_to: int = 99, digits: int = 1, space: bool = False) -> TokenScores:
    """Write 1 to the multiples of `divisor`, from 0 to `up_to`. Zeros pad each to `digits`."""
    return TokenScores({spelt(value, digits, space): 1.0 for value in range(0, up_to + 1, divisor)})


def words(*tokens: str) -> TokenScores:
    """Write 1 to each of these tokens, which are spelt as the model does, with any leading space."""
    return TokenScores(dict.fromkeys(tokens, 1.0))


def interval(values: Any, low: Any, high: Any, soft: Any) -> Any:
    """Return about 1 for `values` from `low` to `high` and about 0 elsewhere, with logistic edges. Arrays broadcast."""
    return (np.tanh((values - low + 0.5) / (2 * soft)) - np.tanh((values - high - 0.5) / (2 * soft))) / 2


def number_of(token: str) -> int | None:
    """Return the whole number that a token spells, if any."""
    return int(token) if re.fullmatch(r" ?[0-9]{1,9}", token) else None


def classes_of(token: str) -> set[str]:
    """Return the word classes of a token, judged without its context."""
    return {tag_tokens([token])[0], *(["capitalised"] if token.lstrip()[:1].isupper() else [])}


def spelt(value: int, digits: int, space: bool) -> str:
    """Return a number as a token, padded with zeros to `digits`, and with a leading space if `space`."""
    return (" " if space else "") + str(value).zfill(digits)


@lru_cache(maxsize=256)  # A program asks for the same ones on every prompt.
def _numbers(low: int, high: int, soft: float, digits: int, space: bool) -> dict[str, float]:
    values = np.arange(max(int(low - _TAIL * soft), 0), int(high + _TAIL * soft) + 1)
    texts = (spelt(value, digits, space) for value in values.tolist())
    return dict(zip(texts, interval(values, low, high, soft).tolist(), strict=True))


def _read(variable: CircuitVariable, of_token: Callable[[str], float]) -> float:
    fetched = zip(variable.run.vocabulary, variable.fetched[-1].tolist(), strict=True)
    return float(sum(weight * of_token(token) for token, weight in fetched if weight))
