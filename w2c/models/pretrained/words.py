"""Handles answers and slot words of several tokens: where to score them, and how to keep a pair's texts aligned."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from difflib import SequenceMatcher

import numpy as np

from w2c.models.pretrained.pairs import Ids, PromptPair

Spell = Callable[[Sequence[int]], list[str]]


def at_first_difference(answers: Sequence[Ids], rivals: Sequence[Ids]) -> tuple[Ids, Ids, Ids] | None:
    """Return the tokens with which all answers and rivals begin, then the answers' next tokens, then the rivals'.

    A rival that goes on as an answer does is dropped. The result is None if that leaves nothing to tell them apart.
    """
    columns = zip(*answers, *rivals, strict=False) if rivals else ()
    shared = tuple(column[0] for column in itertools.takewhile(lambda column: len(set(column)) == 1, columns))
    right, wrong = (
        tuple(dict.fromkeys(tokens[len(shared)] for tokens in side if len(tokens) > len(shared)))
        for side in (answers, rivals)
    )
    wrong = tuple(token for token in wrong if token not in right)
    return (shared, right, wrong) if right and (wrong or not rivals) else None


def continuations(ids: Ids, spell: Spell) -> set[int]:
    """Return the positions whose token goes on with the word before it, as "aters" does in " sk" "aters"."""
    pieces = spell(ids)
    return {at for at in range(1, len(ids)) if pieces[at - 1][-1:].isalpha() and pieces[at][:1].islower()}


def in_step(pairs: Sequence[PromptPair], spell: Spell, random: np.random.Generator) -> list[PromptPair]:
    """Return `pairs`, with another phrase in each counterfactual that has more or fewer tokens than its prompt.

    The phrase has as many tokens as the prompt's. It comes from a counterfactual for the same answer, or else from a
    prompt whose answer is a rival, or else from one with any other answer. A pair for which none fits stays as it is.
    """
    if all(len(pair.counterfactual) in (0, len(pair.ids)) for pair in pairs):
        return list(pairs)
    parts = [list(_parts(pair, spell)) if pair.counterfactual else [] for pair in pairs]
    # The phrases of prompts and of counterfactuals, by the number of the change and their length, then by the answers.
    known: dict[tuple[int, int], dict[Ids, tuple[list[Ids], list[Ids]]]] = defaultdict(dict)
    for pair, own in zip(pairs, parts, strict=True):
        for number, change in enumerate(part for part in own if part[0] != part[1]):
            for side, phrase in enumerate(change):
                known[number, len(phrase)].setdefault(pair.answers, ([], []))[side].append(phrase)

    def substitute(pair: PromptPair, number: int, size: int, taken: set[Ids]) -> Ids | None:
        found = known[number, size]
        options = (
            found.get(pair.answers, ((), ()))[1],
            (one for answers in found if set(answers) <= set(pair.rivals) for one in found[answers][0]),
            (one for answers in found if set(answers).isdisjoint(pair.answers) for one in found[answers][0]),
        )
        free = next(filter(None, (sorted(set(option) - taken) for option in options)), None)
        return free[random.integers(len(free))] if free else None

    def mended(pair: PromptPair, own: Sequence[tuple[Ids, Ids]]) -> PromptPair:
        taken, chosen = {phrase for part in own for phrase in part}, {}
        for number, (old, new) in enumerate(part for part in own if part[0] != part[1]):
            if len(old) != len(new) and (old, new) not in chosen:
                if not (phrase := old and new and substitute(pair, number, len(old), taken)):
                    return pair
                chosen[old, new] = phrase
                taken.add(phrase)
        return replace(pair, counterfactual=tuple(token for part in own for token in chosen.get(part, part[1])))

    return [
        pair if len(pair.counterfactual) in (0, len(pair.ids)) else mended(pair, part)
        for pair, part in zip(pairs, parts, strict=True)
    ]


def with_whole_words(pairs: Sequence[PromptPair], spell: Spell) -> list[PromptPair]:
    """Return `pairs` with `joined` set, so that variations move words and names whole.

    Two neighbouring slots are one name, such as "New Zealand", if the second follows the first wherever it is in a
    slot, and does so in several prompts.
    """
    before: dict[int, list[int | None]] = defaultdict(list)
    for pair in {pair.ids: pair for pair in pairs}.values():
        for token, earlier in {(pair.ids[at], pair.ids[at - 1] if at - 1 in pair.slots else None) for at in pair.slots}:
            before[token].append(earlier)
    bound = {token for token, seen in before.items() if len(seen) > 1 and len(set(seen)) == 1 and None not in seen}

    def joined(pair: PromptPair) -> tuple[int, ...]:
        names = {at for at in pair.slots if pair.ids[at] in bound and at - 1 in pair.slots}
        return tuple(sorted(names | continuations(pair.ids, spell) | continuations(pair.counterfactual, spell)))

    return [replace(pair, joined=joined(pair)) for pair in pairs]


def _parts(pair: PromptPair, spell: Spell) -> Iterator[tuple[Ids, Ids]]:
    """Cut both texts into the phrases that they share and those in which they differ, and yield these side by side."""
    own, other = (_words(ids, spell) for ids in (pair.ids, pair.counterfactual))
    if len(own) == len(other):
        yield from zip(own, other, strict=True)
        return
    for _, start, end, other_start, other_end in SequenceMatcher(None, own, other, autojunk=False).get_opcodes():
        yield sum(own[start:end], ()), sum(other[other_start:other_end], ())


def _words(ids: Ids, spell: Spell) -> list[Ids]:
    starts = sorted(set(range(len(ids) + 1)) - continuations(ids, spell))
    return [ids[start:end] for start, end in itertools.pairwise(starts)]
