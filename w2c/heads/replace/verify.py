"""Checks of a `replace-eval` run: its copies of the programs, and its baselines, swapped into the model again.

Every figure is computed again from the run's values by document, by head and by question. Measuring all of those again
would take as long as the run, so the baselines are measured in full, and of the other values a sample.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
from pydantic import PositiveInt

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
from w2c.heads.edits import edit_checks
from w2c.heads.replace.curve import measure_choices, measure_curve
from w2c.heads.replace.examples import from_stored
from w2c.heads.replace.figures import MEASURES, Measurements, head_counts, swap_figures
from w2c.heads.replace.losses import Example, make_example, prompt_example
from w2c.heads.replace.orders import measure_damage
from w2c.heads.replace.questions import encode_questions
from w2c.heads.replace.record import ReplaceDocuments, ReplaceRecord
from w2c.heads.replace.replacements import ProgramLostError
from w2c.heads.replace.schema import Baseline, SwapFigures
from w2c.heads.replace.swap_setup import SwapSetup
from w2c.models.pretrained.model import LanguageModel
from w2c.models.pretrained.record import DOCUMENTS, SCORES
from w2c.models.pretrained.source import ModelArgument
from w2c.models.sites import Head, parse_head
from w2c.runs.journal import MemoryJournal
from w2c.runs.record import Stored
from w2c.runs.seeds import stream
from w2c.runs.store import CONFIG, METRICS, Run, damaged

_SAMPLE = 16  # Documents beyond those of the baselines; heads; questions of each set.
_ARITHMETIC = 1e-6  # The tolerance for figures that are computed from stored values alone.
_LOSS_ROUNDING = 10  # A loss has been through every layer, and is rounded this many times more than an IoU.


class _Budgets(Stored):
    baselines: PositiveInt
    damage_tokens: PositiveInt


class _Asked(Stored):
    """What config.yaml says was to be measured. A record cannot escape a baseline by leaving it out."""

    order: str
    baselines: list[Baseline]
    documents: _Budgets


def verify(
    run: Run, *, data: Path | None, seed: int, device: str, model_path: ModelArgument | None = None
) -> Verification:
    """Measure the run's curve, damage and question scores again, and the curve on `data` if it is given."""
    record, documents = ReplaceRecord.of(run), ReplaceDocuments.read(run.path / DOCUMENTS)
    asked, stored = _Asked.parse(run.config, run.path / CONFIG), _stored_measurements(run, record, documents)
    model, tolerance = record.model.reopen(run, device, model_path), TOLERANCES[record.model.dtype]
    model.check_heads(stored.heads or model.heads[:1], record.text.max_tokens)
    test, calibration = _examples(run, record, documents, model)
    checks, counterexample = [*model_checks(record.model, model)], None
    checks += relabelling_checks(record, record.model, bool(documents.calibration))
    checks.append(compare("the kind of order", record.ordered_by, asked.order, tolerance=0))
    if record.format_version > 1:
        checks.append(held_out_check([example.ids for example in test], documents.scored, documents.used_tokens))
    with open_programs(run, model, stored.heads) as programs, suppress(ProgramLostError):  # `soundness` reports it.
        setup = SwapSetup(model, programs, list(stored.heads), calibration, test, MemoryJournal())
        setup.admit()
        overlap, counterexample = overlap_check(
            model, programs, stored.heads, documents.scored, stored.iou, setup.iou, tolerance
        )
        checks += [overlap, *edit_checks(run, model, programs, [example.ids for example in test])]
        checks += _curve_checks(setup, record, documents, stored, asked, seed)
        checks += _damage_checks(setup, record, stored, asked, seed)
        checks += _question_checks(setup, record, documents, stored, seed)
        if data is not None:
            checks += _new_data_checks(run, setup, record, documents, stored, data, seed)
    return Verification((soundness(programs), *checks), counterexample)


