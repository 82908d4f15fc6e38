"""Draws a random D-RASP program, as the text of a file.

Its letters, its depth, its number of element-wise operators and their kinds are drawn first, each uniformly and by
itself. Each layer is then an aggregate that reads the layer before. Statements are drawn again until each shows in the
predictions, since nothing could recover one that does not, and until no prediction hangs on a rounding error.
No draw depends on the compiler or the decompiler.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeVar

import numpy as np
from numpy.random import Generator

from scripts.roundtrip.inputs import POSITIONS, predicts_alike, scored, task_input, unusual_input
from w2c import drasp
from w2c.drasp.nodes import Aggregate, ElementWise, Statement
from w2c.runs.seeds import stream

LETTERS, DEPTHS, OPERATOR_COUNTS = range(4, 13), (1, 2, 3), (0, 1, 2)
COUNTING = ("count_from", "add", "subtract")
OPERATORS = ("exists", "for_all", "harden", "sharpen", "balance", "equal", "difference", *COUNTING)
TRIES = 60  # Operators that have given no program in so many drafts are drawn again.
PROBES = 16  # The inputs on which each statement must show.
MIN_EFFECT = 0.1  # The share of scored predictions that must change without a statement.
BITS = 12  # Predictions must stay the same when every variable is rounded to so many bits,
ROUNDING_PROBES = 600  # on this many inputs of the task, and as many others. That is thrice what the judge tries.
MIN_SCORED, MAX_CONSTANT = 0.5, 0.8  # The shares of positions that must be scored, and that one prediction may take.

Option = TypeVar("Option")


class Variable(NamedTuple):
    """A variable whose entries stand for tokens, for whole numbers, or for a few flags."""

    name: str
    kind: Literal["token", "number", "flags"]
    width: int


@dataclass(frozen=True)
class Drawn:
    """A random program, with the names of the selectors and operators in it."""

    source: str
    letters: int
    depth: int
    parts: tuple[str, ...]


def load(source: str, file: str = "program.py") -> drasp.Program:
    """Return the program that this text defines. It runs in this process, so it must be one that w2c wrote."""
    scope: dict[str, Any] = {"__file__": file}
    exec(source, scope)
    return scope["program"]


def draw_program(seed: int, index: int) -> Drawn:
    """Return program number `index` of a seed."""
    rng = stream(seed, f"round trip {index}")
    letters, depth = int(rng.choice(LETTERS)), int(rng.choice(DEPTHS))
    operators = min(depth, int(rng.choice(OPERATOR_COUNTS)))
    probes = [task_input(rng, letters) for _ in range(PROBES)]
    varied = [draw(rng, letters) for draw in (task_input, unusual_input) for _ in range(ROUNDING_PROBES)]
    while True:
        kinds = [*rng.choice(OPERATORS, operators).tolist(), *[None] * (depth - operators)]
        for _ in range(TRIES):
            if drawn := _Draft(rng, letters).complete([kinds[layer] for layer in rng.permutation(depth)]):
                program = load(drawn.source)
                if _every_statement_shows(program, probes) and _survives_rounding(program, varied):
                    return drawn


class _Draft:
    def __init__(self, rng: Generator, letters: int) -> None:
        self._rng, self._letters = rng, letters
        self._token, self._pos = Variable("token", "token", letters + 1), Variable("pos", "number", POSITIONS)
        self._variables = [self._token]
        self._lines: list[str] = []
        self._parts: list[str] = []

    def _pick(self, options: Sequence[Option]) -> Option:
        return options[int(self._rng.integers(len(options)))]

    def _named(self, options: dict[str, Option]) -> Option:
        self._parts.append(self._pick(list(options)))
        return options[self._parts[-1]]

    def _add(self, prefix: str, call: str) -> str:
        self._lines.append(f"{prefix}{len(self._lines) + 1} = {call}")
        return f"{prefix}{len(self._lines)}"

    def complete(self, operators: Sequence[str | None]) -> Drawn | None:
        """Return a program with this operator, or none, in each layer. Returns None if one does not fit its input."""
        for operator in operators:
            if operator in COUNTING:
                result = self._count(operator) if self._variables[-1].kind == "token" else None
            else:
                result = self._operator(operator, self._aggregate()) if operator else self._aggregate()
            if result is None:
                return None
            self._variables.append(result)
        projections = ", ".join(self._readout())
        sizes = f"vocabulary={self._letters + 1}, positions={POSITIONS}"
        body = "\n".join([*self._lines, f"program = Program([{projections}], {sizes}, names=globals())"])
        names = ", ".join(name for name in drasp.__all__ if re.search(rf"\b{name}\b", body))
        source = f"from w2c.drasp import {names}\n\nBOS = {self._letters}\n\n{body}\nrun = program.run\n"
        return Drawn(source, self._letters, len(operators), tuple(self._parts))

    def _aggregate(self) -> Variable:
        """Add an aggregate that reads the latest variable as its query, its key or its value."""
        tokens = [one for one in self._variables if one.kind == "token"]
        roles = {role: self._pick(tokens) for role in "qkv"} | {self._pick("qkv"): self._variables[-1]}
        q, k, v = roles["q"], roles["k"], roles["v"]
        needed = self._variables[-1] not in (v, self._token)  # Whether a selector must read the latest variable.
        if needed or self._rng.random() < 0.55:
            selectors = [self._by_content(q, k, needs_q=needed and q is self._variables[-1])]
            selectors += [self._by_position()] if self._rng.random() < 0.2 and "pos" not in self._lines[-1] else []
        else:
            selectors = [self._by_position()] if self._rng.random() < 0.65 else []
            self._parts += [] if selectors else ["uniform"]
        return v._replace(name=self._add("a", f"aggregate([{', '.join(selectors)}], {v.name})"))

    def _by_position(self) -> str:
        back, period = self._pick((1, 2, 3)), self._pick((2, 3, 4))
        op = self._named(
            {
                "offset": f"20 * (k == q - {back})",
                "periodic": f"20 * ((q - k) % {period} == {self._pick(range(period))})",
            }
        )
        return self._add("s", f"select(q=pos, k=pos, op=lambda q, k: {op})")

    def _by_content(self, q: Variable, k: Variable, needs_q: bool) -> str:
        shift, letters = self._pick(range(1, self._letters)), self._letters
        if q.kind == "number":
            k, options = self._pos, {"at number": f"20 * (k == q + {self._pick((0, 1))})"}
        elif q.kind == "flags":
            options = {"flag and letter": f"20 * (q == {self._pick(range(q.width))}) * (k == {shift})"}
        elif k.kind != "token":
            options = {"marked": f"20 * (k == {self._pick(range(min(k.width, 3)))})"}
        else:
            fallback = self._pick(("", " + 10 * (k == BOS)"))
            options = {
                "same": f"20 * (k == q){fallback}",
                "shift": f"20 * (k == q {self._pick('+-')} {self._pick((1, 2))}){fallback}",
                "shift modulo n": f"20 * (k == (q + {shift}) % {letters}){fallback}",
                "comparison": f"20 * (k {self._pick('<>')} q) * (k < BOS){fallback}",
                "next larger": f"{10 * letters} * (k > q) - 8 * k",
            }
            options |= {} if needs_q else {"extreme": self._pick(("8 * k * (k < BOS)", "-8 * k"))}
        op = self._named(options)
        reads = f"q={q.name}, k={k.name}, op=lambda q, k" if "q" in op else f"k={k.name}, op=lambda k"
        return self._add("s", f"select({reads}: {op})")

    def _count(self, operator: str) -> Variable:
        """Add a count of the letters that stand in some relation to the latest variable, or its sum with `pos`."""
        q = self._variables[-1]
        relation = self._pick(("k == q", "k < q", "k > q"))
        selectors = self._add(
            "s", f"select(q={q.name}, k=token, op=lambda q, k: 20 * ({relation}) * (k < BOS) + 20 * (k == BOS))"
        )
        shares = self._add("a", f"aggregate([{selectors}], token)")
        number = self._add("n", f"element_wise_op([{shares}], op=count_from(BOS, {POSITIONS}))")
        self._parts.append(operator)
        if operator != "count_from":
            op = f"{operator}({POSITIONS})"
            number = self._add("n", f"element_wise_op([pos, {number}], op={op})")
        return Variable(number, "number", POSITIONS)

    def _operator(self, operator: str, x: Variable) -> Variable | None:
        first, second = self._rng.permutation(min(x.width, self._letters) + (x.width == 1))[:2] % x.width
        period = self._pick((2, 3, 4))
        options = {
            "exists": (x.name, "exists()", x),
            "for_all": (x.name, "for_all()", x),
            "harden": (x.name, "harden", x),
            "sharpen": (x.name, "sharpen(2)", x),
            "balance": (x.name, f"balance({first}, {second})", Variable("", "flags", 3)),
        }
        if x.kind == "token":
            options["equal"] = (f"token, {x.name}", "equal", Variable("", "flags", 1))
            options["difference"] = (f"token, {x.name}", f"difference({period})", Variable("", "flags", period))
        if operator not in options:
            return None
        self._parts.append(operator)
        inputs, op, result = options[operator]
        return result._replace(name=self._add("e", f"element_wise_op([{inputs}], op={op})"))

    def _readout(self) -> list[str]:
        last, letters = self._variables[-1], self._letters
        shift = self._pick(range(1, letters))
        options = {"copy": "10 * (out == v)", "shifted copy": f"10 * (out == (v + {shift}) % {letters})"}
        if last.kind == "token":
            options["mirrored copy"] = f"10 * (out == {letters - 1} - v)"
        projections = [self._add("p", f"project({last.name}, op=lambda v, out: {self._named(options)})")]
        if last.width == 1:
            projections.append(self._add("p", f"project(op=lambda out: 3 * (out == {self._pick(range(letters))}))"))
        elif self._rng.random() < 0.25:
            other, weight = self._pick(self._variables[:-1]), self._pick((-20, 4))
            projections.append(self._add("p", f"project({other.name}, op=lambda v, out: {weight} * (out == v))"))
        return projections


def _survives_rounding(program: drasp.Program, inputs: Sequence[list[int]]) -> bool:
    return all(predicts_alike(program.run(ids), program.run(ids, bits=BITS)) for ids in inputs)


def _every_statement_shows(program: drasp.Program, probes: Sequence[list[int]]) -> bool:
    """Return whether the predictions vary, and change without any one statement."""
    traces = [program.trace(ids) | {"token": np.eye(program.vocabulary)[ids]} for ids in probes]
    logits, counted = (np.concatenate([part(trace["logits"]) for trace in traces]) for part in (np.asarray, scored))
    wanted = logits.argmax(-1)[counted]
    if counted.mean() < MIN_SCORED or np.bincount(wanted).max() > MAX_CONSTANT * len(wanted):
        return False
    for node in reversed(program.statements):
        for patches in zip(*(_without(program, node, trace) for trace in traces), strict=True):
            patched = [
                program.trace(ids, patch={program.names[node]: one}) for ids, one in zip(probes, patches, strict=True)
            ]
            if (np.concatenate([one["logits"] for one in patched]).argmax(-1)[counted] != wanted).mean() < MIN_EFFECT:
                return False
    return True


def _without(program: drasp.Program, node: Statement, trace: dict[str, np.ndarray]) -> list[np.ndarray]:
    """Return values that leave a statement out: zeros, and what it reads if that has the same shape."""
    values = trace[program.names[node]]
    if not isinstance(node, Aggregate | ElementWise):
        return [np.zeros_like(values)]
    read = trace[program.names[node.v if isinstance(node, Aggregate) else node.inputs[-1]]]
    return [np.zeros_like(values), *[read] * (read.shape == values.shape)]
