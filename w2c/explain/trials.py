"""The unit of evidence: a prompt, a variation of it, and a group of heads that is swapped between the two."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from w2c.lm.names import Head, parse_head
from w2c.runs.record import Stored

Spell = Callable[[Sequence[int]], list[str]]  # From token ids to the strings that programs read.

# The three runs of a trial. In the last, the group's heads write on the prompt what they wrote on the variation.
PROMPT, VARIATION, SWAPPED = RUNS = range(3)

# A position's role carries over between templates: the last, the k-th slot, just after that, or any other.
OTHER, LAST = 0, 1
_SLOTS_TOLD_APART = 8
ROLES = 2 + 2 * _SLOTS_TOLD_APART


class Trial(Stored):
    prompt: tuple[int, ...]
    variation: tuple[int, ...]
    slots: tuple[int, ...]
    candidates: tuple[int, ...]
    group: tuple[str, ...]


class RankedHead(Stored):
    """A head's mean attribution, in logit difference: in all, and for each role of position."""

    name: str
    effect: float
    by_role: list[float]

    @property
    def head(self) -> Head:
        return parse_head(self.name)


@dataclass(frozen=True)
class Recording:
    """What the model did. For each trial: logits (runs, candidates), and attention (runs, heads, tokens, tokens)."""

    trials: Sequence[Trial]
    logits: Sequence[np.ndarray]
    attention: Sequence[np.ndarray]


def roles_of(slots: Sequence[int], tokens: int) -> np.ndarray:
    roles = np.full(tokens + 1, OTHER)
    own = 2 + 2 * np.minimum(np.arange(len(slots)), _SLOTS_TOLD_APART - 1)
    roles[np.array(slots) + 1], roles[list(slots)], roles[tokens - 1] = own + 1, own, LAST
    return roles[:tokens]
