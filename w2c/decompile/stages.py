"""The stages that `pipeline.py` chains. They show progress and write files; the packages below them only compute."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from w2c.decompile.attempt_log import STEPS, AttemptLog
from w2c.decompile.backends import Pruner
from w2c.decompile.extraction import Extractor, Findings
from w2c.decompile.figures import Linearity, ModelEntry, SwapCounts, pooled_agreement
from w2c.decompile.history import TRANSLATION, front
from w2c.decompile.inputs import ModelOrigin, TaskInputs
from w2c.decompile.output import artifacts, summary
from w2c.decompile.output.drafts import ProgramDraft
from w2c.decompile.output.measurement import Outcome, compare, sandbox
from w2c.decompile.output.patching_agreement import measure_swaps
from w2c.decompile.prune.options import SearchOptions, Subject
from w2c.decompile.readings import best_reading
from w2c.decompile.record import CHECKSUMS, PROGRAM, TRAINING, DecompileRecord, TrainingLog
from w2c.decompile.source import SmallTransformer
from w2c.decompile.training import Trainer
from w2c.decompile.verdict import AT_CHANCE, reading_sentences
from w2c.models.memory import reuse_freed_memory
from w2c.models.small.architecture import ASSUMED, NOTES
from w2c.models.small.network import Network
from w2c.models.small.options import WEIGHTS
from w2c.runs.devices import pick_device
from w2c.runs.directory import RunDirectory
from w2c.runs.journal import Journal
from w2c.runs.progress import say, track
from w2c.runs.store import Run, read_json
from w2c.tasks.tokens.generated import GeneratedTask

WARNING_SEQUENCES = 100  # Enough to tell a model that is at chance.


@dataclass(frozen=True)
class TestResults:
    """What model and program predicted on each test sequence, and how they reacted to swaps."""

    outcomes: list[Outcome]
    swaps: list[SwapCounts] | None


def load_or_train(run: RunDirectory, origin: ModelOrigin, inputs: TaskInputs, seed: int, device: str) -> Network:
    """The model, of which the run directory now holds a copy."""
    if origin.load is None:
        assert isinstance(inputs.task, GeneratedTask) and isinstance(origin.source, SmallTransformer)
        target = pick_device(device)
        trainer = Trainer(origin.source, origin.config, inputs.task, inputs.alphabet, inputs.splits.test, seed, target)
        model = _train(run, trainer, origin.source.max_steps)
    else:
        model = origin.load() if origin.saved is None else best_reading(origin.saved, inputs)
    for sentence in reading_sentences(_model_entry(model, origin)):
        say(sentence)
    if origin.stored is not None and (origin.stored / TRAINING).is_file():
        run.write_json(TRAINING, read_json(origin.stored / TRAINING))
    if not (run.resumed and (run.path / WEIGHTS).is_file()):
        artifacts.write_model(run, model)
    return model


def _model_entry(model: Network, origin: ModelOrigin) -> ModelEntry:
    assumed, notes = model.config.get(ASSUMED, {}), model.config.get(NOTES, [])
    return ModelEntry(name=origin.source.name, trained=origin.trained, assumed=assumed, notes=notes)


def _train(run: RunDirectory, trainer: Trainer, max_steps: int) -> Network:
    journal = Journal(run)
    if state := journal.get_arrays("trainer"):
        trainer.restore(state)
    with track("Training the model", max_steps) as bar:
        bar.advance(trainer.step)
        while not trainer.finished:
            start, done = trainer.step, trainer.train_round()
            journal.put_arrays("trainer", trainer.state())
            bar.advance(done.step - start, f"right on {done.short_accuracy:.0%} of short, {done.accuracy:.0%} of all")
    run.write_json(
        TRAINING, TrainingLog(steps=trainer.step, kept=trainer.best_round, rounds=trainer.rounds).model_dump()
    )
    return trainer.model()


def hold_out(run: RunDirectory, model: Network, inputs: TaskInputs) -> Subject:
    """Store the test sequences, and return the others without their labels. Warns of a model that is at chance."""
    artifacts.write_test(run, inputs.splits.test)
    some = inputs.splits.validation[:: 1 + len(inputs.splits.validation) // WARNING_SEQUENCES]
    if summary.is_at_chance(list(compare(None, model, some, inputs.rule)), inputs.rule):
        say(AT_CHANCE)
    fit, validation = ([one.unlabelled() for one in split] for split in (inputs.splits.fit, inputs.splits.validation))
    return Subject(model, inputs.alphabet, inputs.rule, fit, validation)


def extract(run: RunDirectory, subject: Subject, pruner: Pruner, options: SearchOptions) -> Findings:
    """Translate the model, prune the circuit, name what is left, and choose among the programs."""
    # Threads within one product change its rounding, so a second core runs a second attempt instead.
    cores = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with threadpool_limits(1, "blas"), track("Translating, pruning and naming", len(STEPS)) as bar:
            return Extractor(subject, pruner.prune, options, AttemptLog(Journal(run), subject, bar), cores > 1).run()
    finally:
        torch.set_num_threads(cores)


def emit_and_measure(
    run: RunDirectory, model: Network, draft: ProgramDraft | None, origin: ModelOrigin, inputs: TaskInputs
) -> TestResults:
    """Write `program.py`, and run that file in another process against the model on the test sequences."""
    test, path, outcomes = inputs.splits.test, run.path / PROGRAM, []
    if draft is not None:
        artifacts.write_program(
            run, draft, artifacts.describe_program(draft, origin.source.name, inputs.task.name, inputs.rule)
        )
        artifacts.write_lines(run, draft, inputs.alphabet, inputs.splits.validation)
    with sandbox() as box, track("Measuring on the test sequences", len(test)) as bar:
        program = box.load(path) if draft else None
        for outcome in compare(program, model, test, inputs.rule):
            outcomes.append(outcome)
            bar.advance()
        if draft is None or program is None:
            return TestResults(outcomes, None)
        return TestResults(
            outcomes, measure_swaps(box, program.source, path, draft.exported.heads, model, test, inputs.rule).counts
        )


def finish(
    run: RunDirectory,
    model: Network,
    found: Findings,
    results: TestResults,
    origin: ModelOrigin,
    inputs: TaskInputs,
    options: SearchOptions,
) -> Run:
    """Put the figures into the program's docstring and into `metrics.json`, which ends the run."""
    draft, history, outcomes = found.chosen, found.history, results.outcomes
    agreement, first = pooled_agreement(results.swaps or ()), found.states[0]
    measured = summary.shares(outcomes, inputs.rule)
    if draft is not None:
        docstring = artifacts.describe_program(
            draft, origin.source.name, inputs.task.name, inputs.rule, measured, results.swaps or ()
        )
        artifacts.write_program(run, draft, docstring)
        run.write_arrays(CHECKSUMS, {"test": np.array([outcome.checksum for outcome in outcomes], dtype=np.uint16)})
    record = DecompileRecord(
        **dict(measured),
        model=_model_entry(model, origin),
        decision=inputs.rule,
        min_match=options.min_match,
        min_swap_agreement=options.min_swap_agreement,
        swap_agreement=agreement,
        swaps=results.swaps,
        at_chance=summary.is_at_chance(outcomes, inputs.rule),
        out_of_time=found.out_of_time,
        program=None if draft is None else draft.figures(),
        failed_stage=None,
        bands=summary.by_length(outcomes, inputs.rule, getattr(inputs.task, "max_length", None)),
        differences=summary.first_differences(outcomes, inputs.alphabet),
        constant=summary.constant_baseline(outcomes, inputs.alphabet),
        linearity=Linearity(
            norm_variation=dict(first.norm_variation),
            match={point.stage: point.match for point in history if point.stage in TRANSLATION},
            finetune_steps=first.finetune_steps,
        ),
        front=front(history),
        history=history,
        alphabet=inputs.alphabet,
    )
    return record.model_copy(update={"failed_stage": record.due_failed_stage()}).write(run)


@contextmanager
def torch_settings(device: str) -> Iterator[None]:
    """Make torch fast and repeatable for one run, and give the caller its random state and settings back."""
    reuse_freed_memory()
    torch.set_flush_denormal(True)  # Sharp attention is full of denormal numbers, which are slow.
    # On CUDA, `scatter_add`, `index_add_` and the gradient of `gather` otherwise add in a different order each time.
    make_deterministic = pick_device(device).type == "cuda" and not torch.are_deterministic_algorithms_enabled()
    if make_deterministic:
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # cuBLAS repeats only with a fixed workspace.
        torch.use_deterministic_algorithms(True, warn_only=True)
    try:
        with torch.random.fork_rng(devices=[]), torch.enable_grad():
            yield
    finally:
        torch.set_flush_denormal(False)
        if make_deterministic:
            torch.use_deterministic_algorithms(False)
