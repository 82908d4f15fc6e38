"""Shows the progress of a search's attempts, and keeps their states in the run directory."""

import threading
import time

from w2c.decompile.extraction import USUAL_MATCH
from w2c.decompile.history import NAMING, PRUNING, TRANSLATION
from w2c.decompile.prune.options import Subject
from w2c.decompile.prune.staged import Goal
from w2c.decompile.prune.state import SearchState, from_arrays, to_arrays
from w2c.decompile.record import SEARCH_STATE, SEARCH_STATES
from w2c.runs.directory import RunDirectory
from w2c.runs.progress import Tracker
from w2c.runs.store import read_arrays

SECONDS_BETWEEN_SAVES = 10  # So that a killed run loses little, and saving takes no noticeable time.
STEPS = (*TRANSLATION, *PRUNING, NAMING)


class RunJournal:
    """The `Journal` of a run."""

    def __init__(self, run: RunDirectory, subject: Subject, bar: Tracker) -> None:
        self._run, self._subject, self._bar = run, subject, bar
        self._lock, self._step = threading.Lock(), 0
        self._saved: dict[Goal, float] = {}

    def last(self, goal: Goal) -> SearchState | None:
        """Where this attempt was when the run was killed."""
        self._saved[goal] = time.monotonic()
        if not (self._run.resumed and (path := self._run.path / _file(goal)).is_file()):
            return None
        return from_arrays(read_arrays(path), self._subject.alphabet, self._subject.model.device)

    def note(self, goal: Goal, state: SearchState) -> None:
        """An attempt has reached this state."""
        point = state.history[-1]
        figure = f", match {point.match:.0%}" if goal.swap_agreement is None else ", with swaps"
        self._show(state.stage, f"{point.stage}: {point.lines:,} lines{figure}")
        if time.monotonic() - self._saved[goal] > SECONDS_BETWEEN_SAVES:
            with self._lock:
                self._run.write_arrays(_file(goal), to_arrays(state))
            self._saved[goal] = time.monotonic()

    def naming(self, goal: Goal, state: SearchState) -> None:
        """An attempt has finished pruning."""
        self._show(NAMING, f"naming {state.circuit.lines:,} lines")

    def _show(self, step: str, note: str) -> None:
        with self._lock:
            self._bar.advance(STEPS.index(step) - self._step, note)
            self._step = STEPS.index(step)


def _file(goal: Goal) -> str:
    if goal == Goal(USUAL_MATCH):
        return SEARCH_STATE
    return SEARCH_STATES.replace("*", f"-{goal.match}{'-exact' * goal.exact}{'-swaps' * bool(goal.swap_agreement)}")
