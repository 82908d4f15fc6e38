"""Train ever larger populations until one gives an exact program, storing the work as it goes."""

import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import TypeGuard

import torch

from w2c.discrete.evaluate.selection import Candidate, Validator, choose
from w2c.discrete.network.trained import Trained, from_safetensors, to_safetensors
from w2c.discrete.plan import planned_rungs
from w2c.discrete.record import ANNEALING, CURVES, POPULATION
from w2c.discrete.refit.seeds import finished, networks_of
from w2c.discrete.refit.smooth_seeds import smooth_networks
from w2c.discrete.refit.state_seeds import state_networks
from w2c.discrete.schedules import Schedule
from w2c.discrete.sizes import Size, Training
from w2c.discrete.train.anneal import Annealing
from w2c.discrete.train.batches import Batches
from w2c.discrete.train.harden import harden
from w2c.discrete.train.population import Population
from w2c.discrete.train.rates import Samples
from w2c.discrete.train.space import SearchSpace, search_space
from w2c.discrete.train.states import StatePopulation
from w2c.discrete.train.traces import Traces, traces_of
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
        plan = planned_rungs(self.data, self.model)
        for place, rung in enumerate(plan, 1):
            if all(member.rung != rung for member in members) and (space := self._space(self.model.sizes[rung])):
                members += self._train(space, rung, f"Size {place} of {len(plan)}: {space.size}")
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
        waiting = [member for member in members if member.rung == rung and member.stage == "annealed"]
        with track("Finishing the other seeds", len(waiting)) as progress:
            for member in waiting:
                done = finished(member, space, self.seed) if _left_to_fit(space) else member
                members[members.index(member)] = replace(done, stage="finished", task=self.task)
                progress.advance()
        self.run.write_bytes(POPULATION, to_safetensors(members))
        validated = {candidate.member for candidate in candidates}
        rest = [member for member in members if member.rung == rung and member not in validated]
        return candidates + validator.validate_all(rest)

    def _space(self, size: Size) -> SearchSpace | Traces | None:
        """None for a rung of a ladder that has nothing to offer on this data."""
        data = self.data
        if size.states:
            return traces_of(data, size, self.model)
        rows = Samples.of(data.train).as_rows() if data.flow else data.train
        space = search_space(rows, size, self.model, from_zeros=data.generated, words=data.words)
        if space and data.flow:
            return replace(space, whole=(False,) * len(space.whole))  # Rates are never rounded.
        return None if len(self.model.sizes) > 1 and space and any(size.heads.values()) and not space.options else space

    def _train(self, space: SearchSpace | Traces, rung: int, title: str) -> list[Trained]:
        seed = int(stream(self.seed, f"annealing rung {rung}").integers(2**62))
        annealing = Annealing(space, self.schedule, seed, self.device)
        if (self.run.path / ANNEALING).exists() and (state := read_arrays(self.run.path / ANNEALING))["rung"] == rung:
            annealing.restore(state)
        saved = time.monotonic()
        with track(title, annealing.steps) as progress:
            progress.advance(annealing.step)
            while annealing.step < annealing.steps:
                annealing.advance()
                progress.advance()
                if time.monotonic() - saved >= SECONDS_BETWEEN_SAVES:
                    self.run.write_arrays(ANNEALING, {"rung": rung, **annealing.state()})
                    saved = time.monotonic()
            curves = read_arrays(self.run.path / CURVES) if (self.run.path / CURVES).exists() else {}
            self.run.write_arrays(CURVES, curves | {f"{rung}.{name}": v for name, v in annealing.curves().items()})
            return [replace(member, task=self.task) for member in self._refit(annealing, space, rung)]

    def _refit(self, annealing: Annealing, space: SearchSpace | Traces, rung: int) -> Iterable[Trained]:
        """Harden every seed, and fit it in the way that its modules need."""
        population, batches, seeds = annealing.population, annealing.batches, range(self.model.seeds)
        if isinstance(space, Traces):
            assert isinstance(population, StatePopulation)
            return state_networks([population.hardened(seed) for seed in seeds], space, rung, self.seed)
        assert isinstance(population, Population)
        assert isinstance(batches, Batches)
        hardened = [harden(population, batches, seed) for seed in seeds]
        if space.size.smooth_units:
            return smooth_networks(hardened, space, rung, Samples.of(self.data.train) if self.data.flow else None)
        return networks_of(hardened, space, rung, self.seed)


def _left_to_fit(space: SearchSpace | Traces | None) -> TypeGuard[SearchSpace]:
    """Smooth units and state heads are cheap to fit, so all their seeds were fitted at once."""
    return isinstance(space, SearchSpace) and not space.size.smooth_units
