"""The state of a running circuit program: its head groups (`t.head`), and the variables that they write.

At each position a head group writes where it attended, and which token it fetched from there. Attention on the first
token is an attention sink, and fetches nothing. All values are soft: half of the attention fetches half of a token.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import ClassVar

import numpy as np

from w2c.headlib import Text
from w2c.headlib.tagging import plain

_HEAD = re.compile(r"L\d+H\d+")

GroupKey = tuple[str, ...]  # A head group is identified by the names of its heads.
_ANYWHERE: GroupKey = ()


class CircuitRun(Text):
    """The `t` of a circuit program: `headlib`'s conditions on one text, and the head groups defined so far.

    `swap` maps each patched head to the run that supplies its output. `vocabulary` lists the tokens of all these runs.
    """

    def __init__(self, tokens: Sequence[str], vocabulary: Sequence[str], swap: Mapping[str, "CircuitRun"]) -> None:
        super().__init__(tokens)
        self.tokens, self.vocabulary, self._swap = list(tokens), vocabulary, swap
        self.groups: dict[GroupKey, tuple[np.ndarray, dict[str, float]]] = {}  # Each group's attention and shares.

    def head(self, shares: Mapping[str, float], score: np.ndarray | float) -> "CircuitVariable":
        """Define a head group, which attends by the causal softmax of `score`. `shares` divides its output by head."""
        if (
            not (isinstance(shares, Mapping) and shares and all(map(_HEAD.fullmatch, shares)))
            or min(shares.values()) <= 0
        ):
            raise ValueError(
                'give each head of a head group a share above 0, as in t.head({"L5H5": 0.7, "L6H9": 0.3}, score)'
            )
        if twice := [head for group in self.groups for head in group if head in shares]:
            raise ValueError(f"{twice[0]} is in two head groups, and may be in only one")
        total = sum(shares.values())
        self.groups[tuple(shares)] = (self.softmax(score, causal=True), {h: s / total for h, s in shares.items()})
        return CircuitVariable(self, (tuple(shares),))

    @property
    def here(self) -> "CircuitVariable":
        """The token at each position itself, which reaches later layers through no head."""
        return CircuitVariable(self, ())

    @property
    def anywhere(self) -> "CircuitVariable":
        """Every token so far but the first, each with weight 1. It stands for all the heads that the program omits."""
        return CircuitVariable(self, (_ANYWHERE,))

    def key_listed(self, table: Mapping[str, str]) -> np.ndarray:
        """The key is one of the table's words."""
        listed = {word for words in table.values() for word in words.split()}
        return np.array([[at > 0 and token.strip() in listed for at, token in enumerate(self.tokens)]], np.float32)

    def follow(self, path: Sequence[GroupKey]) -> tuple[np.ndarray, np.ndarray]:
        """Return where a chain of head groups leads from each position (n, n), and the tokens there (n, vocabulary).

        A patched head's share of each step comes from the other run.
        """
        if not path:
            return np.eye(len(self.tokens)), np.array(self.tokens, object)[:, None] == np.array(self.vocabulary, object)
        if path[0] == _ANYWHERE:
            where, tokens = (np.tri(len(self.tokens))[:, 1:] @ values[1:] for values in self.follow(path[1:]))
            return where, tokens
        sources: dict[CircuitRun, float] = {}
        for head, share in self.groups[path[0]][1].items():
            source = self._swap.get(head, self)
            sources[source] = sources.get(source, 0) + share
        parts = [
            [share * source.groups[path[0]][0][:, 1:] @ values[1:] for values in source.follow(path[1:])]
            for source, share in sources.items()
        ]
        return np.sum([part[0] for part in parts], axis=0), np.sum([part[1] for part in parts], axis=0)


@dataclass(frozen=True)
class CircuitVariable:
    """What a head group or a chain of them writes. It is the numpy form of `relations.GroupOutput`."""

    run: CircuitRun
    path: tuple[GroupKey, ...]
    xp: ClassVar[ModuleType] = np

    def via(self, earlier: "CircuitVariable") -> "CircuitVariable":
        """Return what `earlier` had written at the place where this variable looked."""
        return CircuitVariable(self.run, (*self.path, *earlier.path))

    @property
    def where(self) -> np.ndarray:
        """The weight that each query puts on each key but the first (n, n)."""
        return self.run.follow(self.path)[0]

    @property
    def fetched(self) -> np.ndarray:
        """How much of each token each query fetches (n, vocabulary)."""
        return self.run.follow(self.path)[1]

    @property
    def found(self) -> np.ndarray:
        """How much each query finds anything but the first token (n,)."""
        return np.asarray(self.where.sum(axis=1))

    @property
    def key_words(self) -> np.ndarray:
        """Which tokens of the vocabulary are the same word as the token at each position (n, vocabulary)."""
        return np.array(self.run.words, object)[:, None] == np.array(list(map(plain, self.run.vocabulary)), object)

    query_words = key_words

    @property
    def ordinary(self) -> np.ndarray:
        """1 for each key but the first (1, n)."""
        return 1 - self.run.first_token
