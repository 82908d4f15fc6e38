"""Draws the variations of the training, validation and test prompts, before any program exists."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from w2c.explain.experiment.distractors import draw_distractors
from w2c.explain.experiment.splitting import PromptSplit
from w2c.explain.experiment.variations import Variation, Varier
from w2c.explain.settings import PromptCounts
from w2c.explain.trials import Spell
from w2c.models.pretrained.pairs import Ids, PromptPair
from w2c.runs.errors import UserError
from w2c.runs.seeds import stream

_VARIATIONS = (2, 6)  # These are the usual and the largest number of variations of a prompt.
_PAIRS_IN_MEMORY = 48**2  # Attention grows with the square of the length, so beyond this fewer prompts are fitted.
_FEWEST_FITTED = 16  # Long prompts do not cut the training or the validation split below this.


@dataclass(frozen=True)
class Plan:
    """The variations of each set of prompts. No test prompt or test variation occurs in the other two sets."""

    fitting: list[Variation]
    choosing: list[Variation]
    test: list[Variation]
    distractors: Mapping[str, list[Variation]]  # By the name of the set: "fitting", "choosing" or "test".

    @property
    def used(self) -> list[Ids]:
        """The sequences that the search may see."""
        return sequences_of(
            [*self.fitting, *self.choosing, *self.distractors["fitting"], *self.distractors["choosing"]]
        )

    @property
    def unseen(self) -> set[Ids]:
        """The sequences that the search must not see."""
        return set(sequences_of([*self.test, *self.distractors["test"]]))


def plan_variations(split: PromptSplit, counts: PromptCounts, seed: int, spell: Spell) -> Plan:
    """Vary the test prompts first, and then the others, in ways that avoid every test sequence."""
    rest = [*split.fitting, *split.choosing]
    test = vary(split.test, counts.test, stream(seed, "test variations"), {pair.ids for pair in rest})
    forbidden = {*sequences_of(test), *(pair.ids for pair in split.test)}
    room = _PAIRS_IN_MEMORY / max(len(pair.ids) for pair in rest) ** 2
    fitted, chosen_by = (
        max(round(min(room, 1) * count), min(count, _FEWEST_FITTED)) for count in (counts.fit, counts.choose)
    )
    kept = {*split.fitting[:fitted], *split.choosing[:chosen_by]}
    # Both sides borrow words from all of the rest, since the validation prompts alone may be very few.
    both = vary(
        [pair for pair in rest if pair in kept],
        fitted + chosen_by,
        stream(seed, "variations"),
        forbidden,
        split.test_words,
    )
    choosing = {pair.ids for pair in split.choosing}
    seen = {*sequences_of(both), *(pair.ids for pair in rest)}
    test_distractors = draw_distractors(test, spell, stream(seed, "test distractors"), seen)
    others = draw_distractors(both, spell, stream(seed, "distractors"), {*forbidden, *sequences_of(test_distractors)})

    def sides(drawn: Sequence[Variation]) -> dict[str, list[Variation]]:
        return {
            "fitting": [variation for variation in drawn if variation.pair.ids not in choosing],
            "choosing": [variation for variation in drawn if variation.pair.ids in choosing],
        }

    plan = Plan(**sides(both), test=test, distractors=sides(others) | {"test": test_distractors})
    if not (plan.fitting and plan.choosing and len({variation.pair.ids for variation in test}) > 1):
        raise UserError(
            "The prompts are too alike to vary: each variation of a test prompt is a training prompt, or the reverse. "
            "Give more words or more templates."
        )
    return plan


def vary(
    pairs: Sequence[PromptPair],
    wanted: int,
    random: np.random.Generator,
    forbidden: Collection[Ids],
    forbidden_words: frozenset[int] = frozenset(),
) -> list[Variation]:
    """Draw variations of `pairs`. With fewer than the `wanted` number of prompts, each gets more."""
    count = int(np.clip(round(_VARIATIONS[0] * wanted / len(pairs)), *_VARIATIONS))
    return Varier(pairs, random, forbidden, forbidden_words).draw(count)


def sequences_of(variations: Sequence[Variation]) -> list[Ids]:
    """Return the distinct token sequences of the variations and of their prompts."""
    return list(dict.fromkeys(ids for variation in variations for ids in (variation.pair.ids, variation.ids)))
