"""Defines the form in which programs and networks are compared: one step of both, as a circuit with memory.

This is a logic circuit of *gates* and *wires*. The *joint state* is all that the two sides remember between steps.
Equal parts are built once, so two sides that read the same lag share it.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from w2c.discrete.network.machine import symbols_of
from w2c.expr.operators import OPERATORS

LARGEST_EXACT = 2.0**53  # Floats stand for whole numbers only below this.
MOST_CELLS = 1_000_000  # A table is held with a cell for every combination of its keys' parts.

Wire = int  # The place of a gate in its circuit, which stands for the gate's value.
ONE: Wire = -1  # In a linear form, this stands for the constant 1.


class UnmodelledError(Exception):
    """A program or a network has a part that no circuit describes. The message names that part."""


class GateTable:
    """Maps tuples of numbers to numbers, and gives `default` for any other."""

    def __init__(self, entries: Mapping[tuple[float, ...], float], default: float) -> None:
        self.entries, self.default = entries, default
        self._levels: list[Any] = [sorted(set(parts)) for parts in zip(*entries, strict=True)]
        if not entries or (cells := math.prod(map(len, self._levels))) > MOST_CELLS:
            raise UnmodelledError("a table that is empty or too large")
        self._cells = np.full(cells + 1, float(default))  # An unknown key has the index -1.
        self._cells[symbols_of(self._levels, list(np.array(list(entries), float).T))] = list(entries.values())

    def __call__(self, *keys: np.ndarray) -> np.ndarray:
        return np.asarray(self._cells[symbols_of(self._levels, np.broadcast_arrays(*keys))])


class Gate(NamedTuple):
    """One value of a step. `op` is a key of `OPERATORS`, or else "input", "memory", "int", "float" or "table"."""

    op: str
    args: tuple[Wire, ...] = ()
    value: Any = None  # The input's index, the memory's name, the number or the table.


class GateCircuit:
    """The gates of one step, each after those that it reads.

    Attributes:
        starts: The value of each memory at the first step.
        following: The wire whose value each memory has at the next step.
        faults: Wires that are not 0 where a side might raise an error, so that its gates do not describe it.
        other_words: The codes, all negative, of words that a program has and the data lacks.
    """

    def __init__(self) -> None:
        self.gates: list[Gate] = []
        self.starts: dict[Wire, float] = {}
        self.following: dict[Wire, Wire] = {}
        self.faults: list[Wire] = []
        self.other_words: dict[str, int] = {}
        self._wires: dict[Gate, Wire] = {}

    def _add(self, gate: Gate) -> Wire:
        if gate not in self._wires:
            self._wires[gate] = len(self.gates)
            self.gates.append(gate)
        return self._wires[gate]

    def number(self, value: float) -> Wire:
        """Return the wire of a constant. An int takes part in exact arithmetic, and a float in rounded arithmetic."""
        if not abs(value) < (LARGEST_EXACT if isinstance(value, int) else math.inf):
            raise UnmodelledError("a number that is too large")
        return self._add(Gate("int", (), int(value)) if isinstance(value, int) else Gate("float", (), float(value)))

    def input(self, index: int) -> Wire:
        """Return the wire of an input's present value."""
        return self._add(Gate("input", (), index))

    def apply(self, op: str, *args: Wire) -> Wire:
        """Return the wire of an operator's result."""
        return self._add(Gate(op, args))

    def fold(self, op: str, args: Iterable[Wire]) -> Wire:
        """Return the wire that combines `args` in pairs, from the left."""
        return reduce(lambda left, right: self.apply(op, left, right), args)

    def look_up(self, entries: Mapping[tuple[float, ...], float], default: float, keys: Sequence[Wire]) -> Wire:
        """Return the wire of a table's entry for the values of `keys`."""
        return self._add(Gate("table", tuple(keys), GateTable(entries, default)))

    def is_among(self, members: Iterable[tuple[float, ...]], keys: Sequence[Wire]) -> Wire:
        """Return the wire that says whether the values of `keys` are one of `members`."""
        return self.apply("eq", self.look_up(dict.fromkeys(members, 1), 0, keys), self.number(1))

    def negation(self, wire: Wire) -> Wire:
        """Return the wire that says whether `wire` is 0."""
        return self.apply("eq", wire, self.number(0))

    def memory(self, name: Hashable, start: float = 0) -> Wire:
        """Return the wire of a value that is carried between steps. The caller sets its entry in `following`."""
        wire = self._add(Gate("memory", (), name))
        self.starts[wire] = start
        return wire

    def delayed(self, wire: Wire, steps: int) -> Wire:
        """Return the wire of what `wire` was so many steps ago, which is 0 before the start."""
        for _ in range(steps):
            self.following[earlier := self.memory(("before", wire))] = wire
            wire = earlier
        return wire

    def last_output(self, index: int) -> Wire:
        """Return the wire of an output one step ago.

        Both sides read the same one. That is sound, since it is the same up to the first step at which they differ.
        """
        return self.memory(("output", index))

    def step_number(self) -> Wire:
        """Return the wire that counts the steps from 0."""
        wire = self.memory("step")
        self.following[wire] = self.apply("add", wire, self.number(1))
        return wire

    def has_reached(self, step: int) -> Wire:
        """Return the wire that says whether the step's number is at least `step`. It takes finitely many states."""
        clock = self.memory(("clock", step))
        self.following[clock] = self.apply("min", self.apply("add", clock, self.number(1)), self.number(step))
        return self.apply("ge", clock, self.number(step))

    def linear_form(self, wire: Wire) -> dict[Wire, Fraction]:
        """Return a wire as a weighted sum of `ONE` and of wires that are no sums or multiples, without round-off."""
        form = defaultdict(Fraction, {wire: Fraction(1)})
        for part in reversed(self.upstream([wire], earlier_steps=False)):
            if part not in form:
                continue
            op, args, value = self.gates[part]
            numbers = [place for place, arg in enumerate(args) if self.gates[arg].op in ("int", "float")]
            if op in ("int", "float"):
                shares = [(ONE, Fraction(value))]
            elif op == "add":
                shares = [(arg, Fraction(1)) for arg in args]
            elif op == "mul" and numbers:
                shares = [(args[1 - numbers[0]], Fraction(self.gates[args[numbers[0]]].value))]
            else:
                continue
            weight = form.pop(part)
            for arg, share in shares:
                form[arg] += weight * share
        return form

    def upstream(self, wires: Iterable[Wire], earlier_steps: bool = True) -> list[Wire]:
        """Return `wires` and all that they depend on, in order. Without `earlier_steps`, it stops at memories."""
        found, waiting = set[Wire](), list(wires)
        while waiting:
            if (wire := waiting.pop()) not in found:
                found.add(wire)
                is_followed = earlier_steps and self.gates[wire].op == "memory"
                waiting += [self.following[wire]] if is_followed else self.gates[wire].args
        return sorted(found)


