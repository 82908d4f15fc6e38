"""Trials, the activation patching experiments of `explain`, and what is recorded about them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from pydantic import Field

from w2c.models.sites import Head, parse_head
from w2c.runs.record import Stored

Spell = Callable[[Sequence[int]], list[str]]  # Turns token ids into the strings that programs read.

# The three runs of a trial. In the last, the group's heads write on the prompt what they wrote on the variation.
PROMPT, VARIATION, PATCHED = RUNS = range(3)

# Roles make positions comparable across templates. A position is the last, the k-th slot, just after that, or other.
OTHER, LAST = 0, 1
_SLOTS_TOLD_APART = 8  # Any further slots share the role of the last of these.
ROLES = 2 + 2 * _SLOTS_TOLD_APART


class Trial(Stored):
    """One experiment: the heads in `group` are patched from a run on `variation` into a run on `prompt`.

    Both texts and the `candidates`, whose logits are compared, are token ids. `slots` are the positions of the words
    that variations change. The journal hashes this class's `repr`, so its name and fields must stay.

    For path patching, the heads in `held` keep their outputs from the unpatched run. With no `group`, nothing is
    patched.
    """

    prompt: tuple[int, ...]
    variation: tuple[int, ...]
    slots: tuple[int, ...]
    candidates: tuple[int, ...]
    group: tuple[str, ...]
    held: tuple[str, ...] = Field(default=(), repr=False)

    def patching(self, group: Sequence[str], held: Sequence[str] = ()) -> "Trial":
        """Return the trial on the same texts that patches and holds these heads."""
        return self.model_copy(update={"group": tuple(sorted(group)), "held": tuple(sorted(held))})


class RankedHead(Stored):
    """A head's mean attribution to the logit difference, in total and for each role of a position."""

    name: str
    effect: float
    by_role: list[float]
    steers: float = 0.0  # For an upstream head, its share in changing the attention of the other ranked heads.

    @property
    def head(self) -> Head:
        return parse_head(self.name)


@dataclass(frozen=True)
class Recording:
    """The model's results for each trial: logits (runs, candidates) and attention (runs, heads, tokens, tokens)."""

    trials: Sequence[Trial]
    logits: Sequence[np.ndarray]
    attention: Sequence[np.ndarray]


def roles_of(slots: Sequence[int], tokens: int) -> np.ndarray:
    """Return the role of each position of a prompt that has this many `tokens`, as a number below ROLES."""
    roles = np.full(tokens + 1, OTHER)
    own = 2 + 2 * np.minimum(np.arange(len(slots)), _SLOTS_TOLD_APART - 1)
    roles[np.array(slots) + 1], roles[list(slots)], roles[tokens - 1] = own + 1, own, LAST
    return roles[:tokens]
