"""Smaller circuits: dropping the rules, outputs and lines that cost least once the other weights have adjusted."""

from dataclasses import replace

import numpy as np

from w2c.explain.circuit import RELATIONS, Circuit, Line, path_of, reads_a_line
from w2c.explain.search.conditions import rule_length
from w2c.explain.search.evidence import Evidence
from w2c.explain.search.tuning import Tuned, loss_of
from w2c.lm.names import Head

_LINE = 1.0  # What a line costs a reader beyond its rules, in rules.
_FIRST_READING = 0.8  # Swaps have shown that such a line depends on another, so one rule that says so is nearly free.
_DAMPING = 0.02  # The quadratic model holds for small steps only, so the other weights may not adjust without limit.
_TRUSTED = 3e-4  # An estimate of a cost stands if the real one is no more than this above it.
_SMALLEST_SHARE = 0.02  # A head with less is not worth naming.
_ALIKE_ENOUGH = 0.4  # For a trial membership, which tuning can take back.
_SHARE_OF_A_NEWCOMER = 0.05


def prune(tuned: Tuned, evidence: Evidence, size: int, price: float = 0.0) -> Circuit:
    """Drop what is worth least for its length, until at most `size` rules are left and each is worth `price`.

    The quadratic model ranks the options, and says how the other weights should adjust. It underrates a rule that has
    saturated a softmax, so the cheapest option is checked against the real loss before it is taken.
    """
    circuit, weights, loss = tuned.circuit, tuned.circuit.parameters(), tuned.loss
    inverse = np.linalg.inv(tuned.curvature + np.diag(_DAMPING * tuned.curvature.diagonal()))
    groups = [*((at,) for at in range(circuit.size)), *_readers(circuit)]
    measured: dict[tuple[int, ...], float] = {}
    while True:
        current = circuit.with_parameters(weights).without_unread()
        # Saving more than is asked for earns nothing, so that a whole chain of lines goes only when it must.
        wanted = current.size - size + _LINE if current.size > size else np.inf
        alive = dict.fromkeys(tuple(at for at in group if weights[at]) for group in groups)
        saved = {dropped: min(_saving(circuit, weights, dropped, current), wanted) for dropped in alive if dropped}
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
            tried[best] = adjusted, loss_of(circuit.with_parameters(adjusted), evidence)
            measured[best] = tried[best][1] - loss
            worth[best] = max(measured[best] - _TRUSTED, worth[best] * saved[best]) / saved[best]
        (weights, loss), inverse = tried[best], inverse - _adjustment(inverse, list(best)) @ inverse[list(best)]


def _adjustment(inverse: np.ndarray, dropped: list[int]) -> np.ndarray:
    return np.asarray(inverse[:, dropped] @ np.linalg.inv(inverse[np.ix_(dropped, dropped)]))


def _estimated_cost(weights: np.ndarray, inverse: np.ndarray, dropped: list[int]) -> float:
    return float(weights[dropped] @ np.linalg.solve(inverse[np.ix_(dropped, dropped)], weights[dropped]))


def _saving(circuit: Circuit, weights: np.ndarray, dropped: tuple[int, ...], current: Circuit) -> float:
    """The length that dropping these weights saves; 0 if it would leave no output, or a line with no rule."""
    without = weights.copy()
    without[list(dropped)] = 0
    smaller = circuit.with_parameters(without).without_unread()
    if not smaller.outputs or not all(line.rules for line in smaller.lines.values()):
        return 0
    return _length(current) - _length(smaller)


def _length(circuit: Circuit) -> float:
    length = len(circuit.outputs) + _LINE * len(circuit.lines)
    for line in circuit.lines.values():
        reading = [rule_length(rule.term) for rule in line.rules if reads_a_line(rule.term)]
        length += sum(rule_length(rule.term) for rule in line.rules) - _FIRST_READING * min(reading, default=0)
    return length


def _readers(circuit: Circuit) -> list[tuple[int, ...]]:
    """For each line, the indices of the weights that read it."""
    reads = [
        {source for part in rule.term if part.name in RELATIONS for source in path_of(part)}
        for line in circuit.lines.values()
        for rule in line.rules
    ] + [set(output.path) for output in circuit.outputs]
    return [tuple(at for at, sources in enumerate(reads) if number in sources) for number in circuit.lines]


def adopt_heads(circuit: Circuit, before: Circuit, evidence: Evidence, likeness: np.ndarray) -> Circuit:
    """Give each head of a line that has gone since `before` a small share of the line that it is most like."""
    lines, slots = dict(circuit.lines), evidence.slots
    present = {head for line in lines.values() for head in line.heads}
    for head in (head for line in before.lines.values() for head in line.heads if head not in present and lines):
        alike = {
            at: likeness[slots[head], [slots[own] for own in line.heads]] @ line.shares for at, line in lines.items()
        }
        if alike[best := max(alike, key=alike.__getitem__)] >= _ALIKE_ENOUGH:
            lines[best] = _with_shares(lines[best], {head: _SHARE_OF_A_NEWCOMER})
    return replace(circuit, lines=lines)


def without_idle_heads(circuit: Circuit) -> Circuit:
    """The circuit without the heads whose shares tuning has taken to nearly 0."""
    return replace(circuit, lines={number: _with_shares(line, {}) for number, line in circuit.lines.items()})


def _with_shares(line: Line, more: dict[Head, float]) -> Line:
    shares = {
        head: share for head, share in zip(line.heads, line.shares, strict=True) if share >= _SMALLEST_SHARE
    } | more
    return Line(tuple(shares), tuple(share / sum(shares.values()) for share in shares.values()), line.rules)
