"""The whole search for a circuit, and the choice of one program from its Pareto front of size against fit.

The search fits the head groups' rules and the outputs, tunes all weights together, and then prunes step by step.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from w2c.explain.circuit import CircuitTree
from w2c.explain.search.conditions import text_conditions
from w2c.explain.search.grouping import likeness_of
from w2c.explain.search.growing import grow, with_spare_groups
from w2c.explain.search.merit import Estimates, estimate
from w2c.explain.search.outputs import fit_outputs
from w2c.explain.search.pruning import adopt_heads, in_layer_order, prune, without_idle_heads
from w2c.explain.search.rules import fit_rules
from w2c.explain.search.trial_data import TrialData
from w2c.explain.search.tuning import Tuned, tune
from w2c.explain.search.wiring import AllowedEdges
from w2c.explain.settings import SizeLimits
from w2c.fit.pareto import pareto_front

_ROUNDS = 2  # How many times the circuit is grown and pruned before the Pareto front is traced.
_PRICE = 7e-4  # How much a rule must lower the loss to stay between rounds.
_SHRINK = 0.85  # Each pruning step keeps this share of the rules.
_LOST = 0.05  # Once a circuit has this much less merit than the best, smaller ones are only for show, and steps grow.
_SMALLEST = 6  # Pruning stops at this many rules.
_DOUBTFUL = 0.68  # A group whose R² is estimated below this is tried without.
_MOST_DROPPED = 2  # The most head groups that are dropped for being badly predicted.
_KEPT = 5  # A run keeps this many other sizes, since executing each on the test trials takes a second or two.
_RULE_PRICE = 0.001  # The merit that a rule must bring to be worth reading.
_COMPOSITION_GAIN = 0.01  # The merit by which a composed program must beat every program that is not.
MAX_SOURCE_BYTES = 7500  # This leaves room for the docstring within 8 kB.


class ScoredProgram(NamedTuple):
    """A program, with the `merit` of its estimates, and whether any of its head groups reads another."""

    source: str
    rules: int
    merit: float
    composed: bool = False


def choose(candidates: Sequence[ScoredProgram], slack: float) -> ScoredProgram | None:
    """Return the shortest program whose merit, less a price for each rule, is within `slack` of the best.

    Programs under 8 kB are preferred. Composition is a claim about the model's wiring, so a program with it must do
    clearly better than any without.
    """
    short = [candidate for candidate in candidates if len(candidate.source.encode()) <= MAX_SOURCE_BYTES] or candidates
    flat = max((program.merit for program in short if not program.composed), default=-np.inf)
    earned = [program for program in short if not program.composed or program.merit >= flat + _COMPOSITION_GAIN]
    worth = {program: program.merit - _RULE_PRICE * program.rules for program in earned}
    close = (program for program in earned if worth[program] >= max(worth.values()) - slack)
    return min(close, key=lambda one: (one.rules, -one.merit), default=None)


def thin_out(candidates: Sequence[ScoredProgram]) -> list[ScoredProgram]:
    """Return a few evenly spaced programs of the Pareto front, from the shortest to the best."""
    front = pareto_front(candidates, lambda one: one.rules, lambda one: -one.merit)
    return [front[at] for at in sorted(set(np.linspace(0, len(front) - 1, min(len(front), _KEPT)).round().astype(int)))]


def search_front(
    train: TrialData, validation: TrialData, limits: SizeLimits, composed: bool, random: np.random.Generator
) -> list[tuple[CircuitTree, Estimates]]:
    """Return circuits of decreasing size, each with an estimate of how well it meets the criteria.

    Args:
        train: The trials that rules and weights are fitted to, with the head groups to start from.
        validation: The trials that decide how many rules a group gets.
        limits: The most rules that a circuit may have.
        composed: Whether one head group may read another.
        random: Samples the attention rows that rules are fitted to.
    """
    conditions, likeness = text_conditions(train.trials, train.read, train.table), likeness_of(train)
    unfitted = dict(enumerate(train.groups))
    wiring = AllowedEdges(unfitted, train, composed)
    groups = fit_rules(unfitted, conditions, train, validation, wiring, random)
    circuit = fit_outputs(groups, conditions, train, wiring).without_unread()
    if not circuit.outputs:
        return []

    def shrunk(tuned: Tuned, size: int, price: float = 0.0) -> Tuned:
        smaller = adopt_heads(prune(tuned, train, size, price), tuned.circuit, train, likeness)
        return tune(in_layer_order(smaller), train, steps=2)

    tuned = tune(adopt_heads(circuit, CircuitTree(groups, ()), train, likeness), train, steps=3)
    for done in range(_ROUNDS):
        circuit = tuned.circuit
        if done:  # Tuning has changed what the groups fetch, so other outputs may now be of use.
            circuit = fit_outputs(with_spare_groups(circuit, groups), conditions, train, wiring, circuit.outputs)
        grown = tune(in_layer_order(grow(circuit.without_unread(), groups, conditions, train, wiring)), train, steps=3)
        tuned = shrunk(grown, round(_SHRINK * grown.circuit.size), _PRICE)
    front = []
    while True:
        if tuned.circuit.size <= limits.rules:
            front.append(max(_without_doubtful_groups(tuned.circuit, train, validation), key=lambda one: one[1].merit))
        size, merits = tuned.circuit.size, [fit.merit for _, fit in front]
        target = int(size * (_SHRINK**3 if front and merits[-1] < max(merits) - _LOST else _SHRINK))
        target = target if size <= limits.rules else max(target, limits.rules)
        if (size <= _SMALLEST and front) or (tuned := shrunk(tuned, target)).circuit.size >= size:
            return front


def _without_doubtful_groups(
    circuit: CircuitTree, train: TrialData, validation: TrialData
) -> Iterator[tuple[CircuitTree, Estimates]]:
    """Yield the circuit, and then what is left as its worst predicted groups go. Pruning only weighs their size."""
    for dropped in range(_MOST_DROPPED + 1):
        circuit = replace(without_idle_heads(circuit), table=train.table)
        yield circuit, (fit := estimate(circuit, train, validation))
        worst = min(fit.groups, key=fit.groups.__getitem__, default=None)
        if worst is None or fit.groups[worst] >= _DOUBTFUL or dropped == _MOST_DROPPED:
            return
        if not (smaller := circuit.without_group(worst)).groups:
            return
        circuit = in_layer_order(tune(smaller, train, steps=2).circuit)
