"""Reads a lookup table from the model: for each of the user's words, the output whose logit it raises most.

The outputs are the file's answers and rivals, but which word goes with which comes from the model's logits alone.
`circuitlib.tables` describes the keys.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from w2c.circuitlib.tables import pair_key, word_starts
from w2c.explain.experiment.word_classes import endings_of, likely_classes, unexplained, whole_words
from w2c.headlib.tagging import CONTENT_TAGS, tag_tokens
from w2c.models.pretrained.model import LanguageModel
from w2c.models.pretrained.pairs import Ids, PromptPair
from w2c.models.pretrained.prompts import candidate_logits

# How much of an output's usual logit is discounted. With none, a common output wins everywhere; with all, never.
_BASE_RATE = 0.5
_CONTEXTS = 3  # The most texts in which each word is read.
_MOST_RUNS = 900  # With many words, each gets fewer contexts, but at least one.
_COMMON = 0.3  # A word of more texts than this belongs to the frame, unless nothing else differs.
_CHECKED = 40  # This many training prompts decide whether one key is enough.
_NEEDS_TWO_KEYS = 0.25  # It is not, if in this share of them the model favours what neither word gives.
_CLASS_SIZE = 6  # Outputs stand for classes of words if they typically have this many.
_MOST_OUTSIDERS = 60  # The most words that are tried from the model's vocabulary.
_DECISIVE = 0.5  # Such a word is listed only if its output leads by this share of the usual lead.


class _Phrase(NamedTuple):
    """Adjacent whole words of a text. The last of them is the key."""

    start: int
    ids: Ids
    key: str


def read_table(
    model: LanguageModel,
    pairs: Sequence[PromptPair],
    frames: Sequence[PromptPair],
    forbidden: Collection[Ids],
    random: np.random.Generator,
) -> dict[str, str]:
    """Put the words of each of `pairs` into the slots of some `frames`, and see which output they favour.

    No run is one of `forbidden`: such a text is read after a line break instead.
    """
    reader = _WordReader(model, pairs, frames, forbidden, random)
    logits = reader.read_alone(reader.phrases)
    usual = np.mean(list(logits.values()), axis=0)
    favoured = _favoured(logits, usual)
    if (by_two := _two_keys(reader, favoured)) is not None:
        favoured = by_two
    elif np.median(list(Counter(favoured.values()).values())) >= _CLASS_SIZE:
        favoured |= _outsiders(
            reader, favoured, usual, np.median([_lead(key_logits, usual) for key_logits in logits.values()])
        )
    lists: dict[str, list[str]] = defaultdict(list)
    for key in sorted(key for key in favoured if len(key.split()) == 1):
        lists[model.tokenizer.strings(reader.outputs)[favoured[key]]].append(key)
    return {output: " ".join(keys) for output, keys in sorted(lists.items())}


def _favoured(logits: Mapping[str, np.ndarray], usual: np.ndarray | None = None) -> dict[str, int]:
    """Return the output that each key raises most, against the `usual` logits or else the mean of these."""
    usual = np.mean(list(logits.values()), axis=0) if usual is None else usual
    return {key: int((key_logits - _BASE_RATE * usual).argmax()) for key, key_logits in logits.items()}


def _lead(logits: np.ndarray, usual: np.ndarray) -> float:
    second, first = np.sort(logits - _BASE_RATE * usual)[-2:]
    return float(first - second)


def _two_keys(reader: "_WordReader", single: Mapping[str, int]) -> dict[str, int] | None:
    """Return the output for each pair of words that share a text, or None if single words explain the model."""
    twos = {ids: own for ids in reader.texts if len(own := reader.keys_in(ids, single)) == 2}
    frames = [frame.ids for frame in reader.frames if frame.ids in twos]
    if len(frames) < _NEEDS_TWO_KEYS * len(reader.frames):
        return None
    checked = {str(at): ids for at, ids in enumerate(frames[:_CHECKED])}
    favoured = _favoured(reader.read({name: [ids] for name, ids in checked.items()}))
    missed = [favoured[name] not in [single[phrase.key] for phrase in twos[ids]] for name, ids in checked.items()]
    if np.mean(missed) < _NEEDS_TWO_KEYS:
        return None
    texts = {}
    for own in {tuple(phrase.key for phrase in phrases): phrases for phrases in twos.values()}.values():
        # A frame that already has one of the two words shows which word belongs in which place.
        options = [
            _filled(ids, twos[ids], [phrase.ids for phrase in order])
            for ids in frames
            for order in (own, own[::-1])
            if any(old.key == new.key for old, new in zip(twos[ids], order, strict=True))
        ]
        straight = [_filled(ids, twos[ids], [phrase.ids for phrase in own]) for ids in frames]
        texts[pair_key(own[0].key, own[1].key)] = options or straight
    return _favoured(reader.read(texts))


def _outsiders(reader: "_WordReader", favoured: Mapping[str, int], usual: np.ndarray, lead: float) -> dict[str, int]:
    """Return keys for words that are not the user's: classes by ending, and the exceptions that the model confirms."""
    tokens = {phrase.key: phrase.ids[0] for phrase in reader.phrases if len(phrase.ids) == 1}
    guesses = likely_classes(reader.model, {token: favoured[key] for key, token in tokens.items()})
    endings = endings_of(guesses, favoured)
    tried = {guess.word: guess for guess in unexplained(guesses, endings) if guess.word not in favoured}
    phrases = [
        _Phrase(0, (guess.token,), guess.word)
        for guess in whole_words(reader.model, [*tried.values()][:_MOST_OUTSIDERS])
    ]
    logits = reader.read_alone(phrases)
    return endings | {
        word: output
        for word, output in _favoured(logits, usual).items()
        if output == tried[word].output and _lead(logits[word], usual) >= _DECISIVE * lead
    }


