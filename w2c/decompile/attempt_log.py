"""Shows the progress of a search's attempts, and keeps their states in the run's journal."""

import threading

from w2c.decompile.history import NAMING, PRUNING, TRANSLATION
from w2c.decompile.options import USUAL_MATCH
from w2c.decompile.prune.staged import Goal
from w2c.decompile.prune.state import SearchState, from_arrays, to_arrays
from w2c.decompile.prune.subject import ModelAndInputs
from w2c.runs.journal import Journal
from w2c.runs.progress import Tracker

STEPS = (*TRANSLATION, *PRUNING, NAMING)


class AttemptLog:
    """Follows the attempts of one search, which may run in two threads."""

    def __init__(self, journal: Journal, subject: ModelAndInputs, bar: Tracker) -> None:
        self._journal, self._subject, self._bar = journal, subject, bar
        self._lock, self._step = threading.Lock(), 0

    def last(self, goal: Goal) -> SearchState | None:
        """Return the state that this attempt had reached when the run was killed, if there is one."""
        arrays = self._journal.get_arrays(_key(goal))
        return from_arrays(arrays, self._subject.alphabet, self._subject.model.device) if arrays else None

    def note(self, goal: Goal, state: SearchState) -> None:
        """Show the state that an attempt has reached, and save it if a save is due."""
        point = state.history[-1]
        measured = f", match {point.match:.0%}" if goal.swap_agreement is None else ", with activation patching"
        self._show(state.stage, f"{point.stage}: {point.lines:,} lines{measured}")
        self._journal.put_arrays_if_due(_key(goal), lambda: to_arrays(state))

    def naming(self, state: SearchState) -> None:
        """Show that an attempt has finished pruning."""
        self._show(NAMING, f"naming {state.circuit.lines:,} lines")

    def _show(self, step: str, note: str) -> None:
        with self._lock:
            self._bar.advance(STEPS.index(step) - self._step, note)
            self._step = STEPS.index(step)


def _key(goal: Goal) -> str:
    if goal == Goal(USUAL_MATCH):
        return "search"
    return f"search-{goal.match}{'-exact' if goal.exact else ''}{'-swaps' if goal.swap_agreement else ''}"
