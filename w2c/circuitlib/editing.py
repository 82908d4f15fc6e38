"""Reads a running circuit's parts, for edits and neuron tests: group scales, and what each neuron reads and writes."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from w2c.circuitlib.neurons import tracking
from w2c.circuitlib.operators import TokenScores
from w2c.circuitlib.running import CircuitFunction, neurons_of
from w2c.circuitlib.variables import CircuitRun, CircuitVariable, GroupKey

_ROUNDING = 1e-6  # A smaller change in a neuron's activation is rounding error.


class _Rescaled(CircuitRun):
    """A run in which each head group is also multiplied by the factor of its heads."""

    def __init__(self, tokens: Sequence[str], factors: Mapping[str, float]) -> None:
        super().__init__(tokens, list(dict.fromkeys(tokens)), {})
        self._factors = factors

    def head(self, shares: Mapping[str, float], score: np.ndarray | float, scale: float = 1) -> CircuitVariable:
        return super().head(shares, score, scale * self._factors.get(min(shares, default=""), 1))


class _Halved(CircuitRun):
    """A repeat of a run in which one head group writes half as much, and all others attend as they did."""

    def __init__(self, first: CircuitRun, halved: GroupKey) -> None:
        super().__init__(first.tokens, first.vocabulary, {})
        self._first, self._halved = first, halved

    def head(self, shares: Mapping[str, float], score: np.ndarray | float, scale: float = 1) -> CircuitVariable:
        variable = super().head(shares, score, scale * (0.5 if tuple(shares) == self._halved else 1))
        if (key := tuple(shares)) in self._first.groups:
            self.groups[key] = (self._first.groups[key][0], self.groups[key][1])
        return variable


def inputs_of(circuit: CircuitFunction, tokens: Sequence[str]) -> dict[str, list[dict[str, float]]]:
    """Return, for each neuron that runs on `tokens`, the shares of each head group whose output it reads."""
    with tracking({}) as activations:
        circuit(first := _Rescaled(tokens, {}))
    inputs: dict[str, list[dict[str, float]]] = {name: [] for name in activations}
    for key, (_, parts) in first.groups.items() if activations else ():
        with tracking({}) as changed:
            circuit(_Halved(first, key))
        for name, value in activations.items():
            if abs(value - changed.get(name, 0)) > _ROUNDING:
                inputs[name].append(parts)
    return inputs


def parts_of(circuit: CircuitFunction, tokens: Sequence[str], factors: Mapping[str, float]) -> dict[str, Any]:
    """Run the circuit with some heads' outputs multiplied by `factors`.

    Returns:
        Its `scores`, its neurons' `activations`, and its `groups`. Each of those has `attention` (n, n), and `parts`,
        which gives each head's share times the group's scale.
    """
    with tracking({}) as activations:
        scores = circuit(run := _Rescaled(tokens, factors))["scores"]
    groups = [{"attention": attention, "parts": parts} for attention, parts in run.groups.values()]
    return {"scores": dict(scores), "activations": activations, "groups": groups}


def writes_of(circuit: CircuitFunction, tokens: Sequence[str]) -> dict[str, dict[str, float]]:
    """Return what a unit of each neuron's activation adds to the scores, whatever factors stand around its term."""

    def scores(name: str, activation: float) -> TokenScores:
        with tracking({name: activation}):
            return TokenScores(circuit(_Rescaled(tokens, {}))["scores"])

    return {name: dict(scores(name, 1) - scores(name, 0)) for name in neurons_of(circuit)}