class _WordReader:
    """Finds the user's words, and reads the logits of all outputs on texts that are made from the training prompts."""

    def __init__(
        self,
        model: LanguageModel,
        pairs: Sequence[PromptPair],
        frames: Sequence[PromptPair],
        forbidden: Collection[Ids],
        random: np.random.Generator,
    ) -> None:
        self.model, self.frames, self._forbidden, self._random = model, frames, forbidden, random
        self.outputs = tuple(sorted({token for pair in pairs for token in pair.candidates}))
        self.texts = {ids: self._words(ids) for pair in pairs for ids in (pair.ids, pair.counterfactual)}
        self._counts = Counter(key for words in self.texts.values() for key in {word.key for word, _ in words})
        found = (
            phrase for pair in pairs for ids in (pair.ids, pair.counterfactual) for phrase in self._in_slots(ids, pair)
        )
        self.phrases = sorted({phrase._replace(start=0) for phrase in found})

    def read_alone(self, phrases: Sequence[_Phrase]) -> dict[str, np.ndarray]:
        """Return the mean logits for each key, with its phrase in all the slots of frames that have few."""
        slots = {frame.ids: self._in_slots(frame.ids, frame) for frame in self.frames}
        texts: dict[str, list[Ids]] = defaultdict(list)
        for phrase in phrases:
            misfit = {ids: (self._spaced(own[0]) != self._spaced(phrase), len(own)) for ids, own in slots.items()}
            best = min(misfit.values())
            fitting = (ids for ids in slots if misfit[ids] == best)
            texts[phrase.key] += [_filled(ids, slots[ids], [phrase.ids] * len(slots[ids])) for ids in fitting]
        return self.read(texts)

    def read(self, texts: Mapping[str, Sequence[Ids]]) -> dict[str, np.ndarray]:
        """Return, for each key, the mean logits of the outputs on a few of its texts."""
        count, drawn = np.clip(_MOST_RUNS // max(len(texts), 1), 1, _CONTEXTS), {}
        for key, key_texts in texts.items():
            options = list(dict.fromkeys(key_texts))
            drawn[key] = [self._allowed(options[at]) for at in self._random.permutation(len(options))[:count]]
        sequences = sorted(dict.fromkeys(ids for key_texts in drawn.values() for ids in key_texts), key=len)
        found = candidate_logits(self.model, sequences, [self.outputs] * len(sequences))
        logits = dict(zip(sequences, found, strict=True))
        return {key: np.mean([logits[ids] for ids in key_texts], axis=0) for key, key_texts in drawn.items()}

    def keys_in(self, ids: Ids, keys: Collection[str]) -> list[_Phrase]:
        """Return the words of one of `texts` that are among `keys`."""
        return [word for word, _ in self.texts[ids] if word.key in keys]

    def _words(self, ids: Ids) -> list[tuple[_Phrase, str]]:
        """Return the whole words of a text, each with its part of speech."""
        tokens = self.model.tokenizer.strings(ids)
        tags = tag_tokens(tokens)
        ends = {start: at + 1 for at, start in enumerate(word_starts(tokens, tags))}
        return [(_Phrase(at, ids[at:end], "".join(tokens[at:end]).strip()), tags[at]) for at, end in ends.items()]

    def _in_slots(self, ids: Ids, pair: PromptPair) -> list[_Phrase]:
        """Return the phrases in the slots. Punctuation and the frame's words count only if no other word is there."""
        slotted = [
            (word, tag)
            for word, tag in self.texts[ids]
            if any(word.start <= at < word.start + len(word.ids) for at in pair.slots)
        ]
        most = _COMMON * len(self.texts)
        telling = [word for word, tag in slotted if tag in CONTENT_TAGS and self._counts[word.key] <= most]
        phrases: list[_Phrase] = []
        for word in telling or [word for word, _ in slotted]:
            if phrases and phrases[-1].start + len(phrases[-1].ids) == word.start:
                phrases[-1] = _Phrase(phrases[-1].start, phrases[-1].ids + word.ids, word.key)
            else:
                phrases.append(word)
        return phrases

    def _spaced(self, phrase: _Phrase) -> bool:
        return self.model.tokenizer.strings(phrase.ids)[0].startswith(" ")

    def _allowed(self, ids: Ids) -> Ids:
        tokenizer = self.model.tokenizer
        after_a_break = (*tokenizer.encode("\n"), *ids[len(tokenizer.opening) :]) if ids in self._forbidden else ids
        return after_a_break[-self.model.max_positions :]


def _filled(ids: Ids, old: Sequence[_Phrase], new: Sequence[Ids]) -> Ids:
    """Return the text with other tokens in the place of each of its `old` phrases."""
    for phrase, tokens in zip(reversed(old), reversed(new), strict=True):
        ids = (*ids[: phrase.start], *tokens, *ids[phrase.start + len(phrase.ids) :])
    return ids
