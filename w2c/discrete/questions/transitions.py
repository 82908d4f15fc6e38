"""Finds the transitions of a machine that the traces leave open, and counts how thinly its states were visited.

A transition is open if no trace takes it, or if it could lead to another state. So is one that is taken 20 times or
more, if a single row tells its target from another state.
"""

from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np

from w2c.discrete.evaluate.execute import as_lists
from w2c.discrete.metrics import OpenQuestion
from w2c.discrete.network.machine import StateHead, symbols_of, visited_states
from w2c.expr.words import Vocabulary
from w2c.tasks.numeric.data import Sequences

# If a transition is taken this often, and yet one row alone tells its target from another state, then the machine has
# states that look nearly alike. As in Good-Turing estimates, what was seen once is a sign of more that was not seen.
OFTEN = 20


def symbol_names(head: StateHead, words: Vocabulary) -> list[str]:
    """Return each of the machine's symbols as the user writes it."""
    symbols = zip(*as_lists(np.array(head.combinations, dtype=float), words, words.inputs), strict=True)
    return [", ".join(map(repr, values)) for values in symbols]


class Walks:
    """The way that a minimal machine takes through the traces of `parts`, with all their steps in a row."""

    def __init__(self, head: StateHead, parts: Sequence[Sequences]) -> None:
        self._head, columns = head, []
        for part in parts:
            symbols = symbols_of(head.levels, list(np.moveaxis(part.inputs, -1, 0))).clip(0)
            steps = np.arange(symbols.shape[1])
            own = (symbols, visited_states(head.following, symbols), part.scored[..., 0], part.lengths[:, None] - steps)
            columns.append([values[steps < part.lengths[:, None]] for values in own])
        symbols, states, scored, left = (np.concatenate(own) for own in zip(*columns, strict=True))
        self._symbols, self._states, self._scored, self._left = (
            own.tolist() for own in (symbols, states, scored, left)
        )
        moves = states * head.following.shape[1] + symbols
        self.visits = np.bincount(moves, minlength=head.following.size).reshape(head.following.shape)  # [state, symbol]
        self._places = np.split(np.argsort(moves, kind="stable"), np.cumsum(self.visits.ravel())[:-1])
        self._following, self._answers = head.following.tolist(), head.answers.tolist()

    def open_transitions(self, words: Vocabulary) -> Iterator[OpenQuestion]:
        """Yield a question for each transition whose answer or next state the traces do not settle."""
        names, routes = symbol_names(self._head, words), self._routes()
        for (state, symbol), places in zip(
            np.ndindex(self.visits.shape), map(np.ndarray.tolist, self._places), strict=True
        ):
            is_answered = any(self._scored[place] for place in places)
            rows = self._rows_that_settle(state, symbol, places) if is_answered else 0
            if rows == 0 or (rows == 1 and len(places) >= OFTEN):
                subject = f"state {state} on {names[symbol]}" + ", where one row alone tells two states apart" * rows
                route = "; ".join(names[own] for own in (*routes[state], symbol))
                yield OpenQuestion(
                    kind="transition", subject=subject, settled_by=f"traces that begin with {route} and go on"
                )

    def _rows_that_settle(self, state: int, symbol: int, places: list[int]) -> int:
        """Return how many rows, up to 2, rule out the best other target of the transition taken at `places`."""
        row, target, fewest = self._following[state], self._following[state][symbol], 2
        for other in range(len(self._following)):
            if other != target and fewest:
                row[symbol] = other
                fewest = len(list(islice(self._changed_answers(places, other), fewest)))
        row[symbol] = target
        return fewest

    def _changed_answers(self, places: list[int], target: int) -> Iterator[int]:
        """Yield the first row that gets another answer in each detour, if the transition leads to `target`."""
        at = 0
        for place in places:
            if place < at:  # The last detour went past this one.
                continue
            state, at, end = target, place + 1, place + self._left[place]
            while at < end and state != self._states[at]:
                symbol = self._symbols[at]
                if self._scored[at] and self._answers[state][symbol] != self._answers[self._states[at]][symbol]:
                    yield at
                    break
                state, at = self._following[state][symbol], at + 1

    def _routes(self) -> dict[int, tuple[int, ...]]:
        """Return the shortest symbols that lead to each state."""
        routes: dict[int, tuple[int, ...]] = {0: ()}
        for state in (waiting := [0]):
            for symbol, reached in enumerate(self._following[state]):
                if reached not in routes:
                    routes[reached] = (*routes[state], symbol)
                    waiting.append(reached)
        return routes
