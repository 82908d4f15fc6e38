"""One decompilation in its run directory: get the model, extract, measure the emitted file, and record it all."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from w2c.decompile import artifacts, figures
from w2c.decompile.backends import Pruner
from w2c.decompile.extraction import STAGES, TRANSLATION, Extraction
from w2c.decompile.measurement import Outcome, compare, sandbox
from w2c.decompile.network import WEIGHTS, load_network, save_network
from w2c.decompile.source import Gpt2
from w2c.decompile.state import Point, State, from_arrays, to_arrays
from w2c.decompile.training import Trainer
from w2c.decompile.verdict import Draft, choose, judge
from w2c.drasp.printer import print_program
from w2c.runs.devices import pick_device
from w2c.runs.directory import RunDirectory
from w2c.runs.progress import say, track
from w2c.runs.store import Run, read_arrays, read_json
from w2c.tasks.tokens.base import Alphabet, Decision, Splits, TokenTask
from w2c.tasks.tokens.generated import GeneratedTask

TRAINER_STATE, SEARCH_STATE = "trainer.npz", "search.npz"  # Kept only until the run finishes.
TRAINING = "training.json"
SECONDS_BETWEEN_SAVES = 10


@dataclass(frozen=True)
class Job:
    """Checked settings. `stored` is the run directory that already holds the model, if there is one."""

    task: TokenTask
    rule: Decision
    source: Gpt2
    stored: Path | None
    model_config: Mapping[str, Any]
    alphabet: Alphabet
    splits: Splits
    pruner: Pruner
    min_match: float
    finetune_steps: int
    seed: int
    device: str

    @property
    def model_name(self) -> str:
        path = self.source.location
        return "trained by w2c" if path is None else Path(path).resolve().name if Path(path).is_dir() else path

    def run(self, run: RunDirectory) -> Run:
        with _fast_and_contained():
            model = self._model(run)
            artifacts.hold_out(run, self.splits.test)
            extraction = Extraction(
                *(model, self.alphabet, self.rule, self.splits.fit, self.splits.validation),
                *(self.pruner, self.min_match, self.finetune_steps, self.seed),
            )
            state = self._prune(extraction, run)
            drafts = self._name(extraction, state)
            draft = choose(drafts, extraction.floor, self.min_match)
            outcomes = self._measure(model, draft, run)
        finished = self._finish(run, state, drafts, draft, outcomes)
        for name in (TRAINER_STATE, SEARCH_STATE):
            (run.path / name).unlink(missing_ok=True)
        return finished

    def _model(self, run: RunDirectory) -> Any:
        device = pick_device(self.device)
        location = self.stored or self.source.location
        model = self._train(run, device) if location is None else load_network(location, device)
        if self.stored is not None and (self.stored / TRAINING).is_file():
            run.write_json(TRAINING, read_json(self.stored / TRAINING))
        if not (run.resumed and (run.path / WEIGHTS).is_file()):
            save_network(model, run)
        return model

    def _train(self, run: RunDirectory, device: torch.device) -> Any:
        assert isinstance(self.task, GeneratedTask)
        trainer = Trainer(self.source, self.model_config, self.task, self.alphabet, self.splits.test, self.seed, device)
        if run.resumed and (run.path / TRAINER_STATE).is_file():
            trainer.restore(read_arrays(run.path / TRAINER_STATE))
        with track("Training a GPT-2", self.source.max_steps) as bar:
            bar.advance(trainer.step)
            while not trainer.finished:
                start, done = trainer.step, trainer.train_round()
                run.write_arrays(TRAINER_STATE, trainer.state())
                bar.advance(
                    done.step - start, f"right on {done.short_accuracy:.0%} of short, {done.accuracy:.0%} of all"
                )
        rounds = [asdict(one) for one in trainer.rounds]
        run.write_json(TRAINING, {"steps": trainer.step, "kept": asdict(trainer.best_round), "rounds": rounds})
        return trainer.model()

    def _prune(self, extraction: Extraction, run: RunDirectory) -> State:
        if run.resumed and (run.path / SEARCH_STATE).is_file():
            state = from_arrays(read_arrays(run.path / SEARCH_STATE), self.alphabet, extraction.model.device)
        else:
            state = extraction.start()
        stages, passed, saved = [*TRANSLATION, *(stage.name for stage in STAGES)], 0, time.monotonic()
        with track("Translating and pruning", len(stages)) as bar:
            for state in extraction.advance(state):  # noqa: B020
                point, index = state.history[-1], stages.index(state.stage)
                bar.advance(index - passed, f"{point.stage}: {point.lines:,} lines, match {point.match:.0%}")
                passed = index
                if time.monotonic() - saved > SECONDS_BETWEEN_SAVES:
                    run.write_arrays(SEARCH_STATE, to_arrays(state))
                    saved = time.monotonic()
        return state

    def _name(self, extraction: Extraction, state: State) -> list[Draft]:
        drafts = []
        if state.stage == STAGES[-1].name:
            say(f"Naming the operators and tensors of {state.circuit.lines} lines")
        for candidate in extraction.candidates(state):
            exported = candidate.exported
            listing = print_program(exported.program, self.alphabet.tokens, by_sign=self.rule == "multilabel")
            drafts.append(Draft(exported, listing, candidate.match))
        return drafts

    def _measure(self, model: Any, draft: Draft | None, run: RunDirectory) -> list[Outcome]:
        if draft is not None:
            artifacts.write_program(run, draft, artifacts.describe_program(self.model_name, self.task.name, self.rule))
            artifacts.write_lines(run, draft, self.alphabet, self.splits.validation)
        outcomes = []
        with sandbox() as box, track("Measuring on the test sequences", len(self.splits.test)) as bar:
            program = box.load(run.path / artifacts.PROGRAM) if draft else None
            for outcome in compare(program, model, self.splits.test, self.rule):
                outcomes.append(outcome)
                bar.advance()
        return outcomes

    def _finish(
        self, run: RunDirectory, state: State, drafts: list[Draft], draft: Draft | None, outcomes: list[Outcome]
    ) -> Run:
        longest = getattr(self.task, "max_length", max(outcome.example.length for outcome in outcomes))
        measured = figures.outcome_figures(outcomes, self.rule, self.alphabet, longest)
        if draft is not None:
            summary = artifacts.describe_program(self.model_name, self.task.name, self.rule, measured)
            artifacts.write_program(run, draft, summary)
            checksums = np.array([outcome.checksum for outcome in outcomes], dtype=np.uint16)
            run.write_arrays(artifacts.CHECKSUMS, {"test": checksums})
        chosen_last = sorted(drafts, key=lambda one: one is draft)
        history = [*state.history, *(Point("naming", one.lines, one.match) for one in chosen_last)]
        verdict = judge(draft, measured["match"], len(outcomes), history, self.min_match)
        found = {
            "model": {"name": self.model_name, "trained": self.source.path is None},
            "decision": self.rule,
            "program": figures.program_figures(draft),
            "failed_stage": verdict.failed_stage,
            **measured,
            **figures.search_figures(state, history),
            "alphabet": asdict(self.alphabet),
        }
        return run.finish(
            verdict=verdict.word,
            explanation=verdict.explanation,
            objective=figures.objective(found),
            headline=figures.headline(found),
            figures=found,
        )


@contextmanager
def _fast_and_contained() -> Iterator[None]:
    """Sharp attention is full of denormal numbers, which are slow. A notebook gets its random state back."""
    torch.set_flush_denormal(True)
    try:
        with torch.random.fork_rng(devices=[]), torch.enable_grad():
            yield
    finally:
        torch.set_flush_denormal(False)
