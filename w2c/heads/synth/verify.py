"""Checks of a `synth-heads` run: its programs, as they now stand, and its baselines against the model's attention."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from w2c.check.compare import compare
from w2c.check.result import Check, Verification, not_measured
from w2c.check.sampling import mean_check
from w2c.heads.checks import (
    TOLERANCES,
    StoredScores,
    check_fit,
    held_out_check,
    model_checks,
    new_ids,
    new_prompts,
    open_programs,
    overlap_check,
    relabelling_checks,
    soundness,
)
from w2c.heads.edits import edit_checks, measured_sources
from w2c.heads.evidence import Evidence
from w2c.heads.programs import HeadPrograms, prefix_cuts
from w2c.heads.synth.figures import program_figures
from w2c.heads.synth.importance import row_importance
from w2c.heads.synth.record import HeadsDocuments, HeadsRecord, ProgramFigures, most_telling_program
from w2c.heads.synth.scoring import score_held_out
from w2c.models.pretrained.model import LanguageModel
from w2c.models.pretrained.pairs import Ids, PromptPair
from w2c.models.pretrained.record import DOCUMENTS, SCORES
from w2c.models.pretrained.source import ModelArgument
from w2c.models.sites import Head, parse_head
from w2c.runs.journal import MemoryJournal
from w2c.runs.progress import track
from w2c.runs.store import METRICS, Run, damaged

_LONGER = 3  # Times the longest test document.
_TEXT_BLIND = ("text_blind", "text_blind_without_first")
_DESCRIPTIONS = ("category", "summary", "categories")
_BEYOND_FORMAT_1 = (
    *_TEXT_BLIND,
    "long_test",
    "best_baseline",
    "margin",
    "margin_standard_error",
    "ignores_tokens",
    *_DESCRIPTIONS,
)


def verify(
    run: Run, *, data: Path | None, seed: int, device: str, model_path: ModelArgument | None = None
) -> Verification:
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
        checks = [overlap, *_figure_checks(record, again, documents), *model_checks(record.model, model)]
        checks += relabelling_checks(record, record.model, bool(documents.fitting))
        if record.format_version > 1:
            checks.append(held_out_check(documents.scored, documents.fitting, documents.used_tokens))
        checks += edit_checks(run, model, programs, documents.scored)
        if working and data is not None:
            means = _new_iou(run, evidence, programs, documents, data, seed).mean(axis=1)
            checks.append(mean_check(f"mean IoU on {data.name}", record.test.iou, record.test.documents, means))
        if working:
            longer = _joined(model, documents.scored, len(working))
            mean = _iou(Evidence(model, working, [], [], len(longer)), programs, [longer]).mean()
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
    pairs = [PromptPair("", **dict(prompt)) for prompt in documents.prompts]
    if [(pair.ids, len(pair.counterfactual)) for pair in pairs] != [
        (ids, len(ids)) for ids in documents.scored * record.weighted_rows
    ]:
        raise damaged(run.path / DOCUMENTS, "its prompts are not those that the run was tested on.")
    check_fit(run, model, [[token] for pair in pairs for token in (*pair.counterfactual, *pair.candidates)], 1)
    importance = row_importance(model, heads, pairs) if pairs else None
    return Evidence(model, heads, documents.fitting, [], max_tokens, importance)


def _figure_checks(record: HeadsRecord, again: ProgramFigures, documents: HeadsDocuments) -> Iterator[Check]:
    """The record against the figures that were measured again, and notes on those that could not be."""
    tolerance, released = TOLERANCES[record.model.dtype], record.format_version == 1
    stored = record.model_dump(include={*ProgramFigures.model_fields, "documents"})
    fitted = record.documents.fit if released else len(documents.fitting)
    sizes = {"fit": fitted, "choose": len(documents.used) - fitted, "test": len(documents.scored)}
    name, ignoring = "mean IoU, baselines and each head's figures", _BEYOND_FORMAT_1 if released else ()
    yield compare(name, stored, again.model_dump() | {"documents": sizes}, tolerance=tolerance, ignoring=ignoring)
    if record.shown_program != most_telling_program(record.heads):
        yield Check("the program that is shown", False, "it is not the one that gains most over its baseline")
    if released:
        if record.heads and not record.rejected:
            means = {key: np.mean([getattr(head, key) for head in record.heads.values()]) for key in _TEXT_BLIND}
            name, claimed = "the text-blind IoU is the heads' mean", record.test.model_dump(include=set(means))
            yield compare(name, claimed, means, tolerance=TOLERANCES["float32"])
        yield not_measured(
            "text-blind IoU, and IoU on long documents",
            "format 1 lacks the documents. The verdict rests on the first, so it is taken on trust too",
        )
        yield not_measured("categories and summaries", "format 1 had other rules for them")
    yield not_measured("time, memory and the back end's own figures", "they describe the making of the programs")


def _new_iou(
    run: Run, evidence: Evidence, programs: HeadPrograms[Head], documents: HeadsDocuments, data: Path, seed: int
) -> np.ndarray:
    """As `_iou`, on a file of the kind that the run read."""
    model, heads, longest = evidence.model, evidence.heads, evidence.max_tokens
    if not documents.prompts:
        return _iou(evidence, programs, list(map(tuple, new_ids(model, data, documents.used, longest, seed))))
    importance = row_importance(model, heads, new_prompts(run, model, data, documents.used, seed))
    return _iou(Evidence(model, heads, [], [], longest, importance), programs, list(importance))


def _iou(evidence: Evidence, programs: HeadPrograms[Head], documents: Sequence[Ids]) -> np.ndarray:
    """IoU (documents, heads), which is 0 for a head without a working program."""
    scores = []
    with track("Comparing programs with attention", len(documents)) as progress:
        for index, (ids, actual) in enumerate(zip(documents, evidence.attention(documents), strict=True)):
            found = programs.attend_checked(evidence.tokens(ids), prefix_cuts(len(ids), index))
            predicted = np.array([found.get(head, np.zeros_like(actual[0])) for head in evidence.heads])
            scores.append(evidence.overlaps(ids, predicted, actual)[0])
            progress.advance()
    return np.array(scores)


def _joined(model: LanguageModel, documents: Sequence[Sequence[int]], heads: int) -> Ids:
    opening, closing = model.tokenizer.opening, model.tokenizer.closing
    inner = [token for ids in documents for token in ids[len(opening) : len(ids) - len(closing)]]
    length = min(_LONGER * max(map(len, documents)), model.longest_text(heads))
    return (*opening, *inner[: length - len(opening) - len(closing)], *closing)
