"""Scores head programs by executing them on the test documents, beside baselines that ignore the text.

The score is the IoU with the model's attention, as in step 4 of Hayes, Li and Andreas (arXiv 2606.19317).
"""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

import numpy as np

from w2c.heads.evidence import Evidence, Ids
from w2c.heads.overlap import TextBlind, first_token, uniform
from w2c.heads.programs import HeadPrograms, prefix_cuts
from w2c.heads.synth.behaviour import pattern_weights
from w2c.models.pretrained.batches import chunks
from w2c.models.sites import Head
from w2c.runs.journal import Journal
from w2c.runs.progress import track

# Each metric by name, with shape (documents, heads). The entry "patterns" holds each document's `pattern_weights`.
Scores = dict[str, np.ndarray]


@dataclass(frozen=True)
class HeldOutScores:
    """The scores on the test documents, and on the long ones if there are any.

    `ignoring_tokens` lists the heads whose programs return the same matrix whatever the text.
    """

    documents: Sequence[Ids]
    test: Scores
    long_documents: Sequence[Ids]
    long: Scores
    ignoring_tokens: Sequence[Head]


def score_held_out(
    programs: HeadPrograms[Head], evidence: Evidence, test: Sequence[Ids], long_test: Sequence[Ids], journal: Journal
) -> HeldOutScores:
    """Return the programs' scores on documents that played no part in making them.

    A program that fails scores 0 from then on.

    Args:
        programs: The programs, loaded into a sandbox.
        evidence: Supplies the model, the heads and the text-blind baseline.
        test: The test documents, as token ids.
        long_test: Longer test documents, which may be empty.
        journal: Saves the scores of each chunk of documents, for resuming.
    """
    scores = _score_programs(programs, evidence, test, journal, long=False)
    long = _score_programs(programs, evidence, long_test, journal, long=True) if long_test else {}
    return HeldOutScores(test, scores, long_test, long, programs.ignoring_tokens(list(map(evidence.tokens, test))))


def _score_programs(
    programs: HeadPrograms[Head], evidence: Evidence, test: Sequence[Ids], journal: Journal, *, long: bool
) -> Scores:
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
    blind, measuring = evidence.text_blind(long=long), []
    with ThreadPoolExecutor(evidence.model.cores) as pool:  # One document is measured while the next is run.
        for index, actual in enumerate(evidence.attention(test[chunk]), chunk.start):
            ids = test[index]
            matrices = programs.attend_checked(evidence.tokens(ids), prefix_cuts(len(ids), index + long))
            measuring.append(pool.submit(_measure, evidence, ids, matrices, actual, blind))
    rejected = [(evidence.heads.index(head), reason) for head, reason in programs.rejected.items()]
    return {"documents": [one.result() for one in measuring], "rejected": rejected}


def _measure(
    evidence: Evidence, ids: Ids, matrices: Mapping[Head, np.ndarray], actual: np.ndarray, blind: TextBlind
) -> Scores:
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
