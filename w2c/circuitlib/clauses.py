"""Conditions on English clauses, which find the subject that the next verb would agree with.

The reading goes from left to right, by `headlib`'s parts of speech, so it never depends on tokens after the query.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from w2c.headlib import Text
from w2c.headlib.tagging import SENTENCE_ENDS

_NOUNS = ("noun", "name", "pronoun")
_VERBS = ("verb", "auxiliary")


class ClauseText(Text):
    """A text with conditions on the subject: the noun that heads the innermost clause which still lacks its verb."""

    @cached_property
    def subject(self) -> np.ndarray:
        """The key is the subject, as the query sees it."""
        return np.asarray(self._past_subject == 0, np.float32)

    @cached_property
    def after_subject(self) -> np.ndarray:
        """The key is the word after the subject, such as "near" or "who"."""
        return np.asarray(self._past_subject == 1, np.float32)

    @cached_property
    def subject_modifier(self) -> np.ndarray:
        """The key comes after the subject, and is no noun."""
        return np.asarray((self._past_subject > 0) * (1 - self.key_is(*_NOUNS)), np.float32)

    @cached_property
    def query_is_subject(self) -> np.ndarray:
        """The query itself is the subject."""
        return self.subject.diagonal()[:, None]

    @cached_property
    def _past_subject(self) -> np.ndarray:
        """How far each key lies after each query's subject (n, n). It is negative where the query has none."""
        found = np.array(find_subjects(self.words, self.tags))[:, None]
        return np.where(found > 0, np.arange(len(found)) - found, -1)


def find_subjects(words: Sequence[str], tags: Sequence[str]) -> list[int]:
    """Return where each position's subject stands. Between clauses it is the last one, and before any it is 0."""
    unfinished = [0]  # The subject of each clause that has no verb yet, from the outermost in, or 0 if it has none.
    seeking, finished, before, found = True, 0, "special", []
    for at, tag in enumerate(tags):
        if tag == "word_piece":
            unfinished[-1] += unfinished[-1] == at - 1 > 0
            tag = before
        elif tag in SENTENCE_ENDS:
            unfinished, seeking = [0], True
        elif tag in _VERBS or _is_unlisted_verb(words, at, tag, before, embedded=len(unfinished) > 1):
            tag = "verb"
            if before != "verb" and not words[at].endswith("ing"):  # Neither "has seen" nor "sitting" ends two clauses.
                finished = unfinished.pop() or finished
            unfinished = unfinished or [0]
            seeking = not unfinished[-1]
        elif tag == "subordinator" or (tag == "determiner" and before in _NOUNS):
            if unfinished[-1]:
                unfinished.append(0)
            seeking = True
        elif tag in _NOUNS or (tag == "adjective" and before not in _NOUNS):  # A later noun takes an adjective's place.
            unfinished[-1] = at if seeking else unfinished[-1]
        elif tag == "preposition":
            seeking = False
        elif tag not in ("determiner", "possessive", "number"):
            seeking = not unfinished[-1]
        before = before if tag == "adverb" and before == "verb" else tag
        found.append(next(filter(None, reversed(unfinished)), finished))
    return found


def _is_unlisted_verb(words: Sequence[str], at: int, tag: str, before: str, embedded: bool) -> bool:
    """Return whether a word that the tagger does not know as a verb stands where only a verb can."""
    if tag != "noun" and words[at] != "like":
        return False
    return before in (*_NOUNS, "subordinator") if embedded else before in _NOUNS and words[at - 1].endswith("s")
