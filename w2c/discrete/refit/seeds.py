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
from w2c.discrete.train.space import Menu
from w2c.runs.seeds import stream

POLISHED = 3  # Seeds in each population.


def networks_of(annealing: Annealing, rung: int, job_seed: int) -> Iterator[Trained]:
    """Every seed's network, the most promising first. Those come finished; `finished` completes the others."""
    menu = annealing.batches.menu
    fits = [
        solve_head(harden(annealing.population, annealing.batches, seed), menu) for seed in range(menu.training.seeds)
    ]
    for rank, seed in enumerate(sorted(range(len(fits)), key=lambda seed: fits[seed].loss)):
        if rank >= POLISHED:
            yield replace(_record(fits[seed], menu, rung, seed), stage="annealed")
            continue
        improve = polish if menu.training.polish else finish
        fit = improve(fits[seed], menu, stream(job_seed, f"finishing seed {seed} of rung {rung}"))
        yield _record(fit, menu, rung, seed)
        for smaller in smaller_networks(fit, menu) if rank == 0 else []:
            yield replace(_record(smaller, menu, rung, seed), stage="pruned")


def finished(member: Trained, menu: Menu, job_seed: int) -> Trained:
    rng = stream(job_seed, f"finishing seed {member.seed} of rung {member.rung}")
    return _record(finish(solve_head(member.network.columns, menu), menu, rng), menu, member.rung, member.seed)


def _record(fit: Fit, menu: Menu, rung: int, seed: int) -> Trained:
    network, known = fit.network, menu.stream.outputs.reshape(-1, len(menu.whole))
    missed = network.forward(Stream(menu.stream.inputs, menu.stream.outputs)) - menu.stream.outputs
    error = np.sqrt(np.mean(np.nan_to_num(missed[menu.scored], nan=np.inf) ** 2, axis=0))
    warm_up = int(min(lookback(network.columns), menu.skipped))
    # The first steps were left out of training. If the network gets them right anyway, it needs no warm-up.
    if np.all(np.abs(missed[:, :warm_up]) <= 4 * error + 1e-9 * np.nanmax(np.abs(known), axis=0)):
        warm_up = 0
    low, high = _floats(np.nanmin(known, axis=0)), _floats(np.nanmax(known, axis=0))
    return Trained(
        network, _floats(error), low, high, len(menu.target), menu.skipped, warm_up, rung, str(menu.size), seed
    )


def _floats(values: Sequence[float] | np.ndarray) -> tuple[float, ...]:
    return tuple(float(value) for value in values)
