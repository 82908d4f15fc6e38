"""Loss and KL on the test documents as more and more heads are replaced, by programs and by baselines."""

from collections.abc import Sequence

import numpy as np

from w2c.lm.names import Head
from w2c.replace.bench import Bench
from w2c.replace.losses import Example, Trial, batches_of
from w2c.replace.questions import Choice, log_likelihoods, rows_of
from w2c.replace.stand_ins import baseline_stand_ins, program_stand_ins
from w2c.runs.progress import track

_ROWS_PER_STEP = 4


def measure_curve(
    bench: Bench, replaced: Sequence[Sequence[Head]], baselines: Sequence[str], baseline_documents: int
) -> dict[str, np.ndarray]:
    """For "programs" and each baseline, the summed loss and KL of each document: (sets of heads, 2, documents)."""
    first, rest = bench.test[:baseline_documents], bench.test[baseline_documents:]
    work = [(batch, baselines) for batch in batches_of(first)] + [(batch, ()) for batch in batches_of(rest)]
    parts: dict[str, list[np.ndarray]] = {}
    with track("Measuring the replacement curve", len(bench.test)) as progress:
        for index, (batch, names) in enumerate(work):
            for name, sums in bench.step(f"curve-{index}", _measure, bench, batch, replaced, names).items():
                parts.setdefault(name, []).append(np.array(sums))
            progress.advance(len(batch))
    return {name: np.concatenate(sums, axis=-1) for name, sums in parts.items()}


def measure_choices(
    bench: Bench, name: str, questions: Sequence[Sequence[Choice]], replaced: Sequence[Sequence[Head]]
) -> np.ndarray:
    """The log-likelihood of every choice (sets of heads, choices)."""

    def score(rows: list[list[Choice]]) -> np.ndarray:
        return np.hstack([log_likelihoods(bench.model, bench.programs, row, replaced) for row in rows])

    rows, parts = list(rows_of(questions)), []
    with track(f"Answering {name}", len(rows)) as progress:
        for start in range(0, len(rows), _ROWS_PER_STEP):
            group = rows[start : start + _ROWS_PER_STEP]
            parts.append(bench.step(f"{name}-{start}", score, group))
            progress.advance(len(group))
    return np.hstack(parts)


def _measure(
    bench: Bench, examples: Sequence[Example], replaced: Sequence[Sequence[Head]], baselines: Sequence[str]
) -> dict[str, list[np.ndarray]]:
    trial, sums = Trial(bench.model, examples), {}
    for name in ("programs", *baselines):
        if name == "programs":
            stand_ins = program_stand_ins(bench.model, bench.programs, trial.batch, bench.heads)
        else:
            stand_ins = baseline_stand_ins(bench.model, name, trial.batch, bench.heads, bench.text_blind)
        sums[name] = [trial.measure({head: stand_ins[head] for head in heads}) for heads in replaced]
    return sums
