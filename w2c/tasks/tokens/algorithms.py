"""Next-token tasks of the form `<bos> question <sep> answer`."""

import string
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import product

import numpy as np
from numpy.random import Generator

Problem = tuple[list[int], list[int]]  # A problem is the tokens of a question, and those of its answer.

NUMBERS = tuple(str(number) for number in range(150))
BITS = ("0", "1")
BIGRAM_SYMBOLS = 16


@dataclass(frozen=True)
class Algorithm:
    """A task's vocabulary, the context length of its models, and how to draw a problem of a given length."""

    letters: tuple[str, ...]
    positions: int
    draw: Callable[[Generator, int], Problem]
    lengths: range = range(1, 151)
    ends_with_eos: bool = True
    every: Callable[[int], Iterable[Problem]] = lambda n: ()  # Lists all problems of a length, if they are few.


def _distinct(rng: Generator, n: int) -> list[int]:
    return list(rng.permutation(len(NUMBERS))[:n].tolist())


def _rearranging(arrange: Callable[[list[int]], list[int]]) -> Callable[[Generator, int], Problem]:
    def draw(rng: Generator, n: int) -> Problem:
        question = _distinct(rng, n)
        return question, arrange(question)

    return draw


def _bigram_copy(rng: Generator, n: int) -> Problem:
    while True:
        unused = np.ones((BIGRAM_SYMBOLS, BIGRAM_SYMBOLS), dtype=bool)
        word = [int(rng.integers(BIGRAM_SYMBOLS))]
        while len(word) < n and (choices := np.flatnonzero(unused[word[-1]])).size:
            if len(word) >= BIGRAM_SYMBOLS:
                room = unused[choices].sum(axis=1)
                choices = choices[room == room.max()]
            word.append(int(choices[rng.integers(choices.size)]))
            unused[word[-2], word[-1]] = False
        if len(word) == n:
            return word, word


def _count(rng: Generator, n: int) -> Problem:
    start = int(rng.integers(len(NUMBERS) - n + 1))
    return [start, start + n - 1], list(range(start, start + n))


def _most_frequent(rng: Generator, n: int) -> Problem:
    while True:
        letters = rng.integers(26, size=n)
        counts = np.bincount(letters)
        if (counts == counts.max()).sum() == 1:
            return letters.tolist(), [int(counts.argmax())]


def _majority(rng: Generator, n: int) -> Problem:
    while 2 * (zeros := int(rng.integers(n + 1))) == n:
        pass
    return rng.permutation([0] * zeros + [1] * (n - zeros)).tolist(), [int(2 * zeros < n)]


def _every_majority(n: int) -> Iterator[Problem]:
    return ((list(bits), [int(2 * sum(bits) > n)]) for bits in product((0, 1), repeat=n) if 2 * sum(bits) != n)


def _interleaved_majority(rng: Generator, n: int) -> Problem:
    problems = [_majority(rng, n // 3) for _ in range(3)]
    columns = zip(*(question for question, _ in problems), strict=True)
    return [bit for column in columns for bit in column], [answer[0] for _, answer in problems]


def _addition(rng: Generator, n: int) -> Problem:
    def operand(digits: int) -> list[int]:
        bits = rng.integers(2, size=digits).tolist()
        return bits if digits == 1 else [1, *bits[1:]]

    left = operand(int(rng.integers(1, n - 1)))
    right = operand(n - 1 - len(left))
    total = sum(int("".join(map(str, bits)), 2) for bits in (left, right))
    return [*left, 2, *right], [int(bit) for bit in f"{total:b}"]


ALGORITHMS = {
    "unique_copy": Algorithm(NUMBERS, 303, _rearranging(list)),
    "unique_reverse": Algorithm(NUMBERS, 303, _rearranging(lambda tokens: tokens[::-1])),
    "sort": Algorithm(NUMBERS, 303, _rearranging(sorted)),
    "unique_bigram_copy": Algorithm(NUMBERS[:BIGRAM_SYMBOLS], 303, _bigram_copy),
    "count": Algorithm(NUMBERS, 155, _count, range(2, 151)),
    "most_frequent": Algorithm(tuple(string.ascii_lowercase), 154, _most_frequent, ends_with_eos=False),
    "bin_majority": Algorithm(BITS, 154, _majority, ends_with_eos=False, every=_every_majority),
    "bin_majority_interleave": Algorithm(BITS, 156, _interleaved_majority, range(3, 151, 3)),
    "addition": Algorithm((*BITS, "+"), 302, _addition, range(4, 151)),
}
