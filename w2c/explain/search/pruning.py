"""Shrinks a circuit by dropping the rules, outputs and head groups that cost least once the other weights adjust.

The estimates are those of Optimal Brain Surgeon, from the curvature that `tuning` provides.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from w2c.circuitlib.relations import RELATIONS
from w2c.explain.circuit import CircuitTree, HeadGroup, path_of
from w2c.explain.search.conditions import rule_length
from w2c.explain.search.loss import loss_of
from w2c.explain.search.trial_data import TrialData
from w2c.explain.search.tuning import Tuned
from w2c.explain.search.wiring import MOSTLY_EARLIER
from w2c.models.sites import Head

_GROUP_LENGTH = 1.0  # A head group's own description length, in rules.
_FIRST_READING = 0.8  # The discount on one rule per group that reads another, since patching showed the dependence.
_DAMPING = 0.02  # The quadratic model holds for small steps only, so the other weights may not adjust without limit.
_TRUSTED = 3e-4  # An estimated cost stands if the measured one is no more than this above it.
_SMALLEST_SHARE = 0.02  # A head with a smaller share of its group is dropped.
_ALIKE_ENOUGH = 0.4  # The least likeness at which a head joins another group. Tuning can undo it.
_SHARE_OF_A_NEWCOMER = 0.05  # The share that a head gets in the group that adopts it.


class _Part(NamedTuple):
    """A rule or an output: the group that has it, if any, the groups that it reads, and its description length."""

    group: int | None
    reads: set[int]
    length: float


def prune(tuned: Tuned, data: TrialData, size: int, price: float = 0.0) -> CircuitTree:
    """Drop what is worth least for its length, until at most `size` rules are left and each is worth `price`.

    The quadratic model ranks the options, and says how the other weights should adjust. It underrates a rule that has
    saturated a softmax, so the cheapest option is checked against the real loss before it is taken.
    """
    circuit, weights, loss = tuned.circuit, tuned.circuit.parameters(), tuned.loss
    inverse = np.linalg.inv(tuned.curvature + np.diag(_DAMPING * tuned.curvature.diagonal()))
    parts = _parts(circuit)
    readers = (tuple(at for at, part in enumerate(parts) if number in part.reads) for number in circuit.groups)
    options = [*((at,) for at in range(circuit.size)), *readers]
    measured: dict[tuple[int, ...], float] = {}
    while True:
        current = circuit.with_parameters(weights).without_unread()
        # Saving more than is asked for earns nothing, so that a whole chain of groups goes only when it must.
        wanted = current.size - size + _GROUP_LENGTH if current.size > size else np.inf
        alive = dict.fromkeys(tuple(at for at in option if weights[at]) for option in options)
        left = set(np.flatnonzero(weights[: circuit.size]).tolist())
        length = _length(parts, left, strict=False)
        saved = {one: min(length - _length(parts, left.difference(one)), wanted) for one in alive if one}
        worth = {
            dropped: max(_estimated_cost(weights, inverse, list(dropped)), measured.get(dropped, 0)) / saving
            for dropped, saving in saved.items()
            if saving > 0
        }
        tried: dict[tuple[int, ...], tuple[np.ndarray, float]] = {}
        while True:
            best = min(worth, key=worth.__getitem__, default=None)
            if best is None or (current.size <= size and worth[best] >= price):
                return current
            if best in tried:
                break
            adjusted = np.where(weights == 0, 0, weights - _adjustment(inverse, list(best)) @ weights[list(best)])
            adjusted[list(best)] = 0
            tried[best] = adjusted, loss_of(circuit.with_parameters(adjusted), data)
            measured[best] = tried[best][1] - loss
            worth[best] = max(measured[best] - _TRUSTED, worth[best] * saved[best]) / saved[best]
        (weights, loss), inverse = tried[best], inverse - _adjustment(inverse, list(best)) @ inverse[list(best)]


def _adjustment(inverse: np.ndarray, dropped: list[int]) -> np.ndarray:
    """Return the matrix that maps the dropped weights to the best compensating change in all weights."""
    return np.asarray(inverse[:, dropped] @ np.linalg.inv(inverse[np.ix_(dropped, dropped)]))


def _estimated_cost(weights: np.ndarray, inverse: np.ndarray, dropped: list[int]) -> float:
    return float(weights[dropped] @ np.linalg.solve(inverse[np.ix_(dropped, dropped)], weights[dropped]))


def _parts(circuit: CircuitTree) -> list[_Part]:
    """Return the rules and then the outputs, in the order of the circuit's parameters."""
    rules = [
        _Part(number, {at for part in term if part.name in RELATIONS for at in path_of(part)}, rule_length(term))
        for number, group in circuit.groups.items()
        for _, term in group.rules
    ]
    return rules + [
        _Part(None, {at for at in output.path if at >= 0}, 1 + bool(output.when) / 2) for output in circuit.outputs
    ]


