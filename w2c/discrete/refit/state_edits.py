"""Edits a hardened state head: refits its answers, merges equivalent states, and re-points transitions."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from w2c.discrete.network.machine import visited_states
from w2c.discrete.train.traces import Traces

STATE_PRICE = 0.02  # A state must mend this share of the wrong steps. One that learns noise by heart mends fewer.
AHEAD = 8  # This many steps are run from a state, to see whether it could replace another.
FADING = 0.7  # The discount for each step before the first wrong answer, since a late one says little about the start.
MOST_VISITS = 192  # Those runs start from at most this many places in the traces.
NEARLY_EQUAL = 0.15  # Two states are merged on trial if at most this share of those runs gets worse.
MOST_SWEEPS = 4  # The limit on sweeps over the transitions that lead to wrong answers.
MOST_SUSPECTS = 48  # The limit on transitions that are tried in one sweep.
MENDABLE = 0.002  # A merge that spoils at most this share of the steps may only need a rare transition re-pointed.


@dataclass(frozen=True, eq=False)
class FittedTable:
    """A table of next states [state, symbol], in which each transition gives its commonest answer on `traces`."""

    following: np.ndarray
    traces: Traces

    @cached_property
    def edges(self) -> np.ndarray:
        """The transition that each step takes, [sequence, step], as an index into the flattened table."""
        return visited_states(self.following, self.traces.symbols) * self.traces.symbol_count + self.traces.symbols

    @cached_property
    def counts(self) -> np.ndarray:
        """How often each transition gave each answer, with shape [state, symbol, answer]."""
        kinds = len(self.traces.answer_values) + 1  # The first stands for no answer.
        seen = np.bincount((self.edges * kinds + self.traces.answers + 1).ravel(), None, self.following.size * kinds)
        return seen.reshape(*self.following.shape, kinds)[..., 1:]

    @cached_property
    def visits(self) -> np.ndarray:
        """How often each transition was taken with a known answer, with shape [state, symbol]."""
        return np.asarray(self.counts.sum(axis=-1))

    @cached_property
    def answers(self) -> np.ndarray:
        """The commonest answer of each transition, [state, symbol], or -1 for one that was never taken."""
        return np.where(self.visits > 0, self.counts.argmax(axis=-1), -1)

    @cached_property
    def wrong(self) -> int:
        """The number of steps that get a wrong answer."""
        return int(self.visits.sum() - self.counts.max(axis=-1).sum())

    @cached_property
    def cost(self) -> float:
        """The log of the wrong steps, plus a price for each state that is used."""
        return math.log1p(self.wrong) + STATE_PRICE * int(self.visits.any(axis=1).sum())

    def misfits(self, places: np.ndarray) -> np.ndarray:
        """Return for each state the discounted error of starting in it at `places` in the flattened traces."""
        length = self.traces.symbols.shape[1]
        places = places[:: -(-len(places) // MOST_VISITS)]
        symbols, answers = self.traces.symbols.ravel(), self.traces.answers.ravel()
        states = np.arange(len(self.following))[:, None]
        misfit, unspoilt = np.zeros(len(states)), np.ones((len(states), len(places)), dtype=bool)
        for ahead in range(AHEAD):
            here = np.minimum(places + ahead, len(symbols) - 1)
            edges = states * self.traces.symbol_count + symbols[here]
            given = self.answers.ravel()[edges]
            unspoilt &= (places % length + ahead < length) & ((given >= 0) | (answers[here] < 0))
            wrong = unspoilt & (given != answers[here]) & (answers[here] >= 0)
            misfit += FADING**ahead * wrong.sum(axis=1)
            states, unspoilt = self.following.ravel()[edges], unspoilt & ~wrong
        return misfit / len(places)


def repointed(table: FittedTable, sweeps: int = MOST_SWEEPS) -> FittedTable:
    """Point each transition that wrong answers follow at the state which suits the next steps best, if that helps."""
    for _ in range(sweeps):
        before = table
        for edge in _suspects(table):
            places = np.flatnonzero(table.edges == edge) + 1
            if not table.wrong or not len(places := places[places % table.edges.shape[1] > 0]):
                continue
            misfits = table.misfits(places) + np.where(table.visits.any(axis=1), 0, np.inf)
            if misfits[best := np.argmin(misfits)] < misfits[table.following.flat[edge]]:
                following = table.following.copy()
                following.flat[edge] = best
                table = min(table, FittedTable(following, table.traces), key=lambda option: option.cost)
        if table is before:
            break
    return table


def _suspects(table: FittedTable) -> np.ndarray:
    """Return the transitions that come shortly before a run of wrong answers, the most suspect first."""
    wrong = (table.answers.ravel()[table.edges] != table.traces.answers) & (table.traces.answers >= 0)
    blame = np.zeros(wrong.shape)
    for ahead in reversed(range(1, AHEAD)):
        blame[:, :-ahead][wrong[:, ahead:]] = FADING**ahead
    total = np.bincount(table.edges.ravel(), (blame * ~wrong).ravel(), table.following.size)
    order = np.argsort(-(total**2) / np.maximum(table.visits.ravel(), 1), kind="stable")
    return np.asarray(order[total[order] > 0][:MOST_SUSPECTS])


def merged(table: FittedTable, repoint: bool) -> FittedTable:
    """Merge states that answer alike, the least visited first, and drop those that are never reached."""
    while True:
        before = table = _reached(table)
        for state in np.argsort(table.visits.sum(axis=1), kind="stable"):
            if table.visits[state].any():
                table = _without(table, int(state), repoint)
        if table is before:
            return table


def _without(table: FittedTable, state: int, repoint: bool) -> FittedTable:
    """Return the table with `state` merged into the most similar state, or `table` if that is no better."""
    there = (table.edges // table.traces.symbol_count == state) & (table.traces.answers >= 0)
    misfits = table.misfits(np.flatnonzero(there))
    excess = np.where(table.visits.any(axis=1), misfits - misfits[state], np.inf)
    excess[state] = np.inf
    other = int(np.lexsort((-table.visits.sum(axis=1), excess))[0])
    if excess[other] > NEARLY_EQUAL:
        return table
    following, (kept, gone) = table.following.copy(), sorted((state, other))  # State 0 stays the start.
    following[kept] = np.where(table.visits[state] > table.visits[other], following[state], following[other])
    trial = FittedTable(np.where(following == gone, kept, following), table.traces)
    if repoint and trial.cost >= table.cost and trial.wrong - table.wrong <= MENDABLE * table.visits.sum():
        trial = repointed(trial, sweeps=1) if table.wrong <= MENDABLE * table.visits.sum() else trial
    return trial if trial.cost < table.cost else table


def _reached(table: FittedTable) -> FittedTable:
    """Return the table without the states that no step starts in. A transition to one of them becomes a self-loop."""
    used = np.zeros(len(table.following), dtype=bool)
    used[table.edges // table.traces.symbol_count] = True
    following = np.where(used[table.following], table.following, np.arange(len(used))[:, None])
    return FittedTable((np.cumsum(used) - 1)[following[used]], table.traces)
