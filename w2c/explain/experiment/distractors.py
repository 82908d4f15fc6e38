"""Distractors: variations that put a slot word at a place that is no slot, where a bag of words would count it."""

from collections.abc import Collection, Sequence

import numpy as np

from w2c.explain.experiment.variations import Variation
from w2c.explain.trials import Spell
from w2c.headlib.tagging import CONTENT_TAGS, TAGS, tag_tokens
from w2c.models.pretrained.pairs import Ids, PromptPair

_ATTEMPTS = 20  # The most draws for each distractor.
_ENOUGH = 24  # A criterion must not rest on the few prompts that happen to have another noun.
# The kinds of token that a distractor may replace. A later kind serves only if the earlier ones give too few.
_PLACES = (("noun", "name"), CONTENT_TAGS, TAGS)


def draw_distractors(
    variations: Sequence[Variation],
    spell: Spell,
    random: np.random.Generator,
    forbidden: Collection[Ids] = (),
) -> list[Variation]:
    """Return about one distractor for each of `variations`. Half stand alone, and half beside that variation's change.

    The word comes from a slot of any of the prompts, and replaces a noun or a name. The list is empty only if the
    prompts have nothing but slots after their first token, or if every such text is `forbidden`.
    """
    pairs = list(dict.fromkeys(variation.pair for variation in variations))
    words = {token for pair in pairs for token in pair.words}
    found: dict[tuple[Ids, Ids], Variation] = {}
    for kinds in _PLACES:
        places = {pair: _places(pair, spell, kinds, words) for pair in pairs}
        for usual in (variation for variation in variations if places[variation.pair]):
            base = usual if random.random() < 0.5 else Variation(usual.pair, usual.pair.ids, usual.pair.candidates)
            for _ in range(_ATTEMPTS):
                made = _distracted(base, random.choice(places[usual.pair]), pairs[random.integers(len(pairs))], random)
                if made.ids != base.ids and made.ids not in forbidden and (made.pair.ids, made.ids) not in found:
                    found[made.pair.ids, made.ids] = made
                    break
        if len(found) >= min(_ENOUGH, len(variations) / 2):
            break
    return list(found.values())


def _places(pair: PromptPair, spell: Spell, kinds: Sequence[str], slot_words: Collection[int]) -> list[int]:
    """Return the positions outside the slots that hold one of these kinds, or, in any language, a word of some slot.

    Where the slots' words follow a space, one that follows none, such as the AB of "(AB", is only a last resort.
    """
    tokens = spell(pair.ids)
    tags, taken = tag_tokens(tokens), {*pair.joined, *(span.start for span in pair.spans)}
    if kinds is not TAGS and any(tokens[span.start].startswith(" ") for span in pair.spans):
        taken |= {at for at in range(2, len(tokens)) if not tokens[at].startswith(" ")}
    return [at for at in range(1, len(tags)) if at not in taken and (tags[at] in kinds or pair.ids[at] in slot_words)]


def _distracted(base: Variation, place: int, donor: PromptPair, random: np.random.Generator) -> Variation:
    """Put one of the donor's slot words at `place`. The answer that this word might bring joins the candidates.

    A word of several tokens covers the words after `place` too. If it would cut one, or cover a slot, `base` stays.
    """
    word = donor.phrases(donor.ids)[random.integers(len(donor.spans))]
    end = place + len(word)
    if end > len(base.ids) or end in base.pair.joined or any(place <= at < end for at in base.pair.slots):
        return base
    copies = donor.answers[0] in donor.words
    candidates = dict.fromkeys((*base.candidates, *(word[:1] if copies else donor.candidates)))
    return Variation(base.pair, (*base.ids[:place], *word, *base.ids[end:]), tuple(candidates))
