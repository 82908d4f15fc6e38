"""Gives a head program a category, such as "induction", and a one-line summary, from where it puts its attention."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from w2c.headlib import Text
from w2c.heads.overlap import uniform


class Pattern(NamedTuple):
    """A known attention pattern: its category, its phrase in a summary, and the mask of its keys."""

    category: str
    phrase: str
    keys: Callable[[Text], np.ndarray]
    # To earn the category, its share of the non-sink attention must exceed that of uniform attention by this much.
    bar: float = 0.25
    min_weight: float = 0.02


_SINKS = (
    Pattern("first token", "first-token", lambda t: t.first_token),
    Pattern("separator", "separator", lambda t: t.key_is("special") * (1 - t.first_token)),
)
# Few rows have such keys, so these patterns need less weight, and take precedence over the others.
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
_PATTERNS = (*_SINKS, *_COPYING, *_SPECIFIC, _NEARBY)
CATEGORIES = (*(pattern.category for pattern in _PATTERNS), "broad")

_MIN_SINK = 0.05  # A summary names an attention sink that gets at least this much weight.
_MIN_ACTIVE = 0.1  # A program with no pattern, and less weight than this off the sinks, is categorised by its sink.
# A summary mentions a weak pattern from this share of the non-sink attention, and this multiple of chance.
_MIN_SHARE, _MIN_LIFT = 0.03, 1.5


def pattern_weights(tokens: Sequence[str], matrices: np.ndarray, causal: bool) -> np.ndarray:
    """Return each program's mean attention on each pattern (programs + 1, patterns), with uniform attention last.

    Args:
        tokens: The text of each of the n tokens.
        matrices: The programs' attention on these tokens (programs, n, n).
        causal: Whether the uniform reference attends only to earlier tokens.
    """
    text, shape = Text(tokens), matrices.shape[1:]
    masks = np.array([np.broadcast_to(pattern.keys(text), shape) for pattern in _PATTERNS])
    masks[len(_SINKS) :] *= 1 - masks[: len(_SINKS)].sum(axis=0)
    flat, sides = masks.reshape(len(masks), -1).T, (matrices, uniform(len(tokens), causal)[None])
    return np.concatenate([side.reshape(len(side), -1) @ flat for side in sides]) / len(tokens)


def describe(weights: np.ndarray, by_chance: np.ndarray) -> tuple[str, str]:
    """Return a program's category and summary. Both concern its attention off the sinks, as do the percentages.

    Args:
        weights: The program's row of `pattern_weights`, averaged over texts (patterns,).
        by_chance: The same for uniform attention.
    """
    weight, chance = dict(zip(_PATTERNS, weights, strict=True)), dict(zip(_PATTERNS, by_chance, strict=True))
    active, active_by_chance = (max(1 - sum(row[sink] for sink in _SINKS), 1e-6) for row in (weight, chance))

    def strength(pattern: Pattern) -> float:
        excess = weight[pattern] / active - chance[pattern] / active_by_chance
        return float(excess / pattern.bar) if weight[pattern] >= pattern.min_weight else 0

    def leaning(pattern: Pattern) -> float:
        """Return the pattern's term in the KL divergence from uniform attention, or 0 if it is too weak to name."""
        share, usual = weight[pattern] / active, max(chance[pattern] / active_by_chance, 1e-6)
        return float(share * np.log(share / usual)) if share >= max(_MIN_SHARE, _MIN_LIFT * usual) else 0

    def places(patterns: Sequence[Pattern]) -> str:
        return " and ".join(f"{pattern.phrase} ({weight[pattern] / active:.0%})" for pattern in patterns)

    strongest = (max(group, key=strength) for group in (_COPYING, _SPECIFIC))
    found = [pattern for pattern in strongest if strength(pattern) >= 1]
    if not found and strength(_NEARBY) >= 1:
        found = [_NEARBY]
    sinks = [pattern for pattern in _SINKS if weight[pattern] >= _MIN_SINK]
    kinds = " and ".join(pattern.phrase for pattern in sinks)
    sink = f"{kinds} attention sink ({1 - active:.0%} of its weight)"
    otherwise = f", apart from its {sink}" if sinks else ""
    if found:
        return found[0].category, f"Attends to {places(found)}{otherwise}."
    if active < _MIN_ACTIVE:
        return max(_SINKS, key=weight.__getitem__).category, f"Attends mostly to the {sink}."
    leanings = [max(group, key=leaning) for group in (_COPYING, (*_SPECIFIC, _NEARBY))]
    leanings = sorted(filter(leaning, leanings), key=leaning, reverse=True)
    return (
        "broad",
        f"{f'Attends weakly to {places(leanings)}' if leanings else 'Spreads its attention widely'}{otherwise}.",
    )
