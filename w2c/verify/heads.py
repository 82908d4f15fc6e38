"""Checks of a `synth-heads` run: its programs, as they now stand, and its baselines against the model's attention."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from w2c.heads.evidence import Evidence
from w2c.heads.figures import program_figures
from w2c.heads.record import HeadsDocuments, HeadsRecord, ProgramFigures
from w2c.heads.scoring import score_held_out
from w2c.lm.journal import MemoryJournal
from w2c.lm.model import LanguageModel
from w2c.lm.names import Head, parse_head
from w2c.lm.overlap import iou
from w2c.lm.programs import HeadPrograms, prefix_cuts
from w2c.lm.record import DOCUMENTS, SCORES
from w2c.runs.progress import track
from w2c.runs.store import METRICS, Run, damaged
from w2c.verify.head_edits import edit_checks, measured_sources
from w2c.verify.head_runs import (
    TOLERANCES,
    StoredScores,
    check_fit,
    figures_check,
    model_check,
    new_ids,
    open_programs,
    overlap_check,
    soundness,
)
from w2c.verify.result import Check, Verification, not_measured
from w2c.verify.sampling import mean_check

_LONGER = 3  # Times the longest test document.
_TEXT_BLIND = ("text_blind", "text_blind_without_first")
_BEYOND_FORMAT_1 = (*_TEXT_BLIND, "long_test", "best_baseline", "margin", "margin_standard_error", "ignores_tokens")


def verify(run: Run, *, data: Path | None, seed: int, device: str, model_path: str | None = None) -> Verification:
    """Score the programs and the baselines again on the run's documents, and the programs on `data` if it is given."""
    record, documents, stored = HeadsRecord.of(run), HeadsDocuments.read(run.path / DOCUMENTS), StoredScores(run)
    model = record.model.reopen(run, device, model_path)
    working, evidence = list(map(parse_head, record.heads)), _evidence(run, record, documents, stored, model)
    slots, tolerance = [evidence.heads.index(head) for head in working], TOLERANCES[record.model.dtype]
    stored_iou = stored.array("iou", len(documents.scored), len(evidence.heads))[:, slots]
    with open_programs(run, model, working) as programs:
        scores = score_held_out(programs, evidence, documents.scored, documents.long_test, MemoryJournal())
        overlap, counterexample = overlap_check(
            model, programs, working, documents.scored, stored_iou, scores.test["iou"][:, slots], tolerance
        )
        again = program_figures(scores, evidence.heads, measured_sources(run, programs.accepted))
        checks = [overlap, *_figure_checks(record, again, documents), model_check(record.model, model)]
        checks += edit_checks(run, model, programs, documents.scored)
        if working and data is not None:
            fresh = _iou(model, programs, working, new_ids(model, data, documents.used, evidence.max_tokens, seed))
            means = fresh.sum(axis=1) / len(evidence.heads)  # Heads without a program count as 0 in the run's mean.
            checks.append(mean_check(f"mean IoU on {data.name}", record.test.iou, record.test.documents, means))
        if working:
            longer = _joined(model, documents.scored, len(working))
            mean = _iou(model, programs, working, [longer]).mean()
            detail = f"IoU {mean:.3f} on held-out text joined to {len(longer)} tokens"
            checks.append(Check("a longer text", None, detail))
        return Verification((soundness(programs), *checks), counterexample)


def _evidence(
    run: Run, record: HeadsRecord, documents: HeadsDocuments, stored: StoredScores, model: LanguageModel
) -> Evidence:
    """All the heads of the run, with or without a program, and the documents that its text-blind baseline knew."""
    heads, max_tokens = sorted(map(parse_head, {*record.heads, *record.rejected})), record.text.max_tokens
    if list(map(str, heads)) != stored.heads or not heads:
        raise damaged(run.path / METRICS, f"it has other heads than {SCORES}.")
    if record.format_version > 1 and not documents.fitting:
        raise damaged(run.path / DOCUMENTS, "it has no fitting documents.")
    model.check_heads(heads, max_tokens)
    check_fit(run, model, documents.scored, max_tokens)
    check_fit(run, model, documents.fitting, model.longest_text(len(heads)))
    check_fit(run, model, documents.long_test, max(map(len, documents.fitting), default=0))
    return Evidence(model, heads, documents.fitting, [], max_tokens)


def _figure_checks(record: HeadsRecord, again: ProgramFigures, documents: HeadsDocuments) -> Iterator[Check]:
    """The record against the figures that were measured again, and notes on those that could not be."""
    tolerance, released = TOLERANCES[record.model.dtype], record.format_version == 1
    stored = record.model_dump(include={*ProgramFigures.model_fields, "documents"})
    fitted = record.documents.fit if released else len(documents.fitting)
    sizes = {"fit": fitted, "choose": len(documents.used) - fitted, "test": len(documents.scored)}
    name, ignoring = "mean IoU, baselines and each head's figures", _BEYOND_FORMAT_1 if released else ()
    yield figures_check(name, stored, again.model_dump() | {"documents": sizes}, tolerance=tolerance, ignoring=ignoring)
    if released:
        if record.heads and not record.rejected:
            means = {key: np.mean([getattr(head, key) for head in record.heads.values()]) for key in _TEXT_BLIND}
            name, claimed = "the text-blind IoU is the heads' mean", record.test.model_dump(include=set(means))
            yield figures_check(name, claimed, means, tolerance=TOLERANCES["float32"])
        yield not_measured("text-blind IoU, and IoU on long documents", "a run of format 1 lacks the documents")
    yield not_measured("time, memory and the back end's own figures", "they describe the making of the programs")


def _iou(
    model: LanguageModel, programs: HeadPrograms[Head], heads: Sequence[Head], documents: Sequence[Sequence[int]]
) -> np.ndarray:
    """IoU (documents, heads), which is 0 once a program has been rejected."""
    scores = np.zeros((len(documents), len(heads)))
    with track("Comparing programs with attention", len(documents)) as progress:
        for index, actual in enumerate(model.attention(documents, heads)):
            tokens = model.tokenizer.strings(documents[index])
            found = programs.attend_checked(tokens, prefix_cuts(len(tokens), index))
            scores[index] = [iou(found[head], actual[at]) if head in found else 0 for at, head in enumerate(heads)]
            progress.advance()
    return scores


def _joined(model: LanguageModel, documents: Sequence[Sequence[int]], heads: int) -> list[int]:
    opening, closing = model.tokenizer.opening, model.tokenizer.closing
    inner = [token for ids in documents for token in ids[len(opening) : len(ids) - len(closing)]]
    length = min(_LONGER * max(map(len, documents)), model.longest_text(heads))
    return [*opening, *inner[: length - len(opening) - len(closing)], *closing]