def _examples(
    run: Run, record: ReplaceRecord, documents: ReplaceDocuments, model: LanguageModel
) -> tuple[list[Example], list[Example]]:
    """The test and the calibration documents. Format 1 has a decoder's targets only, as they are its next tokens."""
    test, calibration = (list(map(from_stored, part)) for part in (documents.test, documents.calibration))
    if record.format_version == 1:
        calibration = [Example(ids, tuple(range(len(ids) - 1)), ids[1:]) for ids in documents.scored]
    if [example.ids for example in calibration] != documents.scored:
        raise damaged(run.path / DOCUMENTS, "its two lists of calibration documents differ.")
    if len({type(example) for example in (*test, *calibration)}) > 1:
        raise damaged(run.path / DOCUMENTS, "only some of its documents are prompts.")
    check_fit(run, model, [example.ids for example in (*test, *calibration)], record.text.max_tokens)
    scored = {token for text in (*documents.test, *documents.calibration) for token in (*text.targets, *text.rivals)}
    check_fit(run, model, [[token] for token in scored], 1)
    return test, calibration


def _stored_measurements(run: Run, record: ReplaceRecord, documents: ReplaceDocuments) -> Measurements:
    """What scores.npz keeps of the run's measurements. Format 1 has no KL by document, which is NaN here."""
    scores, heads, released = StoredScores(run), sorted(map(parse_head, record.order)), record.format_version == 1
    if list(map(str, heads)) != scores.heads:
        raise damaged(run.path / METRICS, f"it has other heads than {SCORES}.")
    shares = [point.fraction for point in next(iter(record.questions.values()), [])]
    counts, asked_at = head_counts([at.fraction for at in record.curve], len(heads)), head_counts(shares, len(heads))
    names = MEASURES[:1] if released else MEASURES if documents.test[0].rivals else MEASURES[:2]
    lines = [scores.array(name, len(counts), len(documents.test)) for name in names]
    lines += [np.full_like(lines[0], np.nan)] * released
    listed = np.reshape([(record.heads[name].added_loss, record.heads[name].kl) for name in scores.heads], (-1, 2))
    return Measurements(
        heads=heads,
        order=list(map(parse_head, record.order)),
        iou=scores.array("iou", len(documents.scored), len(heads)),
        ignoring_tokens=(),
        damage=listed if released else scores.array("damage", len(heads), 2),
        tokens=np.array([len(text.positions) for text in documents.test]),
        counts=counts,
        sums={"programs": np.stack(lines, axis=1)},
        question_counts=asked_at,
        likelihoods={
            name: scores.array(f"likelihoods_{name}", len(asked_at), sum(len(one.choices) for one in questions))
            for name, questions in documents.questions.items()
        },
    )


def _curve_checks(
    setup: SwapSetup, record: ReplaceRecord, documents: ReplaceDocuments, stored: Measurements, asked: _Asked, seed: int
) -> Iterator[Check]:
    """The programs' losses on a sample of documents; then every figure, from the stored values and fresh baselines."""
    baselines = list(dict.fromkeys(asked.baselines)) if len(stored.counts) > 1 else []
    shared = min(asked.documents.baselines, len(setup.test)) if baselines else 0
    chosen = [*range(shared), *(shared + index for index in _sample(len(setup.test) - shared, seed, "documents"))]
    sums = measure_curve(setup, _replaced(stored), baselines, shared, [setup.test[index] for index in chosen])
    programs, released = stored.sums["programs"].copy(), record.format_version == 1
    if released:
        programs[:, 1, chosen] = sums["programs"][:, 1]
    gaps = (sums["programs"] - programs[..., chosen]) / stored.tokens[chosen]
    if programs.shape[1] == len(MEASURES):  # Rounding may tip which side wins a near tie.
        gaps[:, -1] *= np.abs(sums["programs"][:, -2]) > _allowed(record)
    where = f"{len(chosen)} of {len(setup.test)} test documents"
    yield from _sample_checks("loss and KL with heads replaced", gaps, where, record, len(chosen) < len(setup.test))

    measured = replace(stored, sums=sums | {"programs": programs}, ignoring_tokens=setup.ignoring_tokens())
    has = record.model_dump(include=set(SwapFigures.model_fields))
    due = swap_figures(measured, documents.questions).model_dump()
    unknown = ["ignores_tokens", "kl_margin", "questions"] if released else []
    if released and len(chosen) < len(setup.test):
        unknown.append("kl")
        yield not_measured("KL along the curve", "a run of format 1 does not keep it by document")
    tolerance = TOLERANCES[record.model.dtype]
    compared = [{"curve": [point.pop("baselines") for point in figures["curve"]]} for figures in (has, due)]
    yield compare("the baselines", *compared, tolerance=tolerance, ignoring=unknown)
    name = "perplexity, the curve, the heads and the question scores"
    yield compare(name, has, due, tolerance=tolerance if released else _ARITHMETIC, ignoring=unknown)


