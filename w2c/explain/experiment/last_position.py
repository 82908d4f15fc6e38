"""Records and patches the model at the last position, which is where a program's neurons act.

No earlier token depends on the last. Many patched runs of a prompt therefore share all but one token of their work.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np
import torch

from w2c.explain.trials import Trial
from w2c.models.patching import overwriting, residual_below
from w2c.models.pretrained.batches import TOKENS_PER_BATCH, Batch, Span, chunks, packed, padded
from w2c.models.pretrained.model import LanguageModel
from w2c.models.pretrained.pairs import Ids
from w2c.models.sites import NAME, Site, parse_head, parse_neuron


class LastPosition(NamedTuple):
    """One run at its last position: the logits of some tokens, and the activations of some sites."""

    logits: np.ndarray
    activations: Mapping[Site, torch.Tensor]
    residuals: Mapping[Site, torch.Tensor]  # An unpatched run keeps a few at every position, for patched runs to reuse.

    def at(self, site: Site) -> torch.Tensor:
        """Return the activation of a site that was recorded, or of a neuron whose layer was."""
        return self.activations[site] if site in self.activations else self.activations[site.whole][site.index]


class Patcher:
    """Runs trials on `model`. It keeps the logits of `tokens` and the activations of `sites` for each plain run."""

    def __init__(self, model: LanguageModel, tokens: Sequence[int], sites: Sequence[Site]) -> None:
        self.model, self.tokens, self._sites = model, sorted(set(tokens)), sites
        # A run starts from the bottom, from a third of the way up, or from two thirds.
        self._starts = [
            site for site in model.reusable_sites if site.layer + 1 in np.array([1, 2]) * len(model.blocks) // 3
        ]
        self.plain: dict[Ids, LastPosition] = {}

    def record(self, trials: Sequence[Trial]) -> None:
        """Add the prompts and variations of `trials` to `plain`."""
        new = sorted({ids for trial in trials for ids in (trial.prompt, trial.variation)} - set(self.plain))
        self.plain |= zip(new, self._run(new, [{}] * len(new), self._sites), strict=True)

    def patched(self, trials: Sequence[Trial], record: Sequence[Site] = ()) -> list[LastPosition]:
        """Run each trial's prompt, with the neurons and heads of its `group` patched from its variation."""
        self.record(trials)
        patches = [
            {site: self.plain[trial.variation].at(site) for site in map(site_of, trial.group)} for trial in trials
        ]
        return self._run([trial.prompt for trial in trials], patches, record)

    def response(self, trial: Trial) -> np.ndarray:
        """Return how the logits of `tokens` change from a recorded trial's prompt to its variation."""
        return np.asarray(self.plain[trial.variation].logits - self.plain[trial.prompt].logits)

    def effects(self, trials: Sequence[Trial]) -> np.ndarray:
        """Return how each trial's patch changes the logits of `tokens`, (trials, tokens)."""
        runs = self.patched(trials)
        return np.array([run.logits - self.plain[trial.prompt].logits for trial, run in zip(trials, runs, strict=True)])

    def activation_changes(self, trials: Sequence[Trial], name: str) -> np.ndarray:
        """Return how a neuron's activation changes from each recorded trial's prompt to its variation."""
        site = parse_neuron(name)
        return np.array(
            [float(self.plain[trial.variation].at(site) - self.plain[trial.prompt].at(site)) for trial in trials]
        )

    def centred(self, trials: Sequence[Trial], logits: np.ndarray) -> np.ndarray:
        """Centre `logits` (..., trials, tokens) over each trial's candidates, and set those of other tokens to 0."""
        own = np.array([np.isin(self.tokens, trial.candidates) for trial in trials])
        return np.asarray((logits - (logits * own).sum(axis=-1, keepdims=True) / own.sum(axis=-1, keepdims=True)) * own)

    def _run(
        self, sequences: Sequence[Ids], patches: Sequence[Mapping[Site, torch.Tensor]], record: Sequence[Site]
    ) -> list[LastPosition]:
        """Run each sequence from the highest kept residual that lies below its patch and what it records."""
        by_start, found = defaultdict(list), dict[int, LastPosition]()
        for at in sorted(range(len(sequences)), key=sequences.__getitem__):
            below = residual_below([*patches[at], *record]).layer if patches[at] else -1
            by_start[max((site for site in self._starts if site.layer <= below), default=None)].append(at)
        for start, indices in by_start.items():
            order = iter(indices)
            for batch in _batches([sequences[at] for at in indices], min(self.model.widest_packing, TOKENS_PER_BATCH)):
                own = list(islice(order, len(batch.spans)))
                found |= dict(zip(own, self._run_batch(batch, [patches[at] for at in own], record, start), strict=True))
        return [found[at] for at in range(len(sequences))]

    def _run_batch(
        self, batch: Batch, patches: Sequence[Mapping[Site, torch.Tensor]], record: Sequence[Site], start: Site | None
    ) -> Iterator[LastPosition]:
        """Yield each sequence's run, patched at its last position. It resumes from the kept residual at `start`."""
        places, entries, reuse = [(span.row, int(span.columns[-1])) for span in batch.spans], defaultdict(list), {}
        for place, row_patch in zip(places, patches, strict=True):
            for site, value in row_patch.items():
                entries[site].append((place, value))
        patch = {site: overwriting(values) for site, values in entries.items()}
        if start:
            kept = [((span.row, span.columns), self.plain[span.ids].residuals[start]) for span in batch.spans]
            reuse[start] = overwriting(kept)(kept[0][1].new_zeros((*batch.shape, kept[0][1].shape[-1])))
            patch[Site("head", start.layer + 1)] = overwriting([])  # A pass resumes at its first patched layer.
        starts = [] if entries else self._starts
        hidden, recorded = self.model.run(batch, patch, [*record, *starts], reuse)
        last = tuple(map(list, zip(*places, strict=True)))
        logits = self.model.log_probabilities(hidden[last], torch.tensor(self.tokens, device=self.model.device))
        at_last = {site: recorded[site][last] for site in record}
        for row, span in enumerate(batch.spans):
            residuals = {site: recorded[site][span.row, span.columns] for site in starts}
            yield LastPosition(logits[row].cpu().numpy(), {site: at_last[site][row] for site in record}, residuals)


