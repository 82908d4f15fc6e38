"""Defines the state head, a Mealy machine that follows a transition table and gives an answer at each step.

It is our addition to the modules of arXiv 2601.05770, for state that the outputs do not show.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, product

import numpy as np

from w2c.discrete.network.modules import Module

FEW_SEQUENCES = 24  # With fewer sequences, a Python loop is faster than one numpy call for each step.


def symbols_of(levels: Sequence[Sequence[int]], columns: Sequence[np.ndarray]) -> np.ndarray:
    """Return the index of each step's values among all combinations of `levels`, or -1 where a value is unknown."""
    symbols, known = np.zeros(columns[0].shape, dtype=int), np.ones(columns[0].shape, dtype=bool)
    for column_levels, column in zip(map(np.array, levels), columns, strict=True):
        place = np.searchsorted(column_levels, column).clip(max=len(column_levels) - 1)
        symbols, known = symbols * len(column_levels) + place, known & (column_levels[place] == column)
    return np.where(known, symbols, -1)


def visited_states(following: np.ndarray, symbols: np.ndarray) -> np.ndarray:
    """Return the state before each step, [sequence, step], under the transition table `following` [state, symbol]."""
    if len(symbols) < FEW_SEQUENCES:
        rows = following.tolist()
        walks = (accumulate(trace, lambda state, symbol: rows[state][symbol], initial=0) for trace in symbols.tolist())
        return np.array([list(walk)[:-1] for walk in walks], dtype=int).reshape(symbols.shape)
    states = np.zeros(symbols.shape, dtype=int)
    for step in range(1, symbols.shape[1]):
        states[:, step] = following[states[:, step - 1], symbols[:, step - 1]]
    return states


@dataclass(frozen=True, eq=False)
class StateHead(Module):
    """A Mealy machine that starts in state 0. A symbol is a combination of one level of each source.

    At a value that is not among the levels, it answers 0.
    """

    kind = "state"
    levels: tuple[Sequence[int], ...]  # The values that each source can take, in ascending order.
    following: np.ndarray  # [state, symbol]: the next state.
    answers: np.ndarray  # [state, symbol]
    taken: np.ndarray  # [state, symbol]: false for a transition that training never took, which is a guess.

    @property
    def combinations(self) -> list[tuple[int, ...]]:
        """The sources' values for each symbol."""
        return list(product(*self.levels))

    def compute(self, *columns: np.ndarray) -> np.ndarray:
        symbols = symbols_of(self.levels, columns)
        return np.where(symbols < 0, 0.0, self.answers[visited_states(self.following, symbols), symbols])

    @property
    def memory(self) -> float:
        return np.inf

    def smallest(self) -> "StateHead":
        """Return the minimal equivalent machine, found by partition refinement and numbered breadth first."""
        classes = np.zeros(len(self.answers), dtype=int)
        while True:
            behaviour = np.hstack([self.answers, classes[self.following]])
            finer = np.unique(behaviour, axis=0, return_inverse=True)[1].ravel()
            if finer.max() == classes.max():
                break
            classes = finer
        firsts = {classes[0]: 0}  # A state for each class that can be reached.
        for state in (waiting := [0]):
            for reached in self.following[state]:
                if classes[reached] not in firsts:
                    firsts[classes[reached]] = reached
                    waiting.append(reached)
        numbers = np.zeros(len(classes), dtype=int)
        numbers[list(firsts)] = np.arange(len(firsts))
        kept = list(firsts.values())
        taken = np.array([self.taken[classes == first].any(axis=0) for first in firsts])
        return StateHead(self.sources, self.levels, numbers[classes[self.following[kept]]], self.answers[kept], taken)
