"""Measures the damage that each program does alone, and finds the order in which heads are replaced."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch

from w2c.heads.replace.losses import Example, ReferenceBatch, batches_of
from w2c.heads.replace.ranking import TOKENS_PER_ROUND, GateGradients, ordering_rounds, rank_heads
from w2c.heads.replace.replacement_setup import ReplacementSetup
from w2c.heads.replace.replacements import Replacements, program_replacements
from w2c.models.pretrained.batches import TOKENS_PER_BATCH
from w2c.models.sites import Head
from w2c.runs.progress import track
from w2c.runs.seeds import stream

_HEADS_PER_STEP = 6
# A small batch is copied once for each head, since larger passes are faster. Each count divides a step.
_COPIES = (1, 2, 3, 6)


def measure_damage(setup: ReplacementSetup, tokens: int) -> np.ndarray:
    """Return the added loss and KL per token of each head replaced alone (heads, 2), on about `tokens` tokens."""
    examples = _leading(setup.calibration, tokens)
    batches = batches_of(examples)
    with track("Replacing each head alone", len(setup.heads) * len(batches)) as progress:
        sums = np.zeros((len(setup.heads), 2))
        for index, batch in enumerate(batches):
            size = len(batch) * max(len(example.ids) for example in batch)
            copies = max(count for count in _COPIES if count == 1 or count * size <= TOKENS_PER_BATCH)
            prepared = _BatchReplacements(setup, batch, min(copies, len(setup.heads) or 1))
            for start in range(0, len(setup.heads), _HEADS_PER_STEP):
                group = setup.heads[start : start + _HEADS_PER_STEP]
                sums[start : start + len(group)] += setup.step(f"damage-{index}-{start}", prepared.each_alone, group)
                progress.advance(len(group))
    return np.asarray(sums / _scored(examples))


def _leading(examples: Sequence[Example], tokens: int) -> Sequence[Example]:
    """Return the fewest examples from the start that have this many tokens together."""
    filled = np.cumsum([len(example.ids) for example in examples])
    return examples[: int(np.searchsorted(filled, tokens)) + 1]


def order_heads(setup: ReplacementSetup, by: str, damage: np.ndarray, tokens: int, seed: int) -> list[Head]:
    """Order the heads `by` damage, iou or random. `damage` is what `measure_damage` gave on `tokens` tokens."""
    if not setup.heads:
        return []
    if by == "damage":
        slots = _by_damage(setup, damage[:, 1], _scored(_leading(setup.calibration, tokens)))
    elif by == "iou":
        slots = np.argsort(-setup.iou.mean(axis=0), kind="stable").tolist()
    else:
        slots = stream(seed, "order").permutation(len(setup.heads)).tolist()
    return [setup.heads[slot] for slot in slots]


def _by_damage(setup: ReplacementSetup, alone: np.ndarray, alone_scored: int) -> list[int]:
    """Rank the heads in rounds. Each takes gradients on a new batch, with the better half so far replaced."""
    batches = batches_of(setup.calibration[::-1], TOKENS_PER_ROUND)[: ordering_rounds(len(alone))]
    found: list[GateGradients] = []
    with track("Ordering the heads", len(batches)) as progress:
        for index, batch in enumerate(batches):
            replaced = np.zeros(len(alone), bool)
            replaced[rank_heads(alone, alone_scored, found)[: len(alone) // 2]] = True
            slopes = setup.step(f"slopes-{index}", _BatchReplacements(setup, batch).slopes, replaced)
            found.append(
                GateGradients(_scored(batch), replaced, **{name: np.array(one) for name, one in slopes.items()})
            )
            progress.advance()
    return rank_heads(alone, alone_scored, found)


def _scored(examples: Sequence[Example]) -> int:
    return sum(len(example.positions) for example in examples)


class _BatchReplacements:
    """Measurements on one batch. Nothing runs until one is asked for, since a resumed run may need none."""

    def __init__(self, setup: ReplacementSetup, examples: Sequence[Example], copies: int = 1) -> None:
        self._setup, self._examples, self._copies = setup, [*examples] * copies, copies

    @cached_property
    def _prepared(self) -> tuple[ReferenceBatch, Replacements]:
        trial = ReferenceBatch(self._setup.model, self._examples)
        return trial, program_replacements(self._setup.model, self._setup.programs, trial.batch, self._setup.heads)

    def each_alone(self, heads: Sequence[Head]) -> list[np.ndarray]:
        """Return the loss and the KL that the program of each of `heads` adds, summed over the batch."""
        trial, replacements = self._prepared
        original, added = trial.measure({}), []
        gates = torch.eye(self._copies, device=self._setup.model.device)  # (heads, copies)
        gates = gates.repeat_interleave(len(self._examples) // self._copies, dim=1)[..., None, None]
        for start in range(0, len(heads), self._copies):
            group = heads[start : start + self._copies]
            found = trial.measure({head: replacements[head] for head in group}, dict(zip(group, gates, strict=False)))
            added += list((found - original)[:2].reshape(2, self._copies, -1).sum(axis=2).T[: len(group)])
        return added

    def slopes(self, replaced: np.ndarray) -> dict[str, list[float]]:
        """Return the measured fields of `GateGradients`. Each row of a head has a gate, 1 if the head is replaced."""
        trial, replacements = self._prepared
        with torch.enable_grad():
            gates = torch.tensor(replaced, dtype=torch.float32, device=self._setup.model.device)
            gates = gates[:, None, None, None].repeat(1, *trial.batch.shape, 1).requires_grad_()
            objectives = trial.token_losses(replacements, dict(zip(self._setup.heads, gates.unbind(), strict=True)))
            loss, kl = (torch.autograd.grad(value.mean(), gates, retain_graph=True)[0] for value in objectives)
        by_row = {"of_kl": kl, "of_text": loss - kl, "variance": (loss - kl).square()}
        return {name: rows.flatten(1).sum(dim=1).tolist() for name, rows in by_row.items()}
