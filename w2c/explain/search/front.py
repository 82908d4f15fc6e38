"""The search, whole: group the heads, fit rules and outputs, tune, and then prune step by step."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from w2c.explain.circuit import Circuit
from w2c.explain.search.conditions import text_conditions
from w2c.explain.search.evidence import Evidence
from w2c.explain.search.grouping import group_heads, likeness_of
from w2c.explain.search.growing import grow
from w2c.explain.search.outputs import fit_outputs
from w2c.explain.search.pruning import adopt_heads, prune, without_idle_heads
from w2c.explain.search.rules import fit_rules
from w2c.explain.search.tuning import Tuned, faithfulness, tune
from w2c.explain.search.wiring import Wiring
from w2c.explain.settings import SizeLimits
from w2c.fit.pareto import pareto_front

_ROUNDS = 2  # Of growing and pruning again.
_PRICE = 7e-4  # What a rule must be worth, in loss, to stay between rounds of growing.
_SHRINK = 0.85  # Each circuit of the front has this share of the rules of the one before.
_SMALLEST = 6
_KEPT = 5  # Each program that a run keeps is executed on the test trials, which takes a second or two.
_MAX_SOURCE_BYTES = 7500  # With its docstring, 8 kB.


class Candidate(NamedTuple):
    """A program of the front, with its correlations on the choosing prompts."""

    source: str
    rules: int
    response: float
    swaps: float

    @property
    def merit(self) -> float:
        return (self.response + 2 * self.swaps) / 3


def choose(candidates: Sequence[Candidate], slack: float) -> Candidate | None:
    """The shortest program whose merit is within `slack` of the best. One over 8 kB is taken only if all are."""
    fitting = [one for one in candidates if len(one.source.encode()) <= _MAX_SOURCE_BYTES] or candidates
    best = max((one.merit for one in fitting), default=0)
    return min(
        (one for one in fitting if one.merit >= best - slack), key=lambda one: (one.rules, -one.merit), default=None
    )


def thin_out(candidates: Sequence[Candidate]) -> list[Candidate]:
    """A few of the programs that no shorter one beats, from the shortest to the best."""
    front = pareto_front(candidates, lambda one: one.rules, lambda one: -one.merit)
    return [front[at] for at in sorted(set(np.linspace(0, len(front) - 1, min(len(front), _KEPT)).round().astype(int)))]


def search_front(
    fitting: Evidence, choosing: Evidence, limits: SizeLimits, composed: bool, random: np.random.Generator
) -> list[tuple[Circuit, Sequence[float]]]:
    """Circuits within `limits`, largest first, each with its response and swaps on the choosing prompts.

    Unless `composed`, nothing in them reads one line through another.
    """
    conditions, likeness = text_conditions(fitting.trials, fitting.read, fitting.table), likeness_of(fitting)
    groups = group_heads(fitting, likeness, limits.heads)
    wiring = Wiring(groups, fitting, composed)
    lines = fit_rules(groups, conditions, fitting, choosing, wiring, random)
    circuit = fit_outputs(lines, fitting, wiring).without_unread()
    if not circuit.outputs:
        return []

    def shrunk(tuned: Tuned, size: int, price: float = 0.0) -> Tuned:
        smaller = adopt_heads(prune(tuned, fitting, size, price), tuned.circuit, fitting, likeness)
        return tune(smaller, fitting, steps=2)

    tuned = tune(adopt_heads(circuit, Circuit(lines, ()), fitting, likeness), fitting, steps=3)
    for _ in range(_ROUNDS):
        grown = tune(grow(tuned.circuit, lines, conditions, fitting, wiring), fitting, steps=3)
        tuned = shrunk(grown, round(_SHRINK * grown.circuit.size), _PRICE)
    front = []
    while True:
        if tuned.circuit.size <= limits.rules:
            circuit = without_idle_heads(tuned.circuit)
            front.append((circuit, faithfulness(circuit, choosing)))
        size = tuned.circuit.size
        target = int(_SHRINK * size) if size <= limits.rules else max(int(_SHRINK * size), limits.rules)
        if (size <= _SMALLEST and front) or (tuned := shrunk(tuned, target)).circuit.size >= size:
            return front
