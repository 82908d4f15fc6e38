"""The conditions on the text that a rule may name.

Absolute positions are left out, and so are words that only a few templates have: a rule that named those would
describe the prompts rather than the model.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from w2c.circuitlib.variables import Reading
from w2c.explain.circuit import reads_a_line
from w2c.explain.trials import Trial
from w2c.fit.rules.rules import FIRST_TOKEN, Condition, Term
from w2c.headlib.tagging import CONTENT_TAGS, TAGS, plain
from w2c.headlib.text import TRAITS

KEY_LISTED = Condition("key_listed")

_COMMON_WORD = 0.5  # The share of prompts that must have a word before a rule may name it.
_INCIDENTAL_LENGTH = 2  # A rule that names the layout must gain three times what another does.
_SAMPLED_TEXTS = 80
_PLACES = ("itself", "previous_token", "duplicate", "induction", "same_word", "occurs_once", "log_distance")
_LAYOUT = ("sentence_start", "clause_start", "first_sentence")
_WORDY = (*CONTENT_TAGS, "content", "capitalised")
_STRETCHES = ("same_sentence", "previous_sentence", "same_clause", "same_context", "same_tag")


def is_incidental(condition: Condition) -> bool:
    """Whether it describes the layout of a text. Among a few templates such a condition often fits by accident."""
    if condition.name == "latest":
        return condition.arguments[0] not in _WORDY
    if condition.name in ("key_is", "query_is"):
        return condition.arguments[0] in _LAYOUT
    return condition.name in (*_STRETCHES, "key_follows", "back", "key_in", "query_in")


def rule_length(term: Term) -> float:
    """What a rule costs a reader, where a plain one costs 1. Reading a line, as circuits must, costs less."""
    length = 1 + (len(term) - 1) / 2 + _INCIDENTAL_LENGTH * sum(map(is_incidental, term))
    return length / 2 if reads_a_line(term) else length


def evaluate(condition: Condition, text: Reading, table: Mapping[str, str]) -> np.ndarray:
    return text.key_listed(table) if condition == KEY_LISTED else condition.evaluate(text)


def text_conditions(
    trials: Sequence[Trial], read: Callable[[Sequence[int]], Reading], table: Mapping[str, str]
) -> list[Condition]:
    """Those that tell something about these prompts. Of several that agree on them, the most general is kept."""
    kinds = [kind for kind in (*TAGS, *TRAITS) if kind != "special"]  # That would name the first positions.
    words = _common_words(trials, read)
    every = [
        FIRST_TOKEN,
        *map(Condition, _PLACES),
        *(Condition(f"{side}_is", (kind,)) for side in ("key", "query") for kind in kinds),
        *([KEY_LISTED] if table else []),
        *(Condition("key_follows", (kind,)) for kind in kinds),
        *(Condition("latest", (kind,)) for kind in kinds),
        *map(Condition, _STRETCHES),
        *(Condition("back", (steps,)) for steps in (2, 3)),
        *(Condition(f"{side}_in", (word,)) for side in ("key", "query") for word in words),
    ]
    sequences = list(dict.fromkeys(ids for trial in trials for ids in (trial.prompt, trial.variation)))
    texts = list(map(read, sequences[:: len(sequences) // _SAMPLED_TEXTS + 1]))
    distinct: dict[bytes, Condition] = {}
    for condition in every:
        values = np.concatenate([_on_visible_pairs(evaluate(condition, text, table), text) for text in texts])
        if values.min() < values.max():
            distinct.setdefault(values.tobytes(), condition)
    return list(distinct.values())


def _on_visible_pairs(values: np.ndarray, text: Reading) -> np.ndarray:
    visible = np.tri(len(text.tokens), dtype=bool)
    visible[0] = False
    return np.asarray(np.broadcast_to(values, visible.shape)[visible])


def _common_words(trials: Sequence[Trial], read: Callable[[Sequence[int]], Reading]) -> list[str]:
    prompts = {trial.prompt: trial.slots for trial in trials}
    counts = Counter(
        word
        for ids, slots in prompts.items()
        for word in {plain(token) for at, token in enumerate(read(ids).tokens) if at and at not in slots}
    )
    return sorted(word for word, count in counts.items() if count >= _COMMON_WORD * len(prompts))
