"""Checks a `replace-eval` run by replacing the model's heads again, with its programs and with its baselines.

Every metric is computed again from the run's values by document, by head and by question. Measuring all of those again
would take as long as the run, so a sample of them is measured, and whatever the run's format did not store.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from pydantic import PositiveInt

from w2c.check.compare import compare
from w2c.check.result import Check, Verification, not_measured
from w2c.check.sampling import mean_check
from w2c.heads import checks
from w2c.heads.record import DOCUMENTS, SCORES
from w2c.heads.replace.curve import OWN_ORDER, measure_curve
from w2c.heads.replace.examples import from_stored
from w2c.heads.replace.losses import Example, make_example, prompt_example
from w2c.heads.replace.measure import (
    MEASURES,
    RawScores,
    ReplacementPlan,
    array_name,
    head_counts,
    measure,
    replacement_metrics,
)
from w2c.heads.replace.metrics import Baseline, ReplacementMetrics
from w2c.heads.replace.questions import encode_choices
from w2c.heads.replace.record import ReplaceDocuments, ReplaceRecord
from w2c.heads.replace.replacement_setup import ReplacementSetup
from w2c.heads.replace.replacements import ProgramLostError
from w2c.models.pretrained.model import LanguageModel
from w2c.models.pretrained.source import ModelArgument
from w2c.models.sites import parse_head
from w2c.runs.journal import MemoryJournal
from w2c.runs.migrate import never_stored
from w2c.runs.migrate.replace_eval import upgraded_documents, upgraded_scores
from w2c.runs.record import Stored
from w2c.runs.seeds import stream
from w2c.runs.store import CONFIG, METRICS, Run, damaged, read_arrays, read_json
from w2c.runs.writing import hash_file

_SAMPLE = 16  # This many heads, questions of each set and documents are measured again.
_ARITHMETIC = 1e-6  # The tolerance for metrics that are computed from stored values alone.
_LOSS_ROUNDING = 10  # A loss has been through every layer, and is rounded this many times more than an IoU.


class _Budgets(Stored):
    baselines: PositiveInt | None
    damage_tokens: PositiveInt


class _Asked(Stored):
    """What config.yaml says was to be measured. A record cannot escape a baseline by leaving it out."""

    order: str
    baselines: list[Baseline]
    documents: _Budgets

    def compared(self, points: int, tested: int) -> tuple[list[Baseline], int]:
        """Return the baselines of a curve with this many points and test documents, and their number of documents."""
        baselines = list(dict.fromkeys(self.baselines)) if points > 1 else []
        return baselines, min(self.documents.baselines or tested, tested) if baselines else 0


def verify(
    run: Run, *, data: Path | None, seed: int, device: str, model_path: ModelArgument | None = None
) -> Verification:
    """Measure the run's curve, damage and question scores again, and the curve on `data` if it is given."""
    record, asked, path = ReplaceRecord.of(run), _Asked.parse(run.config, run.path / CONFIG), run.path / DOCUMENTS
    documents = ReplaceDocuments.parse(upgraded_documents(run, read_json(path)), path)
    stored = _stored_measurements(run, record, documents, asked)
    model, tolerance = record.model.reopen(run, device, model_path), checks.TOLERANCES[record.model.dtype]
    model.check_heads(stored.heads or model.heads[:1], record.text.max_tokens)
    test, calibration = _examples(run, record, documents, model)
    test_ids, example, completed = [text.ids for text in test], None, None
    found = [
        checks.model_check(record.model, model),
        compare("the kind of order", record.ordered_by, asked.order, tolerance=0),
        checks.held_out_check(test_ids, documents.scored, documents.used_tokens),
        not_measured("how the orders were found", "the curve is measured again in the stored ones"),
    ]
    with checks.open_programs(run, model, stored.heads) as programs, suppress(ProgramLostError):  # See `soundness`.
        setup = ReplacementSetup(model, programs, list(stored.heads), calibration, test, MemoryJournal())
        plan = _sampled_plan(run, model, documents, stored, asked, _sample_seed(run, seed))
        again = measure(setup, plan)
        overlap, example = checks.overlap_check(model, programs, documents.scored, stored.iou, again.iou, tolerance)
        found += [overlap, *checks.edit_checks(run, model, programs, test_ids)]

        sums = stored.sums["programs"].copy()
        if f"{SCORES}:kl" in never_stored(run):
            sums[:, 1, plan.documents] = again.sums["programs"][:, 1]
        stored = replace(
            stored,
            sums={**again.sums, **stored.sums, "programs": sums},
            baseline_orders=again.baseline_orders,
            ignoring_tokens=again.ignoring_tokens,
        )
        due = replacement_metrics(stored, documents.questions)
        found += _sample_checks(model, documents, plan, stored, again, _LOSS_ROUNDING * tolerance)
        found += _metric_checks(run, record, due, tolerance)
        if "baseline_orders" in never_stored(run):
            completed = record.model_copy(update={"curve": due.curve, "heads": due.heads})
        if data is not None:
            found += _new_data_checks(run, setup, record, documents, stored, data, seed)
    return Verification((checks.soundness(programs), *found), example, completed)


