"""One attempt at a small circuit: translate the model, recover the match lost to linear norms, and prune in stages.

As in arXiv 2602.08857, the stages prune components, then paths, and then query-key products.
"""

import math
from collections.abc import Callable, Generator, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

from w2c.decompile.circuit.deadline import Deadline, OutOfTimeError
from w2c.decompile.circuit.graph import Circuit
from w2c.decompile.circuit.rewrites import split_paths, split_products
from w2c.decompile.circuit.search import Search
from w2c.decompile.circuit.translate import normalised_embeddings, translate
from w2c.decompile.history import PRUNING, TRANSLATION, SearchPoint
from w2c.decompile.options import SearchOptions
from w2c.decompile.prune.greedy import prune_greedily
from w2c.decompile.prune.rotary import without_rotations
from w2c.decompile.prune.state import SearchState
from w2c.decompile.prune.subject import ModelAndInputs
from w2c.runs.seeds import stream

Prune = Callable[[Circuit, Search, float], Iterator[Circuit]]  # A back end's `prune`.

GAIN_STEPS = 80  # Gains are few, and settle in about this many steps.
FINETUNE_ROUND = 200  # The number of steps between two checks of whether fine-tuning still helps.
FAITHFUL = 0.98  # From this match on, the translation needs no refit.
NEAR_MISS = 0.08  # A circuit up to this far below its goal is still pruned, since naming often sharpens it.
HEADROOM = 0.03  # Fine-tuning aims this far above the floor, which leaves pruning something to spend.
LEAST_SLACK = 0.01  # A stage may always give up this much, or a near miss could not be pruned at all.
ROUGH_MATCH = 0.6  # Below this, scoring may have stopped early, so the match is measured again for the record.
INTACT = 0.015  # A circuit that has lost no more match than this can be the fallback.
PATCH_MARGIN = 0.05  # The margin on agreement under patching, whose changes cluster and so vary more than matches do.
# Below the floor, pruning goes on for the Pareto front alone: to these matches, in large rounds with short refits.
DESCENT, DESCENT_RISE, DESCENT_STEPS = (0.75, 0.5, 0.0), 0.2, 20


@dataclass(frozen=True)
class Stage:
    """A stage of pruning. It may give up `slack` of match, and expands circuits of up to `max_lines` statements."""

    name: str
    expand: Callable[[Circuit], Circuit]
    slack: float
    max_lines: float


STAGES = (
    Stage(PRUNING[0], lambda circuit: circuit, 0.03, math.inf),
    Stage(PRUNING[1], split_paths, 0.03, 400),
    Stage(PRUNING[2], lambda circuit: split_products(split_paths(circuit)), 1.0, 120),
)


@dataclass(frozen=True)
class Goal:
    """What an attempt aims at. If `exact`, each norm's scale starts as a variable, and otherwise as a constant."""

    match: float
    exact: bool = False
    swap_agreement: float | None = None


