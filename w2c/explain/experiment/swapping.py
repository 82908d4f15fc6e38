"""Activation patching: drawing groups of heads, and running the model with their outputs from another input."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import numpy as np
import torch

from w2c.explain.experiment.variations import Variation
from w2c.explain.trials import Recording, Trial
from w2c.models.pretrained.batches import chunks
from w2c.models.pretrained.model import LanguageModel, returning
from w2c.models.pretrained.pairs import Ids
from w2c.models.pretrained.prompts import final_logits
from w2c.models.sites import Head, parse_head

GROUPS_PER_VARIATION = 3
_MOST_LAYERS = 4
_CHANCE_OF_A_HEAD = 0.7
_TOKENS_IN_MEMORY = 6000  # The most tokens whose unpatched activations are kept at once.


def draw_trials(variations: Sequence[Variation], heads: Sequence[Head], random: np.random.Generator) -> list[Trial]:
    """Draw a few groups for each variation. A group is about 70% of the `heads` in one to four adjacent layers."""
    by_length = sorted(variations, key=lambda variation: len(variation.ids))
    return [one.trial(_draw_group(sorted(heads), random)) for one in by_length for _ in range(GROUPS_PER_VARIATION)]


def _draw_group(heads: Sequence[Head], random: np.random.Generator) -> tuple[str, ...]:
    while True:
        first, layers = random.integers(heads[0].layer, heads[-1].layer + 1), random.integers(1, _MOST_LAYERS + 1)
        inside = [head for head in heads if first <= head.layer < first + layers]
        if group := tuple(str(head) for head in inside if random.random() < _CHANCE_OF_A_HEAD):
            return group


def portions(trials: Sequence[Trial]) -> Iterator[Sequence[Trial]]:
    """Divide the trials, in order, into portions that are small enough to record at once."""
    size = max(_TOKENS_IN_MEMORY // max(len(trial.prompt) for trial in trials), 1)
    return (trials[start : start + size] for start in range(0, len(trials), size))


def record(model: LanguageModel, trials: Sequence[Trial], watched: Sequence[Head] = ()) -> Recording:
    """Run each trial, and keep the candidates' logits and the attention of the `watched` heads."""
    tokens = sorted({token for trial in trials for token in trial.candidates})
    sequences = list(dict.fromkeys(ids for trial in trials for ids in (trial.prompt, trial.variation)))
    plain: dict[Ids, _Pass] = {}
    can_skip = _can_skip_layers(model, sequences[0])
    for chunk in chunks(sequences):
        plain |= zip(sequences[chunk], _run(model, sequences[chunk], tokens, watched, can_skip), strict=True)
    # A patch changes nothing below its first layer, so those layers are skipped, which saves about half of the work.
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
    """An unpatched run of one sequence, with each layer's head outputs (heads, n, size) and its output (n, width).

    `states` is empty if the model's layers cannot be skipped.
    """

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


def _can_skip_layers(model: LanguageModel, ids: Ids) -> bool:
    """Whether the first layers can be replaced by their recorded output, (tokens, width) for each sequence.

    They cannot if a later layer reads keys and values that an earlier one left, as in Gemma 4, or if the residual
    stream has more axes, as in Gemma 3n. Trying it on one sequence tells.
    """
    try:
        (plain,) = _run(model, [ids], [], (), keep_states=True)
        expected = final_logits(model, [ids])
        for count in {1, len(model.blocks) - 1}:
            with _skipping(model, count, [plain]):
                if plain.states[0].ndim != 2 or not torch.allclose(final_logits(model, [ids]), expected):
                    return False
    except (KeyError, IndexError, AttributeError, TypeError, ValueError, RuntimeError):  # From the model's own code.
        return False
    return True


def _run(
    model: LanguageModel, sequences: Sequence[Ids], tokens: list[int], watched: Sequence[Head], keep_states: bool
) -> list[_Pass]:
    watcher, fetched, returned = _Watcher(watched, sequences), [], []

    def keep(_: int, outputs: torch.Tensor) -> torch.Tensor:
        fetched.append(outputs)
        return outputs

    with ExitStack() as hooks:
        for block in model.blocks:
            hooks.enter_context(block.register_forward_hook(lambda _, __, output: returned.append(output)))
        logits = final_logits(model, sequences, watcher, keep)[:, tokens].cpu().numpy()
    as_tuple = isinstance(returned[0], tuple)
    states = [output[0] if as_tuple else output for output in returned if keep_states]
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

    with _skipping(model, first, [plain[ids] for ids in prompts]):
        logits = final_logits(model, prompts, watcher, swap)[:, tokens].cpu().numpy()
    for row, ids in enumerate(prompts):
        yield logits[row], watcher.attention[row, :, : len(ids), : len(ids)]


def _first_layer(trial: Trial) -> int:
    return min(parse_head(name).layer for name in trial.group)


@contextmanager
def _skipping(model: LanguageModel, count: int, passes: Sequence[_Pass]) -> Iterator[None]:
    """A block in which the first `count` layers compute nothing, and return what the last of them gave in `passes`."""
    with ExitStack() as skipped:
        if count and passes[0].states:
            state = torch.nn.utils.rnn.pad_sequence([one.states[count - 1] for one in passes], batch_first=True)
            for block in model.blocks[:count]:
                skipped.enter_context(returning(block, (state, None) if passes[0].as_tuple else state))
        yield