def _damage_checks(
    setup: SwapSetup, record: ReplaceRecord, stored: Measurements, asked: _Asked, seed: int
) -> Iterator[Check]:
    slots = _sample(len(stored.heads), seed, "heads")
    if record.format_version == 1 and not setup.model.causal:
        yield not_measured("damage of each head alone", "a run of format 1 does not keep the masked tokens")
    elif slots:
        few = replace(setup, heads=[stored.heads[slot] for slot in slots], journal=MemoryJournal())
        gaps = measure_damage(few, asked.documents.damage_tokens) - stored.damage[slots]
        where = f"{len(slots)} of {len(stored.heads)} heads"
        yield from _sample_checks("damage of each head alone", gaps, where, record, len(slots) < len(stored.heads))


def _question_checks(
    setup: SwapSetup, record: ReplaceRecord, documents: ReplaceDocuments, stored: Measurements, seed: int
) -> Iterator[Check]:
    if record.format_version == 1 and record.questions:
        yield not_measured("question scores", "a run of format 1 does not keep the questions")
    replaced = [stored.order[:count] for count in stored.question_counts]
    for name, questions in encode_questions(setup.model, documents.questions, max(stored.question_counts)).items():
        chosen, starts = _sample(len(questions), seed, name), np.cumsum([0, *map(len, questions)])
        columns = [column for index in chosen for column in range(starts[index], starts[index + 1])]
        again = measure_choices(setup, name, [questions[index] for index in chosen], replaced)
        tokens = [len(choice.targets) for index in chosen for choice in questions[index]]
        gaps = (again - stored.likelihoods[name][:, columns]) / tokens
        where = f"{len(chosen)} of {len(questions)} questions"
        yield from _sample_checks(f"likelihoods of {name}", gaps, where, record, len(chosen) < len(questions))


def _new_data_checks(
    run: Run,
    setup: SwapSetup,
    record: ReplaceRecord,
    documents: ReplaceDocuments,
    stored: Measurements,
    data: Path,
    seed: int,
) -> Iterator[Check]:
    """What each point of the curve does to the loss on a new text, or to the logit difference on new prompts."""
    examples: list[Example]
    if documents.test[0].rivals:
        measure, examples = (
            "logit_difference",
            list(map(prompt_example, new_prompts(run, setup.model, data, documents.used, seed))),
        )
    else:
        fresh = new_ids(setup.model, data, documents.used, record.text.max_tokens, seed)
        measure, examples = "loss", [make_example(setup.model, ids, seed) for ids in fresh]
    sums = measure_curve(replace(setup, journal=MemoryJournal()), _replaced(stored), (), 0, examples)["programs"]
    new = sums[:, MEASURES.index(measure)] / [len(example.positions) for example in examples]
    old = stored.sums["programs"][:, MEASURES.index(measure)] / stored.tokens
    for index, fraction in list(enumerate(stored.counts.values()))[1:]:
        name = f"added {measure.replace('_', ' ')} at {fraction:.0%} on {data.name}"
        yield mean_check(name, float((old[index] - old[0]).mean()), len(stored.tokens), new[index] - new[0])


def _replaced(stored: Measurements) -> list[Sequence[Head]]:
    return [stored.order[:count] for count in stored.counts]


def _allowed(record: ReplaceRecord) -> float:
    return _LOSS_ROUNDING * TOLERANCES[record.model.dtype]


def _sample(size: int, seed: int, role: str) -> list[int]:
    return sorted(stream(seed, f"verify {role}").permutation(size)[:_SAMPLE].tolist())


def _sample_checks(name: str, gaps: np.ndarray, where: str, record: ReplaceRecord, partial: bool) -> Iterator[Check]:
    """Whether values measured again differ from the stored ones by `gaps` (nats a token) that are only rounding."""
    gap = float(np.abs(gaps).max())
    yield Check(name, gap <= _allowed(record), f"{where}, within {gap:.1g} nats a token of the run")
    if partial:
        yield not_measured(f"{name}, for the rest", "their stored values were used. Another --seed draws others")