@dataclass(frozen=True)
class Attempt:
    """Takes a model from its translation through `STAGES`, as a sequence of states that can each be saved."""

    subject: ModelAndInputs
    goal: Goal
    prune: Prune
    options: SearchOptions
    deadline: Deadline
    threads: int = 1

    @property
    def floor(self) -> float:
        """The match that pruning and naming must keep."""
        return self.subject.floor(self.goal.match)

    def search(self, state: SearchState, purpose: str) -> Search:
        """Return a search with the random stream of `purpose`. It refits matrices too if gains were not enough."""
        matrices = state.finetune_steps > 0 or (self.goal.exact and self.options.finetune_steps > 0)
        rng = stream(self.options.seed, purpose)
        if self.goal.swap_agreement is None:
            evidence, weight = self.subject.everything if matrices else self.subject.sample, 0.0
        else:  # Reaching the target agreement under patching counts as a match at the floor.
            allowed = max(1 - self.goal.swap_agreement - PATCH_MARGIN, LEAST_SLACK)
            evidence, weight = self.subject.with_patching, min(max(1 - self.floor, LEAST_SLACK) / allowed, 1.0)
        search = Search(evidence, rng, matrices, swap_weight=weight, deadline=self.deadline, threads=self.threads)
        return replace(search, attention=weight > 0 and self.options.min_swap_agreement is None)

    def start(self) -> SearchState:
        """Translate the model. The first norm becomes a token plus a position term, unless that spoils exactness."""
        model, alphabet, scales = self.subject.model.description, self.subject.alphabet, self.subject.norm_scales
        constants = {} if self.goal.exact else {name: scale.mean for name, scale in scales.items()}
        circuit = translate(model, alphabet, constants, normalised_embeddings(model, self.subject.sample.fit))
        state = SearchState("", circuit, norm_variation={name: scale.variation for name, scale in scales.items()})
        search = replace(self.search(state, ""), deadline=Deadline())
        if self.goal.exact and search.match(circuit) < max(FAITHFUL, self.floor):
            circuit = translate(model, alphabet)
        return _reached(state, TRANSLATION[-1 if self.goal.exact else 0], circuit, search)

    def advance(self, state: SearchState) -> Iterator[SearchState]:
        """Yield each state after `state`, until pruning ends, the attempt gives up or the deadline passes."""
        with suppress(OutOfTimeError):
            if state.stage in TRANSLATION[:-1]:
                state = yield from self._recover(state)
                if state.history[-1].match < self.goal.match - NEAR_MISS:
                    return
            for stage in STAGES[PRUNING.index(state.stage) if state.stage in PRUNING else 0 :]:
                if state.circuit.lines > stage.max_lines and state.stage_floor > self.floor:
                    # The slack that was kept for later stages is of no use to a circuit that cannot reach them.
                    state = yield from self._prune(replace(state, stage_floor=self.floor))
                if state.circuit.lines > stage.max_lines:
                    return
                state = yield from self._run_stage(state, stage)

    def descend(self, state: SearchState) -> Iterator[SearchState]:
        """Prune below the floor, and yield the states, which give the best match found at each smaller size."""
        search = self.search(state, "descent")
        with suppress(OutOfTimeError):
            for floor in DESCENT:
                stage = [stage for stage in STAGES if state.circuit.lines <= stage.max_lines][-1]
                start = stage.expand(state.circuit)
                path = prune_greedily(start, search, floor, refit_steps=DESCENT_STEPS, retries=1, max_rise=DESCENT_RISE)
                for circuit in path:
                    yield (state := _reached(state, stage.name, circuit, search))

    def _recover(self, state: SearchState) -> Generator[SearchState, None, SearchState]:
        """Recover the match lost to linear norms, by refitting gains and then fine-tuning while that helps."""
        most, headroom = self.options.finetune_steps, HEADROOM
        if self.goal.swap_agreement is not None:  # Patching has its own margin, and its steps are slow.
            most, headroom = min(most, 2 * FINETUNE_ROUND), 0
        if state.stage == TRANSLATION[0] and state.history[-1].match < FAITHFUL:
            search = self.search(state, "gains")
            yield (state := _reached(state, TRANSLATION[1], search.refit(state.circuit, GAIN_STEPS), search))
        while state.history[-1].match < min(self.floor + headroom, 1) and state.finetune_steps < most:
            match, before = state.history[-1].match, state.history[-2].match if len(state.history) > 1 else 0
            hoped_for = match + max(0, match - before) * (most - state.finetune_steps) / FINETUNE_ROUND / 2
            if state.finetune_steps and hoped_for < self.goal.match - NEAR_MISS / 2:
                break
            stalled = state.finetune_steps and match >= self.floor and match - before < LEAST_SLACK
            if stalled and self.search(state, "").is_slow(state.circuit):  # More headroom is not worth a slow round.
                break
            steps = min(FINETUNE_ROUND, most - state.finetune_steps)
            state = replace(state, finetune_steps=state.finetune_steps + steps)
            search = self.search(state, f"fine-tuning {state.finetune_steps}")
            yield (state := _reached(state, TRANSLATION[2], search.refit(state.circuit, steps), search))
        return state

    def _run_stage(self, state: SearchState, stage: Stage) -> Generator[SearchState, None, SearchState]:
        """Expand the circuit for a stage of pruning, unless it is resumed within it, and yield each pruned state."""
        search = self.search(state, stage.name)
        if state.stage != stage.name:
            circuit, match = state.circuit, state.history[-1].match
            floor = max(match - stage.slack, min(self.floor, match - LEAST_SLACK))
            circuit = stage.expand(circuit if stage is STAGES[0] else without_rotations(circuit, search, floor))
            nothing_new = len(circuit.edges) <= len(state.circuit.edges) and stage is STAGES[1]
            yield (state := _reached(replace(state, stage_floor=floor), stage.name, circuit, search))
            # The last stage can make the same cuts. With patching, trying them all twice takes too long.
            skipped = stage is STAGES[1] and bool(search.swap_weight) and circuit.lines <= STAGES[2].max_lines
            if nothing_new or skipped:
                return state
        return (yield from self._prune(state, search))

    def _prune(self, state: SearchState, search: Search | None = None) -> Generator[SearchState, None, SearchState]:
        search = search or self.search(state, f"{state.stage}, to the floor")
        for circuit in self.prune(state.circuit, search, state.stage_floor):
            yield (state := _reached(state, state.stage, circuit, search))
        return state


def _reached(state: SearchState, stage: str, circuit: Circuit, search: Search) -> SearchState:
    """Return the state after one more circuit, with that circuit added to its history."""
    match = search.match(circuit)
    if match < ROUGH_MATCH:
        match = search.scorer(search.evidence.check)(circuit).match
    history = (*state.history, SearchPoint(stage, circuit.lines, match))
    fallback = circuit if match >= max(point.match for point in history) - INTACT else state.fallback
    return replace(state, stage=stage, circuit=circuit, history=history, fallback=fallback)