def _examples(
    run: Run, record: ReplaceRecord, documents: ReplaceDocuments, model: LanguageModel
) -> tuple[list[Example], list[Example]]:
    """Return the test and the calibration documents, once they prove to be whole."""
    texts = [*documents.test, *documents.calibration]
    if [text.ids for text in documents.calibration] != documents.scored:
        raise damaged(run.path / DOCUMENTS, "its two lists of calibration documents differ.")
    if len({bool(text.rivals) for text in texts}) > 1:
        raise damaged(run.path / DOCUMENTS, "only some of its documents are prompts.")
    checks.check_fit(run, model, [text.ids for text in texts], record.text.max_tokens)
    checks.check_fit(run, model, {(token,) for text in texts for token in (*text.targets, *text.rivals)}, 1)
    return list(map(from_stored, documents.test)), list(map(from_stored, documents.calibration))


def _stored_measurements(run: Run, record: ReplaceRecord, documents: ReplaceDocuments, asked: _Asked) -> RawScores:
    """Return what scores.npz keeps of the run's measurements."""
    arrays = upgraded_scores(run, read_arrays(run.path / SCORES))
    heads, array = checks.stored_heads(run, arrays, record.order), partial(checks.stored_array, run, arrays)
    shares = [point.fraction for point in next(iter(record.questions.values()), [])]
    counts, asked_at = head_counts([at.fraction for at in record.curve], len(heads)), head_counts(shares, len(heads))
    names = MEASURES if documents.test[0].rivals else MEASURES[:2]
    sizes = {"programs": len(documents.test)}
    if record.baseline_orders:
        baselines, shared = asked.compared(len(counts), len(documents.test))
        if set(baselines) != set(record.baseline_orders):
            raise damaged(run.path / METRICS, f"it has other baselines than {CONFIG} asks for.")
        sizes |= {line: shared for name in baselines for line in (name, name + OWN_ORDER)}
    return RawScores(
        heads=heads,
        order=list(map(parse_head, record.order)),
        baseline_orders={name: list(map(parse_head, order)) for name, order in record.baseline_orders.items()},
        iou=array("iou", len(documents.scored), len(heads)),
        ignoring_tokens=(),
        damage=array("damage", len(heads), 2),
        tokens=np.array([len(text.positions) for text in documents.test]),
        counts=counts,
        sums={
            line: np.stack([array(array_name(line, name), len(counts), size) for name in names], axis=1)
            for line, size in sizes.items()
        },
        question_counts=asked_at,
        likelihoods={
            name: array(f"likelihoods_{name}", len(asked_at), sum(len(question.choices) for question in questions))
            for name, questions in documents.questions.items()
        },
    )


def _sampled_plan(
    run: Run, model: LanguageModel, documents: ReplaceDocuments, stored: RawScores, asked: _Asked, seed: int
) -> ReplacementPlan:
    """Return the run's plan for a sample of everything. Baselines that it has no values of are measured in full."""
    baselines, shared = asked.compared(len(stored.counts), len(documents.test))
    sample = _sample(shared, seed, "baselines") if stored.baseline_orders else list(range(shared))
    others = _sample(len(documents.test) - shared, seed, "documents")
    has_targets = model.causal or f"{DOCUMENTS}:masked tokens" not in never_stored(run)
    return ReplacementPlan(
        order=stored.order,
        fractions=list(stored.counts.values()),
        baselines=baselines,
        baseline_documents=len(sample),
        damage_tokens=asked.documents.damage_tokens,
        questions={
            name: [own[at] for at in _sample(len(own), seed, name)] for name, own in documents.questions.items()
        },
        question_fractions=list(stored.question_counts.values()),
        seed=seed,
        documents=[*sample, *(shared + index for index in others)],
        heads=_sample(len(stored.heads), seed, "heads") if has_targets else [],
        baseline_orders=stored.baseline_orders or None,
    )


def _sample_seed(run: Run, seed: int) -> int:
    """Return a seed that depends on the stored values too, so that none can be changed with the sample in view."""
    return int(stream(seed, hash_file(run.path / SCORES)).integers(2**31))


def _sample(size: int, seed: int, role: str) -> list[int]:
    return sorted(stream(seed, f"verify {role}").permutation(size)[:_SAMPLE].tolist())


