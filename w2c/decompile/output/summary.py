"""From what model and program predicted on each sequence to the figures of a run."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from w2c.decompile.figures import Agreement, ConstantBaseline, Difference
from w2c.decompile.output.measurement import Outcome, is_allowed
from w2c.tasks.tokens.base import Alphabet, Decision, length_bands

SHOWN_DIFFERENCES = 5
CHANCE_MARGIN = 0.1  # A model that leads the commonest target by less, and could lead by twice that, is at chance.


def judgements(outcomes: Sequence[Outcome], rule: Decision) -> dict[str, list[bool]]:
    """For match and both accuracies, whether each sequence counts. It is left out where that is undefined."""
    flags: dict[str, list[bool | None]] = {
        "match": [None if outcome.program is None else outcome.matches for outcome in outcomes],
        "program_accuracy": [outcome.is_right(outcome.program, rule) for outcome in outcomes],
        "model_accuracy": [outcome.is_right(outcome.model, rule) for outcome in outcomes],
    }
    return {name: [flag for flag in given if flag is not None] for name, given in flags.items()}


def shares(outcomes: Sequence[Outcome], rule: Decision) -> Agreement:
    """Match and both accuracies, each as a share of whole sequences."""
    found = {name: sum(flags) / len(flags) if flags else None for name, flags in judgements(outcomes, rule).items()}
    return Agreement(sequences=len(outcomes), **found)


def first_difference(outcome: Outcome, alphabet: Alphabet) -> Difference:
    """The input up to the first position at which the two differ, and what each predicts there."""
    example, predicted = outcome.example, outcome.program or []
    index = next(index for index, (ours, its) in enumerate(zip(predicted, outcome.model, strict=True)) if ours != its)
    position = int(np.flatnonzero(example.supervised)[index])
    target = None if example.target is None else example.target[position]
    return Difference(
        input=_text(example.input_ids[: position + 1], alphabet.tokens),
        input_ids=list(example.input_ids[: position + 1]),
        position_offset=example.position_offset,
        model=_text(outcome.model[index], alphabet.output_names),
        program=_text(predicted[index], alphabet.output_names),
        task=None if target is None else _text(target, alphabet.output_names),
    )


def by_length(outcomes: Sequence[Outcome], rule: Decision, longest: int | None) -> dict[str, Agreement]:
    """The shares in each of three bands of length, up to `longest` or else to the longest example."""
    return {
        f"{low}-{high}": shares(band, rule)
        for low, high in length_bands(longest or max(outcome.example.length for outcome in outcomes))
        if (band := [outcome for outcome in outcomes if low <= outcome.example.length <= high])
    }


def first_differences(outcomes: Sequence[Outcome], alphabet: Alphabet) -> list[Difference]:
    """Where program and model part, on the first few sequences on which they do."""
    differing = [outcome for outcome in outcomes if outcome.program is not None and not outcome.matches]
    return [first_difference(outcome, alphabet) for outcome in differing[:SHOWN_DIFFERENCES]]


def constant_baseline(outcomes: Sequence[Outcome], alphabet: Alphabet) -> ConstantBaseline:
    """Of all programs that always predict the same, the one that matches the model on the most sequences."""
    anywhere = Counter(prediction for outcome in outcomes for prediction in outcome.model)
    throughout = Counter(outcome.model[0] for outcome in outcomes if len(set(outcome.model)) == 1)
    ((best, _),) = (throughout or anywhere).most_common(1)
    results = Counter((outcome.matches, set(outcome.model) == {best}) for outcome in outcomes)
    return ConstantBaseline(
        prediction=_text(best, alphabet.output_names),
        match=throughout[best] / len(outcomes),
        wins=results[True, False],
        losses=results[False, True],
        model_varies=len(anywhere) > 1,
        program_varies=len({prediction for outcome in outcomes for prediction in outcome.program or ()}) > 1,
    )


def is_at_chance(outcomes: Sequence[Outcome], rule: Decision) -> bool:
    """Whether, position by position, the model is right about as often as always giving the commonest target is."""
    pairs = [pair for outcome in outcomes for pair in zip(outcome.model, outcome.targets, strict=False)]
    if not pairs:
        return False
    chance = max(Counter(target for _, target in pairs).values()) / len(pairs)
    right = sum(is_allowed(*pair, rule) for pair in pairs) / len(pairs)
    return right < chance + CHANCE_MARGIN < 1 - CHANCE_MARGIN


def _text(ids: Sequence[int] | int, tokens: Sequence[str]) -> str:
    return " ".join(tokens[one] for one in ([ids] if isinstance(ids, int) else ids)) or "nothing"
