"""Decides a claim by induction with z3, for circuits whose joint states do not run out.

Guessed facts about the state are dropped until those that are left carry over from each step to the next. The claim
is then checked for one step from any state that meets them. Whole numbers are exact. A float is an exact fraction with
a bound on its round-off, and where round-off could decide a comparison, both outcomes are allowed.
"""

import math
import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
import z3

from w2c.discrete.proof.circuit import Claim, Table, UnmodelledError, Wire
from w2c.discrete.proof.inputs import Inputs
from w2c.discrete.proof.invariants import Fact, guessed_facts
from w2c.discrete.proof.replay import LARGEST_COLUMN

ROUND_OFF = 2.0**-48  # This is 32 times that of one operation, since the network may add its terms in any order.
EFFORT = 4_000_000  # The solver's own count of work for one question, which does not depend on the machine.
MILLISECONDS = 60_000  # Some of its work is not counted.
MOST_ENTRIES = 2000
# A program with a larger number than this may change its ways just where a bounded proof ends, so it is given none.
LARGEST_CONSTANT = 10**6
_COMPARISONS = {name: getattr(operator, name) for name in ("ge", "gt", "le", "lt", "eq", "ne")}


@dataclass(frozen=True)
class Induction:
    """The outcome. With `bounded`, the claim is proved only while the network's columns stay within LARGEST_COLUMN."""

    proved: bool
    bounded: bool = False
    suspect: np.ndarray | None = None  # An input [step, input] that may lead to a state where the claim fails.


class Term(NamedTuple):
    """A value for z3, with bounds on its size and on how far the computed value may be from it."""

    value: Any
    size: float
    error: float = 0.0


def induct(claim: Claim, inputs: Inputs) -> Induction:
    """Try to prove the claim for every length. Raises UnmodelledError if z3 cannot be told of some gate."""
    circuit, memories = claim.circuit, claim.memories()
    read = set(circuit.upstream(claim.theirs, earlier_steps=False) if claim.rounded else ())
    assumed = {wire: LARGEST_COLUMN if wire in read else math.inf for wire in memories}
    facts = _inductive(guessed_facts(claim, inputs), _Step(claim, inputs, assumed))
    sizes = {wire: min(assumed[wire], _size(place, facts)) for place, wire in enumerate(memories)}

    step = _Step(claim, inputs, sizes)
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
        return Induction(not (bounded and step.largest_constant(claim.ours) > LARGEST_CONSTANT), bounded)
    return Induction(False, suspect=step.recent_inputs(step.solver.model()) if outcome == z3.sat else None)


def _holds(fact: Fact, state: Sequence[Any]) -> Any:
    return z3.Sum([weight * value for weight, value in zip(fact.weights, state, strict=True) if weight]) <= fact.bound


def _inductive(facts: list[Fact], step: "_Step") -> list[Fact]:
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


