"""Turns the hardened seeds of a population into trained networks, and records where their wiring came from."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from w2c.discrete.network.graph import HardNetwork, Stream, lookback
from w2c.discrete.network.modules import Module
from w2c.discrete.network.trained import Trained
from w2c.discrete.refit.local_search import finish, local_search, smaller_networks
from w2c.discrete.refit.weights import solve_head
from w2c.discrete.sizes import Wiring
from w2c.discrete.train.space import SearchSpace
from w2c.runs.seeds import stream

BEST_SEEDS = 3  # Only this many of a population's best seeds get the local search, and are scored at once.
USUAL_ERRORS = 4  # A first step that is off by more than this many training errors did not start from zeros.


def networks_of(
    hardened: Sequence[Sequence[Module]], space: SearchSpace, architecture: int, job_seed: int
) -> Iterator[Trained]:
    """Yield a network for each seed's hardened columns, the most promising first.

    The first few are fully fitted. The others have only a linear head, and `finished` completes them if they are
    needed.
    """
    fits = [solve_head(columns, space) for columns in hardened]
    for rank, seed in enumerate(sorted(range(len(fits)), key=lambda seed: fits[seed].loss)):
        if rank >= BEST_SEEDS:
            yield replace(as_trained(fits[seed].network, space, architecture, seed), stage="annealed")
            continue
        improve = local_search if space.training.polish else finish
        fit = improve(fits[seed], space, _finishing_rng(job_seed, architecture, seed))
        for version in [fit, *(smaller_networks(fit, space) if rank == 0 else [])]:
            member = as_trained(version.network, space, architecture, seed)
            wiring = wiring_of(member, kept=_only_pruned(fits[seed].network, version.network))
            yield replace(member, wiring=wiring, stage="finished" if version is fit else "pruned")


def wiring_of(member: Trained, kept: bool) -> Wiring | None:
    """Return the stage that made a network's choices. `kept` says that it had them all when it was hardened."""
    return member.wiring if kept or member.wiring == "none" else "polishing"


def _only_pruned(before: HardNetwork, after: HardNetwork) -> bool:
    """Return whether every head of `after`, and every input of its sub-MLPs, was already chosen in `before`."""

    def same(new: Module, old: Module) -> bool:
        if new.kind == old.kind == "mlp":
            return all(any(same(source, other) for other in old.sources) for source in new.sources)
        return new.kind == old.kind and all(map(same, new.sources, old.sources)) and new.reading(old.sources) == old

    return all(any(same(column, old) for old in before.columns) for column in after.columns)


def ranked(members: Sequence[Trained]) -> list[Trained]:
    """Mark all but the first few of `members` as only annealed, so that they are scored only if needed."""
    return [member if rank < BEST_SEEDS else replace(member, stage="annealed") for rank, member in enumerate(members)]


def finished(member: Trained, space: SearchSpace, job_seed: int) -> Trained:
    """Fit and prune a network that was only annealed."""
    fit = finish(solve_head(member.network.columns, space), space, _finishing_rng(job_seed, member.rung, member.seed))
    return as_trained(fit.network, space, member.rung, member.seed)


def _finishing_rng(job_seed: int, architecture: int, seed: int) -> np.random.Generator:
    # The label decides the random draws of stored runs, so it keeps its wording.
    return stream(job_seed, f"finishing seed {seed} of rung {architecture}")


def as_trained(network: HardNetwork, space: SearchSpace, architecture: int, seed: int) -> Trained:
    """Return the fitted network with its training error, its outputs' range and the warm-up that it needs."""
    known = space.stream.outputs.reshape(-1, len(space.whole))
    missed = network.forward(Stream(space.stream.inputs, space.stream.outputs)) - space.stream.outputs
    error = np.sqrt(np.mean(np.nan_to_num(missed[space.scored], nan=np.inf) ** 2, axis=0))
    warm_up = int(min(lookback(network.columns), space.skipped))
    # The first steps were left out of training. If the network gets them right anyway, it needs no warm-up.
    if np.all(np.abs(missed[:, :warm_up]) <= USUAL_ERRORS * error + 1e-9 * np.nanmax(np.abs(known), axis=0)):
        warm_up = 0
    return Trained(
        network,
        error=tuple(error.tolist()),
        low=tuple(np.nanmin(known, axis=0).astype(float).tolist()),
        high=tuple(np.nanmax(known, axis=0).astype(float).tolist()),
        rows=len(space.target),
        skipped=space.skipped,
        warm_up=warm_up,
        rung=architecture,
        size=str(space.size),
        seed=seed,
        wiring=space.training.first_wiring if any(module.sources for module in network.modules) else "none",
    )
