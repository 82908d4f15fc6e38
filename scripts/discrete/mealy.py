"""Reads Mealy machines, draws their traces, and judges a learnt machine against the true one."""

import re
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from scripts.discrete.new_systems import Machine
from w2c.runs.seeds import stream

FRESH_TRACES, FRESH_STEPS, WHOLLY_RIGHT = 1000, 80, 0.99
MOST_PAIRS = 20_000  # With more pairs of states than this, two machines are not counted as equivalent.
Trace = tuple[list[str], list[str]]


class Learnt(NamedTuple):
    """A learnt machine: its outputs for a list of inputs, and the state in which those inputs leave it."""

    run: Callable[[list[str]], Sequence[object]]
    state_after: Callable[[list[str]], Hashable]


def from_graphviz(path: Path) -> Machine:
    """Return the machine in one of AALpy's `.dot` files."""
    text = path.read_text(encoding="utf-8")
    edges = re.findall(r'(\w+)\s*->\s*(\w+)\s*\[label="([^"/]*)/([^"]*)"', text)
    moves = {(state, word.strip()): (following, output.strip()) for state, following, word, output in edges}
    start = re.findall(r"__start0\s*->\s*(\w+)", text)[0]
    return Machine(sorted({word for _, word in moves}), start, lambda state, word: moves[state, word])


def from_program(names: Mapping[str, Any], calling: Mapping[str, Any]) -> Learnt:
    """Return the machine of an executed `program.py`. Its state is that of its table, or else what its lags read."""
    table = next((value for name, value in names.items() if name.startswith("MACHINE")), None)

    def state_after(inputs: list[str]) -> Hashable:
        if table is None:
            recent = inputs[::-1][: calling["input_lag"]], names["run"](inputs)[::-1][: calling["output_lag"]]
            return tuple(map(tuple, recent))
        state = 0
        for word in inputs:
            state = table[state][word][0]
        return state

    return Learnt(names["run"], state_after)


def _walk(machine: Machine, inputs: Sequence[str]) -> Iterator[tuple[Hashable, str]]:
    """Yield the state that each input leads to, and the output on the way."""
    state = machine.start
    for word in inputs:
        state, output = machine.step(state, word)
        yield state, output


def draw_traces(machine: Machine, purpose: str, count: int, steps: int) -> list[Trace]:
    """Return uniformly random inputs with the machine's outputs."""
    drawn = stream(0, purpose).choice(machine.inputs, (count, steps)).tolist()
    return [(inputs, [output for _, output in _walk(machine, inputs)]) for inputs in drawn]


def unreached_states(machine: Machine, traces: Sequence[Trace]) -> int:
    """Return how many of the machine's states no trace reaches."""
    for state in (states := [machine.start]):
        states += {machine.step(state, word)[0] for word in machine.inputs} - set(states)
    return len(set(states[1:]) - {state for inputs, _ in traces for state, _ in _walk(machine, inputs)})


def equivalent(machine: Machine, learnt: Learnt) -> bool:
    """Return whether the product of the two machines has no state in which their outputs differ."""
    seen = set[Hashable]()
    for route in (routes := [list[str]()]):
        for inputs in ([*route, word] for word in machine.inputs):
            states, outputs = zip(*_walk(machine, inputs), strict=True)
            if tuple(map(str, learnt.run(inputs))) != outputs or len(seen) > MOST_PAIRS:
                return False
            if (pair := (states[-1], learnt.state_after(inputs))) not in seen:
                seen.add(pair)
                routes.append(inputs)
    return True


def judge_machine(name: str, machine: Machine, learnt: Learnt) -> dict[str, Any]:
    """Score a learnt machine on fresh traces, and say whether it is equivalent to the true one."""
    fresh = draw_traces(machine, f"fresh traces of {name}", FRESH_TRACES, FRESH_STEPS)
    share = float(np.mean([list(map(str, learnt.run(inputs))) == outputs for inputs, outputs in fresh]))
    return {"solved": share >= WHOLLY_RIGHT, "traces right": share, "equivalent": equivalent(machine, learnt)}
