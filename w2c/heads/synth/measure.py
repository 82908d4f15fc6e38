"""Scores head programs by executing them on the test documents, beside baselines that ignore the text.

The score is the IoU with the model's attention, as in step 4 of Hayes, Li and Andreas (arXiv 2606.19317).
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from statistics import median

import numpy as np

from w2c.check.margins import Margin
from w2c.fit.rules.printing import count_rules
from w2c.heads.evidence import Evidence, Ids
from w2c.heads.overlap import TextBlind, first_token, uniform
from w2c.heads.programs import HeadPrograms, prefix_cuts
from w2c.heads.record import PROGRAMS
from w2c.heads.synth.behaviour import describe, pattern_weights
from w2c.heads.synth.record import (
    BASELINES,
    DocumentsPerSplit,
    HeadMetrics,
    HeadsDocuments,
    MeanMetrics,
    Overlaps,
    SynthesisMetrics,
)
from w2c.models.pretrained.batches import chunks
from w2c.models.sites import Head
from w2c.runs.journal import Journal
from w2c.runs.progress import track

# Each metric by name, with shape (documents, heads). The entry "patterns" holds each document's `pattern_weights`.
Scores = dict[str, np.ndarray]
_PROGRAM_MEASURES = ("iou", "iou_without_first")


def measure(
    programs: HeadPrograms[Head],
    evidence: Evidence,
    documents: HeadsDocuments,
    journal: Journal,
    sources: Mapping[Head, str] | None = None,
) -> tuple[SynthesisMetrics, np.ndarray]:
    """Return a run's metrics, and the IoU on each test document (documents, heads). A program that fails scores 0.

    Args:
        programs: The programs, loaded into a sandbox.
        evidence: Supplies the model, the heads and the text-blind baseline.
        documents: The run's documents. The test documents played no part in making the programs.
        journal: Saves the scores of each chunk of documents, for resuming.
        sources: The text in which each program's rules are counted, if not the one that is executed.
    """
    test, long_test = documents.scored, documents.long_test
    scores = score_programs(programs, evidence, test, journal, long=False)
    long = score_programs(programs, evidence, long_test, journal, long=True) if long_test else None
    ignoring = programs.ignoring_tokens(list(map(evidence.tokens, test)))
    working, patterns = (
        np.array([head in programs.accepted for head in evidence.heads]),
        scores["patterns"].mean(axis=0),
    )
    heads = {}
    for slot in np.flatnonzero(working).tolist():
        head, (category, summary) = evidence.heads[slot], describe(patterns[slot], patterns[-1])
        heads[str(head)] = HeadMetrics(
            **{name: float(scores[name][:, slot].mean()) for name in Overlaps.model_fields},
            category=category,
            summary=summary,
            rules=count_rules((sources or programs.sources)[head]),
            ignores_tokens=head in ignoring,
        )
    rules, trained = [head.rules for head in heads.values() if head.rules is not None], len(documents.fitting)
    metrics = SynthesisMetrics(
        test=mean_metrics(scores, working, test),
        long_test=mean_metrics(long, working, long_test) if long else None,
        median_rules=median(rules) if rules else None,
        max_rules=max(rules, default=None),
        categories=dict(Counter(head.category for head in heads.values()).most_common()),
        heads=heads,
        documents=DocumentsPerSplit(fit=trained, choose=len(documents.used) - trained, test=len(test)),
        shown_program=most_telling_program(heads),
    )
    return metrics, scores["iou"]


def most_telling_program(heads: Mapping[str, HeadMetrics]) -> str | None:
    """Return the file that the terminal shows. The program that gains most over the text-blind mean explains most."""
    shown = max(heads, key=lambda name: heads[name].iou - heads[name].text_blind, default=None)
    return shown and f"{PROGRAMS}/{shown}.py"


def mean_metrics(scores: Scores, working: np.ndarray, documents: Sequence[Ids]) -> MeanMetrics:
    """Return the means over heads and `documents`. A head that is not `working` counts with an IoU of 0."""
    by_document = {
        name: (scores[name] * (working if name in _PROGRAM_MEASURES else 1)).mean(axis=1, dtype=np.float64)
        for name in Overlaps.model_fields
    }
    # The test documents themselves pick each head's baseline, which can only count against the programs.
    baselines = np.array([scores[name] for name in BASELINES])  # (baselines, documents, heads)
    best = baselines[baselines.mean(axis=1).argmax(axis=0), :, np.arange(len(working))].mean(axis=0, dtype=np.float64)
    lead = Margin.of(by_document["iou"] - best)
    return MeanMetrics(
        **{name: float(values.mean()) for name, values in by_document.items()},
        iou_standard_error=Margin.of(by_document["iou"]).standard_error,
        documents=len(documents),
        mean_tokens=float(np.mean([len(ids) for ids in documents])),
        best_baseline=float(best.mean()),
        margin=lead.mean,
        margin_standard_error=lead.standard_error,
    )


def score_programs(
    programs: HeadPrograms[Head], evidence: Evidence, test: Sequence[Ids], journal: Journal, *, long: bool
) -> Scores:
    """Return the scores of the programs and the baselines on each document. `long` picks the text-blind mean."""
    stage, parts = "long" if long else "test", []
    with track(f"Scoring on the {stage} documents", len(test)) as progress:
        for chunk in chunks(test):
            part = journal.step(f"{stage}-{chunk.start}", _score_chunk, programs, evidence, test, chunk, long)
            programs.rejected |= {evidence.heads[slot]: reason for slot, reason in part["rejected"]}
            parts += part["documents"]
            progress.advance(len(part["documents"]))
    return {name: np.array([document[name] for document in parts], np.float32) for name in parts[0]}


def _score_chunk(
    programs: HeadPrograms[Head], evidence: Evidence, test: Sequence[Ids], chunk: slice, long: bool
) -> dict[str, list]:
    """Return the scores on one chunk of the test documents, and the programs that have been rejected so far."""
    blind, measuring = evidence.text_blind(long=long), []
    with ThreadPoolExecutor(evidence.model.cores) as pool:  # One document is measured while the next is run.
        for index, actual in enumerate(evidence.attention(test[chunk]), chunk.start):
            ids = test[index]
            matrices = programs.attend_checked(evidence.tokens(ids), prefix_cuts(len(ids), index + long))
            measuring.append(pool.submit(_score_document, evidence, ids, matrices, actual, blind))
    rejected = [(evidence.heads.index(head), reason) for head, reason in programs.rejected.items()]
    return {"documents": [future.result() for future in measuring], "rejected": rejected}


def _score_document(
    evidence: Evidence, ids: Ids, matrices: Mapping[Head, np.ndarray], actual: np.ndarray, blind: TextBlind
) -> Scores:
    """Return each head's IoU on one document, for its program and for each baseline."""
    size, causal, nothing = len(ids), evidence.model.causal, np.zeros_like(actual[0])
    predicted = np.array([matrices.get(head, nothing) for head in evidence.heads], np.float32)
    overlaps = partial(evidence.overlaps, ids, actual=actual)
    own, of_mean = overlaps(predicted), overlaps(blind.predict(size))
    return {
        "iou": own[0],
        "iou_without_first": own[1],
        "text_blind": of_mean[0],
        "text_blind_without_first": of_mean[1],
        "uniform": overlaps(uniform(size, causal))[0],
        "first_token": overlaps(first_token(size))[0],
        "patterns": pattern_weights(evidence.tokens(ids), evidence.model.confine(predicted, evidence.heads), causal),
    }
