"""From a model and unlabelled inputs to named circuits: translate, prune in stages, name."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from w2c.decompile.backends import Pruner
from w2c.decompile.batches import Evidence, groups, observe
from w2c.decompile.circuit import Circuit
from w2c.decompile.export import Exported, export
from w2c.decompile.forward import Scorer
from w2c.decompile.measurement import decide, model_predictions, supervised_logits
from w2c.decompile.naming import name_circuit
from w2c.decompile.rewrites import split_paths, split_products
from w2c.decompile.search import Search
from w2c.decompile.state import Point, State
from w2c.decompile.translate import norm_scales, normalised_embeddings, translate
from w2c.runs.seeds import stream
from w2c.tasks.tokens.base import Alphabet, Decision, Example

GAIN_STEPS = 80
FINETUNE_ROUND = 200
FIRST_SAMPLE = 384  # Gains and coefficients need few sequences. The rest are run only for fine-tuning.
FAITHFUL = 0.98  # The match from which the translation needs no mending.
NEAR_MISS = 0.08  # A circuit this far below the bar goes on, since naming often sharpens it.
STANDARD_ERRORS, MAX_MARGIN = 1.5, 0.03
MAX_LINES_TO_NAME = 40
MAX_LINES_TO_RETRY = 12  # Up to here a fallback is named even if a partial program already holds.
INTACT = 0.015  # A circuit that has lost no more match than this can be the fallback.


@dataclass(frozen=True)
class Stage:
    """`slack` is the match that the stage may give up, and `max_lines` the largest circuit that it will expand."""

    name: str
    expand: Callable[[Circuit], Circuit]
    slack: float
    max_lines: float


STAGES = (
    Stage("components", lambda circuit: circuit, 0.03, float("inf")),
    Stage("paths", split_paths, 0.03, 400),
    Stage("products", lambda circuit: split_products(split_paths(circuit)), 1.0, 120),
)
TRANSLATION = ("linear LayerNorm", "gains", "fine-tuning")


@dataclass(frozen=True)
class Candidate:
    """A program that could be emitted, and its match on all validation sequences."""

    exported: Exported
    match: float


@dataclass(frozen=True)
class Extraction:
    model: Any
    alphabet: Alphabet
    rule: Decision
    fit: Sequence[Example]
    validation: Sequence[Example]
    pruner: Pruner
    min_match: float
    max_finetune_steps: int
    seed: int

    @property
    def floor(self) -> float:
        """`min_match` with a margin, so that a program which clears it on validation also does on the test."""
        error = (self.min_match * (1 - self.min_match) / len(self.validation)) ** 0.5
        return min(1.0, self.min_match + min(STANDARD_ERRORS * error, MAX_MARGIN))

    @cached_property
    def evidence(self) -> Evidence:
        sample = self.fit[:: max(1, len(self.fit) // FIRST_SAMPLE)]
        return Evidence(observe(self.model, sample, self.rule), observe(self.model, self.validation, self.rule))

    @cached_property
    def _all_evidence(self) -> Evidence:
        return replace(self.evidence, fit=observe(self.model, self.fit, self.rule))

    def _search(self, state: State, purpose: str) -> Search:
        finetuned = state.finetune_steps > 0
        return Search(
            self._all_evidence if finetuned else self.evidence, stream(self.seed, purpose), matrices=finetuned
        )

    def start(self) -> State:
        """The model with one scale for each LayerNorm but the first."""
        scales = norm_scales(self.model, self.evidence.probe)
        embeddings = normalised_embeddings(self.model, self.evidence.fit)
        circuit = translate(self.model, self.alphabet, {name: scale.mean for name, scale in scales.items()}, embeddings)
        state = State("", circuit, norm_variation={name: scale.variation for name, scale in scales.items()})
        return _reached(state, TRANSLATION[0], circuit, self._search(state, ""))

    def advance(self, state: State) -> Iterator[State]:
        """Each state after this one, up to the end of pruning or to where the search gives up."""
        if state.stage in TRANSLATION:
            for state in self._mend(state):  # noqa: B020
                yield state
            if state.history[-1].match < self.min_match - NEAR_MISS:
                return
        names = [stage.name for stage in STAGES]
        for stage in STAGES[names.index(state.stage) if state.stage in names else 0 :]:
            if state.circuit.lines > stage.max_lines:
                return
            for state in self._prune(state, stage):  # noqa: B020
                yield state

    def _mend(self, state: State) -> Iterator[State]:
        """Make up for the linear LayerNorms: by gains, and if that is not enough by fine-tuning while it helps."""
        if state.stage == TRANSLATION[0] and state.history[-1].match < FAITHFUL:
            search = self._search(state, "gains")
            yield (state := _reached(state, TRANSLATION[1], search.refit(state.circuit, GAIN_STEPS), search))
        while state.history[-1].match < min(self.floor + 0.03, 1) and state.finetune_steps < self.max_finetune_steps:
            match, before = state.history[-1].match, state.history[-2].match if len(state.history) > 1 else 0
            rounds_left = (self.max_finetune_steps - state.finetune_steps) / FINETUNE_ROUND
            if (
                state.finetune_steps
                and match + max(0, match - before) * rounds_left / 2 < self.min_match - NEAR_MISS / 2
            ):
                return
            steps = min(FINETUNE_ROUND, self.max_finetune_steps - state.finetune_steps)
            state = replace(state, finetune_steps=state.finetune_steps + steps)
            search = self._search(state, f"fine-tuning {state.finetune_steps}")
            yield (state := _reached(state, TRANSLATION[2], search.refit(state.circuit, steps), search))

    def _prune(self, state: State, stage: Stage) -> Iterator[State]:
        search = self._search(state, stage.name)
        if state.stage != stage.name:
            circuit, match = stage.expand(state.circuit), state.history[-1].match
            floor = max(match - stage.slack, min(self.floor, match - 0.01))
            nothing_new = len(circuit.edges) <= len(state.circuit.edges) and stage is STAGES[1]
            yield (state := _reached(replace(state, stage_floor=floor), stage.name, circuit, search))
            if nothing_new:
                return
        for circuit in self.pruner.prune(state.circuit, search, state.stage_floor):
            yield (state := _reached(state, stage.name, circuit, search))

    def candidates(self, state: State) -> Iterator[Candidate]:
        """The pruned circuit and its named form; then, unless that is all that could be wished, the fallback's."""
        if state.stage != STAGES[-1].name:
            return
        evidence = self._search(state, "").evidence
        search = Search(evidence.decisions_only(), stream(self.seed, "naming"), matrices=True, readout=True)
        smallest, fallback = state.circuit, state.fallback or state.circuit
        for circuit in [smallest] if search.match(fallback) <= search.match(smallest) else [smallest, fallback]:
            if circuit.lines > MAX_LINES_TO_NAME:
                return
            named = name_circuit(circuit, search, self.floor)
            yield (candidate := self._interpreted(named))
            if candidate.match < self.floor:
                yield self._interpreted(circuit)
            elif not (named.learnt_tensors or named.learnt_operators) or fallback.lines > MAX_LINES_TO_RETRY:
                return

    def _interpreted(self, circuit: Circuit) -> Candidate:
        """Programs are chosen by what the interpreter of the emitted file computes, and not by the search's figure."""
        exported, matches = export(circuit, self.evidence.probe), 0
        for group, batch in zip(groups(self.validation), self.evidence.validation, strict=True):
            for example, wanted in zip(group, model_predictions(batch), strict=True):
                logits = supervised_logits(exported.program.run(*example.key), example, len(self.alphabet.tokens))
                matches += decide(logits, self.rule) == wanted
        return Candidate(exported, matches / len(self.validation))


def _reached(state: State, stage: str, circuit: Circuit, search: Search) -> State:
    # The search stops scoring a poor circuit early, and the record wants the real figure.
    match = search.match(circuit) if search.match(circuit) > 0.6 else Scorer(search.evidence.check)(circuit).match
    history = (*state.history, Point(stage, circuit.lines, match))
    fallback = circuit if match >= max(point.match for point in history) - INTACT else state.fallback
    return replace(state, stage=stage, circuit=circuit, history=history, fallback=fallback)
