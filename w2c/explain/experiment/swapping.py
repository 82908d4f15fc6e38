"""Drawing groups of heads, and running the model with them swapped."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from w2c.explain.experiment.variations import Variation
from w2c.explain.trials import Recording, Trial
from w2c.lm.batches import chunks
from w2c.lm.model import LanguageModel
from w2c.lm.names import Head, parse_head
from w2c.lm.pairs import Ids
from w2c.lm.prompts import final_logits

GROUPS_PER_VARIATION = 3
_MOST_LAYERS = 4
_CHANCE_OF_A_HEAD = 0.7
_TOKENS_IN_MEMORY = 6000  # Of the trials whose plain runs are kept at once.


def draw_trials(variations: Sequence[Variation], heads: Sequence[Head], random: np.random.Generator) -> list[Trial]:
    """For each variation, some groups: 70% of those of `heads` that lie in one to four adjacent layers."""
    by_length = sorted(variations, key=lambda variation: len(variation.ids))
    return [one.trial(_draw_group(sorted(heads), random)) for one in by_length for _ in range(GROUPS_PER_VARIATION)]


def _draw_group(heads: Sequence[Head], random: np.random.Generator) -> tuple[str, ...]:
    while True:
        first, layers = random.integers(heads[0].layer, heads[-1].layer + 1), random.integers(1, _MOST_LAYERS + 1)
        inside = [head for head in heads if first <= head.layer < first + layers]
        if group := tuple(str(head) for head in inside if random.random() < _CHANCE_OF_A_HEAD):
            return group


def portions(trials: Sequence[Trial]) -> Iterator[Sequence[Trial]]:
    """Consecutive trials, few enough to record at once."""
    size = max(_TOKENS_IN_MEMORY // max(len(trial.prompt) for trial in trials), 1)
    return (trials[start : start + size] for start in range(0, len(trials), size))


def record(model: LanguageModel, trials: Sequence[Trial], watched: Sequence[Head] = ()) -> Recording:
    """Run each trial, and keep the candidates' logits and the attention of the `watched` heads."""
    tokens = sorted({token for trial in trials for token in trial.candidates})
    sequences = list(dict.fromkeys(ids for trial in trials for ids in (trial.prompt, trial.variation)))
    plain: dict[Ids, _Pass] = {}
    for chunk in chunks(sequences):
        plain |= zip(sequences[chunk], _run(model, sequences[chunk], tokens, watched), strict=True)
    # A swap changes nothing below its first layer, so those layers are skipped: about half of the work.
    order = sorted(range(len(trials)), key=lambda at: _first_layer(trials[at]))
    swapped: dict[int, tuple[np.ndarray, np.ndarray]] = {}
    for chunk in chunks([trials[at].prompt for at in order]):
        batch = [trials[at] for at in order[chunk]]
        swapped |= zip(order[chunk], _run_swapped(model, batch, plain, tokens, watched), strict=True)
    logits, attention = [], []
    for at, trial in enumerate(trials):
        own, other = plain[trial.prompt], plain[trial.variation]
        logits.append(
            np.array([own.logits, other.logits, swapped[at][0]])[:, np.searchsorted(tokens, trial.candidates)]
        )
        attention.append(np.array([own.attention, other.attention, swapped[at][1]]))
    return Recording(trials, logits, attention)


@dataclass(frozen=True)
class _Pass:
    """A plain run of one sequence. By layer: what its heads fetched (heads, n, size), and its output (n, width)."""

    logits: np.ndarray
    attention: np.ndarray
    fetched: list[torch.Tensor]
    states: list[torch.Tensor]
    as_tuple: bool  # Whether this family's blocks return a tuple.


class _Watcher:
    """Copies the attention of some heads, as a forward pass goes by."""

    def __init__(self, heads: Sequence[Head], sequences: Sequence[Ids]) -> None:
        self._heads, width = heads, max(map(len, sequences))
        self.attention = np.zeros((len(sequences), len(heads), width, width), np.float16)

    def __call__(self, layer: int, weights: torch.Tensor) -> torch.Tensor:
        slots = [slot for slot, head in enumerate(self._heads) if head.layer == layer]
        self.attention[:, slots] = weights[:, [self._heads[slot].number for slot in slots]].float().cpu().numpy()
        return weights


def _run(model: LanguageModel, sequences: Sequence[Ids], tokens: list[int], watched: Sequence[Head]) -> list[_Pass]:
    watcher, fetched, returned = _Watcher(watched, sequences), [], []

    def keep(_: int, outputs: torch.Tensor) -> torch.Tensor:
        fetched.append(outputs)
        return outputs

    hooks = [block.register_forward_hook(lambda _, __, output: returned.append(output)) for block in model.blocks]
    try:
        logits = final_logits(model, sequences, watcher, keep)[:, tokens].cpu().numpy()
    finally:
        for hook in hooks:
            hook.remove()
    as_tuple = isinstance(returned[0], tuple)
    states = [output[0] if as_tuple else output for output in returned]
    return [
        _Pass(
            logits[row],
            watcher.attention[row, :, : len(ids), : len(ids)],
            [layer[row, :, : len(ids)] for layer in fetched],
            [layer[row, : len(ids)] for layer in states],
            as_tuple,
        )
        for row, ids in enumerate(sequences)
    ]


def _run_swapped(
    model: LanguageModel, trials: Sequence[Trial], plain: dict[Ids, _Pass], tokens: list[int], watched: Sequence[Head]
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    prompts, first = [trial.prompt for trial in trials], _first_layer(trials[0])
    groups = [list(map(parse_head, trial.group)) for trial in trials]
    watcher = _Watcher(watched, prompts)
    for row, ids in enumerate(prompts):
        watcher.attention[row, :, : len(ids), : len(ids)] = plain[ids].attention

    def swap(layer: int, outputs: torch.Tensor) -> torch.Tensor:
        for row, (trial, group) in enumerate(zip(trials, groups, strict=True)):
            if numbers := [head.number for head in group if head.layer == layer]:
                outputs[row, numbers, : len(trial.prompt)] = plain[trial.variation].fetched[layer][numbers]
        return outputs

    state = torch.nn.utils.rnn.pad_sequence([plain[ids].states[first - 1] for ids in prompts], batch_first=True)
    with _returning(model.blocks[:first], (state, None) if plain[prompts[0]].as_tuple else state):
        logits = final_logits(model, prompts, watcher, swap)[:, tokens].cpu().numpy()
    for row, ids in enumerate(prompts):
        yield logits[row], watcher.attention[row, :, : len(ids), : len(ids)]


def _first_layer(trial: Trial) -> int:
    return min(parse_head(name).layer for name in trial.group)


@contextmanager
def _returning(blocks: Sequence[Any], output: object) -> Iterator[None]:
    """Make these blocks return `output` and compute nothing."""
    for block in blocks:
        block.forward = lambda *_, **__: output
    try:
        yield
    finally:
        for block in blocks:
            del block.forward