def record_neurons(model: LanguageModel, trials: Sequence[Trial]) -> list[np.ndarray]:
    """Return the logits (runs, candidates) of trials whose groups are neurons."""
    sites = sorted({parse_neuron(name) for trial in trials for name in trial.group})
    patcher, logits = Patcher(model, [token for trial in trials for token in trial.candidates], sites), []
    for trial, patched in zip(trials, patcher.patched(trials), strict=True):
        runs = (patcher.plain[trial.prompt], patcher.plain[trial.variation], patched)
        logits.append(np.array([run.logits for run in runs])[:, np.searchsorted(patcher.tokens, trial.candidates)])
    return logits


def site_of(name: str) -> Site:
    """Return the site that is patched for the name of a head or of a neuron."""
    return parse_head(name).output if NAME.fullmatch(name) else parse_neuron(name)


def _batches(sequences: Sequence[Ids], width: int) -> Iterator[Batch]:
    """Lay out sorted sequences in rows of at most `width` columns. Each has a column of its own for its last token."""
    if 2 * max(map(len, sequences), default=0) > width:
        yield from (padded(sequences[chunk], causal=True) for chunk in chunks(sequences))
        return
    row, prefixes = list[Ids](), set[Ids]()
    for ids in sequences:
        own = {ids[:end] for end in range(1, len(ids))}
        if len(prefixes | own) + len(row) >= width:
            yield _branching(row)
            row, prefixes = [], set()
        row, prefixes = [*row, ids], prefixes | own
    if row:
        yield _branching(row)


def _branching(sequences: Sequence[Ids]) -> Batch:
    shared = packed([ids[:-1] for ids in sequences])
    spans = [
        Span(ids, 0, np.append(span.columns, column))
        for column, (ids, span) in enumerate(zip(sequences, shared.spans, strict=True), shared.shape[1])
    ]
    return Batch(spans, True, (1, shared.shape[1] + len(spans)))
