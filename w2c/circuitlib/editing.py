"""Takes a circuit apart into what an edit can change in the model: its head groups' scales and its neurons' writes."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from w2c.circuitlib.neurons import tracking
from w2c.circuitlib.operators import TokenScores
from w2c.circuitlib.running import CircuitFunction, neurons_of
from w2c.circuitlib.variables import CircuitRun, CircuitVariable


class _Rescaled(CircuitRun):
    """A run in which each head group is also multiplied by the factor of its heads."""

    def __init__(self, tokens: Sequence[str], factors: Mapping[str, float]) -> None:
        super().__init__(tokens, list(dict.fromkeys(tokens)), {})
        self._factors = factors

    def head(self, shares: Mapping[str, float], score: np.ndarray | float, scale: float = 1) -> CircuitVariable:
        return super().head(shares, score, scale * self._factors.get(min(shares, default=""), 1))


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
