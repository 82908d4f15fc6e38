"""Executes a circuit program's file in the sandbox, to get its scores on trials."""

import ast
from collections.abc import Iterable, Mapping, Sequence
from itertools import cycle
from typing import Any, NamedTuple

import numpy as np

from w2c.circuitlib.neurons import MAX_NEURONS
from w2c.explain.record import TracedPrompt
from w2c.explain.trials import Spell, Trial
from w2c.models.pretrained.model import LanguageModel
from w2c.models.sites import NAME, NEURON_NAME, Head, parse_head, parse_neuron
from w2c.runs.errors import UserError
from w2c.sandbox import LoadedProgram, ProgramError, Sandbox

IMPORTS = ("numpy", "w2c.circuitlib", "w2c.headlib")
# The sandbox can only call functions.
_READERS = """

def _w2c_heads():
    return list(HEADS)

def _w2c_neurons():
    try:
        return list(NEURONS)
    except NameError:
        return []
"""

_Call = tuple[tuple[int, ...], tuple[tuple[str, tuple[int, ...]], ...]]  # A text, and the text of each patched head.
# This replaces a program's entry points by those that execute nothing but its function `circuit`.
_CIRCUIT_ALONE = """

def run(tokens, swap=None):
    from w2c.circuitlib import run_circuit
    return run_circuit(circuit, tokens, swap)

def trace(tokens, swap=None):
    from w2c.circuitlib import trace_circuit
    return trace_circuit(circuit, tokens, swap)

def _w2c_inputs(tokens):
    from w2c.circuitlib import inputs_of
    return inputs_of(circuit, tokens)
"""
_NEURON_PROMPTS = 8  # What the neurons read is found on this many. Each takes one run for every head group.


class KnownModel(NamedTuple):
    """What it takes to execute a program for a model that is not loaded."""

    name: str
    heads: Sequence[Head]
    spell: Spell


