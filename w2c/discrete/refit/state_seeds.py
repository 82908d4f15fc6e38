"""Turns the hardened seeds of a population of state heads into trained networks, with a local search on the best."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from w2c.discrete.network.graph import HardNetwork
from w2c.discrete.network.machine import StateHead
from w2c.discrete.network.modules import Input
from w2c.discrete.network.trained import Trained
from w2c.discrete.refit.seeds import BEST_SEEDS, ranked
from w2c.discrete.refit.state_edits import FittedTable, merged, repointed
from w2c.discrete.refit.state_splits import split
from w2c.discrete.train.traces import Traces
from w2c.runs.seeds import stream

PROBED_STEPS = 64  # This many steps of each sequence are enough to tell which state it starts in.
MOST_SPLITS = 20  # The limit on rounds of splitting, re-pointing and merging.
STALLED = 0.97  # A round that leaves this share of the wrong steps has brought nothing.
# The copies made of each state, by the number of stalled rounds in a row. After the last, the search ends.
COPIES = (3, 3, 4, 4, 6, 3)


def state_networks(tables: Sequence[np.ndarray], traces: Traces, architecture: int, job_seed: int) -> list[Trained]:
    """Return a network for each seed's hardened transition table, best first. The best gets the local search."""
    fitted = {seed: FittedTable(_from_best_start(table, traces), traces) for seed, table in enumerate(tables)}
    for seed in sorted(fitted, key=lambda seed: fitted[seed].cost)[:BEST_SEEDS]:
        fitted[seed] = merged(fitted[seed], repoint=False)
    order = sorted(fitted, key=lambda seed: fitted[seed].cost)
    members = [_trained(fitted[seed], architecture, seed) for seed in order]
    if traces.training.polish:
        searched = _local_search(fitted[order[0]], stream(job_seed, f"polishing rung {architecture}"))
        if searched.cost < members[0].cost:
            members[0] = replace(_trained(searched, architecture, order[0]), wiring="polishing")
    return ranked(members)


def _local_search(table: FittedTable, rng: np.random.Generator) -> FittedTable:
    """Re-point transitions and merge states; while answers are still wrong, split the states and do so again."""
    table, stalls = merged(repointed(table), repoint=True), 0
    for _ in range(MOST_SPLITS):
        if not table.wrong or stalls == len(COPIES):
            break
        grown = merged(repointed(merged(split(table, COPIES[stalls], rng), repoint=False)), repoint=True)
        fits = len(grown.following) <= table.traces.size.states
        stalls = 0 if fits and grown.cost < table.cost and grown.wrong < STALLED * table.wrong else stalls + 1
        table = grown if fits and grown.cost < table.cost else table
    return table


def _from_best_start(following: np.ndarray, traces: Traces) -> np.ndarray:
    """Return the table with its best start as state 0. A long series rarely shows its start to the soft model."""
    if traces.symbols.shape[1] <= PROBED_STEPS:
        return following
    start = np.argmin(FittedTable(following, traces).misfits(np.arange(len(traces.symbols)) * traces.symbols.shape[1]))
    order = np.arange(len(following))
    order[[0, int(start)]] = start, 0
    return np.asarray(order[following[order]])


def _trained(table: FittedTable, architecture: int, seed: int) -> Trained:
    """Return a fitted table as a trained network, with a guess for each transition that no trace takes."""
    traces, taken, answers, following = table.traces, table.visits > 0, table.answers.copy(), table.following.copy()
    for state, symbol in np.argwhere(~taken):
        following[state, symbol], answers[state, symbol] = _guess(following, answers, taken, state, symbol)
    sources = tuple(Input(index=index) for index in range(len(traces.levels)))
    values, steps = traces.answer_values, int(table.visits.sum())
    head = StateHead(sources, traces.levels, following, values[answers], taken)
    return Trained(
        HardNetwork((head,), np.array([[1.0], [0.0]]), (True,)),
        error=(float(np.sqrt(table.wrong / steps)),),
        low=(float(values[0]),),
        high=(float(values[-1]),),
        rows=steps,
        rung=architecture,
        size=str(traces.size),
        seed=seed,
        wiring=traces.training.first_wiring,
        read_off=True,
        cost=table.cost,
    )


def _guess(following: np.ndarray, answers: np.ndarray, taken: np.ndarray, state: int, symbol: int) -> tuple[int, int]:
    """Guess the next state and answer of a transition that was never taken, by a vote of the most similar states."""
    others = np.flatnonzero(taken[:, symbol])
    if not len(others):
        return state, 0
    unlike = np.sum((answers[others] != answers[state]) & taken[others] & taken[state], axis=1)
    moves = Counter(
        (state if following[other, symbol] == other else following[other, symbol], answers[other, symbol])
        for other in others[unlike == unlike.min()]
    )
    return moves.most_common(1)[0][0]