@dataclass(frozen=True)
class Claim:
    """The claim that at every step no fault occurs, and each of `ours` equals the same place of `theirs`.

    With `rounded`, `theirs` are the outputs of a network before they are rounded.
    """

    circuit: GateCircuit
    ours: Sequence[Wire]
    theirs: Sequence[Wire]
    rounded: bool

    def wires(self) -> list[Wire]:
        """Return all the wires that the claim depends on, in order."""
        return self.circuit.upstream([*self.ours, *self.theirs, *self.circuit.faults])

    def memories(self) -> list[Wire]:
        """Return the wires that make up the joint state."""
        return [wire for wire in self.wires() if self.circuit.gates[wire].op == "memory"]


class Stepper:
    """Takes one step of a claim's circuit from many joint states at once."""

    def __init__(self, claim: Claim) -> None:
        self._claim, self.wires, self._memories = claim, claim.wires(), claim.memories()
        self.start = np.array([[claim.circuit.starts[wire] for wire in self._memories]], dtype=float)

    def step(self, states: np.ndarray, inputs: np.ndarray) -> tuple[np.ndarray, dict[Wire, np.ndarray]]:
        """Return the next states and every wire's values, given `states` [row, memory] and `inputs` [row, input]."""
        circuit, values = self._claim.circuit, dict(zip(self._memories, states.T, strict=True))
        with np.errstate(all="ignore"):
            for wire in self.wires:
                op, args, value = circuit.gates[wire]
                if op == "input":
                    values[wire] = inputs[:, value]
                elif op in ("int", "float"):
                    values[wire] = np.array([float(value)])
                elif op != "memory":
                    function = value if op == "table" else OPERATORS[op].apply
                    values[wire] = np.asarray(function(*(values[arg] for arg in args)), dtype=float)
        following = np.empty(states.shape)
        for place, wire in enumerate(self._memories):
            following[:, place] = values[circuit.following[wire]]
        return following + 0.0, values  # Adding 0 turns -0 into 0, so that equal states have equal bytes.
