"""Checks of a `replace-eval` run: its copies of the programs, swapped into the model again."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from w2c.lm.model import LanguageModel
from w2c.lm.names import Head, parse_head
from w2c.lm.programs import HeadPrograms
from w2c.lm.record import DOCUMENTS, SCORES, ModelEntry
from w2c.replace.losses import Example, Trial, batches_of, make_example
from w2c.replace.stand_ins import ProgramLostError, program_stand_ins
from w2c.runs.progress import track
from w2c.runs.store import Run, damaged, read_arrays, read_json
from w2c.verify.head_edits import edit_checks
from w2c.verify.heads import (
    TOLERANCES,
    checked_ids,
    compare_scores,
    new_ids,
    open_programs,
    soundness,
    stored_ids,
)
from w2c.verify.result import Check, Verification
from w2c.verify.sampling import mean_check, value_check

_DOCUMENTS_MEASURED_AGAIN = 16


def verify(run: Run, *, data: Path | None, seed: int, device: str, model_path: str | None = None) -> Verification:
    model, order = ModelEntry.of(run).reopen(run, device, model_path), list(map(parse_head, run.metrics["order"]))
    if not order:
        return Verification((Check("programs", None, "all were rejected, so the run claims nothing about them"),))
    with open_programs(run, model, order) as programs:
        documents = stored_ids(run, model)
        _, overlap, counterexample = compare_scores(run, model, programs, order, documents)
        checks = [overlap, *edit_checks(run, model, programs, documents)]
        with suppress(ProgramLostError):  # The first check reports it.
            checks += _curve_checks(run, model, programs, order, data, seed)
        if run.metrics["questions"]:
            checks.append(Check("question scores", None, "not measured again: a run does not keep the questions"))
        return Verification((soundness(programs), *checks), counterexample)


def _curve_checks(
    run: Run, model: LanguageModel, programs: HeadPrograms[Head], order: list[Head], data: Path | None, seed: int
) -> list[Check]:
    curve, tolerance = run.metrics["curve"], TOLERANCES[run.metrics["model"]["dtype"]]
    replaced = [order[: point["heads"]] for point in curve]
    examples, stored = _stored_losses(run, model, len(curve))
    tokens = np.array([len(example.targets) for example in examples])
    again = _losses(model, programs, examples[:_DOCUMENTS_MEASURED_AGAIN], replaced)
    gap = float(np.abs(again - (stored / tokens)[:, : again.shape[1]]).max())
    detail = f"{again.shape[1]} test documents at {len(curve)} points, within {gap:.1g} nats a token of the run"
    checks = [Check("loss with heads replaced", gap <= 10 * tolerance, detail)]
    for point, losses in zip(curve[1:], stored[1:], strict=True):
        added = float(np.expm1((losses - stored[0]).sum() / tokens.sum()))
        name = f"added perplexity at {point['fraction']:.0%}, from the stored losses"
        stated = np.inf if point["added_perplexity"] is None else point["added_perplexity"]
        checks.append(value_check(name, stated, added, absolute=1e-6))
    if data is not None:
        fresh = [make_example(model, ids, seed) for ids in new_ids(run, model, data, seed)]
        new = _losses(model, programs, fresh, replaced)
        for index, point in enumerate(curve[1:], 1):
            claimed = float(((stored[index] - stored[0]) / tokens).mean())
            name = f"added loss at {point['fraction']:.0%} on {data.name}"
            checks.append(mean_check(name, claimed, len(examples), new[index] - new[0]))
    return checks


def _stored_losses(run: Run, model: LanguageModel, points: int) -> tuple[list[Example], np.ndarray]:
    try:
        examples = [
            Example(
                tuple(checked_ids(one["ids"], model)),
                tuple(one["positions"]),
                tuple(checked_ids(one["targets"], model)),
            )
            for one in read_json(run.path / DOCUMENTS)["test"]
        ]
        return examples, read_arrays(run.path / SCORES)["loss"].reshape(points, len(examples))
    except (KeyError, TypeError, ValueError) as error:
        raise damaged(run.path / DOCUMENTS, f"it does not agree with {SCORES} ({error}).") from None


def _losses(
    model: LanguageModel, programs: HeadPrograms[Head], examples: Sequence[Example], replaced: Sequence[Sequence[Head]]
) -> np.ndarray:
    """The mean loss of a token (sets of heads, documents)."""
    parts = []
    with track("Measuring the replacement curve", len(examples)) as progress:
        for batch in batches_of(examples):
            trial = Trial(model, batch)
            stand_ins = program_stand_ins(model, programs, trial.batch, replaced[-1])
            parts.append([trial.measure({head: stand_ins[head] for head in heads})[0] for heads in replaced])
            progress.advance(len(batch))
    return np.asarray(np.concatenate(parts, axis=1) / [len(example.targets) for example in examples])
