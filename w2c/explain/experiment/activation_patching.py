"""Activation patching: drawing groups of heads, and running the model with their outputs from another input."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch

from w2c.explain.experiment.variations import Variation
from w2c.explain.trials import RankedHead, Recording, Trial
from w2c.models.patching import Activations, overwriting, residual_below
from w2c.models.pretrained.batches import Batch, Span, packed_rows
from w2c.models.pretrained.model import LanguageModel
from w2c.models.pretrained.pairs import Ids
from w2c.models.sites import Head, Site, parse_head

GROUPS_PER_VARIATION = 3  # Each variation is patched with this many random groups of heads.
_OF_EACH_KIND = 2  # For the search, a variation gets this many random groups, and as many of the search's own.
_MOST_LAYERS = 4  # A random group spans at most this many adjacent layers.
_CHANCE_OF_A_HEAD = 0.7  # The chance that a head of those layers joins the group.
_TOKENS_IN_MEMORY = 6000  # The most tokens whose unpatched activations are kept at once.


def draw_trials(variations: Sequence[Variation], heads: Sequence[Head], random: np.random.Generator) -> list[Trial]:
    """Draw a few groups for each variation. A group is about 70% of the `heads` in one to four adjacent layers."""
    return with_random_groups([variation.trial() for variation in variations], heads, random)


def with_random_groups(trials: Sequence[Trial], heads: Sequence[Head], random: np.random.Generator) -> list[Trial]:
    """Return `trials` in order of length, each a few times, with groups drawn as `draw_trials` describes."""
    repeated = [one for one in sorted(trials, key=lambda one: len(one.prompt)) for _ in range(GROUPS_PER_VARIATION)]
    return [trial.model_copy(update={"group": _draw_group(sorted(heads), random)}) for trial in repeated]


def draw_search_trials(
    variations: Sequence[Variation],
    distractors: Sequence[Variation],
    ranked: Sequence[RankedHead],
    groups: Sequence[Sequence[Head]],
    random: np.random.Generator,
) -> list[Trial]:
    """Draw the trials that the search learns from, in an order that lets them share their unpatched runs.

    Each variation gets two groups as in `draw_trials`, and two of `groups` alone, more often those with a large effect.
    Each distractor gets a trial that patches nothing.
    """
    effects = {entry.head: abs(entry.effect) + 1e-9 for entry in ranked}
    chances = np.sqrt([sum(effects[head] for head in group) for group in groups])
    trials = [distractor.trial() for distractor in distractors]
    for one in variations:
        alone = random.choice(len(groups), min(len(groups), _OF_EACH_KIND), False, chances / chances.sum())
        trials += [one.trial(_draw_group(sorted(effects), random)) for _ in range(_OF_EACH_KIND)]
        trials += [one.trial(tuple(map(str, groups[at]))) for at in alone]
    return sorted(trials, key=lambda one: (len(one.prompt), one.prompt))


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
    """Run each trial, and keep the candidates' logits, up to a constant, and the attention of the `watched` heads.

    Two things save most of the work. Runs share the tokens with which they begin, as far as no patch changes those,
    and the layers below a batch's first patch are skipped.
    """
    tokens = sorted({token for trial in trials for token in trial.candidates})
    sequences = sorted({ids for trial in trials for ids in (trial.prompt, trial.variation)})
    donors = {ids for trial in trials if trial.group for ids in (trial.prompt, trial.variation)}
    plain: dict[Ids, _Pass] = {}
    for batch in packed_rows(sequences, list(map(len, sequences)), model.widest_packing):
        plain |= zip((span.ids for span in batch.spans), _run_plain(model, batch, donors, tokens, watched), strict=True)
    order = sorted(
        {trial for trial in trials if trial.group}, key=lambda one: (_first_layer(one), one.prompt, repr(one), one.held)
    )
    patched: dict[Trial, _Pass] = {}
    for batch in packed_rows([trial.prompt for trial in order], list(map(_unchanged, order)), model.widest_packing):
        own = order[len(patched) : len(patched) + len(batch.spans)]
        patched |= zip(own, _run_patched(model, batch, own, plain, tokens, watched), strict=True)
    logits, attention = [], []
    for trial in trials:
        runs = (plain[trial.prompt], plain[trial.variation], patched.get(trial, plain[trial.prompt]))
        logits.append(np.array([run.logits for run in runs])[:, np.searchsorted(tokens, trial.candidates)])
        attention.append(np.array([run.attention for run in runs]))
    return Recording(trials, logits, attention)


class _Pass(NamedTuple):
    """One sequence's run: some tokens' logits, the watched heads' attention, and the sites that patched runs need."""

    logits: np.ndarray
    attention: np.ndarray
    activations: Activations


