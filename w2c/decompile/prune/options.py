"""All that extraction is told: inputs without their labels, and how close a program must be."""

from collections.abc import Sequence
from dataclasses import dataclass

from w2c.tasks.tokens.base import Alphabet, Decision, Example


@dataclass(frozen=True)
class UnlabelledInputs:
    """Numbers are fitted on `fit`, and circuits are chosen on `validation`. No example has a target."""

    alphabet: Alphabet
    rule: Decision
    fit: Sequence[Example]
    validation: Sequence[Example]


@dataclass(frozen=True)
class SearchOptions:
    """The keys of `decompile_model` that steer the search."""

    min_match: float
    finetune_steps: int
    seed: int
