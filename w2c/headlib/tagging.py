"""A small rule-based part-of-speech tagger for English tokens.

It never reads later tokens, so that a program for a causal model cannot leak them through its tags.
"""

import re
from collections.abc import Sequence

from w2c.headlib import lexicon

TAGS = (
    *("noun", "name", "verb", "adjective", "adverb", "number", "word_piece"),
    *("determiner", "possessive", "pronoun", "preposition", "conjunction", "subordinator", "auxiliary"),
    *("full_stop", "comma", "quote", "symbol", "newline", "special"),
)
CONTENT_TAGS = ("noun", "name", "verb", "adjective", "number", "word_piece")
PUNCTUATION_TAGS = ("full_stop", "comma", "quote", "symbol", "newline")
SENTENCE_ENDS = ("full_stop", "newline", "special")

# An encoder's mask token does not count as special, since it stands for a word in the middle of a sentence.
_SPECIAL = re.compile(r"<\|.*\|>|</?(s|pad|unk|bos|eos|start_of_turn|end_of_turn)>|\[(CLS|SEP|PAD|UNK)\]")
_CLOSED = {word: tag for tag, words in lexicon.CLOSED_CLASSES.items() for word in words}
_BEFORE_NOUNS = ("determiner", "possessive", "adjective")
_BEFORE_VERBS = frozenset(
    ("i", "you", "he", "she", "we", "they", "who", "to", "can", "could", "will", "would", "should", "must", "'t")
)


def plain(token: str) -> str:
    """Return the form in which tokens are compared: lower case, without surrounding spaces."""
    return (token.strip(" ") or token).lower().replace("’", "'")


def tag_tokens(tokens: Sequence[str]) -> list[str]:
    """Return one of TAGS for each token."""
    tags: list[str] = []
    opens_sentence = True
    for position, token in enumerate(tokens):
        before, before_tag = (plain(tokens[position - 1]), tags[-1]) if position else ("", "special")
        tag = _tag_non_word(token, before, before_tag) or _tag_word(token, before, before_tag, opens_sentence)
        opens_sentence = tag in SENTENCE_ENDS or (opens_sentence and tag == "quote")
        tags.append(tag)
    return tags


def _tag_non_word(token: str, before: str, before_tag: str) -> str | None:
    """Return the tag of a token that does not start a word, or None for one that does."""
    text = token.strip()
    if _SPECIAL.fullmatch(text):
        return "special"
    if "\n" in token and not text:
        return "newline"
    if not any(char.isalnum() for char in text):
        marks = (("full_stop", ".!?。！？"), ("comma", ",;:—，；"), ("quote", "\"'“”‘’«»"))
        return next((tag for tag, signs in marks if any(sign in text for sign in signs)), "symbol")
    if token[0].isalnum() and before[-1:].isalnum() and before_tag != "special":
        return "word_piece"
    return "number" if text[0].isdigit() else None


def _tag_word(token: str, before: str, before_tag: str, opens_sentence: bool) -> str:
    """Guess a word's part of speech from word lists, its ending, and the word `before` it."""
    word = plain(token)
    if word == "'s":
        return "possessive" if before_tag in ("noun", "name", "word_piece") else "auxiliary"
    if word in _CLOSED:
        return _CLOSED[word]
    capitalised = token.lstrip()[0].isupper()
    if capitalised and not opens_sentence and before_tag != "quote":
        return "name"
    if word in lexicon.ADJECTIVES:
        return "adjective"
    if word in lexicon.NOUNS:
        return "noun"
    if word.endswith("ly") and len(word) > 4:
        return "adverb"
    if word.endswith(lexicon.ADJECTIVE_ENDINGS):
        return "adjective"
    if word.endswith(lexicon.VERB_ENDINGS):
        return "adjective" if before_tag in ("determiner", "possessive") else "verb"
    known_verb = word in lexicon.VERBS or word.removesuffix("s") in lexicon.VERBS
    if before_tag not in _BEFORE_NOUNS and (known_verb or before in _BEFORE_VERBS):
        return "verb"
    return "name" if capitalised else "noun"
