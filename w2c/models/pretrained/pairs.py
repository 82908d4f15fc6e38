"""A prompt and its counterfactual as token ids, and how missing counterfactuals and rivals are made."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise

import numpy as np

Ids = tuple[int, ...]

_NEIGHBOURS_TRIED = 1000  # The most rows that are searched for a missing counterfactual or rival.
_MOST_NAMED_CANDIDATES = 8  # More candidates are a class of tokens, which may stand in a prompt by chance.


@dataclass(frozen=True)
class PromptPair:
    """A prompt and a counterfactual of as many tokens, with the right next tokens and their rivals.

    Several pairs may have the same `ids`. `place` names the pair in messages, and `group` is the user's name for its
    kind. `joined` has the positions whose token belongs to the same word or name as the one before it.
    """

    place: str
    ids: Ids
    counterfactual: Ids
    answers: Ids
    rivals: Ids
    group: str | None = field(default=None, repr=False)  # A resumed run knows its prompts by their repr.
    joined: tuple[int, ...] = field(default=(), repr=False)

    @property
    def candidates(self) -> Ids:
        return (*self.answers, *self.rivals)

    @cached_property
    def slots(self) -> tuple[int, ...]:
        """The positions that the behaviour turns on.

        They hold a word at which the two texts differ, or an answer or a rival, unless those are a whole class of
        tokens such as all larger numbers. Every copy of such a word is a slot too.
        """
        words = {own for own, other in zip(self.ids, self.counterfactual, strict=True) if own != other}
        if len(self.candidates) <= _MOST_NAMED_CANDIDATES:
            words |= set(self.candidates)
        return tuple(at for at, token in enumerate(self.ids) if token in words)

    @cached_property
    def spans(self) -> tuple[slice, ...]:
        """The whole words or names in which the slots lie."""
        starts = [at for at in range(len(self.ids) + 1) if at not in self.joined]
        return tuple(slice(*ends) for ends in pairwise(starts) if any(at in self.slots for at in range(*ends)))

    def phrases(self, ids: Ids) -> list[Ids]:
        """Return what stands in each of the `spans` of `ids`, which is the prompt or a text of its length."""
        return [ids[span] for span in self.spans]

    @property
    def words(self) -> Ids:
        """The token in each slot."""
        return tuple(self.ids[at] for at in self.slots)

    def logit_difference(self, logits: np.ndarray) -> float:
        """Return the answers' mean logit minus the rivals' mean logit, given the logits of `candidates`."""
        return float(logits[: len(self.answers)].mean() - logits[len(self.answers) :].mean())


def complete_pairs(
    pairs: Sequence[PromptPair], random: np.random.Generator
) -> tuple[list[PromptPair], list[PromptPair]]:
    """Fill in missing counterfactuals and rivals. Returns the complete pairs, and those for which that failed."""
    by_length: dict[int, list[PromptPair]] = defaultdict(list)
    for index in random.permutation(len(pairs)):
        by_length[len(pairs[index].ids)].append(pairs[index])
    tokens = {length: np.array([pair.ids for pair in same[:_NEIGHBOURS_TRIED]]) for length, same in by_length.items()}
    known = {pair.ids: pair for pair in pairs}
    complete, alone = [], []
    for pair in pairs:
        if pair.counterfactual and pair.rivals:
            complete.append(pair)
            continue
        nearest = _nearest(pair, by_length[len(pair.ids)], tokens[len(pair.ids)], random)
        filled = _complete(pair, known.get(pair.counterfactual), nearest or _any_other(pair, pairs, random), nearest)
        if filled.counterfactual and filled.rivals:
            complete.append(filled)
        else:
            alone.append(pair)
    return complete, alone


def _complete(
    pair: PromptPair, partner: PromptPair | None, donor: PromptPair | None, nearest: PromptPair | None
) -> PromptPair:
    """Fill in what `pair` lacks from other rows.

    `partner` is the row whose prompt is the counterfactual, `donor` is any row with another answer, and `nearest` is
    the most similar such row of the same length.
    """
    counterfactual, rivals = pair.counterfactual, pair.rivals
    copied = pair.answers[0] in pair.ids and donor is not None and donor.answers[0] in donor.ids
    copied = copied and not any(at + 1 in one.joined for one in (pair, donor) if one for at in _answer_places(one))
    if not counterfactual and copied and donor is not None:  # The answer stands in the prompt: put another there.
        counterfactual = tuple(donor.answers[0] if token in pair.answers else token for token in pair.ids)
        partner = donor
    elif not counterfactual and nearest is not None:
        counterfactual, partner = nearest.ids, nearest
    if not rivals:
        brought = [other for own, other in zip(pair.ids, counterfactual, strict=False) if own in pair.answers]
        options = (partner.answers if partner else (), brought, donor.answers if donor else ())
        others = [tuple(dict.fromkeys(token for token in option if token not in pair.answers)) for option in options]
        rivals = next(filter(None, others), ())
    return replace(pair, counterfactual=counterfactual, rivals=rivals)


def _answer_places(pair: PromptPair) -> list[int]:
    return [at for at, token in enumerate(pair.ids) if token in pair.answers]


def _differs(pair: PromptPair, other: PromptPair) -> bool:
    return other.ids != pair.ids and not set(other.answers) <= set(pair.answers)


def _nearest(
    pair: PromptPair, same_length: Sequence[PromptPair], tokens: np.ndarray, random: np.random.Generator
) -> PromptPair | None:
    """Return the prompt with another answer that differs from this one in the fewest tokens. Ties fall at random."""
    distances = (tokens != pair.ids).sum(axis=1) + random.random(len(tokens))
    return next((same_length[at] for at in np.argsort(distances) if _differs(pair, same_length[at])), None)


def _any_other(pair: PromptPair, pairs: Sequence[PromptPair], random: np.random.Generator) -> PromptPair | None:
    drawn = random.integers(len(pairs), size=_NEIGHBOURS_TRIED)
    return next((pairs[at] for at in drawn if _differs(pair, pairs[at])), None)
