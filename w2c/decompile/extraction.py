"""Schedules the search for a program: which attempts it makes, in which order, and when it stops.

An attempt translates, prunes and names the model (`prune.staged`, `naming.steps`), aiming at one *level* of match. It
fits the model's outputs alone, or "with patching" also its outputs under activation patching. The attempts do not
depend on `min_match`, which only adds further levels and chooses from the Pareto front that they found.
"""

import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field, replace

import torch
from threadpoolctl import threadpool_limits

from w2c.decompile.attempt_log import STEPS, AttemptLog
from w2c.decompile.circuit.deadline import Deadline, OutOfTimeError
from w2c.decompile.circuit.threads import helped_by, helper_threads
from w2c.decompile.criteria import MAX_LINES
from w2c.decompile.exact.reading import read_exactly
from w2c.decompile.history import SearchPoint, translation_matches
from w2c.decompile.metrics import GOOD_SWAP_AGREEMENT, Linearity
from w2c.decompile.options import USUAL_MATCH, SearchOptions
from w2c.decompile.output.choice import LINES_FACTOR, choose, follow_front, keeps_mechanism
from w2c.decompile.output.drafts import ProgramDraft, draft_program, draft_programs
from w2c.decompile.output.export import export
from w2c.decompile.output.repair import repair
from w2c.decompile.prune.staged import Attempt, Goal, Prune
from w2c.decompile.prune.state import SearchState
from w2c.decompile.prune.subject import ModelAndInputs
from w2c.runs.directory import RunDirectory
from w2c.runs.journal import Journal
from w2c.runs.progress import track

# Attempts aim first at USUAL_MATCH, and then at each level on the way to `min_match`.
LOWER_LEVELS, HIGHER_LEVELS = (0.8, 0.5, 0.1), (0.95, 0.98, 1.0)
# The fractions of the remaining time that the exact reading, pruning, and the attempts at one level may take.
EXACT_SHARE, PRUNING_SHARE, LEVEL_SHARE = 0.5, 0.75, 0.6
UNBLURRED_SHARE = 0.95  # Exact counts in place of the model's blurred ones must cut the code to this share.
# Unless it is asked for, patching is tried only if it takes about a minute and the program has room to double.
MAX_UNASKED_WORK, MAX_UNASKED_LINES = 5e10, MAX_LINES // LINES_FACTOR

Watcher = Callable[[SearchState], None]  # It is called with each state of an attempt.


@dataclass
class Findings:
    """The circuits that attempts passed through, and the programs that they drafted."""

    states: list[SearchState] = field(default_factory=list)  # The last state of each attempt without patching.
    drafts: list[ProgramDraft] = field(default_factory=list)
    chosen: ProgramDraft | None = None
    out_of_time: bool = False

    def add(self, other: "Findings") -> None:
        self.states += other.states
        self.drafts += other.drafts
        self.out_of_time |= other.out_of_time

    @property
    def history(self) -> list[SearchPoint]:
        """Every circuit and program that the search passed through, with the chosen one last."""
        drafts = sorted(self.drafts, key=lambda draft: draft is self.chosen)
        return [*(point for state in self.states for point in state.history), *(draft.point for draft in drafts)]

    @property
    def linearity(self) -> Linearity:
        """How far each norm is from linear, and the match after each step of the translation."""
        first, matches = self.states[0], translation_matches(self.history)
        return Linearity(norm_variation=dict(first.norm_variation), match=matches, finetune_steps=first.finetune_steps)


def extract(run: RunDirectory, subject: ModelAndInputs, prune: Prune, options: SearchOptions) -> Findings:
    """Translate the model, prune the circuit, name what is left, choose among the programs, and repair that one."""
    # Threads within one product change its rounding, so a second core runs a second attempt instead.
    cores = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with threadpool_limits(1, "blas"), track("Translating, pruning and naming", len(STEPS)) as bar:
            found = Extractor(subject, prune, options, AttemptLog(Journal(run), subject, bar), cores > 1).run()
            if found.chosen is not None:
                found.chosen = repair(found.chosen, subject, subject.floor(options.min_match), options.seed)
                if found.chosen not in found.drafts:
                    found.drafts.append(found.chosen)
            return found
    finally:
        torch.set_num_threads(cores)


