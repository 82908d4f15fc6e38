"""Checks a `synth-heads` run: scores its programs as they now stand, and its baselines, against the model again."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from w2c.check.compare import compare
from w2c.check.result import Check, Verification, not_measured
from w2c.check.sampling import mean_check
from w2c.heads import checks
from w2c.heads.evidence import Evidence
from w2c.heads.programs import HeadPrograms, prefix_cuts
from w2c.heads.record import DOCUMENTS, SCORES
from w2c.heads.synth.importance import row_importance
from w2c.heads.synth.measure import measure, most_telling_program
from w2c.heads.synth.record import HeadsDocuments, HeadsRecord, SynthesisMetrics
from w2c.models.pretrained.model import LanguageModel
from w2c.models.pretrained.pairs import Ids, PromptPair
from w2c.models.pretrained.source import ModelArgument
from w2c.models.sites import Head
from w2c.runs.journal import MemoryJournal
from w2c.runs.migrate import never_stored
from w2c.runs.progress import track
from w2c.runs.store import METRICS, Run, damaged, read_arrays

_LONGER = 3  # The programs are also tried on a text this many times as long as the longest test document.
_TEXT_BLIND = ("text_blind", "text_blind_without_first")


def verify(
    run: Run, *, data: Path | None, seed: int, device: str, model_path: ModelArgument | None = None
) -> Verification:
    """Score the programs and the baselines again on the run's documents, and the programs on `data` if it is given."""
    record, documents = HeadsRecord.of(run), HeadsDocuments.read(run.path / DOCUMENTS)
    arrays, model = read_arrays(run.path / SCORES), record.model.reopen(run, device, model_path)
    heads = checks.stored_heads(run, arrays, {*record.heads, *record.rejected})
    evidence, test = _evidence(run, record, documents, heads, model), documents.scored
    slots = [slot for slot, head in enumerate(heads) if str(head) in record.heads]
    working, tolerance = [heads[slot] for slot in slots], checks.TOLERANCES[record.model.dtype]
    stored_iou, edited = checks.stored_array(run, arrays, "iou", len(test), len(heads)), checks.edited_programs(run)
    with checks.open_programs(run, model, working) as programs:
        sources = {head: edited.get(str(head), source) for head, source in programs.sources.items()}
        again, iou = measure(programs, evidence, documents, MemoryJournal(), sources)
        overlap, example = checks.overlap_check(model, programs, test, stored_iou[:, slots], iou[:, slots], tolerance)
        found = [overlap, *_metric_checks(run, record, again, tolerance), checks.model_check(record.model, model)]
        found.append(checks.held_out_check(test, documents.fitting, documents.used_tokens))
        found += checks.edit_checks(run, model, programs, test)
        if working and data is not None:
            means = _new_iou(run, evidence, programs, documents, data, seed).mean(axis=1)
            found.append(mean_check(f"mean IoU on {data.name}", record.test.iou, record.test.documents, means))
        if working:
            longer = _joined(model, test, len(working))
            mean = _iou(Evidence(model, working, [], [], len(longer)), programs, [longer]).mean()
            found.append(Check("a longer text", None, f"IoU {mean:.3f} on held-out text of {len(longer)} tokens"))
    completed = record.model_copy(update={"heads": again.heads}) if "ignores_tokens" in never_stored(run) else None
    return Verification((checks.soundness(programs), *found), example, None if programs.rejected else completed)


def _evidence(
    run: Run, record: HeadsRecord, documents: HeadsDocuments, heads: list[Head], model: LanguageModel
) -> Evidence:
    """Return the evidence from which the run's text-blind baseline was made, once its documents prove to be whole."""
    if not heads:
        raise damaged(run.path / METRICS, "it has no heads.")
    if not documents.fitting and f"{DOCUMENTS}:fitting" not in never_stored(run):
        raise damaged(run.path / DOCUMENTS, "it has no training documents.")
    max_tokens = record.text.max_tokens
    model.check_heads(heads, max_tokens)
    checks.check_fit(run, model, documents.scored, max_tokens)
    checks.check_fit(run, model, documents.fitting, model.longest_text(len(heads)))
    checks.check_fit(run, model, documents.long_test, max(map(len, documents.fitting), default=0))
    pairs = [PromptPair("", **dict(prompt)) for prompt in documents.prompts]
    if [(pair.ids, len(pair.counterfactual)) for pair in pairs] != [
        (ids, len(ids)) for ids in documents.scored * record.weighted_rows
    ]:
        raise damaged(run.path / DOCUMENTS, "its prompts are not those that the run was tested on.")
    checks.check_fit(run, model, [[token] for pair in pairs for token in (*pair.counterfactual, *pair.candidates)], 1)
    importance = row_importance(model, heads, pairs) if pairs else None
    return Evidence(model, heads, documents.fitting, [], max_tokens, importance)


def _metric_checks(run: Run, record: HeadsRecord, again: SynthesisMetrics, tolerance: float) -> Iterator[Check]:
    """Compare the record with the metrics that were measured again, and list those that could not be."""
    stored, unknown = record.model_dump(include=set(SynthesisMetrics.model_fields)), [*never_stored(run), "summary"]
    if not again.documents.fit:
        unknown += [*_TEXT_BLIND, "long_test", "documents.fit", "documents.choose"]
        sizes = record.documents.fit + record.documents.choose, again.documents.choose
        yield compare("the number of documents that made the programs", *sizes, tolerance=0)
        if record.heads and not record.rejected:
            means = {key: np.mean([getattr(head, key) for head in record.heads.values()]) for key in _TEXT_BLIND}
            claimed = record.test.model_dump(include=set(means))
            yield compare("the text-blind IoU is the heads' mean", claimed, means, tolerance=tolerance)
        yield not_measured("text-blind IoU, and IoU on long documents", "the run does not keep their documents")
    if "categories by today's rule" in unknown:
        unknown += ["category", "categories"]
        yield not_measured("the programs' categories", "the run's release had other rules for them")
    # Rounding may tip a near tie, so the program to show is chosen by the stored metrics.
    due = again.model_copy(update={"shown_program": most_telling_program(record.heads)})
    yield compare("mean IoU, baselines and each head's metrics", stored, due, tolerance=tolerance, ignoring=unknown)
    if reworded := [name for name, head in again.heads.items() if head.summary != record.heads[name].summary]:
        today = f"{reworded[0]} would read: {again.heads[reworded[0]].summary}"
        yield Check("the programs' summaries", None, f"{len(reworded)} differ from today's wording. {today}")
    yield not_measured("time, memory and the back end's own metrics", "they describe the making of the programs")


def _new_iou(
    run: Run, evidence: Evidence, programs: HeadPrograms[Head], documents: HeadsDocuments, data: Path, seed: int
) -> np.ndarray:
    """Return the IoU (documents, heads) on a file of the kind that the run read."""
    model, heads, longest = evidence.model, evidence.heads, evidence.max_tokens
    if not documents.prompts:
        return _iou(evidence, programs, checks.new_ids(model, data, documents.used, longest, seed))
    importance = row_importance(model, heads, checks.new_prompts(run, model, data, documents.used, seed))
    return _iou(Evidence(model, heads, [], [], longest, importance), programs, list(importance))


def _iou(evidence: Evidence, programs: HeadPrograms[Head], documents: Sequence[Ids]) -> np.ndarray:
    """Return the IoU (documents, heads), which is 0 for a head without a working program."""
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
