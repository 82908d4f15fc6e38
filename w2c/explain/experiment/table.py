"""Reads a lookup table from the model: for each of the user's words, the output whose logit it raises most."""

from collections import defaultdict
from collections.abc import Collection, Sequence

import numpy as np

from w2c.models.pretrained.model import LanguageModel
from w2c.models.pretrained.pairs import Ids, PromptPair
from w2c.models.pretrained.prompts import candidate_logits

# How much of an output's usual logit is discounted. With none, a common output wins everywhere; with all, never.
_BASE_RATE = 0.5
_CONTEXTS = 3
_MOST_RUNS = 900  # With many words, each gets fewer contexts, but at least one.


def read_table(
    model: LanguageModel,
    pairs: Sequence[PromptPair],
    frames: Sequence[PromptPair],
    forbidden: Collection[Ids],
    random: np.random.Generator,
) -> dict[str, str]:
    """Put the words of each of `pairs` into the slots of some `frames`, and see which output they favour.

    The outputs are all answers and rivals, but which word goes with which comes from the model's logits alone.
    No run is one of `forbidden`: such a text is read after a line break instead.
    """
    fillings = sorted({words for pair in pairs for words in (pair.words, _other_words(pair))})
    outputs = tuple(sorted({token for pair in pairs for token in pair.candidates}))
    by_slots: dict[int, list[PromptPair]] = defaultdict(list)
    for frame in frames:
        by_slots[len(frame.slots)].append(frame)
    runs: dict[Ids, Ids] = {}
    for words in fillings:
        options = by_slots[len(words)] or frames
        for index in random.integers(len(options), size=np.clip(_MOST_RUNS // len(fillings), 1, _CONTEXTS)):
            ids = _filled(options[index], words)
            runs[_after_a_break(model, ids) if ids in forbidden else ids] = words
    sequences = sorted(runs, key=len)
    logits = np.array(candidate_logits(model, sequences, [outputs] * len(sequences)))
    lifts: dict[str, list[np.ndarray]] = defaultdict(list)
    for ids, lift in zip(sequences, logits - _BASE_RATE * logits.mean(axis=0), strict=True):
        for word in set(map(str.strip, model.tokenizer.strings(runs[ids]))):
            lifts[word].append(lift)
    lists: dict[str, list[str]] = defaultdict(list)
    for word in sorted(word for word in lifts if len(word.split()) == 1):
        lists[model.tokenizer.strings(outputs)[np.mean(lifts[word], axis=0).argmax()]].append(word)
    return {output: " ".join(words) for output, words in sorted(lists.items())}


def _other_words(pair: PromptPair) -> Ids:
    return tuple(pair.counterfactual[at] for at in pair.slots)


def _filled(frame: PromptPair, words: Ids) -> Ids:
    """Put `words` in the slots of `frame`. If their numbers differ, they replace the span from first slot to last."""
    if len(words) != len(frame.slots):
        return (*frame.ids[: frame.slots[0]], *words, *frame.ids[frame.slots[-1] + 1 :])
    filled = dict(zip(frame.slots, words, strict=True))
    return tuple(filled.get(at, token) for at, token in enumerate(frame.ids))


def _after_a_break(model: LanguageModel, ids: Ids) -> Ids:
    return (*model.tokenizer.encode("\n"), *ids[len(model.tokenizer.opening) :])[-model.max_positions :]
