"""Shortlists the best of some ten thousand terms, by estimating what each would gain if it were added alone.

A term is a base (a relation, or a rule already chosen) narrowed by a condition on the query or the key. Gradient and
curvature are summed once for each base and token, after which every narrowing is a small matrix product.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy import sparse

from w2c.fit.rules.fitting import RuleFit, expected_gain
from w2c.fit.rules.pairs import Pairs
from w2c.fit.rules.rules import ALWAYS_TRIED, Condition, Term, key_kinds, other_relations, token_conditions
from w2c.headlib.tagging import TAGS

MAX_CONDITIONS = 3  # The most conditions that one rule multiplies.
MAX_TAGS = 4  # The most parts of speech that one condition lists.
_PRIOR_CURVATURE = 2.0  # This discounts terms that only a few pairs support.
_WORD_EVIDENCE = 5.0  # A word joins a list if its occurrences agree as well as this many identical ones would.

_ScoredTerm = tuple[float, Term]


class Screen:
    """Shortlists terms on `pairs`. A word list in a term holds at most `max_words` words."""

    def __init__(self, pairs: Pairs, max_words: int) -> None:
        self._pairs = pairs
        main: list[Term] = [(relation,) for relation in pairs.main_relations]
        others: list[Term] = [(condition,) for condition in (*other_relations(pairs.causal), *key_kinds())]
        self._main = len(main)
        self._row_bases = main + others
        self._key_bases: list[Term] = [
            (),
            *(base for base in main if base[0].name not in ("first_token", "last_token")),
        ]
        self._by_row = _Sums(pairs, self._row_bases, pairs.spread(np.arange(pairs.rows)), pairs.rows)
        keys, key_of_pair = np.unique(pairs.key_of_pair, return_inverse=True)  # Many tokens are in no sampled row.
        self._by_key = _Sums(pairs, self._key_bases, key_of_pair, len(keys))
        self._queries = _Narrowings(pairs, "query", pairs.query_of_row, max_words)
        self._keys = _Narrowings(pairs, "key", keys, max_words)

    def shortlist(self, fit: RuleFit, terms: Sequence[Term], count: int) -> list[Term]:
        """Return the terms that are always tried, and the `count` most promising ones to add to `terms`."""
        enough = count + len(terms)
        candidates = [*self._on_queries(fit, terms, enough), *self._on_keys(fit, terms, enough)]
        known = set(map(frozenset, terms))
        chosen: list[Term] = []
        for _, term in sorted(candidates, key=lambda candidate: -candidate[0]):
            if len(chosen) < count and frozenset(term) not in known:
                known.add(frozenset(term))
                chosen.append(term)
        return [*ALWAYS_TRIED, *chosen]

    def _on_queries(self, fit: RuleFit, terms: Sequence[Term], enough: int) -> Iterator[_ScoredTerm]:
        """Yield estimated gains for base terms: alone, and narrowed to the queries of one kind or word."""
        pull, mean = self._by_row.of(fit.pull), self._by_row.of(fit.predicted)
        curvature = self._by_row.squared(fit.predicted, mean) - mean**2
        own = _extendable(terms, self._row_bases, "query")
        columns = fit.columns[own]
        weighted = columns * fit.predicted
        variance = self._pairs.row_sums(weighted * columns) - self._pairs.row_sums(weighted) ** 2
        pull = np.vstack([pull, self._pairs.row_sums(columns * fit.pull)])
        curvature = fit.target.stiffness * fit.target.on_rows(np.vstack([curvature, variance]).clip(0))
        bases = self._row_bases + [terms[index] for index in own]
        alone = expected_gain(pull.sum(axis=1), curvature.sum(axis=1) + _PRIOR_CURVATURE)
        yield from zip(alone.tolist(), bases, strict=True)
        yield from self._queries.by_kind(bases, pull, curvature, np.array([base in terms for base in bases]), enough)
        wordy = np.r_[: self._main, len(self._row_bases) : len(bases)]
        yield from self._queries.by_word([bases[index] for index in wordy], pull[wordy], curvature[wordy], enough)

    def _on_keys(self, fit: RuleFit, terms: Sequence[Term], enough: int) -> Iterator[_ScoredTerm]:
        variance = fit.target.on_pairs(fit.target.stiffness * fit.predicted * (1 - fit.predicted))
        pull, curvature = self._by_key.of(fit.pull), self._by_key.squared(variance, self._by_key.of(variance))
        bases = self._key_bases
        present = np.array([not base or base in terms for base in bases])
        yield from self._keys.by_kind(bases, pull, curvature, present, enough)
        yield from self._keys.by_word(bases, pull, curvature, enough)


def _extendable(terms: Sequence[Term], bases: Sequence[Term], side: str) -> list[int]:
    return [
        index
        for index, term in enumerate(terms)
        if len(term) < MAX_CONDITIONS
        and term not in bases
        and all(condition.side != side and not condition.is_word_list for condition in term)
    ]


class _Sums:
    """Multiplies values on the pairs by each base, and sums them in groups: (pairs,) becomes (bases, groups)."""

    def __init__(self, pairs: Pairs, bases: Sequence[Term], group_of_pair: np.ndarray, groups: int) -> None:
        self._groups = groups
        blocks = []
        for base in bases:
            column = pairs.column(base)
            (active,) = np.nonzero(column)
            where = (group_of_pair[active].astype(np.int32), active.astype(np.int32))
            blocks.append(sparse.csr_array((column[active], where), shape=(groups, pairs.size)))
        self._matrix = sparse.vstack(blocks, format="csr")
        self._squares = {index: block.power(2) for index, block in enumerate(blocks) if (block.data != 1).any()}

    def of(self, values: np.ndarray) -> np.ndarray:
        return np.asarray((self._matrix @ values).reshape(-1, self._groups))

    def squared(self, values: np.ndarray, sums: np.ndarray) -> np.ndarray:
        """Return the sums with each base squared. `sums` is `of(values)`, which is already right for 0/1 bases."""
        result = sums.copy()
        for index, block in self._squares.items():
            result[index] = block @ values
        return result


class _Narrowings:
    """Scores the conditions on the query or the key that could narrow each base.

    Its methods take gradient and curvature as (bases, tokens), and yield the best `enough` terms of each kind.
    """

    def __init__(self, pairs: Pairs, side: str, tokens: np.ndarray, max_words: int) -> None:
        self._side, self._max_words = side, max_words
        self._singles = token_conditions(side)
        tags = [Condition(f"{side}_is", (tag,)) for tag in TAGS]
        self._values = np.column_stack([pairs.on_tokens(condition)[tokens] for condition in (*self._singles, *tags)])
        (self._graded,) = np.nonzero((self._values**2 != self._values).any(axis=0))  # The others are their own squares.
        self._squares = self._values[:, self._graded] ** 2
        vocabulary: dict[str, int] = {}
        word_ids = [vocabulary.setdefault(pairs.words[token], len(vocabulary)) for token in tokens]
        members = sparse.csr_array((np.ones(len(tokens), np.float32), (word_ids, np.arange(len(tokens)))))
        (common,) = np.nonzero(np.bincount(word_ids) > _WORD_EVIDENCE)
        spellings = list(vocabulary)
        self._words, self._members = [spellings[index] for index in common], members[common]

    def by_kind(
        self, bases: Sequence[Term], pull: np.ndarray, curvature: np.ndarray, present: np.ndarray, enough: int
    ) -> Iterator[_ScoredTerm]:
        """Yield each base with its best single condition, and with its best list of tags."""
        descent, overlap = np.split(np.vstack([pull, curvature]) @ self._values, 2)
        bend = overlap.copy()
        bend[:, self._graded] = curvature @ self._squares
        # Where the base is itself a rule, its weight absorbs whatever the narrowed term has in common with it.
        shared = present[:, None] / (curvature.sum(axis=1, keepdims=True) + _PRIOR_CURVATURE)
        singles = len(self._singles)
        apart = (bend - shared * overlap**2).clip(0)
        gains = expected_gain(descent, apart + _PRIOR_CURVATURE)[:, :singles]
        for index in _largest(gains.max(axis=1), enough):
            yield float(gains[index].max()), (*bases[index], self._singles[gains[index].argmax()])
        for index, gain, members in _best_lists(descent[:, singles:], bend[:, singles:], MAX_TAGS, shared, enough):
            yield gain, (*bases[index], Condition(f"{self._side}_is", tuple(TAGS[tag] for tag in sorted(members))))

    def by_word(
        self, bases: Sequence[Term], pull: np.ndarray, curvature: np.ndarray, enough: int
    ) -> Iterator[_ScoredTerm]:
        """Yield the bases that gain most from being narrowed to a list of words, each with that list."""
        if not (self._words and self._max_words):
            return
        descent, bend, noise = ((self._members @ values.T).T for values in (pull, curvature, pull**2))
        descent = np.where(descent**2 > _WORD_EVIDENCE * noise, descent, 0)
        for index, gain, members in _best_lists(descent, bend, self._max_words, np.zeros((len(bases), 1)), enough):
            words = tuple(sorted(self._words[word] for word in members))
            yield gain, (*bases[index], Condition(f"{self._side}_in", words))


def _best_lists(
    descent: np.ndarray, curvature: np.ndarray, longest: int, shared: np.ndarray, enough: int
) -> Iterator[tuple[int, float, np.ndarray]]:
    """Yield, for each base and sign, the list of tags or words that gains most from one common weight."""
    for sign in (1, -1):
        wanted = (sign * descent).clip(0)
        order = np.argsort(-(wanted**2) / (curvature + _PRIOR_CURVATURE), axis=1, kind="stable")[:, :longest]
        total, bend = (np.take_along_axis(values, order, axis=1).cumsum(axis=1) for values in (wanted, curvature))
        gains = expected_gain(total, (bend - shared * bend**2).clip(0) + _PRIOR_CURVATURE)
        gains *= 0.97 ** np.arange(gains.shape[1])  # A longer list must gain more.
        for index in _largest(gains.max(axis=1), enough):
            if gains[index, last := gains[index].argmax()] > 0:
                yield index, float(gains[index, last]), order[index, : last + 1]


def _largest(gains: np.ndarray, count: int) -> list[int]:
    return list(np.argsort(-gains, kind="stable")[:count].tolist())
