"""Lists the conditions on the text that the search may put in a rule, and what each costs a reader.

Absolute positions are left out, and so are words that only a few templates have: a rule that named those would describe
the prompts rather than the model.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import cache

import numpy as np

from w2c.circuitlib.variables import CircuitRun
from w2c.explain.circuit import KEY_LISTED, reads_a_group
from w2c.explain.trials import Trial
from w2c.fit.rules.rules import FIRST_TOKEN, Condition, Term
from w2c.headlib.tagging import CONTENT_TAGS, TAGS, plain
from w2c.headlib.text import TRAITS

_COMMON_WORD = 0.5  # The share of prompts that must have a word before a rule may name it.
_INCIDENTAL_LENGTH = 2  # A rule that names the layout must gain three times what another does.
_SAMPLED_TEXTS = 80  # The most prompts on which conditions are compared.
_ON_THE_SUBJECT = 0.8  # Clauses are offered only if the subject is a slot in this share of the prompts.
_PLACES = ("itself", "previous_token", "duplicate", "induction", "same_word", "occurs_once", "log_distance")
SUBJECT = Condition("subject")
_CLAUSES = ("subject", "after_subject", "subject_modifier", "query_is_subject")
_LAYOUT = ("sentence_start", "clause_start", "first_sentence")
_WORDY = (*CONTENT_TAGS, "content", "capitalised")
_STRETCHES = ("same_sentence", "previous_sentence", "same_clause", "same_context", "same_tag")


def is_incidental(condition: Condition) -> bool:
    """Return whether a condition describes the text's layout. Among a few templates, these often fit by accident."""
    if condition.name == "latest":
        return condition.arguments[0] not in _WORDY
    if condition.name in ("key_is", "query_is"):
        return condition.arguments[0] in _LAYOUT
    return condition.name in (*_STRETCHES, "key_follows", "back", "key_in", "query_in")


@cache
def rule_length(term: Term) -> float:
    """Return a rule's description length, where a plain rule has 1. A rule that reads a head group costs half."""
    length = 1 + (len(term) - 1) / 2 + _INCIDENTAL_LENGTH * sum(map(is_incidental, term))
    return length / 2 if reads_a_group(term) else length


def evaluate(condition: Condition, text: CircuitRun, table: Mapping[str, str]) -> np.ndarray:
    """Return a condition's value on one text, as an array that broadcasts to (n, n)."""
    return text.key_listed(table) if condition == KEY_LISTED else condition.evaluate(text)


def text_conditions(
    trials: Sequence[Trial], read: Callable[[Sequence[int]], CircuitRun], table: Mapping[str, str]
) -> list[Condition]:
    """Return the conditions that vary on these prompts. Where several agree on them, the most general is kept."""
    kinds = [kind for kind in (*TAGS, *TRAITS) if kind != "special"]  # That would name the first positions.
    words = _common_words(trials, read)
    every = [
        FIRST_TOKEN,
        *map(Condition, _PLACES),
        *(Condition(f"{side}_is", (kind,)) for side in ("key", "query") for kind in kinds),
        *([KEY_LISTED] if table else []),
        *map(Condition, _CLAUSES if _turns_on_the_subject(trials, read) else ()),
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


def _turns_on_the_subject(trials: Sequence[Trial], read: Callable[[Sequence[int]], CircuitRun]) -> bool:
    """Return whether the subject is usually a slot. In a list of words, what seems to be one is an accident."""
    slots = {trial.prompt: list(trial.slots) for trial in trials}
    return bool(
        np.mean([read(ids).subject[-1, positions].any() for ids, positions in slots.items()]) >= _ON_THE_SUBJECT
    )


def _on_visible_pairs(values: np.ndarray, text: CircuitRun) -> np.ndarray:
    visible = np.tri(len(text.tokens), dtype=bool)
    visible[0] = False
    return np.asarray(np.broadcast_to(values, visible.shape)[visible])


def _common_words(trials: Sequence[Trial], read: Callable[[Sequence[int]], CircuitRun]) -> list[str]:
    prompts = {trial.prompt: trial.slots for trial in trials}
    counts = Counter(
        word
        for ids, slots in prompts.items()
        for word in {plain(token) for at, token in enumerate(read(ids).tokens) if at and at not in slots}
    )
    return sorted(word for word, count in counts.items() if count >= _COMMON_WORD * len(prompts))