def _length(parts: Sequence[_Part], kept: Collection[int], strict: bool = True) -> float:
    """Return the description length of the `kept` parts that some output depends on.

    If `strict`, it is infinite when no output is left, or when a group that is read has no rule.
    """
    length, needed, cheapest_reading = 0.0, set[int](), dict[int, float]()
    owners: set[int | None] = set()
    for at in sorted(kept, reverse=True):  # Every reader then comes before what it reads.
        if (part := parts[at]).group is None or part.group in needed:
            length += part.length
            needed |= part.reads
            owners.add(part.group)
            if part.reads and part.group is not None:
                cheapest_reading[part.group] = min(part.length, cheapest_reading.get(part.group, np.inf))
    if strict and not owners >= {None, *needed & {part.group for part in parts}}:
        return np.inf
    return length + _GROUP_LENGTH * len(needed) - _FIRST_READING * sum(cheapest_reading.values())


def adopt_heads(circuit: CircuitTree, before: CircuitTree, data: TrialData, likeness: np.ndarray) -> CircuitTree:
    """Give each head whose group has been pruned since `before` a small share of the most similar group."""
    groups, slots = dict(circuit.groups), data.slots
    present = {head for group in groups.values() for head in group.heads}
    for head in (head for group in before.groups.values() for head in group.heads if head not in present and groups):
        alike = {
            at: likeness[slots[head], [slots[own] for own in group.heads]] @ group.shares
            for at, group in groups.items()
            if _keeps_order(replace(circuit, groups={**groups, at: HeadGroup((head,), (1.0,), group.rules)}), at)
        }
        if alike and alike[best := max(alike, key=alike.__getitem__)] >= _ALIKE_ENOUGH:
            groups[best] = _with_shares(groups[best], {head: _SHARE_OF_A_NEWCOMER})
    return replace(circuit, groups=groups)


def _keeps_order(circuit: CircuitTree, number: int) -> bool:
    return all(circuit.layer_order(edge) >= MOSTLY_EARLIER for edge in circuit.edges if number in edge)


def in_layer_order(circuit: CircuitTree) -> CircuitTree:
    """Return the circuit without the edges that tuning has put out of order, by moving shares to other layers."""
    late = {edge for edge in circuit.edges if circuit.layer_order(edge) < MOSTLY_EARLIER}
    return circuit.without_edges(late).without_unread()


def without_idle_heads(circuit: CircuitTree) -> CircuitTree:
    """Return the circuit without the heads whose shares tuning has taken to nearly 0."""
    return replace(circuit, groups={number: _with_shares(group, {}) for number, group in circuit.groups.items()})


def _with_shares(group: HeadGroup, more: dict[Head, float]) -> HeadGroup:
    shares = {
        head: share for head, share in zip(group.heads, group.shares, strict=True) if share >= _SMALLEST_SHARE
    } | more
    return HeadGroup(tuple(shares), tuple(share / sum(shares.values()) for share in shares.values()), group.rules)
