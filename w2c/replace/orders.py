"""The damage that each program does alone, and the orders in which heads are replaced."""

import itertools
import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch

from w2c.lm.batches import TOKENS_PER_BATCH
from w2c.lm.names import Head
from w2c.replace.losses import Example, Trial, batches_of
from w2c.replace.stand_ins import StandIns, program_stand_ins
from w2c.replace.swap_setup import SwapSetup
from w2c.runs.progress import track
from w2c.runs.seeds import stream

_HEADS_PER_STEP = 6
_COPIES = (1, 2, 3, 6)  # Of a small batch, one for each head, since larger passes are faster. They divide a step.
_ROUNDS = 12
_ROUNDS_COVER = 0.75  # Of the heads. The rest do so much damage alone that corrections would not reorder them.
_PRIOR_ROUNDS = 2


def measure_damage(setup: SwapSetup, tokens: int) -> np.ndarray:
    """For each head replaced alone, the added loss and the KL per token (heads, 2), on about `tokens` tokens."""
    filled = np.cumsum([len(example.ids) for example in setup.calibration])
    examples = setup.calibration[: int(np.searchsorted(filled, tokens)) + 1]
    batches = batches_of(examples)
    with track("Replacing each head alone", len(setup.heads) * len(batches)) as progress:
        sums = np.zeros((len(setup.heads), 2))
        for index, batch in enumerate(batches):
            size = len(batch) * max(len(example.ids) for example in batch)
            copies = max(count for count in _COPIES if count == 1 or count * size <= TOKENS_PER_BATCH)
            swaps = _BatchSwaps(setup, batch, min(copies, len(setup.heads) or 1))
            for start in range(0, len(setup.heads), _HEADS_PER_STEP):
                group = setup.heads[start : start + _HEADS_PER_STEP]
                sums[start : start + len(group)] += setup.step(f"damage-{index}-{start}", swaps.each_alone, group)
                progress.advance(len(group))
    return np.asarray(sums / sum(len(example.positions) for example in examples))


def order_heads(setup: SwapSetup, by: str, damage: np.ndarray, seed: int) -> list[Head]:
    """The heads in the order of replacement, `by` damage, iou or random. `damage` is from `measure_damage`."""
    if not setup.heads:
        return []
    if by == "damage":
        slots = _by_damage(setup, damage[:, 1])
    elif by == "iou":
        slots = np.argsort(-setup.iou.mean(axis=0), kind="stable").tolist()
    else:
        slots = stream(seed, "order").permutation(len(setup.heads)).tolist()
    return [setup.heads[slot] for slot in slots]


def _by_damage(setup: SwapSetup, alone: np.ndarray) -> list[int]:
    """Greedily, a few heads a round, by the mean of the loss and the KL that each would add to those already replaced.

    To second order, either is the head's KL when replaced alone, plus a slope as it starts to be replaced, and one
    backward pass gives every head's slope. The loss's slope is the KL's, which changes from round to round, plus a
    noisy part that comes from the text and does not, so that part is averaged over the rounds. Loss alone would
    favour programs that happen to suit the text, however far they take the model from the original.
    """
    per_round = math.ceil(_ROUNDS_COVER * len(alone) / _ROUNDS)
    rounds = min(_ROUNDS, (len(alone) - 1) // per_round)
    order: list[int] = []
    cost, from_text = alone, np.zeros(len(alone))
    with track("Ordering the heads", rounds) as progress:
        for index, batch in zip(range(rounds), itertools.cycle(batches_of(setup.calibration)[::-1])):
            loss_slope, kl_slope = np.array(setup.step(f"round-{index}", _BatchSwaps(setup, batch).slopes, set(order)))
            from_text += loss_slope - kl_slope
            cost = alone + kl_slope + from_text / (index + 1 + _PRIOR_ROUNDS) / 2
            order += _cheapest(cost, order)[:per_round]
            progress.advance()
    return order + _cheapest(cost, order)


def _cheapest(cost: np.ndarray, taken: list[int]) -> list[int]:
    return [slot for slot in np.argsort(cost, kind="stable").tolist() if slot not in taken]


class _BatchSwaps:
    """Measurements on one batch. Nothing runs until one is asked for, since a resumed run may need none."""

    def __init__(self, setup: SwapSetup, examples: Sequence[Example], copies: int = 1) -> None:
        self._setup, self._examples, self._copies = setup, [*examples] * copies, copies

    @cached_property
    def _prepared(self) -> tuple[Trial, StandIns]:
        trial = Trial(self._setup.model, self._examples)
        return trial, program_stand_ins(self._setup.model, self._setup.programs, trial.batch, self._setup.heads)

    def each_alone(self, heads: Sequence[Head]) -> list[np.ndarray]:
        """For each of `heads`, the loss and the KL that its program adds, summed over the batch."""
        trial, stand_ins = self._prepared
        original, added = trial.measure({}), []
        gates = torch.eye(self._copies, device=self._setup.model.device)  # (heads, copies)
        gates = gates.repeat_interleave(len(self._examples) // self._copies, dim=1)[..., None, None]
        for start in range(0, len(heads), self._copies):
            group = heads[start : start + self._copies]
            found = trial.measure({head: stand_ins[head] for head in group}, dict(zip(group, gates, strict=False)))
            added += list((found - original)[:2].reshape(2, self._copies, -1).sum(axis=2).T[: len(group)])
        return added

    def slopes(self, replaced: set[int]) -> list[list[float]]:
        """Of the loss and of the KL, as each other head moves from its own attention towards its program's."""
        trial, stand_ins = self._prepared
        with torch.enable_grad():
            gates = torch.zeros(len(stand_ins), device=self._setup.model.device, requires_grad=True)
            open_gates = {head: gates[slot] for slot, head in enumerate(self._setup.heads) if slot not in replaced}
            objectives = trial.token_losses(stand_ins, open_gates)
            return [torch.autograd.grad(value.mean(), gates, retain_graph=True)[0].tolist() for value in objectives]
