"""Measures the replacement curve: loss, KL and answers as more heads are replaced, by programs and by baselines."""

import hashlib
from collections.abc import Mapping, Sequence
from functools import cache, lru_cache, partial

import numpy as np

from w2c.heads.replace.losses import Example, ReferenceBatch, batches_of
from w2c.heads.replace.questions import Choice, log_likelihoods, rows_of
from w2c.heads.replace.replacement_setup import ReplacementSetup
from w2c.models.sites import Head
from w2c.runs.progress import track

HeadSets = Sequence[Sequence[Head]]  # The heads that are replaced at each point of a curve.

OWN_ORDER = "_own_order"  # It ends the name of a baseline's line when that takes the heads in its own order.
_ROWS_PER_STEP = 4  # Scores are saved for resuming after this many rows of questions.


def measure_curve(
    setup: ReplacementSetup, lines: Mapping[str, HeadSets], shared: int, examples: Sequence[Example]
) -> dict[str, np.ndarray]:
    """Return `ReferenceBatch.measure` for each line of the curve, as (sets of heads, measures, documents).

    Args:
        setup: The model and what replaces its heads.
        lines: The heads to replace at each point, for "programs", for baselines, and for baselines with `OWN_ORDER`.
        shared: The baselines are measured on this many of the `examples`, from the start.
        examples: The documents.
    """
    work = [(batch, lines) for batch in batches_of(examples[:shared])]
    work += [(batch, {"programs": lines["programs"]}) for batch in batches_of(examples[shared:])]
    parts: dict[str, list[np.ndarray]] = {}
    sets = _digest([heads for line in lines.values() for heads in line])
    with track("Measuring the replacement curve", len(examples)) as progress:
        for index, (batch, wanted) in enumerate(work):
            for name, sums in setup.step(f"curve-{sets}-{index}", _measure, setup, batch, wanted).items():
                parts.setdefault(name, []).append(np.array(sums))
            progress.advance(len(batch))
    return {name: np.concatenate(sums, axis=-1) for name, sums in parts.items()}


def measure_choices(
    setup: ReplacementSetup, name: str, questions: Sequence[Sequence[Choice]], replaced: HeadSets
) -> np.ndarray:
    """Return the log-likelihood of every choice, with shape (sets of heads, choices)."""

    def score(rows: list[list[Choice]]) -> np.ndarray:
        return np.hstack([log_likelihoods(setup.model, setup.programs, row, replaced) for row in rows])

    rows, parts = list(rows_of(questions)), []
    with track(f"Answering {name}", len(rows)) as progress:
        for start in range(0, len(rows), _ROWS_PER_STEP):
            group = rows[start : start + _ROWS_PER_STEP]
            parts.append(setup.step(f"{name}-{_digest(replaced)}-{start}", score, group))
            progress.advance(len(group))
    return np.hstack(parts)


def _digest(replaced: HeadSets) -> str:
    """Return a key for the journal. A run that another release started may have put the heads in another order."""
    return hashlib.sha256(repr([sorted(map(str, heads)) for heads in replaced]).encode()).hexdigest()[:12]


def _measure(
    setup: ReplacementSetup, examples: Sequence[Example], lines: Mapping[str, HeadSets]
) -> dict[str, list[np.ndarray]]:
    """Return the losses on one batch of documents, at each point of each line of the curve."""
    reference = ReferenceBatch(setup.model, examples)
    replacements = lru_cache(1)(partial(setup.replacements, batch=reference.batch))

    @cache  # A baseline's two orders may agree at a point, as they do at the last.
    def measured(name: str, heads: frozenset[Head]) -> np.ndarray:
        return reference.measure({head: replacements(name)[head] for head in heads})

    return {
        line: [measured(line.removesuffix(OWN_ORDER), frozenset(heads)) for heads in sets]
        for line, sets in lines.items()
    }
