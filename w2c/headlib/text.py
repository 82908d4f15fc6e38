"""The conditions that programs build attention scores from, each on a query token (row i) and a key token (column j).

They are float32 arrays that broadcast to n × n, so a product of conditions is their conjunction. All but `last_token`
depend only on tokens 0..max(i, j).

The first token and special tokens are attention sinks, whatever their text. So they count as keys only for the
conditions that name a position, such as `first_token` and `back`, and for `key_is("special")`.
"""

from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache, wraps
from typing import TypeVar, cast

import numpy as np

from w2c.headlib.fragments import readings
from w2c.headlib.tagging import CONTENT_TAGS, PUNCTUATION_TAGS, SENTENCE_ENDS, TAGS, plain, tag_tokens

TRAITS = (
    *("content", "punctuation", "capitalised", "repeated", "quoted"),
    *("sentence_start", "clause_start", "first_sentence"),
)

_Method = TypeVar("_Method", bound=Callable[..., np.ndarray])


def read(tokens: Sequence[str]) -> "Text":
    """Return the conditions for these tokens. Recent results are cached, so that all programs share the work."""
    return _read(tuple(tokens))


@lru_cache(maxsize=4)
def _read(tokens: tuple[str, ...]) -> "Text":
    return Text(tokens)


def _frozen(values: np.ndarray) -> np.ndarray:
    array = values.astype(np.float32)
    array.flags.writeable = False
    return array


def _cached(method: _Method) -> _Method:
    """Cache a method's result for each list of arguments, since many programs name the same condition."""

    @wraps(method)
    def cached(text: "Text", *arguments: str) -> np.ndarray:
        key = (method.__name__, *arguments)
        if key not in text._cache:
            text._cache[key] = method(text, *arguments)
        return text._cache[key]

    return cast(_Method, cached)


def _count_before(flags: np.ndarray) -> np.ndarray:
    return np.cumsum(flags) - flags


def _shifted(values: np.ndarray, fill: int) -> np.ndarray:
    """Return the values moved one token later, with `fill` for the first token."""
    return np.concatenate([np.array([fill], values.dtype), values[:-1]])