class CircuitProgram:
    """A circuit program that is loaded into a sandbox. Any failure of the program raises ProgramError."""

    def __init__(self, box: Sandbox, source: str, model: LanguageModel | KnownModel) -> None:
        self.source, self._spell = source, model.spell if isinstance(model, KnownModel) else model.tokenizer.strings
        self._program: LoadedProgram = box.load_source(source + _READERS)
        self._scores: dict[_Call, dict[str, float]] = {}
        self._model = model
        try:
            named = self._program.call("_w2c_heads")
        except ProgramError:
            raise ProgramError('defines no list HEADS, such as ["L9H9", "L10H0"]') from None
        if wrong := [name for name in named if not NAME.fullmatch(str(name)) or parse_head(name) not in model.heads]:
            raise ProgramError(f"names {wrong[0]!r} in HEADS, but {model.name} has L0H0 to {model.heads[-1]}")
        self.heads = sorted(set(map(parse_head, named)))
        self.groups: dict[str, tuple[str, ...]] = {}  # The heads of each group by its name, after `trace_groups`.
        self.neurons = _checked_neurons(self._program.call("_w2c_neurons"), source, model)
        self.neuron_inputs: dict[str, dict[str, dict[str, float]]] = {}  # The shares of the groups that each reads.

    def logits(self, trials: Sequence[Trial]) -> list[np.ndarray]:
        """Return the candidates' scores (runs, candidates) for each trial, patching only what the program names."""
        own = {*map(str, self.heads), *self.neurons}
        runs: list[list[_Call]] = []
        for trial in trials:
            donors = dict.fromkeys(trial.held, trial.prompt) | dict.fromkeys(trial.group, trial.variation)
            swap = tuple(sorted((name, ids) for name, ids in donors.items() if name in own))
            runs.append([(trial.prompt, ()), (trial.variation, ()), (trial.prompt, swap)])
        if calls := list(dict.fromkeys(run for three in runs for run in three if run not in self._scores)):
            swaps = [{"swap": {name: self._spell(ids) for name, ids in swap}} if swap else {} for _, swap in calls]
            results = self._program.map("run", [[self._spell(ids)] for ids, _ in calls], swaps)
            self._scores |= zip(calls, map(checked_scores, results), strict=True)
        texts = (self._spell(trial.candidates) for trial in trials)
        return [
            np.array([[self._scores[run].get(text, 0.0) for text in candidates] for run in three], float)
            for candidates, three in zip(texts, runs, strict=True)
        ]

    def scores(self, prompts: Sequence[Sequence[int]]) -> list[dict[str, float]]:
        """Return all of the program's scores on each prompt, by the text of the next token."""
        return list(map(checked_scores, self._program.map("run", [[self._spell(ids)] for ids in prompts])))

    def trace_groups(self, trials: Sequence[Trial], probes: Sequence[Trial] = ()) -> list[dict[str, np.ndarray]]:
        """Set `groups` from the program's `circuit`, and return their attention (queries, keys) on each trial's prompt.

        `circuitlib` traces that function here, since the program's own `trace` could show attention that it does not
        use. A program hides its groups, and gets none, unless on every prompt each of HEADS is in exactly one group,
        the groups are the same, and the circuit has the scores of `run`. On the variations of `probes` it must have
        them too, also when a group is patched.

        This also sets `neuron_inputs`, and refuses a circuit that runs a neuron which NEURONS does not list.
        """
        self.groups = {}
        try:
            circuit = CircuitProgram(self._program.sandbox, self.source + _CIRCUIT_ALONE, self._model)
            traces = circuit._program.map("trace", [[self._spell(trial.prompt)] for trial in trials])
            groups = _groups_in(traces[0])
            attention = [{name: np.array(trace[name]["where"], float) for name in groups} for trace in traces]
            shown = sorted(head for heads in groups.values() for head in heads) == sorted(map(str, self.heads)) and all(
                _groups_in(trace) == groups
                and all(_is_attention(weights, len(trial.prompt)) for weights in own.values())
                for trial, trace, own in zip(trials, traces, attention, strict=True)
            )
            patched = [probe.patching(heads) for probe, heads in zip(probes, cycle(groups.values()), strict=False)]
            expected = circuit.logits(patched)
            few = trials[:: -(-len(trials) // _NEURON_PROMPTS)]
            found = circuit._program.map("_w2c_inputs", [[self._spell(trial.prompt)] for trial in few])
            inputs = _by_group(found, groups)
        except (ProgramError, UserError, AttributeError, KeyError, TypeError, ValueError):
            return []
        if hidden := sorted(inputs.keys() - self.neurons):
            raise _unlisted(hidden[0])
        self.logits(trials)
        shown &= all(
            trace["scores"] == self._scores[trial.prompt, ()] for trial, trace in zip(trials, traces, strict=True)
        )
        shown &= all(map(np.array_equal, self.logits(patched), expected))
        self.groups, self.neuron_inputs = (groups, inputs) if shown else ({}, {})
        return attention if shown else []

    def example(self, ids: Sequence[int]) -> TracedPrompt | None:
        """Return the program's variables on one prompt, or None if it has no `trace` in `circuitlib`'s format."""
        try:
            traced = self._program.call("trace", self._spell(ids))
            scores = traced.pop("scores")
            variables = {
                name: variable | {"where": variable["where"].round(3).tolist()} for name, variable in traced.items()
            }
            return TracedPrompt.model_validate({"tokens": self._spell(ids), "variables": variables, "scores": scores})
        except (ProgramError, AttributeError, KeyError, TypeError, ValueError):
            return None


def _checked_neurons(named: list[Any], source: str, model: LanguageModel | KnownModel) -> list[str]:
    """Return the sorted names in NEURONS. It must list every neuron of the code, since only those are tested."""
    if wrong := [name for name in named if not (isinstance(name, str) and NEURON_NAME.fullmatch(name))]:
        raise ProgramError(f"names {wrong[0]!r} in NEURONS. Write L9N697 for layer 9, neuron 697")
    if len(set(named)) > MAX_NEURONS:
        raise ProgramError(f"has {len(set(named))} NEURONS, and may have at most {MAX_NEURONS}")
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Call(ast.Name("neuron") | ast.Attribute(_, "neuron"), [ast.Constant(name), *_]) if (
                name not in named
            ):
                raise _unlisted(name)
            case ast.Call(ast.Name("neuron") | ast.Attribute(_, "neuron")) if not named:
                raise ProgramError("has neurons, but lists none. Add the line NEURONS = neurons_of(circuit)")
    if isinstance(model, LanguageModel):
        for name, site in zip(named, map(parse_neuron, named), strict=True):
            if (site.index or 0) >= (count := model.neuron_counts.get(site.layer, 0)):
                raise ProgramError(
                    f"names {name} in NEURONS, but {model.name} has {count} neurons in layer {site.layer}"
                )
    return sorted(set(named))


def _unlisted(name: object) -> ProgramError:
    return ProgramError(f"does not list {name!r} in NEURONS. Add the line NEURONS = neurons_of(circuit)")


def _by_group(found: Iterable[Any], groups: Mapping[str, Sequence[str]]) -> dict[str, dict[str, dict[str, float]]]:
    """Join the results of `inputs_of` on several prompts, and name their head groups."""
    names = {parse_head(head): name for name, heads in groups.items() for head in heads}
    inputs: dict[str, dict[str, dict[str, float]]] = {}
    for own in found:
        for neuron, read in own.items():
            inputs.setdefault(neuron, {}).update({names[parse_head(min(shares))]: shares for shares in read})
    return inputs


def _groups_in(trace: Any) -> dict[str, tuple[str, ...]]:
    """Return the heads of each group of a trace. Of two names for one group, the first counts."""
    names: dict[tuple[str, ...], str] = {}
    for name, variable in trace.items():
        if name != "scores" and variable.get("heads"):
            names.setdefault(tuple(sorted(str(parse_head(head)) for head in variable["heads"])), name)
    return {name: heads for heads, name in names.items()}


def _is_attention(weights: np.ndarray, tokens: int) -> bool:
    return weights.shape == (tokens, tokens) and bool(np.isfinite(weights).all() and weights.min() >= 0)


def checked_scores(result: Any) -> dict[str, float]:
    """Return a program's result if it is a dict of finite scores, and otherwise raise ProgramError."""
    if not isinstance(result, dict) or not all(isinstance(score, int | float) for score in result.values()):
        raise ProgramError("returned something other than a dict of scores by token")
    if not all(abs(score) < 1e100 for score in result.values()):  # NaN fails this too.
        raise ProgramError("returned NaN or infinity")
    return result
