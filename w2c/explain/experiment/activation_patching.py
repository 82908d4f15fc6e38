"""Activation patching: drawing groups of heads, and running the model with their outputs from another input."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from torch.nn.utils.rnn import pad_sequence

from w2c.explain.experiment.variations import Variation
from w2c.explain.trials import Recording, Trial
from w2c.models.patching import Activations, overwriting, residual_below
from w2c.models.pretrained.batches import chunks
from w2c.models.pretrained.model import LanguageModel
from w2c.models.pretrained.pairs import Ids
from w2c.models.pretrained.prompts import run_prompts
from w2c.models.sites import Head, Site, parse_head

GROUPS_PER_VARIATION = 3
_MOST_LAYERS = 4
_CHANCE_OF_A_HEAD = 0.7
_TOKENS_IN_MEMORY = 6000  # The most tokens whose unpatched activations are kept at once.


def draw_trials(variations: Sequence[Variation], heads: Sequence[Head], random: np.random.Generator) -> list[Trial]:
    """Draw a few groups for each variation. A group is about 70% of the `heads` in one to four adjacent layers."""
    return with_random_groups([one.trial() for one in variations], heads, random)


def with_random_groups(trials: Sequence[Trial], heads: Sequence[Head], random: np.random.Generator) -> list[Trial]:
    """Return `trials` in order of length, each a few times, with groups drawn as `draw_trials` describes."""
    repeated = [one for one in sorted(trials, key=lambda one: len(one.prompt)) for _ in range(GROUPS_PER_VARIATION)]
    return [one.model_copy(update={"group": _draw_group(sorted(heads), random)}) for one in repeated]


def group_trials(variations: Sequence[Variation], groups: Sequence[Sequence[str]]) -> list[Trial]:
    """Return, for each variation in order of length, one trial for each of `groups`, which patches that group alone."""
    by_length = sorted(variations, key=lambda variation: len(variation.ids))
    return [one.trial().patching(group) for one in by_length for group in groups]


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
    for chunk in chunks(sequences):
        plain |= zip(sequences[chunk], _run_plain(model, sequences[chunk], tokens, watched), strict=True)
    # The layers below a batch's first patch are skipped, so sorting by that layer saves about half of the work.
    firsts = {at: min(map(parse_head, trial.group)).layer for at, trial in enumerate(trials) if trial.group}
    order = sorted(firsts, key=firsts.__getitem__)
    patched: dict[int, _Pass] = {}
    for chunk in chunks([trials[at].prompt for at in order]):
        batch = [trials[at] for at in order[chunk]]
        patched |= zip(order[chunk], _run_patched(model, batch, plain, tokens, watched), strict=True)
    logits, attention = [], []
    for at, trial in enumerate(trials):
        runs = (plain[trial.prompt], plain[trial.variation], patched.get(at, plain[trial.prompt]))
        logits.append(np.array([run.logits for run in runs])[:, np.searchsorted(tokens, trial.candidates)])
        attention.append(np.array([run.attention for run in runs]))
    return Recording(trials, logits, attention)


class _Pass(NamedTuple):
    """One sequence's run: some tokens' logits, the watched heads' attention, and the sites that patched runs need."""

    logits: np.ndarray
    attention: np.ndarray
    activations: Activations


def _run_plain(
    model: LanguageModel, sequences: Sequence[Ids], tokens: list[int], watched: Sequence[Head]
) -> Iterator[_Pass]:
    kept = [*(Site("head", layer) for layer in range(len(model.blocks))), *model.reusable_sites]
    output, recorded = run_prompts(
        model, sequences, record=[*kept, *(head.attention for head in watched)], among=tokens
    )
    logits, attention = output.cpu().numpy(), _blank_attention(sequences, watched)
    _copy_attention(recorded, watched, attention)
    for row, size in enumerate(map(len, sequences)):
        own = {site: recorded[site][row, ..., :size, :] for site in kept}
        yield _Pass(logits[row], attention[row, :, :size, :size], own)


def _run_patched(
    model: LanguageModel, trials: Sequence[Trial], plain: dict[Ids, _Pass], tokens: list[int], watched: Sequence[Head]
) -> Iterator[_Pass]:
    prompts, donated = [trial.prompt for trial in trials], defaultdict(list)
    attention = _blank_attention(prompts, watched)
    for row, trial in enumerate(trials):
        size = len(trial.prompt)
        attention[row, :, :size, :size] = plain[trial.prompt].attention  # This stays for the layers that are skipped.
        first = min(map(parse_head, trial.group)).layer  # Holding a head changes nothing up to this layer.
        donors = {head: trial.prompt for head in map(parse_head, trial.held) if head.layer > first}
        for head, ids in (donors | dict.fromkeys(map(parse_head, trial.group), trial.variation)).items():
            site = head.output.whole
            donated[site].append(((row, head.number, slice(size)), plain[ids].activations[site][head.number]))
    patch, reuse = {site: overwriting(entries) for site, entries in donated.items()}, {}
    if (below := residual_below(patch)) in model.reusable_sites:
        reuse[below] = pad_sequence([plain[ids].activations[below] for ids in prompts], batch_first=True)
    output, recorded = run_prompts(model, prompts, patch, [head.attention for head in watched], reuse, tokens)
    logits = output.cpu().numpy()
    _copy_attention(recorded, watched, attention)
    for row, size in enumerate(map(len, prompts)):
        yield _Pass(logits[row], attention[row, :, :size, :size], {})


def _blank_attention(sequences: Sequence[Ids], watched: Sequence[Head]) -> np.ndarray:
    width = max(map(len, sequences))
    return np.zeros((len(sequences), len(watched), width, width), np.float16)


def _copy_attention(recorded: Activations, watched: Sequence[Head], attention: np.ndarray) -> None:
    for slot, head in enumerate(watched):
        if head.attention in recorded:
            attention[:, slot] = recorded[head.attention].cpu().numpy()
