"""A category and a one-line summary for a program, from where its matrices put their weight."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from w2c.headlib import Text
from w2c.lm.overlap import uniform


class Pattern(NamedTuple):
    """A place where attention may go: its category, its name in a summary, and the mask of its keys."""

    category: str
    phrase: str
    keys: Callable[[Text], np.ndarray]
    # The share of the weight that is not resting, over what uniform attention gives, that earns the category.
    bar: float = 0.25
    min_weight: float = 0.02


_RESTING = (
    Pattern("first token", "the first token", lambda t: t.first_token),
    Pattern("separator", "the separator", lambda t: t.key_is("special") * (1 - t.first_token)),
)
# Few rows offer these, so they count at a low weight, and before any other pattern.
_COPYING = (
    Pattern("duplicate", "other copies of the token", lambda t: t.duplicate, 0.1, 0.005),
    Pattern("induction", "what followed the same token earlier", lambda t: t.induction, 0.15, 0.005),
)
_SPECIFIC = (
    Pattern("self", "the token itself", lambda t: t.itself, 0.45),
    Pattern("previous token", "the previous token", lambda t: t.previous_token, 0.45),
    Pattern("next token", "the next token", lambda t: t.next_token, 0.45),
    Pattern("sentence start", "the starts of sentences", lambda t: t.key_is("sentence_start")),
    Pattern("punctuation", "punctuation", lambda t: t.key_is("punctuation")),
    Pattern("verbs", "verbs", lambda t: t.key_is("verb", "auxiliary")),
    Pattern("nouns", "nouns and names", lambda t: t.key_is("noun", "name")),
)
_NEARBY = Pattern("nearby", "tokens up to four away", lambda t: t.within(4))
_PATTERNS = (*_RESTING, *_COPYING, *_SPECIFIC, _NEARBY)
CATEGORIES = (*(pattern.category for pattern in _PATTERNS), "broad")

_MIN_RESTING = 0.05
_MIN_ACTIVE = 0.1  # A program with less weight off its resting places, and no pattern there, only rests.
_MIN_SHARE, _MIN_LIFT = 0.03, 1.5  # For a leaning: of the active weight, and as a multiple of chance.


def pattern_weights(tokens: Sequence[str], matrices: np.ndarray, causal: bool) -> np.ndarray:
    """The mean weight of a row on each pattern (programs + 1, patterns). The last line is for uniform attention."""
    text, shape = Text(tokens), matrices.shape[1:]
    masks = np.array([np.broadcast_to(pattern.keys(text), shape) for pattern in _PATTERNS])
    masks[len(_RESTING) :] *= 1 - masks[: len(_RESTING)].sum(axis=0)
    flat, sides = masks.reshape(len(masks), -1).T, (matrices, uniform(len(tokens), causal)[None])
    return np.concatenate([side.reshape(len(side), -1) @ flat for side in sides]) / len(tokens)


def describe(weights: np.ndarray, by_chance: np.ndarray) -> tuple[str, str]:
    """The category and the summary for a program's line of `pattern_weights`, averaged over texts.

    Both lead with what the program does when it is not resting, and the shares are of that part of its weight.
    """
    weight, chance = dict(zip(_PATTERNS, weights, strict=True)), dict(zip(_PATTERNS, by_chance, strict=True))
    active, active_by_chance = (max(1 - sum(line[rest] for rest in _RESTING), 1e-6) for line in (weight, chance))

    def strength(pattern: Pattern) -> float:
        excess = weight[pattern] / active - chance[pattern] / active_by_chance
        return float(excess / pattern.bar) if weight[pattern] >= pattern.min_weight else 0

    def leaning(pattern: Pattern) -> float:
        """The pattern's term in the KL divergence from uniform attention, or 0 if it is too slight to name."""
        share, usual = weight[pattern] / active, max(chance[pattern] / active_by_chance, 1e-6)
        return float(share * np.log(share / usual)) if share >= max(_MIN_SHARE, _MIN_LIFT * usual) else 0

    def places(patterns: Sequence[Pattern]) -> str:
        return " and ".join(f"{pattern.phrase} ({weight[pattern] / active:.0%})" for pattern in patterns)

    strongest = (max(group, key=strength) for group in (_COPYING, _SPECIFIC))
    found = [pattern for pattern in strongest if strength(pattern) >= 1] or [_NEARBY] * (strength(_NEARBY) >= 1)
    rests = [pattern for pattern in _RESTING if weight[pattern] >= _MIN_RESTING]
    resting = f"{' or '.join(pattern.phrase for pattern in rests)} ({1 - active:.0%} of its weight)"
    otherwise = f" when not resting on {resting}" if rests else ""
    if found:
        return found[0].category, f"Attends to {places(found)}{otherwise}."
    if active < _MIN_ACTIVE:
        return max(_RESTING, key=weight.__getitem__).category, f"Rests on {resting}."
    leanings = [max(group, key=leaning) for group in (_COPYING, (*_SPECIFIC, _NEARBY))]
    leanings = sorted(filter(leaning, leanings), key=leaning, reverse=True)
    return "broad", f"{f'Leans to {places(leanings)}' if leanings else 'Spreads its attention widely'}{otherwise}."