def _first_layer(trial: Trial) -> int:
    return min(map(parse_head, trial.group)).layer


def _unchanged(trial: Trial) -> int:
    """Return how many tokens come before the variation's first change. No patch changes anything there."""
    both = zip(trial.prompt, trial.variation, strict=True)
    return next((at for at, (own, other) in enumerate(both) if own != other), len(trial.prompt) - 1)


def _run_plain(
    model: LanguageModel, batch: Batch, donors: Collection[Ids], tokens: list[int], watched: Sequence[Head]
) -> Iterator[_Pass]:
    kept = [*(Site("head", layer) for layer in range(len(model.blocks))), *model.reusable_sites]
    hidden, recorded = model.run(batch, record=[*kept, *(head.attention for head in watched)])
    for span, logits in zip(batch.spans, _last_logits(model, batch, hidden, tokens), strict=True):
        attention = np.zeros((len(watched), len(span.ids), len(span.ids)), np.float16)
        own = {site: recorded[site][span.row][..., span.columns, :] for site in kept if span.ids in donors}
        yield _Pass(logits, _with_attention(attention, recorded, watched, span), own)


def _run_patched(
    model: LanguageModel,
    batch: Batch,
    trials: Sequence[Trial],
    plain: dict[Ids, _Pass],
    tokens: list[int],
    watched: Sequence[Head],
) -> Iterator[_Pass]:
    """Yield each trial's patched run. `plain` has the unpatched runs, which supply the patches and the lower layers."""
    donated = defaultdict(list)
    for span, trial in zip(batch.spans, trials, strict=True):
        start, first = _unchanged(trial), _first_layer(trial)  # Holding a head changes nothing up to this layer.
        donors = {head: trial.prompt for head in map(parse_head, trial.held) if head.layer > first}
        columns = slice(span.columns[start], span.columns[-1] + 1)
        for head, ids in (donors | dict.fromkeys(map(parse_head, trial.group), trial.variation)).items():
            site = head.output.whole
            donated[site].append(((span.row, head.number, columns), plain[ids].activations[site][head.number, start:]))
    patch, reuse = {site: overwriting(entries) for site, entries in donated.items()}, {}
    if (below := residual_below(patch)) in model.reusable_sites:
        residuals = [plain[span.ids].activations[below] for span in batch.spans]
        reuse[below] = residuals[0].new_zeros((*batch.shape, residuals[0].shape[-1]))
        for span, residual in zip(batch.spans, residuals, strict=True):
            reuse[below][span.row, span.columns] = residual
    hidden, recorded = model.run(batch, patch, [head.attention for head in watched], reuse)
    for span, logits in zip(batch.spans, _last_logits(model, batch, hidden, tokens), strict=True):
        # The unpatched attention stays for the layers that were skipped.
        yield _Pass(logits, _with_attention(plain[span.ids].attention.copy(), recorded, watched, span), {})


def _last_logits(model: LanguageModel, batch: Batch, hidden: torch.Tensor, tokens: list[int]) -> np.ndarray:
    last = hidden[[span.row for span in batch.spans], [int(span.columns[-1]) for span in batch.spans]]
    return model.log_probabilities(last, torch.tensor(tokens)).cpu().numpy()


def _with_attention(attention: np.ndarray, recorded: Activations, watched: Sequence[Head], span: Span) -> np.ndarray:
    """Write the recorded attention of one sequence into `attention` (heads, queries, keys), and return that."""
    for slot, head in enumerate(watched):
        if head.attention in recorded:
            attention[slot] = recorded[head.attention][span.row].cpu().numpy()[span.block]
    return attention
