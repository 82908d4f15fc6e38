"""From a model and unlabelled inputs to a small circuit: translate, mend the translation, and prune in stages."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from w2c.decompile.circuit.evidence import Observations, observe
from w2c.decompile.circuit.forward import Scorer
from w2c.decompile.circuit.graph import Circuit
from w2c.decompile.circuit.rewrites import split_paths, split_products
from w2c.decompile.circuit.search import Search
from w2c.decompile.circuit.translate import norm_scales, normalised_embeddings, translate
from w2c.decompile.history import PRUNING, TRANSLATION, SearchPoint
from w2c.decompile.prune.options import SearchOptions, UnlabelledInputs
from w2c.decompile.prune.state import SearchState
from w2c.runs.seeds import stream

Prune = Callable[[Circuit, Search, float], Iterator[Circuit]]  # A back end's `prune`.

GAIN_STEPS = 80  # Gains are few, and settle in about this many steps.
FINETUNE_ROUND = 200  # Steps between two checks of whether fine-tuning still helps.
FIRST_SAMPLE = 384  # Gains and coefficients need few sequences. The rest are run only for fine-tuning.
FAITHFUL = 0.98  # The match from which the translation needs no mending.
NEAR_MISS = 0.08  # A circuit this far below the bar goes on, since naming often sharpens it.
STANDARD_ERRORS, MAX_MARGIN = 1.5, 0.03  # The margin over `min_match`, and its cap for few sequences.
HEADROOM = 0.03  # Fine-tuning aims this far above the floor, which leaves pruning something to spend.
LEAST_SLACK = 0.01  # A stage may always give up this much, or a near miss could not be pruned at all.
ROUGH_MATCH = 0.6  # Below this, the search may have stopped scoring early.
INTACT = 0.015  # A circuit that has lost no more match than this can be the fallback.


@dataclass(frozen=True)
class Stage:
    """`slack` is the match that the stage may give up, and `max_lines` the largest circuit that it will expand."""

    name: str
    expand: Callable[[Circuit], Circuit]
    slack: float
    max_lines: float


STAGES = (
    Stage(PRUNING[0], lambda circuit: circuit, 0.03, float("inf")),
    Stage(PRUNING[1], split_paths, 0.03, 400),
    Stage(PRUNING[2], lambda circuit: split_products(split_paths(circuit)), 1.0, 120),
)


@dataclass(frozen=True)
class StagedPruning:
    """Takes one model from its translation through `STAGES`, as a sequence of states that can each be saved."""

    model: Any
    inputs: UnlabelledInputs
    prune: Prune
    options: SearchOptions

    @property
    def floor(self) -> float:
        """`min_match` with a margin, so that a program which clears it on validation also does on the test."""
        error = (self.options.min_match * (1 - self.options.min_match) / len(self.inputs.validation)) ** 0.5
        return min(1.0, self.options.min_match + min(STANDARD_ERRORS * error, MAX_MARGIN))

    @cached_property
    def evidence(self) -> Observations:
        """The model's answers on a sample of the fit sequences, and on all the validation sequences."""
        sample = self.inputs.fit[:: max(1, len(self.inputs.fit) // FIRST_SAMPLE)]
        return Observations(
            observe(self.model, sample, self.inputs.rule), observe(self.model, self.inputs.validation, self.inputs.rule)
        )

    @cached_property
    def _all_evidence(self) -> Observations:
        return replace(self.evidence, fit=observe(self.model, self.inputs.fit, self.inputs.rule))

    def search(self, state: SearchState, purpose: str) -> Search:
        """A search with the random stream of `purpose`. Once matrices have been fine-tuned, it moves them too."""
        finetuned = state.finetune_steps > 0
        return Search(
            self._all_evidence if finetuned else self.evidence, stream(self.options.seed, purpose), matrices=finetuned
        )

    def start(self) -> SearchState:
        """The model with one scale for each LayerNorm but the first."""
        scales = norm_scales(self.model, self.evidence.probe)
        embeddings = normalised_embeddings(self.model, self.evidence.fit)
        circuit = translate(
            self.model, self.inputs.alphabet, {name: scale.mean for name, scale in scales.items()}, embeddings
        )
        state = SearchState("", circuit, norm_variation={name: scale.variation for name, scale in scales.items()})
        return _reached(state, TRANSLATION[0], circuit, self.search(state, ""))

    def advance(self, state: SearchState) -> Iterator[SearchState]:
        """Each state after this one, up to the end of pruning or to where the search gives up."""
        if state.stage in TRANSLATION:
            for state in self._mend(state):  # noqa: B020
                yield state
            if state.history[-1].match < self.options.min_match - NEAR_MISS:
                return
        names = [stage.name for stage in STAGES]
        for stage in STAGES[names.index(state.stage) if state.stage in names else 0 :]:
            if state.circuit.lines > stage.max_lines:
                return
            for state in self._run_stage(state, stage):  # noqa: B020
                yield state

    def _mend(self, state: SearchState) -> Iterator[SearchState]:
        """Make up for the linear LayerNorms: by gains, and if that is not enough by fine-tuning while it helps."""
        if state.stage == TRANSLATION[0] and state.history[-1].match < FAITHFUL:
            search = self.search(state, "gains")
            yield (state := _reached(state, TRANSLATION[1], search.refit(state.circuit, GAIN_STEPS), search))
        while (
            state.history[-1].match < min(self.floor + HEADROOM, 1)
            and state.finetune_steps < self.options.finetune_steps
        ):
            match, before = state.history[-1].match, state.history[-2].match if len(state.history) > 1 else 0
            rounds_left = (self.options.finetune_steps - state.finetune_steps) / FINETUNE_ROUND
            if (
                state.finetune_steps
                and match + max(0, match - before) * rounds_left / 2 < self.options.min_match - NEAR_MISS / 2
            ):
                return
            steps = min(FINETUNE_ROUND, self.options.finetune_steps - state.finetune_steps)
            state = replace(state, finetune_steps=state.finetune_steps + steps)
            search = self.search(state, f"fine-tuning {state.finetune_steps}")
            yield (state := _reached(state, TRANSLATION[2], search.refit(state.circuit, steps), search))

    def _run_stage(self, state: SearchState, stage: Stage) -> Iterator[SearchState]:
        search = self.search(state, stage.name)
        if state.stage != stage.name:
            circuit, match = stage.expand(state.circuit), state.history[-1].match
            floor = max(match - stage.slack, min(self.floor, match - LEAST_SLACK))
            nothing_new = len(circuit.edges) <= len(state.circuit.edges) and stage is STAGES[1]
            yield (state := _reached(replace(state, stage_floor=floor), stage.name, circuit, search))
            if nothing_new:
                return
        for circuit in self.prune(state.circuit, search, state.stage_floor):
            yield (state := _reached(state, stage.name, circuit, search))


def _reached(state: SearchState, stage: str, circuit: Circuit, search: Search) -> SearchState:
    """The state after one more circuit."""
    # The search stops scoring a poor circuit early, and the record wants the real figure.
    match = (
        search.match(circuit) if search.match(circuit) > ROUGH_MATCH else Scorer(search.evidence.check)(circuit).match
    )
    history = (*state.history, SearchPoint(stage, circuit.lines, match))
    fallback = circuit if match >= max(point.match for point in history) - INTACT else state.fallback
    return replace(state, stage=stage, circuit=circuit, history=history, fallback=fallback)
