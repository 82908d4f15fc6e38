"""From an annealed population to trained networks."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from w2c.discrete.network.graph import Stream, lookback
from w2c.discrete.network.trained import Trained
from w2c.discrete.refit.polish import finish, polish, smaller_networks
from w2c.discrete.refit.weights import Fit, solve_head
from w2c.discrete.train.anneal import Annealing
from w2c.discrete.train.harden import harden
from w2c.discrete.train.space import SearchSpace
from w2c.runs.seeds import stream

POLISHED = 3  # Seeds in each population.
USUAL_ERRORS = 4  # A first step that is off by more than this many training errors did not start from zeros.


def networks_of(annealing: Annealing, rung: int, job_seed: int) -> Iterator[Trained]:
    """Every seed's network, the most promising first. Those come finished; `finished` completes the others."""
    space = annealing.batches.space
    fits = [
        solve_head(harden(annealing.population, annealing.batches, seed), space) for seed in range(space.training.seeds)
    ]
    for rank, seed in enumerate(sorted(range(len(fits)), key=lambda seed: fits[seed].loss)):
        if rank >= POLISHED:
            yield replace(_record(fits[seed], space, rung, seed), stage="annealed")
            continue
        improve = polish if space.training.polish else finish
        fit = improve(fits[seed], space, stream(job_seed, f"finishing seed {seed} of rung {rung}"))
        yield _record(fit, space, rung, seed)
        for smaller in smaller_networks(fit, space) if rank == 0 else []:
            yield replace(_record(smaller, space, rung, seed), stage="pruned")


def finished(member: Trained, space: SearchSpace, job_seed: int) -> Trained:
    """Fit and prune a network that was only annealed."""
    rng = stream(job_seed, f"finishing seed {member.seed} of rung {member.rung}")
    return _record(finish(solve_head(member.network.columns, space), space, rng), space, member.rung, member.seed)


def _record(fit: Fit, space: SearchSpace, rung: int, seed: int) -> Trained:
    """The fitted network, with its error, its outputs' range and the warm-up that it needs."""
    network, known = fit.network, space.stream.outputs.reshape(-1, len(space.whole))
    missed = network.forward(Stream(space.stream.inputs, space.stream.outputs)) - space.stream.outputs
    error = np.sqrt(np.mean(np.nan_to_num(missed[space.scored], nan=np.inf) ** 2, axis=0))
    warm_up = int(min(lookback(network.columns), space.skipped))
    # The first steps were left out of training. If the network gets them right anyway, it needs no warm-up.
    if np.all(np.abs(missed[:, :warm_up]) <= USUAL_ERRORS * error + 1e-9 * np.nanmax(np.abs(known), axis=0)):
        warm_up = 0
    low, high = _floats(np.nanmin(known, axis=0)), _floats(np.nanmax(known, axis=0))
    return Trained(
        network, _floats(error), low, high, len(space.target), space.skipped, warm_up, rung, str(space.size), seed
    )


def _floats(values: Sequence[float] | np.ndarray) -> tuple[float, ...]:
    return tuple(float(value) for value in values)