@dataclass(frozen=True)
class Extractor:
    """Searches for programs. With a `spare_core`, it starts the attempt with patching early, and shares heavy work."""

    subject: ModelAndInputs
    prune: Prune
    options: SearchOptions
    journal: AttemptLog
    spare_core: bool

    def run(self) -> Findings:
        """Return all that the search found, and the program to emit."""
        wanted, floor = self.options.min_match, self.subject.floor
        deadline = Deadline(time.monotonic() + 60 * self.options.max_minutes)
        if (found := self._exactly(deadline.share(EXACT_SHARE))).chosen:
            return found
        found.add(self._level(USUAL_MATCH, deadline.share(1 if wanted == USUAL_MATCH else LEVEL_SHARE)))
        usual = replace(self.options, min_match=USUAL_MATCH)
        found.chosen, reached = choose(found.drafts, floor(USUAL_MATCH), usual), USUAL_MATCH
        for level in LOWER_LEVELS if wanted < USUAL_MATCH else HIGHER_LEVELS:
            if reached == wanted:
                break
            stop = max(level, wanted) if level < reached else min(level, wanted)
            stop = wanted if level == LOWER_LEVELS[-1] else stop
            if level < reached or found.chosen is None or found.chosen.match < floor(stop):
                found.add(self._level(level, deadline.share(1 if stop == wanted else LEVEL_SHARE)))
            found.chosen = follow_front(found.chosen, found.drafts, floor(reached), floor(stop), self.options)
            reached = stop
        return found

    def _exactly(self, deadline: Deadline) -> Findings:
        """Read the program from the weights. If that is readable and matches the model, no search is needed."""
        found, floor = Findings(), self.subject.floor(self.options.min_match)
        with suppress(OutOfTimeError):
            for unblur in (False, True):
                circuit = read_exactly(self.subject, deadline, unblur=unblur)
                if circuit is None or circuit.lines > MAX_LINES:
                    continue
                found.drafts.append(draft := draft_program(circuit, self.subject))
                holds = draft.match >= floor and keeps_mechanism(draft, self.options.min_swap_agreement or 0)
                is_shorter = found.chosen is None or len(draft.code) < UNBLURRED_SHARE * len(found.chosen.code)
                if holds and draft.symbolic and draft.lines <= MAX_LINES and is_shorter:
                    found.chosen = draft
                    if "table(" not in draft.code:  # Blurred counts would have left one.
                        break
        if found.chosen is not None:
            found.states = [Attempt(self.subject, Goal(USUAL_MATCH), self.prune, self.options, deadline).start()]
        return found

    def _level(self, match: float, deadline: Deadline) -> Findings:
        """Search at one match level: on the model's outputs, and with activation patching if the mechanism is lost."""
        options, floor = replace(self.options, min_match=match), self.subject.floor(match)
        wanted = options.min_swap_agreement
        goal, aside = Goal(match, swap_agreement=wanted or GOOD_SWAP_AGREEMENT), Deadline(deadline.end)
        _ = self.subject.norm_scales, self.subject.with_patching  # Cache these before two threads need them.
        tries_patching = self.subject.ranking_work <= MAX_UNASKED_WORK if wanted is None else wanted > 0
        early: list[Future[Findings]] = []

        def is_promising(state: SearchState) -> bool:
            """Return whether to try patching, which keeps more edges and so cannot help a circuit that is long."""
            return tries_patching and (wanted is not None or state.circuit.lines <= MAX_UNASKED_LINES)

        def look_ahead(state: SearchState) -> None:
            if self.spare_core and is_promising(state) and not early:
                early.append(pool.submit(replace(self, spare_core=False)._attempt, goal, aside))

        with helper_threads(1) as pool:
            try:
                found = self._for_outputs(match, deadline, look_ahead)
                best = choose(found.drafts, floor, options)
                needs_patching = best is not None and best.match >= match and not keeps_mechanism(best, wanted)
                if not (needs_patching and is_promising(found.states[0])):
                    return found
                found.add(early[0].result() if early else self._attempt(goal, deadline))
            finally:
                aside.cancel()
        best = choose(found.drafts, floor, options) or best
        if wanted and best and best.swap_agreement is not None and best.swap_agreement < wanted:
            found.add(self._attempt(replace(goal, exact=True), deadline))
        return found

    def _for_outputs(self, match: float, deadline: Deadline, watch: Watcher) -> Findings:
        """Search on the outputs alone: with linear norms, which give shorter programs, and exactly if those fail."""

        def holds() -> bool:
            return any(draft.match >= match and draft.lines <= MAX_LINES for draft in found.drafts)

        found = self._attempt(goal := Goal(match), deadline, watch)
        exact_point: list[SearchState] = []
        if self.subject.norm_scales and not holds():
            exact = Goal(match, exact=True)
            if found.out_of_time:  # `_descent` goes on from here. The exact circuit gives the Pareto front match 1.
                exact_point.append(Attempt(self.subject, exact, self.prune, self.options, deadline).start())
            else:
                found.add(self._attempt(goal := exact, deadline, watch))
        if not holds():
            found.add(self._descent(goal, found.states[-1], deadline))
        found.states += exact_point
        return found

    def _attempt(self, goal: Goal, deadline: Deadline, watch: Watcher = lambda state: None) -> Findings:
        """Prune and name a circuit for one goal, going on from the journal's last state if there is one."""
        pruning = deadline.share(PRUNING_SHARE)
        threads = 2 if self.spare_core and self.subject.is_heavy else 1
        attempt = Attempt(self.subject, goal, self.prune, self.options, pruning, threads)
        state = start = self.journal.last(goal) or attempt.start()
        with helper_threads(1) as helper, helped_by(helper if threads > 1 else None):
            for state in attempt.advance(start):
                self.journal.note(goal, state)
                watch(state)
            cut_short = pruning.passed
            self.journal.naming(state)
            drafts = list(draft_programs(replace(attempt, deadline=deadline), state))
        return Findings([state] if goal.swap_agreement is None else [], drafts, None, cut_short or deadline.passed)

    def _descent(self, goal: Goal, start: SearchState, deadline: Deadline) -> Findings:
        """Prune below the floor to complete the Pareto front, and draft its first circuit that is short enough."""
        attempt = Attempt(self.subject, goal, self.prune, self.options, deadline)
        states = list(attempt.descend(replace(start, history=())))
        # A constant that no variable can absorb becomes a statement that the circuit did not count.
        short = (state.circuit for state in states if state.circuit.lines <= MAX_LINES)
        probe = self.subject.sample.probe
        closest = next((draft for draft in short if len(export(draft, probe).program.statements) <= MAX_LINES), None)
        drafts = [] if closest is None else [draft_program(closest, self.subject)]
        return Findings(states[-1:], drafts, None, deadline.passed)
