"""Draws variations of a prompt: copies with other words in its slots, the positions that decide the answer."""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from w2c.explain.trials import Trial
from w2c.models.pretrained.pairs import Ids, PromptPair

_ATTEMPTS = 40  # The most draws for each wanted variation, since many repeat or do not fit.
_ALIKE = 0.2  # Two slots take the same kind of word if they share this much of the smaller one's words.

Words = list[Ids]  # The tokens of the word or name in each of a prompt's spans.


@dataclass(frozen=True)
class Variation:
    """A prompt with other words in its slots. `candidates` are the answers and rivals of both texts."""

    pair: PromptPair
    ids: Ids
    candidates: Ids

    def trial(self, group: tuple[str, ...] = ()) -> Trial:
        """Return the trial that patches the heads of `group` from this variation into its prompt."""
        return Trial(
            prompt=self.pair.ids, variation=self.ids, slots=self.pair.slots, candidates=self.candidates, group=group
        )


class Varier:
    """Draws variations of `pairs`. None is among `forbidden`, or has one of `forbidden_words` in a slot."""

    def __init__(
        self,
        pairs: Sequence[PromptPair],
        random: np.random.Generator,
        forbidden: Collection[Ids] = (),
        forbidden_words: frozenset[int] = frozenset(),
    ) -> None:
        self._pairs, self._random, self._forbidden, self._forbidden_words = pairs, random, forbidden, forbidden_words
        self._by_words = {tuple(pair.phrases(pair.ids)): pair for pair in pairs}
        self._donors: dict[int, list[PromptPair]] = defaultdict(list)  # The key is their number of slots.
        self._seen: dict[tuple[int, int], set[Ids]] = defaultdict(set)  # The key is (number of slots, slot).
        for pair in pairs:
            self._donors[len(pair.spans)].append(pair)
            for slot, span in enumerate(pair.spans):
                self._seen[len(pair.spans), slot] |= {pair.ids[span], pair.counterfactual[span]}

    def draw(self, count: int) -> list[Variation]:
        """Return up to `count` distinct variations of each prompt, grouped by prompt.

        For every second prompt, the first variation is its own counterfactual.
        """
        moves: list[Callable[[Words, Words], Words | None]] = [
            self._exchange_everywhere,
            self._exchange_first,
            self._repeat_another,
            self._borrow_one,
            self._borrow_everywhere,
            lambda _, borrowed: borrowed,
        ]
        variations: list[Variation] = []
        for number, pair in enumerate(self._pairs):
            found: dict[Ids, Variation] = {}
            for attempt in range(_ATTEMPTS * count):
                donors = self._donors[len(pair.spans)]
                donor = donors[self._random.integers(len(donors))]
                words = moves[self._random.integers(len(moves))](pair.phrases(pair.ids), donor.phrases(donor.ids))
                if attempt == (0 if number % 2 == 0 else _ATTEMPTS):
                    words = pair.phrases(pair.counterfactual)
                if words is not None and (variation := self._fill(pair, words, donor)) is not None:
                    found[variation.ids] = variation
                if len(found) == count:
                    break
            variations += found.values()
        return variations

    def _fill(self, pair: PromptPair, words: Words, donor: PromptPair) -> Variation | None:
        """Return the prompt with `words` in its slots, or None if they do not fit, change nothing or are forbidden."""
        own = pair.phrases(pair.ids)
        if list(map(len, words)) != list(map(len, own)):  # Patching needs every word in its old place.
            return None
        filled = {
            at: token for span, word in zip(pair.spans, words, strict=True) for at, token in enumerate(word, span.start)
        }
        ids = tuple(filled.get(at, token) for at, token in enumerate(pair.ids))
        if ids == pair.ids or ids in self._forbidden or not self._forbidden_words.isdisjoint(filled.values()):
            return None
        if pair.answers[0] in pair.words:  # Answers stand in the prompt, so the new ones stand in their places.
            brought = tuple(ids[at] for at in pair.slots if pair.ids[at] in pair.candidates)
        else:
            is_donors = set(words) - set(own) <= set(donor.phrases(donor.ids))
            brought = self._by_words.get(tuple(words), donor if is_donors else pair).candidates
        return Variation(pair, ids, tuple(dict.fromkeys((*pair.candidates, *brought))))

    def _exchange_everywhere(self, words: Words, _: Words) -> Words | None:
        """Exchange two words in all their slots: A B A becomes B A B."""
        if (slots := self._two_alike(words)) is None:
            return None
        one, other = words[slots[0]], words[slots[1]]
        return [{one: other, other: one}.get(word, word) for word in words]

    def _exchange_first(self, words: Words, _: Words) -> Words | None:
        """Exchange two words in their first slots: A B A becomes B A A."""
        if (slots := self._two_alike(words)) is None:
            return None
        words[slots[0]], words[slots[1]] = words[slots[1]], words[slots[0]]
        return words

    def _repeat_another(self, words: Words, _: Words) -> Words | None:
        """Repeat another word than the one that was repeated: A B A becomes A B B."""
        repeats = [slot for slot, word in enumerate(words) if words.index(word) < slot]
        options = [(slot, at) for slot in repeats for at in range(slot) if words[at] != words[slot]]
        if (chosen := self._one_alike(options, len(words))) is None:
            return None
        words[chosen[0]] = words[chosen[1]]
        return words

    def _borrow_one(self, words: Words, borrowed: Words) -> Words:
        """Put another prompt's word in one slot: A B A becomes A B C."""
        slot = self._random.integers(len(words))
        words[slot] = borrowed[slot]
        return words

    def _borrow_everywhere(self, words: Words, borrowed: Words) -> Words:
        """Put another prompt's word in all the slots of one word: A B A becomes C B C."""
        slot = self._random.integers(len(words))
        return [borrowed[slot] if word == words[slot] else word for word in words]

    def _two_alike(self, words: Words) -> tuple[int, int] | None:
        """Draw two different words of the same kind, and return their first slots."""
        return self._one_alike(list(combinations(map(words.index, dict.fromkeys(words)), 2)), len(words))

    def _one_alike(self, options: Sequence[tuple[int, int]], slots: int) -> tuple[int, int] | None:
        """Draw one of these pairs of slots, among those that take the same kind of word."""
        seen = [(self._seen[slots, one], self._seen[slots, other]) for one, other in options]
        alike = [at for at, (one, other) in enumerate(seen) if len(one & other) >= _ALIKE * min(len(one), len(other))]
        return options[self._random.choice(alike)] if alike else None
