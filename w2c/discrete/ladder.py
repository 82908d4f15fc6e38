"""Train ever larger populations until one gives an exact program, storing the work as it goes."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import torch

from w2c.discrete.evaluate.selection import Candidate, Validator, choose
from w2c.discrete.network.trained import Trained, from_safetensors, to_safetensors
from w2c.discrete.record import ANNEALING, CURVES, POPULATION
from w2c.discrete.refit.seeds import finished, networks_of
from w2c.discrete.schedules import Schedule
from w2c.discrete.sizes import Size, Training
from w2c.discrete.train.anneal import Annealing
from w2c.discrete.train.space import SearchSpace, search_space
from w2c.runs.directory import RunDirectory
from w2c.runs.errors import UserError
from w2c.runs.progress import track
from w2c.runs.seeds import stream
from w2c.runs.store import read_arrays
from w2c.tasks.numeric.data import Dataset

SECONDS_BETWEEN_SAVES = 15.0


@contextmanager
def one_thread() -> Iterator[None]:
    """The tensors are too small for a second thread to help, and with one the result does not depend on the cores."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@dataclass(frozen=True)
class LadderTrainer:
    """Trains the model's sizes on `data`, smallest first, and keeps the work in `run`. `task` names the data."""

    task: str
    data: Dataset
    model: Training
    schedule: Schedule
    seed: int
    device: torch.device
    run: RunDirectory

    @one_thread()
    def train(self, validator: Validator) -> list[Candidate]:
        """Train the sizes that the run directory does not hold yet, until `validator` finds a final program. Gives
        every network that was finished, with its scores.
        """
        members = from_safetensors(self.run.path / POPULATION) if (self.run.path / POPULATION).exists() else []
        candidates: list[Candidate] = []
        for rung, size in enumerate(self.model.sizes):
            if all(member.rung < rung for member in members) and (space := self._space(size)):
                members += self._train(space, rung)
                self.run.write_bytes(POPULATION, to_safetensors(members))
            candidates += validator.validate_all(member for member in members if member.rung == rung)
            if any(map(validator.is_final, candidates)):
                break
        (self.run.path / ANNEALING).unlink(missing_ok=True)
        if not candidates:
            raise UserError("Too few rows have a known output, and a known one before it, to train this model.")

        candidates = validator.with_runners_up(candidates)

        # Only the chosen size's other seeds are worth finishing: they say how often training succeeds.
        rung = choose(candidates).member.rung
        space = self._space(self.model.sizes[rung])
        assert space is not None
        waiting = [member for member in members if member.rung == rung and member.stage == "annealed"]
        with track("Finishing the other seeds", len(waiting)) as progress:
            for member in waiting:
                members[members.index(member)] = replace(finished(member, space, self.seed), task=self.task)
                progress.advance()
        self.run.write_bytes(POPULATION, to_safetensors(members))
        validated = {candidate.member for candidate in candidates}
        rest = [member for member in members if member.rung == rung and member not in validated]
        return candidates + validator.validate_all(rest)

    def _space(self, size: Size) -> SearchSpace | None:
        """None for a rung of a ladder that has nothing to offer on this data."""
        optional = len(self.model.sizes) > 1
        if optional and size.warm_up and (self.data.generated or len(self.data.train) == 1):
            return None
        space = search_space(self.data.train, size, self.model, from_zeros=self.data.generated)
        return None if optional and space and any(size.heads.values()) and not space.options else space

    def _train(self, space: SearchSpace, rung: int) -> list[Trained]:
        seed = int(stream(self.seed, f"annealing rung {rung}").integers(2**62))
        annealing = Annealing(space, self.schedule, seed, self.device)
        if (self.run.path / ANNEALING).exists() and (state := read_arrays(self.run.path / ANNEALING))["rung"] == rung:
            annealing.restore(state)
        saved = time.monotonic()
        with track(f"Size {rung + 1} of {len(self.model.sizes)}: {space.size}", annealing.steps) as progress:
            progress.advance(annealing.step)
            while annealing.step < annealing.steps:
                annealing.advance()
                progress.advance()
                if time.monotonic() - saved >= SECONDS_BETWEEN_SAVES:
                    self.run.write_arrays(ANNEALING, {"rung": rung, **annealing.state()})
                    saved = time.monotonic()
            curves = read_arrays(self.run.path / CURVES) if (self.run.path / CURVES).exists() else {}
            self.run.write_arrays(CURVES, curves | {f"{rung}.{name}": v for name, v in annealing.curves().items()})
            return [replace(member, task=self.task) for member in networks_of(annealing, rung, self.seed)]
