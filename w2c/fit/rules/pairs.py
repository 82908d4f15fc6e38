"""Stores sampled rows of attention as one flat list of (query, key) pairs, and evaluates terms on them."""

from collections.abc import Sequence

import numpy as np

from w2c.fit.rules.rules import ALWAYS_TRIED, Condition, Term, main_relations, other_relations, token_conditions
from w2c.headlib import Text
from w2c.headlib.tagging import TAGS

_SIDES = ("query", "key")
_ON_TOKENS = (
    *(condition for side in _SIDES for condition in token_conditions(side)),
    *(Condition(f"{side}_is", (tag,)) for side in _SIDES for tag in TAGS),
)


def row_lengths(tokens: int, causal: bool) -> np.ndarray:
    """Return how many keys each query of a text sees, with shape (tokens,)."""
    return np.arange(1, tokens + 1) if causal else np.full(tokens, tokens)


def pair_indices(tokens: int, rows: np.ndarray, causal: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return the query and key positions, both (pairs,), of the given `rows` of a sequence of length `tokens`."""
    which, keys = np.nonzero(np.arange(tokens) < row_lengths(tokens, causal)[rows, None])
    return rows[which], keys


class FlatRows:
    """Rows of attention as consecutive slices of one flat list of pairs. A subclass evaluates the conditions."""

    def __init__(self, lengths: np.ndarray) -> None:
        self.lengths, self.starts = lengths, np.cumsum(lengths) - lengths
        self.size, self.rows = int(lengths.sum()), len(lengths)

    def column(self, term: Term) -> np.ndarray:
        """Return the value of `term` on every pair, with shape (pairs,). The caller must not change it."""
        product = self.factor(term[0]) if term else np.ones(self.size, np.float32)
        for condition in term[1:]:
            product = product * self.factor(condition)
        return product

    def columns(self, terms: Sequence[Term]) -> np.ndarray:
        """Return the value of each term on every pair, with shape (terms, pairs)."""
        return np.array([self.column(term) for term in terms], np.float32).reshape(len(terms), self.size)

    def factor(self, condition: Condition) -> np.ndarray:
        """Return the value of one condition on every pair, with shape (pairs,)."""
        raise NotImplementedError

    def row_sums(self, values: np.ndarray) -> np.ndarray:
        """Sum `values` over the pairs of each row: (..., pairs) becomes (..., rows)."""
        return np.add.reduceat(values, self.starts, axis=-1)

    def spread(self, row_values: np.ndarray) -> np.ndarray:
        """Repeat each row's value for all of its pairs: (rows,) becomes (pairs,)."""
        return np.repeat(row_values, self.lengths)


class Pairs(FlatRows):
    """Rows of attention sampled from documents, whose tokens are numbered consecutively across the documents.

    It holds a few large arrays rather than an object for each document, since it is often sent to other processes.

    Args:
        documents: The tokens of each document.
        rows: The sampled query positions of each document.
        causal: Whether a query sees only the keys up to its own position.
        more: Relations that the search may use beside its main ones.
    """

    def __init__(
        self,
        documents: Sequence[Sequence[str]],
        rows: Sequence[np.ndarray],
        causal: bool,
        more: Sequence[Condition] = (),
    ) -> None:
        self.causal, self.main_relations = causal, [*main_relations(causal), *more]
        self._joined = Text([token for tokens in documents for token in tokens])  # Valid for word lists only.
        self.words = self._joined.words
        indices = [pair_indices(len(tokens), kept, causal) for tokens, kept in zip(documents, rows, strict=True)]
        first_tokens = np.cumsum([0, *map(len, documents)])[:-1]
        self.key_of_pair = np.concatenate([keys + at for (_, keys), at in zip(indices, first_tokens, strict=True)])
        query_of_pair = np.concatenate([queries + at for (queries, _), at in zip(indices, first_tokens, strict=True)])
        self.query_of_row, lengths = np.unique(query_of_pair, return_counts=True)
        super().__init__(lengths)

        self._on_tokens = {condition: line for line, condition in enumerate(_ON_TOKENS)}
        texts = map(Text, documents)
        self._token_values = np.hstack([[one.evaluate(text).ravel() for one in _ON_TOKENS] for text in texts])
        self._is_key = self.on_tokens(Condition("key_is", tuple(tag for tag in TAGS if tag != "special")))

        always = [condition for term in ALWAYS_TRIED for condition in term if condition.side == "pair"]
        relations = list(dict.fromkeys([*self.main_relations, *other_relations(causal), *always]))
        values = []
        for tokens, kept in zip(documents, rows, strict=True):
            text, seen = Text(tokens, kept), np.arange(len(tokens)) < row_lengths(len(tokens), causal)[kept, None]
            values.append([np.broadcast_to(relation.evaluate(text), seen.shape)[seen] for relation in relations])
        self._relations = {relation: line for line, relation in enumerate(relations)}
        self._relation_values = np.concatenate(values, axis=1)

    def on_tokens(self, condition: Condition) -> np.ndarray:
        """Return a query or key condition's value on every token. A list with "special" includes the first token."""
        if condition.is_word_list:
            listed = Condition("query_in", condition.arguments).evaluate(self._joined).ravel()
            return listed * self._is_key if condition.side == "key" else listed
        name = "query_is" if condition.name == "key_is" and "special" in condition.arguments else condition.name
        parts = [Condition(name, (argument,)) for argument in condition.arguments] or [condition]
        return np.asarray(self._token_values[[self._on_tokens[part] for part in parts]].max(axis=0))

    def factor(self, condition: Condition) -> np.ndarray:
        if condition.side == "pair":
            return np.asarray(self._relation_values[self._relations[condition]])
        values = self.on_tokens(condition)
        return values.take(self.key_of_pair) if condition.side == "key" else self.spread(values[self.query_of_row])
