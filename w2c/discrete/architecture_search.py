"""Runs the architecture search: trains ever larger populations until one gives an exact program, saving as it goes."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeGuard

import numpy as np
import torch

from w2c.discrete.evaluate.selection import Candidate, Validator, choose
from w2c.discrete.forks import Forks, process_count
from w2c.discrete.network.trained import Trained, from_safetensors, to_safetensors
from w2c.discrete.plan import ArchitecturePlan
from w2c.discrete.record import CURVES, POPULATION
from w2c.discrete.refit.seeds import finished, networks_of
from w2c.discrete.refit.smooth_seeds import smooth_networks
from w2c.discrete.refit.state_seeds import state_networks
from w2c.discrete.schedules import Schedule
from w2c.discrete.sizes import Training
from w2c.discrete.train.anneal import Annealing
from w2c.discrete.train.batches import Batches
from w2c.discrete.train.harden import harden
from w2c.discrete.train.population import Population
from w2c.discrete.train.rates import Samples
from w2c.discrete.train.space import SearchSpace
from w2c.discrete.train.states import StatePopulation
from w2c.discrete.train.traces import Traces
from w2c.runs.directory import RunDirectory
from w2c.runs.errors import UserError
from w2c.runs.journal import Journal
from w2c.runs.progress import Tracker, track
from w2c.runs.seeds import stream
from w2c.runs.store import read_arrays
from w2c.tasks.numeric.data import Dataset

# With more annealing steps than this, training is not forked, since it is worth saving on the way.
LONGEST_FORKED = 2000

Curves = dict[str, np.ndarray]


@contextmanager
def one_thread() -> Iterator[None]:
    """Keep torch to one thread. The tensors are too small for more, and the result then ignores the core count."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@dataclass(frozen=True)
class ArchitectureSearch:
    """Trains the model's architectures on `data`, smallest first, and saves them in `run`. `task` names the data."""

    task: str
    data: Dataset
    model: Training
    schedule: Schedule
    seed: int
    device: torch.device
    run: RunDirectory

    @one_thread()
    def train(self, validator: Validator) -> list[Candidate]:
        """Train the architectures that the run does not hold yet, until `validator` finds a final program.

        Returns every network that was finished, with its scores.
        """
        members = from_safetensors(self.run.path / POPULATION) if (self.run.path / POPULATION).exists() else []
        candidates: list[Candidate] = []
        plan, stored = ArchitecturePlan(self.data, self.model), {member.rung for member in members}
        with Forks(partial(self._train, plan), self._cores) as forks:
            while waiting := plan.waiting():
                architecture, *later = waiting
                if architecture not in stored and (space := plan.space(architecture)):
                    title = f"Size {len(plan.errors) + 1} of {len(plan.errors) + len(waiting)}: {space.size}"
                    with track(title, self.model.steps) as progress:
                        ahead = forks.take(architecture, [other for other in later if other not in stored])
                        trained, curves = ahead or self._train(plan, architecture, progress)
                    members += trained
                    self._store(members, {f"{architecture}.{name}": curve for name, curve in curves.items()})
                own = validator.validate_all(member for member in members if member.rung == architecture)
                candidates += own
                if any(map(validator.is_final, own)):
                    break
                plan.errors[architecture] = min((candidate.network_score.error for candidate in own), default=np.inf)
        if not candidates:
            raise UserError("Too few rows have a known output, and a known one before it, to train this model.")

        # Only the chosen architecture's other seeds are worth finishing: they show how often training succeeds.
        candidates = validator.with_runners_up(candidates)
        architecture = choose(candidates).member.rung
        waiting_seeds = [member for member in members if member.rung == architecture and member.stage == "annealed"]
        done = self._finish(waiting_seeds, plan.space(architecture))
        members = [done.get(member, member) for member in members]
        self._store(members, {})
        validated = {candidate.member for candidate in candidates}
        rest = [member for member in members if member.rung == architecture and member not in validated]
        return candidates + validator.validate_all(rest)

    @property
    def _cores(self) -> int:
        """A fork can neither use a GPU nor save its progress, so those runs and long ones stay in one process."""
        return process_count() if self.device.type == "cpu" and self.model.steps <= LONGEST_FORKED else 1

    def _store(self, members: Sequence[Trained], curves: Curves) -> None:
        if curves:
            earlier = read_arrays(self.run.path / CURVES) if (self.run.path / CURVES).exists() else {}
            self.run.write_arrays(CURVES, earlier | curves)
        self.run.write_bytes(POPULATION, to_safetensors(members))

    def _train(
        self, plan: ArchitecturePlan, architecture: int, progress: Tracker | None = None
    ) -> tuple[list[Trained], Curves]:
        """Anneal, harden and refit one architecture. Without `progress` this is a fork, which must save nothing."""
        if (space := plan.space(architecture)) is None:
            return [], {}
        seed = int(stream(self.seed, f"annealing rung {architecture}").integers(2**62))
        annealing = Annealing(space, self.schedule, seed, self.device)
        if progress is not None:
            self._anneal_resumably(annealing, architecture, progress)
        while annealing.step < annealing.steps:
            annealing.advance()
        members = self._refit(annealing, space, architecture)
        return [replace(member, task=self.task) for member in members], annealing.curves()

    def _anneal_resumably(self, annealing: Annealing, architecture: int, progress: Tracker) -> None:
        journal = Journal(self.run)
        if (state := journal.get_arrays("annealing")) and state["rung"] == architecture:
            annealing.restore(state)
        progress.advance(annealing.step)
        while annealing.step < annealing.steps:
            annealing.advance()
            progress.advance()
            journal.put_arrays_if_due("annealing", lambda: {"rung": architecture, **annealing.state()})

    def _finish(self, members: Sequence[Trained], space: SearchSpace | Traces | None) -> dict[Trained, Trained]:
        """Fit and prune `members`, which were only annealed, and return what each of them becomes."""
        cores = self._cores if _left_to_fit(space) else 1

        def share(core: int) -> list[Trained]:
            own = members[core::cores]
            done = [finished(member, space, self.seed) for member in own] if _left_to_fit(space) else own
            return [replace(member, stage="finished", task=self.task) for member in done]

        results: dict[Trained, Trained] = {}
        with track("Finishing the other seeds", cores) as progress, Forks(share, cores) as forks:
            for core in range(cores):
                done = forks.take(core, range(core + 1, cores)) or share(core)
                results |= dict(zip(members[core::cores], done, strict=True))
                progress.advance()
        return results

    def _refit(self, annealing: Annealing, space: SearchSpace | Traces, architecture: int) -> Iterable[Trained]:
        """Harden every seed, and fit it in the way that its modules need."""
        population, batches, seeds = annealing.population, annealing.batches, range(self.model.seeds)
        if isinstance(space, Traces):
            assert isinstance(population, StatePopulation)
            return state_networks([population.hardened(seed) for seed in seeds], space, architecture, self.seed)
        assert isinstance(population, Population)
        assert isinstance(batches, Batches)
        hardened = [harden(population, batches, seed) for seed in seeds]
        if space.size.smooth_units:
            flow = Samples.of(self.data.train) if self.data.flow else None
            return smooth_networks(hardened, space, architecture, flow)
        return networks_of(hardened, space, architecture, self.seed)


def _left_to_fit(space: SearchSpace | Traces | None) -> TypeGuard[SearchSpace]:
    """Return whether seeds remain to be fitted. Smooth units and state heads are cheap, so theirs all were at once."""
    return isinstance(space, SearchSpace) and not space.size.smooth_units
