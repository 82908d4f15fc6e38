"""What heads write, and the conditions by which later heads read it.

At each position a head writes where it looked, and which token it fetched from there. Weight on the first token is a
head at rest: it has found nothing. All values are soft, so a head that half looks somewhere half fetches that token.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from w2c.headlib import Text
from w2c.headlib.tagging import plain

_HEAD = re.compile(r"L\d+H\d+")

Line = tuple[str, ...]  # A line of a circuit is known by its heads.
_ANYWHERE: Line = ()


class Reading(Text):
    """One run of a circuit: `headlib`'s conditions on its tokens, and the lines that have run so far.

    `vocabulary` lists the tokens of this run and of those in `swap`, which maps a head to the run it is taken from.
    """

    def __init__(self, tokens: Sequence[str], vocabulary: Sequence[str], swap: Mapping[str, "Reading"]) -> None:
        super().__init__(tokens)
        self.tokens, self.vocabulary, self._swap = list(tokens), vocabulary, swap
        self.lines: dict[Line, tuple[np.ndarray, dict[str, float]]] = {}  # Each one's attention and shares.

    def head(self, shares: Mapping[str, float], score: np.ndarray | float) -> "Variable":
        """A line: heads that attend by the softmax of `score`, each with its share of what the line writes."""
        if (
            not (isinstance(shares, Mapping) and shares and all(map(_HEAD.fullmatch, shares)))
            or min(shares.values()) <= 0
        ):
            raise ValueError(
                'give each head of a line a share above 0, as in t.head({"L5H5": 0.7, "L6H9": 0.3}, score)'
            )
        if twice := [head for line in self.lines for head in line if head in shares]:
            raise ValueError(f"{twice[0]} stands in two lines")
        total = sum(shares.values())
        self.lines[tuple(shares)] = (self.softmax(score, causal=True), {h: s / total for h, s in shares.items()})
        return Variable(self, (tuple(shares),))

    @property
    def here(self) -> "Variable":
        """The token at each position itself, which reaches later layers through no head."""
        return Variable(self, ())

    @property
    def anywhere(self) -> "Variable":
        """Every token so far but the first, each with weight 1: what the heads that no line names bring together."""
        return Variable(self, (_ANYWHERE,))

    def key_listed(self, table: Mapping[str, str]) -> np.ndarray:
        """The key is one of the table's words."""
        listed = {word for words in table.values() for word in words.split()}
        return np.array([[at > 0 and token.strip() in listed for at, token in enumerate(self.tokens)]], np.float32)

    def follow(self, path: Sequence[Line]) -> tuple[np.ndarray, np.ndarray]:
        """Where a chain of lines leads from each position (n, n), and the tokens there (n, vocabulary)."""
        if not path:
            return np.eye(len(self.tokens)), np.array(self.tokens, object)[:, None] == np.array(self.vocabulary, object)
        if path[0] == _ANYWHERE:
            where, tokens = (np.tri(len(self.tokens))[:, 1:] @ values[1:] for values in self.follow(path[1:]))
            return where, tokens
        sources: dict[Reading, float] = {}
        for head, share in self.lines[path[0]][1].items():
            source = self._swap.get(head, self)
            sources[source] = sources.get(source, 0) + share
        parts = [
            [share * source.lines[path[0]][0][:, 1:] @ values[1:] for values in source.follow(path[1:])]
            for source, share in sources.items()
        ]
        return np.sum([part[0] for part in parts], axis=0), np.sum([part[1] for part in parts], axis=0)

    def matches(self) -> np.ndarray:
        """Which tokens of the vocabulary are the same word as the token at each position (vocabulary, n)."""
        return np.array(list(map(plain, self.vocabulary)), object)[:, None] == np.array(self.words, object)


@dataclass(frozen=True)
class Variable:
    """What a line writes, or with `via` a chain of lines."""

    reading: Reading
    path: tuple[Line, ...]

    def via(self, earlier: "Variable") -> "Variable":
        """What `earlier` had written at the place where this looked."""
        return Variable(self.reading, (*self.path, *earlier.path))

    @property
    def where(self) -> np.ndarray:
        """The weight that each query puts on each key but the first (n, n)."""
        return self.reading.follow(self.path)[0]

    @property
    def fetched(self) -> np.ndarray:
        """How much of each token each query fetches (n, vocabulary)."""
        return self.reading.follow(self.path)[1]

    @property
    def found(self) -> np.ndarray:
        """How much each query finds anything but the first token (n,)."""
        return np.asarray(self.where.sum(axis=1))


def looked_at(variable: Variable) -> np.ndarray:
    """The key is where `variable` looked from the query."""
    return variable.where


def just_before(variable: Variable) -> np.ndarray:
    """The key is just before where `variable` looked from the query."""
    before = np.pad(variable.where[:, 1:], ((0, 0), (0, 1)))
    before[:, 0] = 0
    return before


def just_after(variable: Variable) -> np.ndarray:
    """The key is just after where `variable` looked from the query."""
    return np.pad(variable.where[:, :-1], ((0, 0), (1, 0)))


def key_equals(variable: Variable) -> np.ndarray:
    """The key is the word that `variable` fetched at the query."""
    return np.asarray(variable.fetched @ variable.reading.matches())


def fetched_query(variable: Variable) -> np.ndarray:
    """At the key, `variable` fetched the query's word."""
    return key_equals(variable).T


def key_has(variable: Variable) -> np.ndarray:
    """At the key, `variable` found something."""
    return variable.found[None, :]


def query_has(variable: Variable) -> np.ndarray:
    """At the query, `variable` found something."""
    return variable.found[:, None]
