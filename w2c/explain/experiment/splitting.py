"""Splits prompts into training, validation and test sets that share as little as their number allows."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from w2c.circuitlib.operators import OPERATORS
from w2c.explain.metrics import HeldOut
from w2c.explain.settings import PromptCounts
from w2c.explain.trials import Spell
from w2c.models.pretrained.pairs import Ids, PromptPair
from w2c.runs.errors import UserError

_TEST_SHARE = 0.3  # The share of the prompts, words or templates that the test holds out.
_VALIDATION_SHARE = 0.2  # This share of the prompts outside the test set is for validation.
_ENOUGH = (60, 30)  # Holding out words discards the prompts that mix both kinds, so this many must remain.
_COMMON = 0.3  # A word that stands in a slot of more prompts than this is part of the frame, and cannot be held out.
_FEWEST_TEMPLATES = 3  # With fewer templates than this, none is held out.
_FEWEST_IN_GROUP = 3  # A group needs a text for each side.
_SAME_TEMPLATE = 2 / 3  # Another name or place outside the slots does not make another template.
_RULES = [operator.of_token for name, operator in OPERATORS.items() if name != "lookup"]
_MOST_COMPARED = 200  # This bounds the time for a file of free text.
_FEWEST_BY_TEMPLATE = (10, 5)  # A split by template must leave this many texts outside the test set, and in it.


@dataclass(frozen=True)
class PromptSplit:
    """The training (`fitting`), validation (`choosing`) and test prompts. No text is in two of them.

    `held_out` says what else the test prompts do not share with the rest. `rests_on_words` says whether the answers
    depend on knowledge about the words, so that the program needs a lookup table.
    """

    fitting: list[PromptPair]
    choosing: list[PromptPair]
    test: list[PromptPair]
    held_out: HeldOut
    test_words: frozenset[int]  # These are kept out of the slots of the other prompts' variations too.
    rests_on_words: bool


def split_prompts(
    pairs: Sequence[PromptPair], counts: PromptCounts, spell: Spell, random: np.random.Generator
) -> PromptSplit:
    """Split the pairs into training, validation and test sets. Pairs that share a text stay together.

    The test holds out words. If the answers rest on knowing the words, it holds out templates instead. Where that
    leaves too few prompts, it holds out just the prompts. So it does if a group of the user's would be missing on
    either side, unless `counts.hold_out` names groups to test on.
    """
    pairs = _in_turns([pairs[index] for index in random.permutation(len(pairs))], lambda pair: pair.ids)
    knowledge = np.mean([_follows_a_rule(pair, spell) for pair in pairs[: counts.fit]]) < 0.5
    held_out: HeldOut = "templates" if knowledge else "words"
    words = frozenset[int]() if knowledge else _draw_test_words(pairs, random)
    rest, test = _by_template(pairs) if knowledge else _by_words(pairs, words)
    fewest = _FEWEST_BY_TEMPLATE if knowledge else _ENOUGH
    groups = _groups(pairs) if counts.hold_out is not None else {}
    covered = all({groups.get(pair.ids) for pair in side} >= set(groups.values()) for side in (rest, test))
    if counts.hold_out:
        rest, test = _by_group(pairs, counts.hold_out)
        held_out, words = "groups", frozenset()
    elif not covered or len(_texts(rest)) < fewest[0] or len(_texts(test)) < min(fewest[1], counts.test):
        rest, test = _by_text(pairs, _TEST_SHARE, counts.test, groups)
        held_out, words = "prompts", frozenset()
    fitting, choosing = _by_text(rest, _VALIDATION_SHARE, counts.choose, groups)
    if groups:  # A side that is cut short then keeps every group.
        fitting, choosing, test = (
            _in_turns(side, lambda pair: groups.get(pair.ids)) for side in (fitting, choosing, test)
        )
    return PromptSplit(
        fitting[: counts.fit], choosing[: counts.choose], test[: counts.test], held_out, words, bool(knowledge)
    )


def _texts(pairs: Sequence[PromptPair]) -> list[Ids]:
    return list(dict.fromkeys(pair.ids for pair in pairs))


def _in_turns(pairs: Sequence[PromptPair], kind: Callable[[PromptPair], Hashable]) -> list[PromptPair]:
    """Put the first pair of every kind before any second one, so that a side which is cut short keeps most kinds."""
    turns: dict[Hashable, Iterator[int]] = defaultdict(itertools.count)
    return sorted(pairs, key=lambda pair: next(turns[kind(pair)]))


def _groups(pairs: Sequence[PromptPair]) -> dict[Ids, str]:
    """Return the group of each text that has one, but for groups with too few texts to divide."""
    groups = {pair.ids: pair.group for pair in pairs if pair.group}
    sizes = Counter(groups.values())
    return {ids: group for ids, group in groups.items() if sizes[group] >= _FEWEST_IN_GROUP}


def _by_text(
    pairs: Sequence[PromptPair], share: float, most: int, groups: Mapping[Ids, str]
) -> tuple[list[PromptPair], list[PromptPair]]:
    """Set apart the first `share` of each group's texts, but at most `most`. Return the other pairs, then theirs."""
    members: dict[str | None, list[Ids]] = defaultdict(list)
    for ids in _texts(pairs):
        members[groups.get(ids)].append(ids)
    taken: set[Ids] = set()
    for group, texts in members.items():
        fewest = group is not None and len(texts) > 1
        taken.update(texts[: min(max(round(share * len(texts)), fewest), most)])
    return [pair for pair in pairs if pair.ids not in taken], [pair for pair in pairs if pair.ids in taken]