class _Step:
    """One step from any state whose memories are within `sizes`, on any inputs."""

    def __init__(self, claim: Claim, inputs: Inputs, sizes: Mapping[Wire, float]) -> None:
        self.claim, self.inputs, self.context = claim, inputs, z3.Context()
        self.solver = z3.Solver(ctx=self.context)
        self.solver.set(rlimit=EFFORT, timeout=MILLISECONDS)
        self._terms = {wire: Term(z3.Int(f"memory {wire}", self.context), size) for wire, size in sizes.items()}
        self.state = [term.value for term in self._terms.values()]
        for value, size, _ in self._terms.values():
            if math.isfinite(size):
                self.solver.add(-int(size) <= value, value <= int(size))
        self._present = [z3.Int(f"input {index}", self.context) for index in range(len(inputs.levels))]
        for value, own in zip(self._present, inputs.levels, strict=True):
            if max(-own[0], own[-1]) > LARGEST_COLUMN:
                raise UnmodelledError("inputs that are so large")
            self.solver.add(own[0] <= value, value <= own[-1])
            if not isinstance(own, range) and len(own) <= MOST_ENTRIES:
                self.solver.add(z3.Or([value == level for level in own]))

    def number(self, value: float) -> Any:
        return z3.IntVal(value, self.context) if isinstance(value, int) else z3.RealVal(Fraction(value), self.context)

    def term(self, wire: Wire) -> Term:
        for needed in self.claim.circuit.upstream([wire], earlier_steps=False):
            if needed not in self._terms:
                self._terms[needed] = term = self._gate(needed)
                if not math.isfinite(term.error):
                    raise UnmodelledError("floats that grow without bound")
        return self._terms[wire]

    def whole(self, wire: Wire) -> Any:
        if not (value := self.term(wire).value).is_int():
            raise UnmodelledError("a state or an output that need not be a whole number")
        return value

    def largest_constant(self, wires: Sequence[Wire]) -> float:
        """Return the largest size of any value on the way to `wires` that depends on no input and no memory."""
        circuit, constants = self.claim.circuit, set[Wire]()
        for wire in circuit.upstream([*wires, *circuit.faults]):
            if circuit.gates[wire].op not in ("input", "memory") and constants.issuperset(circuit.gates[wire].args):
                constants.add(wire)
        tables = (circuit.gates[wire].value for wire in circuit.upstream(wires) if circuit.gates[wire].op == "table")
        keys = (abs(part) for table in tables for key in table.entries for part in key)
        return max((*(self.term(wire).size for wire in constants), *keys), default=0)

    def recent_inputs(self, model: z3.ModelRef) -> np.ndarray:
        """Return the inputs [step, input] that the model's state remembers, and then those of its step."""
        circuit, columns = self.claim.circuit, []
        older = {
            circuit.following[w]: w
            for w in self.claim.memories()
            if circuit.gates[w].value == ("before", circuit.following[w])
        }
        for index, (present, own) in enumerate(zip(self._present, self.inputs.levels, strict=True)):
            chain, wire = [present], circuit.input(index)
            while (wire := older.get(wire, -1)) >= 0:
                chain.append(self._terms[wire].value)
            values = [model.eval(value, model_completion=True).as_long() for value in chain]
            columns.append([value if value in own else own[0] for value in values])
        length = max(map(len, columns), default=1)
        return np.array([[own[min(age, len(own) - 1)] for own in columns] for age in reversed(range(length))], float)

    def _gate(self, wire: Wire) -> Term:
        op, wires, value = self.claim.circuit.gates[wire]
        args = [self._terms[arg] for arg in wires]
        match op, args:
            case "input", _:
                return Term(self._present[value], max(-self.inputs.levels[value][0], self.inputs.levels[value][-1]))
            case "int" | "float", _:
                return Term(self.number(value), abs(value))
            case "add", [a, b]:
                return _rounded(a.value + b.value, a.size + b.size, a.error + b.error)
            case "mul", [a, b]:
                error = _times(a.size, b.error) + _times(b.size, a.error) + a.error * b.error
                return _rounded(a.value * b.value, _times(a.size, b.size), error)
            case "div" | "floordiv" | "mod", [a, _]:
                return self._divided(op, a, wires[1])
            case "round", [a]:
                return a if a.value.is_int() else self._nearest(a)
            case "abs", [a]:
                return a._replace(value=z3.If(a.value >= 0, a.value, -a.value))
            case "max" | "min", [a, b]:
                return _choice(a.value >= b.value if op == "max" else a.value <= b.value, a, b)
            case "where", [test, yes, no]:
                return _choice(self._compared("ne", test, self._whole(0)), yes, no)
            case "and" | "or", _:
                tests = [self._compared("ne", arg, self._whole(0)) for arg in args]
                return self._truth(z3.And(tests) if op == "and" else z3.Or(tests))
            case "sign", [a]:
                above, below = (self._truth(self._compared(name, a, self._whole(0))) for name in ("gt", "lt"))
                return Term(above.value - below.value, 1)
            case "argmax", [best, *others]:
                place = self._whole(0)
                for index, other in enumerate(others, 1):
                    place = _choice(self._compared("gt", other, best), self._whole(index), place)
                    best = _choice(other.value > best.value, other, best)
                return place
            case "table", _:
                return self._looked_up(value, args)
            case _, [a, b] if op in _COMPARISONS:
                return self._truth(self._compared(op, a, b))
        raise UnmodelledError(f"the operator {op}")

    def _whole(self, value: int) -> Term:
        return Term(self.number(value), abs(value))

    def _truth(self, test: Any) -> Term:
        return _choice(test, self._whole(1), self._whole(0))

    def _compared(self, op: str, left: Term, right: Term) -> Any:
        outcome = _COMPARISONS[op](left.value, right.value)
        if not left.error and not right.error:
            return outcome
        gap, error = left.value - right.value, self.number(left.error + right.error)
        return z3.If(z3.And(-error <= gap, gap <= error), z3.FreshBool(ctx=self.context), outcome)

    def _nearest(self, term: Term) -> Term:
        whole, reach = z3.FreshInt(ctx=self.context), self.number(0.5 + term.error)
        self.solver.add(whole - term.value <= reach, term.value - whole <= reach)
        return Term(whole, term.size + term.error + 1)

    def _divided(self, op: str, top: Term, wire: Wire) -> Term:
        kind, _, bottom = self.claim.circuit.gates[wire]
        if op == "div" and kind in ("int", "float") and bottom:
            value = top.value * z3.RealVal(1 / Fraction(bottom), self.context)
            return _rounded(value, top.size / abs(bottom), top.error / abs(bottom))
        if kind != "int" or bottom <= 0 or not top.value.is_int():
            raise UnmodelledError("a division by anything but a positive whole number")
        return Term(top.value % bottom, bottom) if op == "mod" else Term(top.value / bottom, top.size / bottom + 1)

    def _looked_up(self, table: Table, keys: Sequence[Term]) -> Term:
        if len(table.entries) > MOST_ENTRIES:
            raise UnmodelledError("so large a table")
        result = Term(self.number(table.default), abs(table.default))
        for parts, value in table.entries.items():
            tests = [
                self._compared("eq", key, Term(self.number(part), 0)) for key, part in zip(keys, parts, strict=True)
            ]
            result = _choice(z3.And(tests), Term(self.number(value), abs(value)), result)
        return result


def _times(left: float, right: float) -> float:
    return left * right if left and right else 0.0  # A size may be infinite.


def _rounded(value: Any, size: float, error: float) -> Term:
    return Term(value, size, 0.0 if value.is_int() else error + ROUND_OFF * (size + error))


def _choice(test: Any, yes: Term, no: Term) -> Term:
    return Term(z3.If(test, yes.value, no.value), max(yes.size, no.size), max(yes.error, no.error))
