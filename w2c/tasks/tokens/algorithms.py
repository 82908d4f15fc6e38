"""Next-token tasks of the form `<bos> question <sep> answer`."""

import string
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise, product

import numpy as np
from numpy.random import Generator

Answer = list[int] | None  # None stands for a question that is not valid.

NUMBERS = tuple(str(number) for number in range(150))
BITS = ("0", "1")
BIGRAM_SYMBOLS = 16
PLUS = 2  # The token id of the plus sign in binary addition.


@dataclass(frozen=True)
class Algorithm:
    """A task's vocabulary, the context length of its models, how to draw a question of a given length, and its rule."""

    letters: tuple[str, ...]
    positions: int
    draw: Callable[[Generator, int], list[int]]
    solve: Callable[[list[int]], Answer]
    lengths: range = range(1, 151)
    ends_with_eos: bool = True
    length: Callable[[list[int]], int] = len  # The size of a question, by which results are grouped.
    candidates: Callable[[int], Iterable[Sequence[int]]] | None = None  # For a length that does not count the tokens.

    def every(self, length: int) -> Iterator[list[int]]:
        """Yield every valid question of this length."""
        words = self.candidates(length) if self.candidates else product(range(len(self.letters)), repeat=length)
        return (question for question in map(list, words) if self.solve(question) is not None)


def _distinct(rng: Generator, n: int) -> list[int]:
    return list(rng.permutation(len(NUMBERS))[:n].tolist())


def _rearranging(arrange: Callable[[list[int]], list[int]]) -> Algorithm:
    def solve(question: list[int]) -> Answer:
        return arrange(question) if len(set(question)) == len(question) else None

    return Algorithm(NUMBERS, 303, _distinct, solve)


def _distinct_bigrams(rng: Generator, n: int) -> list[int]:
    """Draw a word of `n` symbols in which no pair of neighbours occurs twice."""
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
            return word


def _bigram_copy(question: list[int]) -> Answer:
    return question if len(set(pairwise(question))) == len(question) - 1 else None


def _first_and_last(rng: Generator, n: int) -> list[int]:
    start = int(rng.integers(len(NUMBERS) - n + 1))
    return [start, start + n - 1]


def _count(question: list[int]) -> Answer:
    return list(range(question[0], question[1] + 1)) if len(question) == 2 and question[0] < question[1] else None


def _letters(rng: Generator, n: int) -> list[int]:
    while _most_frequent(letters := rng.integers(26, size=n).tolist()) is None:
        pass
    return list(letters)


def _most_frequent(question: list[int]) -> Answer:
    (first, count), *second = Counter(question).most_common(2)
    return None if second and second[0][1] == count else [first]


def _bits(rng: Generator, n: int) -> list[int]:
    while 2 * (zeros := int(rng.integers(n + 1))) == n:
        pass
    return list(rng.permutation([0] * zeros + [1] * (n - zeros)).tolist())


def _interleaved_bits(rng: Generator, n: int) -> list[int]:
    return [bit for column in zip(*(_bits(rng, n // 3) for _ in range(3)), strict=True) for bit in column]


def _interleaved_majority(question: list[int]) -> Answer:
    if len(question) % 3:
        return None
    answer = [bit for start in range(3) for bit in _most_frequent(question[start::3]) or ()]
    return answer if len(answer) == 3 else None


def _two_operands(rng: Generator, n: int) -> list[int]:
    def operand(digits: int) -> list[int]:
        bits = rng.integers(2, size=digits).tolist()
        return bits if digits == 1 else [1, *bits[1:]]

    left = operand(int(rng.integers(1, n - 1)))
    return [*left, PLUS, *operand(n - 1 - len(left))]


def _addition(question: list[int]) -> Answer:
    operands = "".join(map(str, question)).split(str(PLUS))
    if len(operands) != 2 or not all(digits == "0" or digits.startswith("1") for digits in operands):
        return None
    return [int(bit) for bit in f"{sum(int(digits, 2) for digits in operands):b}"]


ALGORITHMS = {
    "unique_copy": _rearranging(list),
    "unique_reverse": _rearranging(lambda tokens: tokens[::-1]),
    "sort": _rearranging(sorted),
    "unique_bigram_copy": Algorithm(NUMBERS[:BIGRAM_SYMBOLS], 303, _distinct_bigrams, _bigram_copy),
    "count": Algorithm(
        NUMBERS,
        155,
        _first_and_last,
        _count,
        range(2, 151),
        length=lambda question: question[1] - question[0] + 1,
        candidates=lambda n: ((start, start + n - 1) for start in range(len(NUMBERS) - n + 1)),
    ),
    "most_frequent": Algorithm(tuple(string.ascii_lowercase), 154, _letters, _most_frequent, ends_with_eos=False),
    "bin_majority": Algorithm(BITS, 154, _bits, _most_frequent, ends_with_eos=False),
    "bin_majority_interleave": Algorithm(BITS, 156, _interleaved_bits, _interleaved_majority, range(3, 151, 3)),
    "addition": Algorithm((*BITS, "+"), 302, _two_operands, _addition, range(4, 151)),
}
