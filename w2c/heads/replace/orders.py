"""Measures the damage of replacing each head alone, and finds the orders in which heads are replaced."""

from collections.abc import Mapping, Sequence
from functools import cached_property, lru_cache, partial

import numpy as np
import torch

from w2c.heads.replace.losses import Example, ReferenceBatch, batches_of
from w2c.heads.replace.ranking import TOKENS_PER_ROUND, WEIGHT_OF_TEXT, GateGradients, ordering_rounds, rank_heads
from w2c.heads.replace.replacement_setup import ReplacementSetup
from w2c.models.pretrained.batches import TOKENS_PER_BATCH, padded
from w2c.models.sites import Head
from w2c.runs.progress import track
from w2c.runs.seeds import stream

_HEADS_PER_STEP = 6  # Damage is saved for resuming after this many heads.
# A small batch is copied once for each head, since larger passes are faster. Each count divides a step.
_COPIES = (1, 2, 3, 6)


def measure_damage(setup: ReplacementSetup, name: str, tokens: int) -> np.ndarray:
    """Return the added loss and KL per token of each head replaced alone (heads, 2), on about `tokens` tokens.

    `name` says what replaces them: "programs", or a baseline.
    """
    examples = _leading(setup.calibration, tokens)
    batches = batches_of(examples)
    with track(f"Replacing each head alone: {name}", len(setup.heads) * len(batches)) as progress:
        sums = np.zeros((len(setup.heads), 2))
        for index, batch in enumerate(batches):
            size = len(batch) * max(len(example.ids) for example in batch)
            copies = max(count for count in _COPIES if count == 1 or count * size <= TOKENS_PER_BATCH)
            prepared = _BatchReplacements(setup, batch, min(copies, len(setup.heads) or 1))
            for start in range(0, len(setup.heads), _HEADS_PER_STEP):
                group, key = setup.heads[start : start + _HEADS_PER_STEP], f"{name}-damage-{index}-{start}"
                sums[start : start + len(group)] += setup.step(key, prepared.each_alone, name, group)
                progress.advance(len(group))
    return np.asarray(sums / _scored(examples))


def _leading(examples: Sequence[Example], tokens: int) -> Sequence[Example]:
    """Return the fewest examples from the start that have this many tokens together."""
    filled = np.cumsum([len(example.ids) for example in examples])
    return examples[: int(np.searchsorted(filled, tokens)) + 1]


def order_heads(setup: ReplacementSetup, by: str, damage: np.ndarray, tokens: int, seed: int) -> list[Head]:
    """Order the heads for the programs, `by` damage, iou or random. `damage` is from `measure_damage` on `tokens`."""
    if not setup.heads:
        return []
    if by == "damage":
        return _by_damage(setup, {"programs": damage}, tokens, WEIGHT_OF_TEXT)["programs"]
    if by == "iou":
        slots = np.argsort(-setup.iou.mean(axis=0), kind="stable").tolist()
    else:
        slots = stream(seed, "order").permutation(len(setup.heads)).tolist()
    return [setup.heads[slot] for slot in slots]


def order_baselines(setup: ReplacementSetup, names: Sequence[str], tokens: int) -> dict[str, list[Head]]:
    """Return each baseline's own order of damage. It goes by KL alone, since the verdict compares that."""
    damage = {name: measure_damage(setup, name, tokens) for name in names}
    return _by_damage(setup, damage, tokens, weight_of_text=0) if names else {}


def _by_damage(
    setup: ReplacementSetup, damage: Mapping[str, np.ndarray], tokens: int, weight_of_text: float
) -> dict[str, list[Head]]:
    """Rank the heads in rounds. Each takes gradients on a new batch, with the better half so far replaced."""
    count, alone_scored = len(setup.heads), _scored(_leading(setup.calibration, tokens))
    batches = batches_of(setup.calibration[::-1], TOKENS_PER_ROUND)[: ordering_rounds(count)]
    found: dict[str, list[GateGradients]] = {name: [] for name in damage}

    def ranked(name: str) -> list[int]:
        return rank_heads(damage[name][:, 1], alone_scored, found[name], weight_of_text)

    with track(f"Ordering the heads: {', '.join(damage)}", len(batches)) as progress:
        for index, batch in enumerate(batches):
            prepared = _BatchReplacements(setup, batch)
            for name, gradients in found.items():
                replaced = np.isin(np.arange(count), ranked(name)[: count // 2])
                measured = setup.step(f"{name}-slopes-{index}", prepared.gradients, name, replaced)
                arrays = {field: np.array(values) for field, values in measured.items()}
                gradients.append(GateGradients(_scored(batch), replaced, **arrays))
            progress.advance()
    return {name: [setup.heads[slot] for slot in ranked(name)] for name in damage}


def _scored(examples: Sequence[Example]) -> int:
    return sum(len(example.positions) for example in examples)


class _BatchReplacements:
    """Measurements on one batch. Nothing runs until one is asked for, since a resumed run may need none."""

    def __init__(self, setup: ReplacementSetup, examples: Sequence[Example], copies: int = 1) -> None:
        self._setup, self._examples, self._copies = setup, [*examples] * copies, copies
        batch = padded([example.ids for example in self._examples], causal=setup.model.causal)
        self._replacements = lru_cache(1)(partial(setup.replacements, batch=batch))

    @cached_property
    def _reference(self) -> ReferenceBatch:
        return ReferenceBatch(self._setup.model, self._examples)

    def each_alone(self, name: str, heads: Sequence[Head]) -> list[np.ndarray]:
        """Return the loss and the KL that replacing each of `heads` adds, summed over the batch."""
        trial, replacements = self._reference, self._replacements(name)
        original, added = trial.measure({}), []
        gates = torch.eye(self._copies, device=self._setup.model.device)  # (heads, copies)
        gates = gates.repeat_interleave(len(self._examples) // self._copies, dim=1)[..., None, None]
        for start in range(0, len(heads), self._copies):
            group = heads[start : start + self._copies]
            found = trial.measure({head: replacements[head] for head in group}, dict(zip(group, gates, strict=False)))
            added += list((found - original)[:2].reshape(2, self._copies, -1).sum(axis=2).T[: len(group)])
        return added

    def gradients(self, name: str, replaced: np.ndarray) -> dict[str, list[float]]:
        """Return the measured fields of `GateGradients`. Each row of a head has a gate, 1 if the head is replaced."""
        trial, replacements = self._reference, self._replacements(name)
        with torch.enable_grad():
            gates = torch.tensor(replaced, dtype=torch.float32, device=self._setup.model.device)
            gates = gates[:, None, None, None].repeat(1, *trial.batch.shape, 1).requires_grad_()
            objectives = trial.token_losses(replacements, dict(zip(self._setup.heads, gates.unbind(), strict=True)))
            loss, kl = (torch.autograd.grad(value.mean(), gates, retain_graph=True)[0] for value in objectives)
        by_row = {"of_kl": kl, "of_text": loss - kl, "variance": (loss - kl).square()}
        return {field: rows.flatten(1).sum(dim=1).tolist() for field, rows in by_row.items()}
