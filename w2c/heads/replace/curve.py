"""Measures the replacement curve: loss, KL and answers as more heads are replaced, by programs and by baselines."""

import hashlib
from collections.abc import Sequence

import numpy as np

from w2c.heads.replace.losses import Example, ReferenceBatch, batches_of
from w2c.heads.replace.questions import Choice, log_likelihoods, rows_of
from w2c.heads.replace.replacement_setup import ReplacementSetup
from w2c.heads.replace.replacements import baseline_replacements, program_replacements
from w2c.models.sites import Head
from w2c.runs.progress import track

_ROWS_PER_STEP = 4


def measure_curve(
    setup: ReplacementSetup,
    replaced: Sequence[Sequence[Head]],
    baselines: Sequence[str],
    shared: int,
    examples: Sequence[Example],
) -> dict[str, np.ndarray]:
    """Return `ReferenceBatch.measure` for "programs" and each baseline, as (sets of heads, measures, documents).

    The baselines are measured on the first `shared` of the `examples` only.
    """
    first, rest = examples[:shared], examples[shared:]
    work = [(batch, baselines) for batch in batches_of(first)] + [(batch, ()) for batch in batches_of(rest)]
    parts: dict[str, list[np.ndarray]] = {}
    sets = _digest(replaced)
    with track("Measuring the replacement curve", len(examples)) as progress:
        for index, (batch, names) in enumerate(work):
            for name, sums in setup.step(f"curve-{sets}-{index}", _measure, setup, batch, replaced, names).items():
                parts.setdefault(name, []).append(np.array(sums))
            progress.advance(len(batch))
    return {name: np.concatenate(sums, axis=-1) for name, sums in parts.items()}


def measure_choices(
    setup: ReplacementSetup, name: str, questions: Sequence[Sequence[Choice]], replaced: Sequence[Sequence[Head]]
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


def _digest(replaced: Sequence[Sequence[Head]]) -> str:
    """Return a key for the journal. A run that another release started may have put the heads in another order."""
    return hashlib.sha256(repr([sorted(map(str, heads)) for heads in replaced]).encode()).hexdigest()[:12]


def _measure(
    setup: ReplacementSetup, examples: Sequence[Example], replaced: Sequence[Sequence[Head]], baselines: Sequence[str]
) -> dict[str, list[np.ndarray]]:
    trial, sums = ReferenceBatch(setup.model, examples), {}
    for name in ("programs", *baselines):
        if name == "programs":
            replacements = program_replacements(setup.model, setup.programs, trial.batch, setup.heads)
        else:
            replacements = baseline_replacements(setup.model, name, trial.batch, setup.heads, setup.text_blind)
        sums[name] = [trial.measure({head: replacements[head] for head in heads}) for heads in replaced]
    return sums