def _by_group(pairs: Sequence[PromptPair], names: Sequence[str]) -> tuple[list[PromptPair], list[PromptPair]]:
    """Set apart the groups with these `names`. Return the other pairs, and then theirs."""
    known = sorted({pair.group for pair in pairs if pair.group})
    if unknown := [name for name in names if name not in known]:
        present = f"The groups are: {', '.join(known):.400}." if known else "Give each row of the file a field group."
        raise UserError(f"prompts.hold_out names {unknown[0]!r}, but no usable prompt is in that group. {present}")
    test = [pair for pair in pairs if pair.group in names]
    tested = set(_texts(test))
    rest = [pair for pair in pairs if pair.ids not in tested]
    if len(_texts(rest)) < _FEWEST_BY_TEMPLATE[0] or len(tested) < _FEWEST_BY_TEMPLATE[1]:
        raise UserError(
            f"prompts.hold_out leaves {len(_texts(rest))} prompts to train on and {len(tested)} to test on, and at "
            f"least {_FEWEST_BY_TEMPLATE[0]} and {_FEWEST_BY_TEMPLATE[1]} are needed. Name other groups."
        )
    return rest, test


def templates_of(pairs: Sequence[PromptPair]) -> list[frozenset[int]]:
    """Return each prompt's template: the tokens outside the slots of the first prompt with mostly the same ones."""
    frames = [frozenset(pair.ids).difference(pair.words) for pair in pairs]
    firsts: list[frozenset[int]] = []
    template = {}
    for frame in dict.fromkeys(frames):
        alike = (first for first in firsts if len(first & frame) >= _SAME_TEMPLATE * max(len(first), len(frame)))
        template[frame] = next(alike, frame)
        if template[frame] is frame and len(firsts) < _MOST_COMPARED:
            firsts.append(frame)
    return [template[frame] for frame in frames]


def _follows_a_rule(pair: PromptPair, spell: Spell) -> bool:
    """Return whether some operator leads from a word in a slot to an answer, so that no table is needed."""
    raised = {output.strip() for word in spell(pair.words) for rule in _RULES for output in rule(word)}
    return any(answer.strip() in raised for answer in spell(pair.answers))


def _draw_test_words(pairs: Sequence[PromptPair], random: np.random.Generator) -> frozenset[int]:
    counts = Counter(word for pair in pairs for word in set(pair.words))
    rare = sorted(word for word, count in counts.items() if count <= _COMMON * len(pairs))
    return frozenset(random.permutation(rare)[: round(_TEST_SHARE * len(rare))].tolist())


def _by_words(pairs: Sequence[PromptPair], words: frozenset[int]) -> tuple[list[PromptPair], list[PromptPair]]:
    """Return the prompts with none of `words` in a slot, and then those whose deciding words are all in `words`.

    The deciding words are the answers and rivals that stand in the prompt. If none does, they are all its slot words.
    """
    deciding = [set(pair.words) & set(pair.candidates) or set(pair.words) for pair in pairs]
    test = [pair for pair, deciding_words in zip(pairs, deciding, strict=True) if deciding_words <= words]
    tested = set(_texts(test))  # Another pair of the same text may have other slots.
    return [pair for pair in pairs if words.isdisjoint(pair.words) and pair.ids not in tested], test


def _by_template(pairs: Sequence[PromptPair]) -> tuple[list[PromptPair], list[PromptPair]]:
    """Set apart whole templates, as near to the test share as they come. Return the other pairs, and then theirs."""
    of_text = dict(zip((pair.ids for pair in pairs), templates_of(pairs), strict=True))
    templates = [of_text[pair.ids] for pair in pairs]  # Pairs of one text may differ in slots, but not in template.
    counts, taken, size = Counter(templates), set(), 0
    for template, count in counts.items() if len(counts) >= _FEWEST_TEMPLATES else ():
        if abs(size + count - _TEST_SHARE * len(pairs)) < abs(size - _TEST_SHARE * len(pairs)):
            taken.add(template)
            size += count
    test = [pair for pair, template in zip(pairs, templates, strict=True) if template in taken]
    return [pair for pair, template in zip(pairs, templates, strict=True) if template not in taken], test
