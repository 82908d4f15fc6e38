"""The state of a running circuit program: its head groups (`t.head`), and the variables that they write.

At each position a head group writes where it attended, and which token it fetched from there. Attention on the first
token is an attention sink, and fetches nothing. All values are soft: half of the attention fetches half of a token.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import ClassVar

import numpy as np

from w2c.circuitlib.clauses import ClauseText
from w2c.circuitlib.tables import Table, matches
from w2c.headlib.tagging import plain

_HEAD = re.compile(r"L\d+H\d+")

GroupKey = tuple[str, ...]  # A head group is identified by the names of its heads.
_ANYWHERE: GroupKey = ("anywhere",)
_AT_SUBJECT: GroupKey = ("at_subject",)


class CircuitRun(ClauseText):
    """The `t` of a circuit program: `headlib`'s conditions on one text, and the head groups defined so far.

    `swap` maps each patched head to the run that supplies its output. `vocabulary` lists the tokens of all these runs.
    """

    def __init__(self, tokens: Sequence[str], vocabulary: Sequence[str], swap: Mapping[str, "CircuitRun"]) -> None:
        super().__init__(tokens)
        self.tokens, self.vocabulary, self._swap = list(tokens), vocabulary, swap
        self.groups: dict[GroupKey, tuple[np.ndarray, dict[str, float]]] = {}  # Each group's attention and shares.
        self._listings: dict[tuple[tuple[str, str], ...], np.ndarray] = {}

    def head(self, shares: Mapping[str, float], score: np.ndarray | float, scale: float = 1) -> "CircuitVariable":
        """Define a head group, which attends by the causal softmax of `score`.

        `shares` divides its output by head. `scale` multiplies that output for all that reads it, as in an edit.
        """
        if (
            not (isinstance(shares, Mapping) and shares and all(map(_HEAD.fullmatch, shares)))
            or min(shares.values()) <= 0
        ):
            raise ValueError(
                'give each head of a head group a share above 0, as in t.head({"L5H5": 0.7, "L6H9": 0.3}, score)'
            )
        if twice := [head for group in self.groups for head in group if head in shares]:
            raise ValueError(f"{twice[0]} is in two head groups, and may be in only one")
        parts = {head: scale * share / sum(shares.values()) for head, share in shares.items()}
        self.groups[tuple(shares)] = (self.softmax(score, causal=True), parts)
        return CircuitVariable(self, (tuple(shares),))

    @property
    def here(self) -> "CircuitVariable":
        """The token at each position itself, which reaches later layers through no head."""
        return CircuitVariable(self, ())

    @property
    def anywhere(self) -> "CircuitVariable":
        """Every token so far but the first, each with weight 1. It stands for all the heads that the program omits."""
        return CircuitVariable(self, (_ANYWHERE,))

    @property
    def at_subject(self) -> "CircuitVariable":
        """The subject of each position's clause. It stands for the omitted heads that bring the subject there."""
        return CircuitVariable(self, (_AT_SUBJECT,))

    def when(self, condition: np.ndarray) -> float:
        """Return the value of a condition on the query at the last position, by which an output may be multiplied."""
        return float(condition[-1, -1])

    def listed(self, table: Table) -> np.ndarray:
        """Return 1 for each of the table's next tokens that it gives at each position (n, next tokens)."""
        if (entries := tuple(table.items())) not in self._listings:
            found = matches(self.tokens, self.tags, table)
            self._listings[entries] = np.array([[output in own for output in table] for own in found], float)
        return self._listings[entries]

    def key_listed(self, table: Table) -> np.ndarray:
        """Return the condition that the key is one of the table's words."""
        return np.asarray(self.listed(table).any(axis=1) * (1 - self.first_token))

    def carry(self, path: Sequence[GroupKey], values_of: Callable[["CircuitRun"], np.ndarray]) -> np.ndarray:
        """Return what a chain of head groups brings to each position, if a run's positions hold `values_of` it (n, k).

        A patched head's share of each step comes from the other run.
        """
        if not path:
            return values_of(self)
        if path[0] in (_ANYWHERE, _AT_SUBJECT):
            weights = np.tri(len(self.tokens)) if path[0] == _ANYWHERE else self.subject
            return np.asarray(weights[:, 1:] @ self.carry(path[1:], values_of)[1:])
        sources: dict[CircuitRun, float] = {}
        for head, share in self.groups[path[0]][1].items():
            source = self._swap.get(head, self)
            sources[source] = sources.get(source, 0) + share
        parts = [
            share * source.groups[path[0]][0][:, 1:] @ source.carry(path[1:], values_of)[1:]
            for source, share in sources.items()
        ]
        return np.asarray(np.sum(parts, axis=0))


def _one_hot(run: CircuitRun) -> np.ndarray:
    return np.asarray(np.array(run.tokens, object)[:, None] == np.array(run.vocabulary, object))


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
        return self.run.carry(self.path, lambda run: np.eye(len(run.tokens)))

    @property
    def fetched(self) -> np.ndarray:
        """How much of each token each query fetches (n, vocabulary)."""
        return self.run.carry(self.path, _one_hot)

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
