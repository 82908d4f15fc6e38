"""Regular languages, in which a model says after each prefix what may come next."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import groupby

from numpy.random import Generator

Moves = Mapping[int, Mapping[str, int]]

EVEN = range(2, 151, 2)  # The lengths of a language whose words all have an even length.


@dataclass(frozen=True)
class Language:
    """An automaton that starts in state 0, and has only moves after which a word can still be completed."""

    letters: tuple[str, ...]
    moves: Moves
    accepting: frozenset[int]
    draw: Callable[[Generator, int], str]
    lengths: range = range(1, 151)
    positions: int = 152

    def states(self, word: str) -> list[int] | None:
        """Return the state before the first letter and after each letter, or None if the word is not accepted."""
        states = [0]
        for letter in word:
            if letter not in self.moves[states[-1]]:
                return None
            states.append(self.moves[states[-1]][letter])
        return states if states[-1] in self.accepting else None

    def every(self, length: int) -> Iterator[str]:
        """Yield every word of the language that has this length."""
        can_end = [self.accepting]  # Entry n holds the states from which a word can end in exactly n letters.
        for _ in range(length):
            can_end.append(frozenset(state for state, moves in self.moves.items() if can_end[-1] & {*moves.values()}))

        def endings(state: int, left: int) -> Iterator[str]:
            if not left:
                yield ""
            for letter, following in self.moves[state].items() if left else ():
                if following in can_end[left - 1]:
                    yield from (letter + ending for ending in endings(following, left - 1))

        return endings(0, length)


def _uniform(rng: Generator, low: int, high: int) -> int:
    return int(rng.integers(low, high + 1))


def _shuffled(rng: Generator, letters: str, first: int, total: int) -> str:
    """Return `total` letters in random order, of which `first` are `letters[0]` and the rest `letters[1]`."""
    return "".join(letters[int(place >= first)] for place in rng.permutation(total))


def _blocks(rng: Generator, letters: str, total: int, least: int) -> str:
    sizes: list[int] = []
    spare = total - least * len(letters)
    for _ in letters[1:]:
        sizes.append(_uniform(rng, 0, spare - sum(sizes)))
    shuffled = rng.permutation([*sizes, spare - sum(sizes)])
    return "".join(letter * (least + size) for letter, size in zip(letters, shuffled.tolist(), strict=True))


def _repetition(letters: str, unit: str) -> Language:
    moves = {state: {letter: (state + 1) % len(unit)} for state, letter in enumerate(unit)}
    lengths = range(len(unit), 151, len(unit))
    return Language(tuple(letters), moves, frozenset({0}), lambda _, n: unit * (n // len(unit)), lengths)


def _tomita3(rng: Generator, n: int) -> str:
    """Draw a word of Tomita's third language, in which no odd run of 1s is followed by an odd run of 0s."""
    word = ""
    while left := n - len(word):
        bit = str(rng.integers(2))
        weights = [left - shorter for shorter in range(left)]
        size = 1 + int(rng.choice(left, p=[weight / sum(weights) for weight in weights]))
        runs = [len(list(run)) for _, run in groupby(word.rstrip("0"))]
        if bit == "0" and runs and runs[-1] % 2:
            size = min(size + size % 2, left - left % 2)
        word += bit * size
    return word


def _tomita4(rng: Generator, n: int) -> str:
    word = ""
    for bit in rng.integers(2, size=n):
        word += "1" if word.endswith("00") else str(bit)
    return word


def _dyck(limit: int) -> Language:
    """Return the language of balanced brackets up to the depth `limit`, in which "a" opens and "b" closes."""

    def draw(rng: Generator, n: int) -> str:
        word, depth = "", 0
        while len(word) + depth < n:
            opened = _uniform(rng, 1, min(limit - depth, (n - len(word) - depth) // 2))
            closed = _uniform(rng, 1, depth + opened)
            word, depth = word + "a" * opened + "b" * closed, depth + opened - closed
        return word + "b" * depth

    moves = {
        depth: {letter: depth + step for letter, step in (("a", 1), ("b", -1)) if 0 <= depth + step <= limit}
        for depth in range(limit + 1)
    }
    return Language(("a", "b"), moves, frozenset({0}), draw, EVEN)


def _ab_d_bc(rng: Generator, n: int) -> str:
    left = _uniform(rng, 0, n - 1)
    right = n - 1 - left
    return (
        f"{_shuffled(rng, 'ab', _uniform(rng, 0, left), left)}d{_shuffled(rng, 'bc', _uniform(rng, 0, right), right)}"
    )


def _ends_0_2(rng: Generator, n: int) -> str:
    prefix = "".join(map(str, rng.integers(3, size=_uniform(rng, 0, n - 1))))
    return (prefix + "0").ljust(n, "2")


LANGUAGES = {
    "tomita1": _repetition("01", "1"),
    "tomita2": _repetition("01", "10"),
    "tomita3": Language(
        ("0", "1"),
        # State 1 is in an odd run of 1s. States 2 and 3 follow such a run, in an odd and in an even run of 0s.
        {0: {"0": 0, "1": 1}, 1: {"0": 2, "1": 0}, 2: {"0": 3}, 3: {"0": 2, "1": 1}},
        frozenset({0, 1, 3}),
        _tomita3,
    ),
    "tomita4": Language(
        ("0", "1"), {0: {"0": 1, "1": 0}, 1: {"0": 2, "1": 0}, 2: {"1": 0}}, frozenset(range(3)), _tomita4
    ),
    "tomita5": Language(
        ("0", "1"),
        {parities: {"0": parities ^ 1, "1": parities ^ 2} for parities in range(4)},
        frozenset({0}),
        lambda rng, n: _shuffled(rng, "01", 2 * _uniform(rng, 0, n // 2), n),
        EVEN,
    ),
    "tomita7": Language(
        ("0", "1"),
        {0: {"0": 0, "1": 1}, 1: {"0": 2, "1": 1}, 2: {"0": 2, "1": 3}, 3: {"1": 3}},
        frozenset(range(4)),
        lambda rng, n: _blocks(rng, "0101", n, least=0),
    ),
    "dyck2": _dyck(2),
    "dyck3": _dyck(3),
    "dyck4": _dyck(4),
    "aastar": _repetition("a", "aa"),
    "aaaastar": _repetition("a", "aaaa"),
    "ababstar": _repetition("ab", "abab"),
    "abcde": Language(
        tuple("abcde"),
        {seen: {letter: 1 + at for at, letter in enumerate("abcde") if seen - 1 <= at <= seen} for seen in range(6)},
        frozenset({5}),
        lambda rng, n: _blocks(rng, "abcde", n, least=1),
        range(5, 151),
    ),
    "ab_d_bc": Language(tuple("abcd"), {0: {"a": 0, "b": 0, "d": 1}, 1: {"b": 1, "c": 1}}, frozenset({1}), _ab_d_bc),
    "ends_0_2": Language(
        ("0", "1", "2"), {0: {"0": 1, "1": 0, "2": 0}, 1: {"0": 1, "1": 0, "2": 1}}, frozenset({1}), _ends_0_2
    ),
}
