"""`backend=search`: samples rows of each head's attention, and fits a short list of weighted rules to them.

It stands in for steps 2 and 3 of Hayes, Li and Andreas (arXiv 2606.19317), where a language model writes the program.
"""

import itertools
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from joblib import Parallel, delayed
from pydantic import Field
from threadpoolctl import threadpool_limits

from w2c.fit.rules.fitting import Target
from w2c.fit.rules.pairs import FlatRows, Pairs, pair_indices, row_lengths
from w2c.fit.rules.printing import to_source
from w2c.fit.rules.rules import Condition
from w2c.fit.rules.screening import Screen
from w2c.fit.rules.stepwise import search_rules
from w2c.heads.evidence import Evidence, Ids, Synthesis
from w2c.models.memory import reuse_freed_memory
from w2c.runs.journal import Journal
from w2c.runs.progress import track
from w2c.runs.seeds import stream
from w2c.runs.settings import settings

_SHARE_OF_LONG_ROWS = 0.25  # At most this share of the sampled query-key pairs comes from rows beyond the usual length.
_MAX_PROCESSES = 8
_HEADS_PER_JOB = 6  # A job takes several heads, since each job must be sent the sampled rows.
_LEAST_ACTIVITY = 0.25  # `min_gain` is never scaled below this share, or rules would fit noise.
_ROUNDING = 1e-3  # Attention is kept in half precision, so a smaller share outside the sink tells nothing.
_FOR_PROMPTS = (Condition("occurs_once"),)  # Offered only for prompts, where it marks the names in play.


@settings
class RuleSearch:
    """The rule search and its settings, which conf/backend/search.yaml explains."""

    max_rules: Annotated[int, Field(ge=1, le=48)] = 12
    max_words: Annotated[int, Field(ge=0, le=64)] = 8
    min_gain: Annotated[float, Field(gt=0, le=1)] = 0.003
    cross_entropy: Annotated[float, Field(gt=0, le=100)] = 1.0
    pairs: Annotated[int, Field(ge=1000, le=2_000_000)] = 60_000

    def synthesise(self, evidence: Evidence, seed: int, journal: Journal) -> Synthesis:
        """Return a program for every head of `evidence`. Each is saved in the journal as soon as it is found."""
        if any(journal.get(f"rules-{head}") is None for head in evidence.heads):
            self._search(evidence, seed, journal)
        return Synthesis({head: journal.get(f"rules-{head}") for head in evidence.heads}, {}, {})

    def _search(self, evidence: Evidence, seed: int, journal: Journal) -> None:
        """Fit rules for each head that the journal lacks, and put their source into the journal."""
        train = _sample(evidence, evidence.fitting, self.pairs, stream(seed, "fitting rows"), "training")
        validation = _sample(evidence, evidence.choosing, self.pairs // 2, stream(seed, "choosing rows"), "validation")
        screen = Screen(train.pairs, self.max_words)
        slots = [slot for slot, head in enumerate(evidence.heads) if journal.get(f"rules-{head}") is None]
        groups = [slots[start : start + _HEADS_PER_JOB] for start in range(0, len(slots), _HEADS_PER_JOB)]
        # Use processes, not threads, since the search holds the GIL for a third of its time.
        pool = Parallel(min(evidence.model.cores, len(groups), _MAX_PROCESSES), return_as="generator")
        found = pool(delayed(self._solve)(screen, train, validation, group) for group in groups)
        with closing(found), track("Searching for rules", len(slots)) as progress:
            for slot, source in zip(slots, itertools.chain.from_iterable(found), strict=True):
                journal.put(f"rules-{evidence.heads[slot]}", source)
                progress.advance(1, str(evidence.heads[slot]))

    def _solve(self, screen: Screen, train: "_RowSample", validation: "_RowSample", slots: list[int]) -> list[str]:
        """Search for the rules of the heads with the indices `slots`, and return each head's source code."""
        reuse_freed_memory()
        causal, sources = train.pairs.causal, []
        with threadpool_limits(1, "blas"):
            for slot in slots:
                fit_to, choose_by = (rows.target(slot, self.cross_entropy) for rows in (train, validation))
                activity = float(fit_to.on_rows(_off_sink(fit_to.pairs, fit_to.attention, causal)).mean())
                min_gain = self.min_gain * max(activity, _LEAST_ACTIVITY)
                sources.append(to_source(search_rules(screen, fit_to, choose_by, self.max_rules, min_gain), causal))
        return sources


def _off_sink(pairs: FlatRows, attention: np.ndarray, causal: bool) -> np.ndarray:
    """Return each row's share of attention that is not on a sink: the first token, or an encoder's last.

    A sink contributes almost nothing, so the effect of a head that mostly attends to one lies in a small part of its
    IoU, and in a few of its rows.
    """
    on_sink = attention[pairs.starts] + (0 if causal else attention[pairs.starts + pairs.lengths - 1])
    return np.asarray((1 - on_sink).clip(0))


@dataclass(frozen=True)
class _RowSample:
    """Sampled rows, with every head's `attention` on them (heads, pairs) and their `importance` (heads, rows)."""

    pairs: Pairs
    attention: np.ndarray
    importance: np.ndarray | None

    def target(self, slot: int, cross_entropy: float) -> Target:
        """Return the attention that the rules of the head with this index must match.

        On text, half of the weight is shared equally among the rows, and half goes by how far they leave the sink.
        """
        attention = self.attention[slot].astype(np.float32)
        if self.importance is None:
            activity = _off_sink(self.pairs, attention, self.pairs.causal)
            weights = activity + max(activity.mean(), _ROUNDING)
        else:
            weights = self.importance[slot]
        return Target(self.pairs, attention, cross_entropy, weights / weights.mean())


def _sample(
    evidence: Evidence, texts: Sequence[Ids], budget: int, random: np.random.Generator, split: str
) -> _RowSample:
    """Return random rows of attention, with about `budget` query-key pairs in all."""
    causal = evidence.model.causal
    lengths = [row_lengths(len(ids), causal) for ids in texts]
    every = np.concatenate(lengths)
    long_pairs = int(every[every > evidence.max_tokens].sum())
    short_pairs = int(every.sum()) - long_pairs
    long_budget = min(long_pairs, _SHARE_OF_LONG_ROWS * budget)
    chances = ((budget - long_budget) / max(short_pairs, 1), long_budget / max(long_pairs, 1))
    rows = []
    for sizes in lengths:
        drawn = random.random(len(sizes)) < np.where(sizes > evidence.max_tokens, chances[1], chances[0])
        rows.append(np.flatnonzero(drawn & (sizes > 1)))  # A row with one key has nothing to explain.
    if not any(map(len, rows)):
        rows[0] = np.array([len(texts[0]) - 1])
    parts = []
    with track(f"Reading attention on the {split} documents", len(texts)) as progress:
        for ids, kept, attention in zip(texts, rows, evidence.attention(texts), strict=True):
            queries, keys = pair_indices(len(ids), kept, causal)
            parts.append(attention[:, queries, keys].astype(np.float16))
            progress.advance()
    importance = None
    if evidence.importance:
        importance = np.hstack([evidence.importance[ids][:, kept] for ids, kept in zip(texts, rows, strict=True)])
    pairs = Pairs([evidence.tokens(ids) for ids in texts], rows, causal, _FOR_PROMPTS if evidence.importance else ())
    return _RowSample(pairs, np.concatenate(parts, axis=1), importance)