class Text:
    """A sequence of tokens, with every condition that a rule can name."""

    def __init__(self, tokens: Sequence[str], rows: np.ndarray | slice = slice(None)) -> None:
        """`tokens` holds the text of each token. With `rows`, the conditions are computed only for those queries."""
        self._rows = rows
        self._cache: dict[object, np.ndarray] = {}
        self._words = [plain(token) for token in tokens]
        tokens = readings(tokens)
        self._read_words = [plain(token) for token in tokens]
        self._tags = tag_tokens(tokens)
        self._position = np.arange(len(tokens))
        first_seen: dict[str, int] = {}
        self._word = np.array([first_seen.setdefault(word, at) for at, word in enumerate(self._words)])
        self._tag = np.array([TAGS.index(tag) for tag in self._tags])
        self._kinds = {tag: self._tag == index for index, tag in enumerate(TAGS)}
        self._sentence = _count_before(self._any(SENTENCE_ENDS))
        self._clause = _count_before(self._any((*SENTENCE_ENDS, "comma", "conjunction")))
        self._kinds |= {
            "content": self._any(CONTENT_TAGS),
            "punctuation": self._any(PUNCTUATION_TAGS),
            "capitalised": np.array([token.lstrip()[:1].isupper() for token in tokens]),
            "repeated": self._word < self._position,
            "quoted": np.cumsum([sum(map(token.count, '"“”')) for token in tokens]) % 2 == 1,
            "sentence_start": self._sentence != _shifted(self._sentence, -1),
            "clause_start": self._clause != _shifted(self._clause, -1),
            "first_sentence": self._sentence == int(self._tags[0] == "special"),
        }

    @property
    def words(self) -> list[str]:
        """Each token in lower case, without spaces. The list is a copy, since programs share this object."""
        return list(self._words)

    @property
    def tags(self) -> list[str]:
        """Each token's part of speech. The list is a copy."""
        return list(self._tags)

    def softmax(self, scores: np.ndarray | float, *, causal: bool) -> np.ndarray:
        """Turn scores into rows that sum to 1. If `causal`, no weight falls on later tokens."""
        weights = np.add(scores, self._causal_mask if causal else np.zeros_like(self._causal_mask), dtype=np.float32)
        weights -= weights.max(axis=1, keepdims=True)
        np.exp(weights, out=weights)
        weights /= weights.sum(axis=1, keepdims=True)
        return weights

    @_cached
    def key_is(self, *kinds: str) -> np.ndarray:
        """The key has one of these tags or traits."""
        return _frozen((self._any(kinds) & (self._ordinary | ("special" in kinds)))[None, :])

    @_cached
    def query_is(self, *kinds: str) -> np.ndarray:
        """The query has one of these tags or traits."""
        return _frozen(self._of_query(self._any(kinds)))

    @_cached
    def key_follows(self, *kinds: str) -> np.ndarray:
        """The token before the key has one of these tags or traits."""
        return _frozen(_shifted(self._any(kinds), 0)[None, :] & self._ordinary)

    @_cached
    def query_follows(self, *kinds: str) -> np.ndarray:
        """The token before the query has one of these tags or traits."""
        return _frozen(self._of_query(_shifted(self._any(kinds), 0)))

    @_cached
    def key_in(self, *words: str) -> np.ndarray:
        """The key is one of these words, whatever its letter case and spacing."""
        return _frozen(self._listed(words)[None, :] & self._ordinary)

    @_cached
    def query_in(self, *words: str) -> np.ndarray:
        """The query is one of these words, whatever its letter case and spacing, or completes one that is split."""
        return _frozen(self._of_query(self._listed(words)))

    def latest(self, *kinds: str) -> np.ndarray:
        """The key is the nearest token before the query that has one of these tags or traits."""
        nearest = np.maximum.accumulate(np.where(self.key_is(*kinds)[0], self._position, -1))
        return _frozen(self._of_query(_shifted(nearest, -1)) == self._position)

    def back(self, steps: int) -> np.ndarray:
        """The key is this many tokens before the query; after it, if negative."""
        return _frozen(self._offset == steps)

    def within(self, steps: int) -> np.ndarray:
        """The key is another token at most this far from the query."""
        return _frozen((np.abs(self._offset) <= steps) & (self._offset != 0) & self._ordinary)

    @cached_property
    def first_token(self) -> np.ndarray:
        """The key is the first token of the text."""
        return _frozen(self._position[None, :] == 0)

    @cached_property
    def last_token(self) -> np.ndarray:
        """The key is the last token of the text. For encoders only."""
        return _frozen(self._position[None, :] == len(self._words) - 1)

    @cached_property
    def itself(self) -> np.ndarray:
        """The key is the query."""
        return self.back(0)

    @cached_property
    def previous_token(self) -> np.ndarray:
        """The key is just before the query."""
        return self.back(1)

    @cached_property
    def next_token(self) -> np.ndarray:
        """The key is just after the query. For encoders only."""
        return self.back(-1)

    @cached_property
    def later(self) -> np.ndarray:
        """The key is anywhere after the query. For encoders only."""
        return _frozen(self._offset < 0)

    @cached_property
    def log_distance(self) -> np.ndarray:
        """The logarithm of the distance from query to key, ln(1 + |i - j|)."""
        return _frozen(np.log1p(np.abs(self._offset)) * self._ordinary)

    @cached_property
    def distance(self) -> np.ndarray:
        """The distance from query to key in tens of tokens, capped at 64 tokens."""
        return _frozen(np.minimum(np.abs(self._offset), 64) / 10 * self._ordinary)

    @cached_property
    def key_position(self) -> np.ndarray:
        """The logarithm of the key's position, ln(1 + j)."""
        return _frozen(np.log1p(self._position)[None, :])

    @cached_property
    def query_position(self) -> np.ndarray:
        """The logarithm of the query's position, ln(1 + i)."""
        return _frozen(self._of_query(np.log1p(self._position)))

    @cached_property
    def key_length(self) -> np.ndarray:
        """The logarithm of the key's number of characters, which is a rough measure of how rare it is."""
        return _frozen(np.log([[max(len(word), 1) for word in self._read_words]]) * self._ordinary)

    @cached_property
    def same_word(self) -> np.ndarray:
        """The key is the same word as the query, or the query itself."""
        return _frozen(self.duplicate + self.itself)

    @cached_property
    def duplicate(self) -> np.ndarray:
        """The key is another copy of the query's word."""
        return _frozen((self._of_query(self._word) == self._word) & (self._offset != 0) & self._ordinary)

    @cached_property
    def occurs_once(self) -> np.ndarray:
        """The key's word has occurred just once, up to the query."""
        repeated, second = self._kinds["repeated"], np.full(len(self._word), len(self._word))
        np.minimum.at(second, self._word[repeated], self._position[repeated])
        return _frozen((self._of_query(self._position) < second[self._word]) & (self._offset >= 0) & self._ordinary)

    @cached_property
    def induction(self) -> np.ndarray:
        """The key follows an earlier copy of the query's word: in "A B ... A", from the second A to B."""
        return _frozen((self._of_query(self._word) == _shifted(self._word, -1)) & (self._offset >= 0))

    @cached_property
    def long_induction(self) -> np.ndarray:
        """The key follows an earlier copy of the query's last two words: in "A B C ... A B", from the second B to C."""
        before = _shifted(self._word, -1)
        return _frozen(self.induction * (self._of_query(before) == _shifted(before, -2)))

    @cached_property
    def closeness(self) -> np.ndarray:
        """The inverse distance 1 / |i - j|, or 0 for the query itself."""
        return _frozen((self._offset != 0) / np.abs(self._offset).clip(1) * self._ordinary)

    @cached_property
    def content_distance(self) -> np.ndarray:
        """The logarithm of 1 + the distance from query to key, counted in content words."""
        place = np.cumsum(self._kinds["content"])
        return _frozen(np.log1p(np.abs(self._of_query(place) - place)) * self._ordinary)

    @cached_property
    def far(self) -> np.ndarray:
        """How far the key is beyond 32 tokens, as ln(|i - j| / 32). It is 0 for nearer keys."""
        return _frozen(np.log(np.abs(self._offset).clip(32) / 32) * self._ordinary)

    @cached_property
    def key_depth(self) -> np.ndarray:
        """The logarithm of 1 + the key's position in its sentence."""
        return _frozen(self._depth[None, :] * self._ordinary)

    @cached_property
    def query_depth(self) -> np.ndarray:
        """The logarithm of 1 + the query's position in its sentence."""
        return _frozen(self._of_query(self._depth))

    @cached_property
    def same_context(self) -> np.ndarray:
        """The key is another token that follows the same word as the query does."""
        before = _shifted(self._word, -1)
        return _frozen((self._of_query(before) == before) & (self._offset != 0))

    @cached_property
    def same_tag(self) -> np.ndarray:
        """The key is another token with the query's part of speech."""
        return _frozen((self._of_query(self._tag) == self._tag) & (self._offset != 0) & self._ordinary)

    @cached_property
    def tag_induction(self) -> np.ndarray:
        """The key follows an earlier token with the query's part of speech."""
        return _frozen((self._of_query(self._tag) == _shifted(self._tag, -1)) & (self._offset >= 0))

    @cached_property
    def same_sentence(self) -> np.ndarray:
        """The key is in the query's sentence."""
        return _frozen((self._of_query(self._sentence) == self._sentence) & self._ordinary)

    @cached_property
    def previous_sentence(self) -> np.ndarray:
        """The key is in the sentence before the query's."""
        return _frozen((self._of_query(self._sentence) == self._sentence + 1) & self._ordinary)

    @cached_property
    def same_clause(self) -> np.ndarray:
        """The key is in the query's clause. Commas, conjunctions and the ends of sentences end a clause."""
        return _frozen((self._of_query(self._clause) == self._clause) & self._ordinary)

    @cached_property
    def _offset(self) -> np.ndarray:
        return self._of_query(self._position) - self._position

    @cached_property
    def _ordinary(self) -> np.ndarray:
        return (self._position > 0) & ~self._kinds["special"]

    @cached_property
    def _places(self) -> dict[str, list[int]]:
        """The positions of each word, under both its token's spelling and its decoded text."""
        places: dict[str, list[int]] = {}
        for at, word in (*enumerate(self._words), *enumerate(self._read_words)):
            places.setdefault(word, []).append(at)
        return places

    @cached_property
    def _depth(self) -> np.ndarray:
        starts = np.maximum.accumulate(self._position * self._kinds["sentence_start"])
        return np.asarray(np.log1p(self._position - starts))

    @cached_property
    def _causal_mask(self) -> np.ndarray:
        return _frozen(np.where(self._offset < 0, -np.inf, 0))

    def _of_query(self, values: np.ndarray) -> np.ndarray:
        return values[self._rows, None]

    def _listed(self, words: Sequence[str]) -> np.ndarray:
        listed = np.zeros(len(self._words), bool)
        listed[[at for word in words for at in self._places.get(plain(word), ())]] = True
        return listed

    def _any(self, kinds: Sequence[str]) -> np.ndarray:
        if unknown := [kind for kind in kinds if kind not in self._kinds]:
            raise ValueError(f"{unknown[0]!r} is not one of {', '.join((*TAGS, *TRAITS))}")
        return np.logical_or.reduce([self._kinds[kind] for kind in kinds])
