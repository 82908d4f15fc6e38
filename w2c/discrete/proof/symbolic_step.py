"""Describes one step of a circuit to z3, in linear arithmetic.

Whole numbers are exact. A float is an exact fraction with a bound on its round-off, and where round-off could decide a
comparison, both outcomes are allowed. So the terms allow all that the circuit can do, and perhaps more.
"""

import math
import operator
from collections.abc import Mapping, Sequence
from fractions import Fraction
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import z3

from w2c.discrete.proof.circuit import ONE, Claim, GateTable, UnmodelledError, Wire
from w2c.discrete.proof.inputs import CoveredInputs
from w2c.discrete.proof.replay import LARGEST_COLUMN

ROUND_OFF = 2.0**-48  # This is 32 times that of one operation, since the network may add its terms in any order.
MILLISECONDS = 60_000  # A safeguard, in case some of the solver's work is not counted.
MOST_ENTRIES, MOST_CASES = 2000, 16  # The largest table for z3, and the largest factor split into cases.
_COMPARISONS = {name: getattr(operator, name) for name in ("ge", "gt", "le", "lt", "eq", "ne")}


class BoundedValue(NamedTuple):
    """A value for z3, with bounds on its size and on how far the computed value may be from it."""

    value: Any
    size: float
    error: float = 0.0


