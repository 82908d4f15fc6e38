"""Proves that two sides agree by induction with the z3 solver, when they have too many joint states to enumerate.

Guessed facts about the state are dropped until those that are left carry over from each step to the next. The claim
is then checked for one step from any state that meets them.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import z3

from w2c.discrete.proof.circuit import Claim
from w2c.discrete.proof.inputs import CoveredInputs
from w2c.discrete.proof.invariants import Fact, guessed_facts
from w2c.discrete.proof.replay import LARGEST_COLUMN
from w2c.discrete.proof.symbolic_step import SymbolicStep

# A program with a larger number than this may change its ways just where a bounded proof ends, so it is given none.
LARGEST_CONSTANT = 10**6


@dataclass(frozen=True)
class InductionResult:
    """The outcome. With `bounded`, the claim is proved only while the network's columns stay within LARGEST_COLUMN."""

    proved: bool
    bounded: bool = False
    suspect: np.ndarray | None = None  # An input [step, input] that may lead to a state where the claim fails.


def induct(claim: Claim, inputs: CoveredInputs, effort: int) -> InductionResult:
    """Try to prove the claim for every length. Raises UnmodelledError if z3 cannot be told of some gate."""
    circuit, memories = claim.circuit, claim.memories()
    read = set(circuit.upstream(claim.theirs, earlier_steps=False) if claim.rounded else ())
    assumed = {wire: LARGEST_COLUMN if wire in read else math.inf for wire in memories}
    facts = _inductive(guessed_facts(claim, inputs), SymbolicStep(claim, inputs, assumed, effort))
    sizes = {wire: min(assumed[wire], _size(place, facts)) for place, wire in enumerate(memories)}

    step = SymbolicStep(claim, inputs, sizes, effort)
    failures = [step.term(fault).value != 0 for fault in circuit.faults]
    for ours, theirs in zip(map(step.whole, claim.ours), map(step.term, claim.theirs), strict=True):
        if claim.rounded:
            allowed = step.number(0.5 - theirs.error)
            failures += [theirs.value - ours >= allowed, ours - theirs.value >= allowed]
        else:
            failures.append(ours != theirs.value if theirs.value.is_int() else z3.BoolVal(True, step.context))
    step.solver.add(*(_holds(fact, step.state) for fact in facts), z3.Or(failures))
    if (outcome := step.solver.check()) == z3.unsat:
        bounded = any(sizes[wire] == LARGEST_COLUMN for wire in read & set(memories))
        return InductionResult(not (bounded and step.largest_constant(claim.ours) > LARGEST_CONSTANT), bounded)
    return InductionResult(False, suspect=step.recent_inputs(step.solver.model()) if outcome == z3.sat else None)


def _holds(fact: Fact, state: Sequence[Any]) -> Any:
    return z3.Sum([weight * value for weight, value in zip(fact.weights, state, strict=True) if weight]) <= fact.bound


def _inductive(facts: list[Fact], step: SymbolicStep) -> list[Fact]:
    """Return the most of `facts` that hold after a step whenever they all held before it."""
    following = [step.whole(step.claim.circuit.following[wire]) for wire in step.claim.memories()]
    left = {fact: (_holds(fact, step.state), _holds(fact, following)) for fact in facts}
    while left:
        step.solver.push()
        step.solver.add(*(before for before, _ in left.values()), z3.Not(z3.And([after for _, after in left.values()])))
        if (outcome := step.solver.check()) == z3.unsat:
            break
        if outcome != z3.sat:
            return []
        model, count = step.solver.model(), len(left)
        left = {fact: both for fact, both in left.items() if z3.is_true(model.eval(both[1], model_completion=True))}
        step.solver.pop()
        if len(left) == count:
            return []
    return list(left)


def _size(place: int, facts: Sequence[Fact]) -> float:
    """Return the bound that `facts` put on the size of one memory."""
    alone = [fact for fact in facts if sum(map(abs, fact.weights)) == 1]
    ends = (min((f.bound for f in alone if f.weights[place] == sign), default=math.inf) for sign in (1, -1))
    return max(map(abs, ends))