def _sample_checks(
    model: LanguageModel,
    documents: ReplaceDocuments,
    plan: ReplacementPlan,
    stored: RawScores,
    again: RawScores,
    allowed: float,
) -> Iterator[Check]:
    """Compare the sample that was measured again with the stored values. They may differ by `allowed` nats a token."""

    def sampled(name: str, old: np.ndarray, new: np.ndarray, count: int, total: int, unit: str) -> Iterator[Check]:
        where = f"{name}, on {count} of {total} {unit}"
        if count:
            yield compare(where, old.tolist(), new.tolist(), tolerance=0, absolute=allowed)
        if count < total:
            yield not_measured(f"{name}, on the other {unit}", "their stored values were used. --seed draws the sample")

    def per_token(lines: Sequence[str], count: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the stored and the new values (lines, points, measures, documents) on the first of the sample."""
        old = (
            np.array([stored.sums[line][..., (plan.documents or [])[:count]] for line in lines]) / again.tokens[:count]
        )
        new = np.array([again.sums[line] for line in lines]) / again.tokens[:count]
        if old.shape[2] == len(MEASURES):  # Rounding may tip which side wins a near tie.
            new[:, :, -1] = np.where(np.abs(new[:, :, -2]) > allowed, new[:, :, -1], old[:, :, -1])
        return old, new

    count, total = len(again.tokens), len(stored.tokens)
    yield from sampled("loss and KL with heads replaced", *per_token(["programs"], count), count, total, "documents")
    if plan.baseline_orders:
        baselines = [line for line in again.sums if line != "programs"]
        count, total = plan.baseline_documents, stored.sums[baselines[0]].shape[-1]
        yield from sampled("loss and KL of the baselines", *per_token(baselines, count), count, total, "documents")
    old, new = stored.damage[plan.heads], again.damage
    yield from sampled("damage of each head alone", old, new, len(new), len(stored.heads), "heads")
    for name, questions in documents.questions.items():
        chosen, starts = _sample(len(questions), plan.seed, name), np.cumsum([0, *(len(q.choices) for q in questions)])
        columns = [column for index in chosen for column in range(starts[index], starts[index + 1])]
        tokens = [len(choice.targets) for index in chosen for choice in encode_choices(model, questions[index])]
        old, new = stored.likelihoods[name][:, columns] / tokens, again.likelihoods[name] / tokens
        yield from sampled(f"likelihoods of {name}", old, new, len(chosen), len(questions), "questions")


def _metric_checks(run: Run, record: ReplaceRecord, due: ReplacementMetrics, tolerance: float) -> Iterator[Check]:
    """Compare the record with the metrics that follow from the stored values and the baselines' new ones."""
    sides, unknown = (record.model_dump(include=set(dict(due))), due.model_dump()), list(never_stored(run))
    baselines = (
        {"curve": [{key: point.pop(key) for key in ("baselines", "own_order")} for point in side["curve"]]}
        for side in sides
    )
    yield compare("the baselines", *baselines, tolerance=tolerance, ignoring=unknown)
    lacks_kl = f"{SCORES}:kl" in unknown
    if lacks_kl and np.isnan(due.curve[0].kl):
        unknown.append("curve.*.kl")
        yield not_measured("KL along the curve", "the run does not keep it by document")
    if f"{DOCUMENTS}:questions" in unknown and record.questions:
        unknown.append("questions")
        yield not_measured("question scores", "the run does not keep the questions")
    name = "perplexity, the curve, the heads and the question scores"
    yield compare(name, *sides, tolerance=tolerance if lacks_kl else _ARITHMETIC, ignoring=unknown)


def _new_data_checks(
    run: Run,
    setup: ReplacementSetup,
    record: ReplaceRecord,
    documents: ReplaceDocuments,
    stored: RawScores,
    data: Path,
    seed: int,
) -> Iterator[Check]:
    """Check what each point of the curve does to the loss on a new text, or to the logit difference on new prompts."""
    model, examples = setup.model, list[Example]()
    if documents.test[0].rivals:
        metric = "logit_difference"
        examples += map(prompt_example, checks.new_prompts(run, model, data, documents.used, seed))
    else:
        metric, fresh = "loss", checks.new_ids(model, data, documents.used, record.text.max_tokens, seed)
        examples += [make_example(model, ids, seed) for ids in fresh]
    replaced, line = [stored.order[:count] for count in stored.counts], MEASURES.index(metric)
    sums = measure_curve(replace(setup, journal=MemoryJournal()), {"programs": replaced}, 0, examples)["programs"]
    new = sums[:, line] / [len(example.positions) for example in examples]
    old = stored.sums["programs"][:, line] / stored.tokens
    for index, fraction in list(enumerate(stored.counts.values()))[1:]:
        name = f"added {metric.replace('_', ' ')} at {fraction:.0%} on {data.name}"
        yield mean_check(name, float((old[index] - old[0]).mean()), len(stored.tokens), new[index] - new[0])