class SymbolicStep:
    """One step from any state whose memories are within `sizes`, on any inputs. `effort` limits each question."""

    def __init__(self, claim: Claim, inputs: CoveredInputs, sizes: Mapping[Wire, float], effort: int) -> None:
        self.claim, self.inputs, self.context = claim, inputs, z3.Context()
        self.solver = z3.Solver(ctx=self.context)
        self.solver.set(rlimit=effort, timeout=MILLISECONDS)
        self._terms = {wire: BoundedValue(z3.Int(f"memory {wire}", self.context), size) for wire, size in sizes.items()}
        self.state = [term.value for term in self._terms.values()]
        self._monomials: dict[tuple[Wire, Wire], Any] = {}
        for value, size, _ in self._terms.values():
            if math.isfinite(size):
                self.solver.add(-int(size) <= value, value <= int(size))
        self._terms[ONE] = self._whole(1)
        self._present = [z3.Int(f"input {index}", self.context) for index in range(len(inputs.levels))]
        for value, levels in zip(self._present, inputs.levels, strict=True):
            if max(-levels[0], levels[-1]) > LARGEST_COLUMN:
                raise UnmodelledError("inputs that are so large")
            self.solver.add(levels[0] <= value, value <= levels[-1])
            if not isinstance(levels, range) and len(levels) <= MOST_ENTRIES:
                self.solver.add(z3.Or([value == level for level in levels]))

    def number(self, value: float) -> Any:
        return z3.IntVal(value, self.context) if isinstance(value, int) else z3.RealVal(Fraction(value), self.context)

    def term(self, wire: Wire) -> BoundedValue:
        """Return a wire's value for z3, building those of the wires that it reads first."""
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

    def _gate(self, wire: Wire) -> BoundedValue:
        """Return a gate's value for z3, with bounds on its size and its round-off."""
        op, wires, value = self.claim.circuit.gates[wire]
        args = [self._terms[arg] for arg in wires]
        match op, args:
            case "input", _:
                return BoundedValue(
                    self._present[value], max(-self.inputs.levels[value][0], self.inputs.levels[value][-1])
                )
            case "int" | "float", _:
                return BoundedValue(self.number(value), abs(value))
            case "add", [a, b]:
                return _rounded(a.value + b.value, a.size + b.size, a.error + b.error)
            case "mul", [a, b]:
                error = _times(a.size, b.error) + _times(b.size, a.error) + a.error * b.error
                return _rounded(self._product(*wires), _times(a.size, b.size), error)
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
                return BoundedValue(above.value - below.value, 1)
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

    def _product(self, left: Wire, right: Wire) -> Any:
        """Return a product as a linear sum, since z3 does not count its work on others and may never end."""
        circuit, a, b = self.claim.circuit, self._terms[left].value, self._terms[right].value
        if any(circuit.gates[wire].op in ("int", "float") for wire in (left, right)):
            return a * b
        number = (lambda weight: self.number(int(weight))) if a.is_int() and b.is_int() else self._fraction
        pairs = product(circuit.linear_form(left).items(), circuit.linear_form(right).items())
        return z3.Sum([number(u * v) * self._monomial(*sorted((i, j))) for (i, u), (j, v) in pairs])

    def _monomial(self, left: Wire, right: Wire) -> Any:
        """Return the product of two wires: by cases if one is a small whole number, or else as a bounded unknown."""
        if (left, right) not in self._monomials:
            small, other = sorted((self._terms[left], self._terms[right]), key=lambda term: term.size)
            if ONE in (left, right):
                value = small.value * other.value
            elif small.value.is_int() and small.size <= MOST_CASES:
                cases = range(-int(small.size), int(small.size) + 1)
                value = z3.Sum([z3.If(small.value == case, case * other.value, 0) for case in cases])
            else:
                is_whole = small.value.is_int() and other.value.is_int()
                value = (z3.FreshInt if is_whole else z3.FreshReal)(ctx=self.context)
                if math.isfinite(size := 2 * _times(small.size, other.size)):  # Twice, as sizes are rounded.
                    self.solver.add(-math.ceil(size) <= value, value <= math.ceil(size))
            self._monomials[left, right] = value
        return self._monomials[left, right]

    def _fraction(self, value: Fraction) -> Any:
        return z3.RealVal(value, self.context)

    def _whole(self, value: int) -> BoundedValue:
        return BoundedValue(self.number(value), abs(value))

    def _truth(self, test: Any) -> BoundedValue:
        return _choice(test, self._whole(1), self._whole(0))

    def _compared(self, op: str, left: BoundedValue, right: BoundedValue) -> Any:
        outcome = _COMPARISONS[op](left.value, right.value)
        if not left.error and not right.error:
            return outcome
        gap, error = left.value - right.value, self.number(left.error + right.error)
        return z3.If(z3.And(-error <= gap, gap <= error), z3.FreshBool(ctx=self.context), outcome)

    def _nearest(self, term: BoundedValue) -> BoundedValue:
        whole, reach = z3.FreshInt(ctx=self.context), self.number(0.5 + term.error)
        self.solver.add(whole - term.value <= reach, term.value - whole <= reach)
        return BoundedValue(whole, term.size + term.error + 1)

    def _divided(self, op: str, top: BoundedValue, wire: Wire) -> BoundedValue:
        kind, _, bottom = self.claim.circuit.gates[wire]
        if op == "div" and kind in ("int", "float") and bottom:
            value = top.value * z3.RealVal(1 / Fraction(bottom), self.context)
            return _rounded(value, top.size / abs(bottom), top.error / abs(bottom))
        if kind != "int" or bottom <= 0 or not top.value.is_int():
            raise UnmodelledError("a division by anything but a positive whole number")
        return (
            BoundedValue(top.value % bottom, bottom)
            if op == "mod"
            else BoundedValue(top.value / bottom, top.size / bottom + 1)
        )

    def _looked_up(self, table: GateTable, keys: Sequence[BoundedValue]) -> BoundedValue:
        if len(table.entries) > MOST_ENTRIES:
            raise UnmodelledError("so large a table")
        result = BoundedValue(self.number(table.default), abs(table.default))
        for parts, value in table.entries.items():
            tests = [
                self._compared("eq", key, BoundedValue(self.number(part), 0))
                for key, part in zip(keys, parts, strict=True)
            ]
            result = _choice(z3.And(tests), BoundedValue(self.number(value), abs(value)), result)
        return result


def _times(left: float, right: float) -> float:
    return left * right if left and right else 0.0  # A size may be infinite.


def _rounded(value: Any, size: float, error: float) -> BoundedValue:
    return BoundedValue(value, size, 0.0 if value.is_int() else error + ROUND_OFF * (size + error))


def _choice(test: Any, yes: BoundedValue, no: BoundedValue) -> BoundedValue:
    return BoundedValue(z3.If(test, yes.value, no.value), max(yes.size, no.size), max(yes.error, no.error))
