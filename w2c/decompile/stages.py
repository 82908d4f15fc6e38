"""The stages that `pipeline.py` chains. They show progress and write files; the packages below them only compute."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from w2c.decompile.backends import Pruner
from w2c.decompile.figures import Linearity, ModelEntry
from w2c.decompile.history import PRUNING, TRANSLATION, front
from w2c.decompile.inputs import ModelOrigin, TaskInputs
from w2c.decompile.model.network import load_network, save_network
from w2c.decompile.model.training import Trainer
from w2c.decompile.output import artifacts, summary
from w2c.decompile.output.drafts import FoundPrograms, ProgramDraft, choose, draft_programs
from w2c.decompile.output.measurement import Outcome, compare, sandbox
from w2c.decompile.prune.options import SearchOptions, UnlabelledInputs
from w2c.decompile.prune.staged import STAGES, StagedPruning
from w2c.decompile.prune.state import SearchState, from_arrays, to_arrays
from w2c.decompile.record import (
    CHECKSUMS,
    PROGRAM,
    SEARCH_STATE,
    TRAINER_STATE,
    TRAINING,
    WEIGHTS,
    DecompileRecord,
    TrainingLog,
)
from w2c.decompile.verdict import failed_stage
from w2c.runs.devices import pick_device
from w2c.runs.directory import RunDirectory
from w2c.runs.progress import say, track
from w2c.runs.store import Run, read_arrays, read_json
from w2c.tasks.tokens.generated import GeneratedTask

SECONDS_BETWEEN_SAVES = 10  # So that a killed run loses little, and saving takes no noticeable time.


def load_or_train(run: RunDirectory, origin: ModelOrigin, inputs: TaskInputs, seed: int, device: str) -> Any:
    """The model, of which the run directory now holds a copy."""
    target = pick_device(device)
    if origin.location is None:
        assert isinstance(inputs.task, GeneratedTask)
        trainer = Trainer(origin.source, origin.config, inputs.task, inputs.alphabet, inputs.splits.test, seed, target)
        model = _train(run, trainer, origin.source.max_steps)
    else:
        model = load_network(origin.location, target)
    if origin.stored is not None and (origin.stored / TRAINING).is_file():
        run.write_json(TRAINING, read_json(origin.stored / TRAINING))
    if not (run.resumed and (run.path / WEIGHTS).is_file()):
        save_network(model, run)
    return model


def _train(run: RunDirectory, trainer: Trainer, max_steps: int) -> Any:
    if run.resumed and (run.path / TRAINER_STATE).is_file():
        trainer.restore(read_arrays(run.path / TRAINER_STATE))
    with track("Training a GPT-2", max_steps) as bar:
        bar.advance(trainer.step)
        while not trainer.finished:
            start, done = trainer.step, trainer.train_round()
            run.write_arrays(TRAINER_STATE, trainer.state())
            bar.advance(done.step - start, f"right on {done.short_accuracy:.0%} of short, {done.accuracy:.0%} of all")
    run.write_json(
        TRAINING, TrainingLog(steps=trainer.step, kept=trainer.best_round, rounds=trainer.rounds).model_dump()
    )
    return trainer.model()


def hold_out(run: RunDirectory, inputs: TaskInputs) -> UnlabelledInputs:
    """Store the test sequences, and return the others without their labels."""
    artifacts.write_test(run, inputs.splits.test)
    fit, validation = ([one.unlabelled() for one in split] for split in (inputs.splits.fit, inputs.splits.validation))
    return UnlabelledInputs(inputs.alphabet, inputs.rule, fit, validation)


def extract(
    run: RunDirectory, model: Any, inputs: UnlabelledInputs, pruner: Pruner, options: SearchOptions
) -> FoundPrograms:
    """Translate the model, prune the circuit, name what is left, and choose among the programs."""
    pruning = StagedPruning(model, inputs, pruner.prune, options)
    state = _translate_and_prune(run, pruning)
    if state.stage == STAGES[-1].name:
        say(f"Naming the operators and tensors of {state.circuit.lines} lines")
    drafts = list(draft_programs(pruning, state))
    return FoundPrograms(state, drafts, choose(drafts, pruning.floor, options.min_match), options.min_match)


def _translate_and_prune(run: RunDirectory, pruning: StagedPruning) -> SearchState:
    if run.resumed and (run.path / SEARCH_STATE).is_file():
        start = from_arrays(read_arrays(run.path / SEARCH_STATE), pruning.inputs.alphabet, pruning.model.device)
    else:
        start = pruning.start()
    stages = [*TRANSLATION, *PRUNING]
    state, passed, saved = start, 0, time.monotonic()
    with track("Translating and pruning", len(stages)) as bar:
        for state in pruning.advance(start):
            point, index = state.history[-1], stages.index(state.stage)
            bar.advance(index - passed, f"{point.stage}: {point.lines:,} lines, match {point.match:.0%}")
            passed = index
            if time.monotonic() - saved > SECONDS_BETWEEN_SAVES:
                run.write_arrays(SEARCH_STATE, to_arrays(state))
                saved = time.monotonic()
    return state


def emit_and_measure(
    run: RunDirectory, model: Any, draft: ProgramDraft | None, origin: ModelOrigin, inputs: TaskInputs
) -> list[Outcome]:
    """Write `program.py`, and run that file in another process against the model on the test sequences."""
    if draft is not None:
        docstring = artifacts.describe_program(draft, origin.source.name, inputs.task.name, inputs.rule)
        artifacts.write_program(run, draft, docstring)
        artifacts.write_lines(run, draft, inputs.alphabet, inputs.splits.validation)
    outcomes = []
    with sandbox() as box, track("Measuring on the test sequences", len(inputs.splits.test)) as bar:
        program = box.load(run.path / PROGRAM) if draft else None
        for outcome in compare(program, model, inputs.splits.test, inputs.rule):
            outcomes.append(outcome)
            bar.advance()
    return outcomes


def finish(
    run: RunDirectory, found: FoundPrograms, outcomes: list[Outcome], origin: ModelOrigin, inputs: TaskInputs
) -> Run:
    """Put the figures into the program's docstring and into `metrics.json`, which ends the run."""
    draft, history, tokens = found.chosen, found.history, inputs.alphabet.tokens
    measured = summary.shares(outcomes, inputs.rule)
    if draft is not None:
        docstring = artifacts.describe_program(draft, origin.source.name, inputs.task.name, inputs.rule, measured)
        artifacts.write_program(run, draft, docstring)
        run.write_arrays(CHECKSUMS, {"test": np.array([outcome.checksum for outcome in outcomes], dtype=np.uint16)})
    finished = DecompileRecord(
        **dict(measured),
        model=ModelEntry(name=origin.source.name, trained=origin.source.path is None),
        decision=inputs.rule,
        min_match=found.min_match,
        program=None if draft is None else draft.figures(),
        failed_stage=failed_stage(history, measured.match, found.min_match),
        bands=summary.by_length(outcomes, inputs.rule, getattr(inputs.task, "max_length", None)),
        differences=summary.first_differences(outcomes, tokens),
        constant=summary.constant_baseline(outcomes, tokens),
        linearity=Linearity(
            norm_variation=dict(found.state.norm_variation),
            match={point.stage: point.match for point in history if point.stage in TRANSLATION},
            finetune_steps=found.state.finetune_steps,
        ),
        front=front(history),
        history=history,
        alphabet=inputs.alphabet,
    ).write(run)
    for name in (TRAINER_STATE, SEARCH_STATE):
        (run.path / name).unlink(missing_ok=True)
    return finished


@contextmanager
def torch_settings() -> Iterator[None]:
    """Sharp attention is full of denormal numbers, which are slow. A notebook gets its random state back."""
    torch.set_flush_denormal(True)
    try:
        with torch.random.fork_rng(devices=[]), torch.enable_grad():
            yield
    finally:
        torch.set_flush_denormal(False)
