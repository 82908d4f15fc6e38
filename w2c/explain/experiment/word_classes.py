"""Classes for words outside a lookup table, from the model's own embeddings, and their summary by word endings."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from w2c.circuitlib.tables import class_keys
from w2c.headlib.tagging import tag_tokens
from w2c.models.pretrained.model import LanguageModel
from w2c.models.pretrained.prompts import run_prompts

_WORDS = 4000  # This many words of the vocabulary are classed. Tokenizers list the frequent ones first.
_SHORTEST_WORD = 3  # Shorter tokens are mostly the beginnings of words.
_LONGEST_ENDING = 3  # The most letters in the ending that defines a class.
_ENDS_THERE = 0.75  # A token is a whole word if a space, a comma or a full stop is this likely to follow.
_SUPPORT = 12  # An ending must put this many more words in the right class than the shorter endings do.
_RELIABLE = 0.9  # Endings are used only if they give this share of the user's words the class that the model does.


class Guess(NamedTuple):
    """A word of the vocabulary, the output that its embedding suggests, and by what margin."""

    token: int
    word: str
    tag: str
    output: int
    margin: float


def likely_classes(model: LanguageModel, known: Mapping[int, int]) -> list[Guess]:
    """Class the vocabulary's words of the usual part of speech by the nearest mean embedding of the `known` tokens."""
    outputs, spelt = sorted(set(known.values())), model.tokenizer.strings(range(len(model.tokenizer.backend)))
    if len(outputs) < 2:
        return []
    [(tag, _)] = Counter(_tag(spelt[token]) for token in known).most_common(1)
    whole = (at for at, text in enumerate(spelt) if text[:1] == " " and text[_SHORTEST_WORD:] and text[1:].isalpha())
    tokens = [at for at in whole if at < model.vocabulary_size and _tag(spelt[at]) == tag][:_WORDS]
    weights = model.network.get_input_embeddings().weight.detach()
    embeddings, listed = (weights[ids].float().cpu().numpy() for ids in (tokens, list(known)))
    means = np.array([listed[np.equal(list(known.values()), output)].mean(axis=0) for output in outputs])
    nearness = embeddings @ means.T - (means**2).sum(axis=1) / 2
    margins = np.diff(np.sort(nearness, axis=1)[:, -2:])[:, 0].tolist()
    return [
        Guess(token, spelt[token][1:], tag, outputs[nearest], margin)
        for token, nearest, margin in zip(tokens, nearness.argmax(axis=1), margins, strict=True)
    ]


def endings_of(guesses: Sequence[Guess], known: Mapping[str, int]) -> dict[str, int]:
    """Return the classes by ending that sum up `guesses`, or none if they fail on the `known` words."""
    endings: dict[str, int] = {}
    for length in range(_LONGEST_ENDING + 1):
        alike = defaultdict(list)
        for one in (guess for guess in guesses if len(guess.word) > length):
            alike[class_keys(one.word, one.tag)[-1 - length]].append(one)
        for key, members in alike.items():
            [(output, count)] = Counter(member.output for member in members).most_common(1)
            if count - (len(members) - len(unexplained(members, endings))) >= _SUPPORT:
                endings[key] = output
    right = [_by_ending(word, guesses[0].tag, endings) == output for word, output in known.items() if endings]
    return endings if endings and np.mean(right) >= _RELIABLE else {}


def unexplained(guesses: Sequence[Guess], endings: Mapping[str, int]) -> list[Guess]:
    """Return the guesses that `endings` would not give, with the surest first."""
    missed = (guess for guess in guesses if _by_ending(guess.word, guess.tag, endings) != guess.output)
    return sorted(missed, key=lambda one: -one.margin)


def whole_words(model: LanguageModel, guesses: Sequence[Guess]) -> list[Guess]:
    """Return the guesses after which the model expects another word. After " trans", it expects the word to go on."""
    if not guesses:
        return []
    spelt = model.tokenizer.strings(range(min(len(model.tokenizer.backend), model.vocabulary_size)))
    breaks = [at for at, text in enumerate(spelt) if text[:1].isspace() or text in (",", ".")]
    opening = model.tokenizer.encode("And the")
    chances = run_prompts(model, [(*opening, guess.token) for guess in guesses]).output[:, breaks].exp().sum(dim=1)
    return [guess for guess, chance in zip(guesses, chances.tolist(), strict=True) if chance >= _ENDS_THERE]


def _by_ending(word: str, tag: str, endings: Mapping[str, int]) -> int | None:
    return next((endings[key] for key in class_keys(word, tag) if key in endings), None)


def _tag(token: str) -> str:
    """Return the part of speech of a token in the middle of a sentence."""
    return tag_tokens([" and", token])[1]
