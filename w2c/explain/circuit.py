"""The tree of an `explain` program: lines of heads that attend by rules, and outputs that read them.

A rule's condition is one of `headlib`'s, or one of `RELATIONS`, whose arguments are a path.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from w2c.fit.rules.rules import Condition, Rule, Term
from w2c.lm.names import Head

# Line numbers. (3,) is what line 3 writes, (3, 1) is line 3 via line 1.
Path = tuple[int, ...]
HERE: Path = ()  # The position's own token.
ANYWHERE: Path = (-1,)  # Every token so far. Like HERE, it goes through no line, so no swap changes it.

READS_AT_QUERY = ("looked_at", "just_before", "just_after", "key_equals", "query_has")
READS_AT_KEY = ("key_has", "fetched_query")
RELATIONS = (*READS_AT_QUERY, *READS_AT_KEY)


@dataclass(frozen=True)
class Line:
    """Heads that do one job. `shares` add up to 1."""

    heads: tuple[Head, ...]
    shares: tuple[float, ...]
    rules: tuple[Rule, ...] = ()

    def relations(self) -> Iterator[tuple[str, Path]]:
        """The conditions of its rules that read other lines."""
        for rule in self.rules:
            yield from ((part.name, path_of(part)) for part in rule.term if part.name in RELATIONS)


@dataclass(frozen=True)
class Output:
    """A weight on one of `circuitlib`'s output operators. `space` is its argument of that name."""

    weight: float
    operator: str
    space: bool | None
    path: Path


@dataclass(frozen=True)
class Circuit:
    """A line reads only lines with lower numbers."""

    lines: Mapping[int, Line]
    outputs: tuple[Output, ...]

    @property
    def size(self) -> int:
        """The number of rules, with each output as one."""
        return sum(len(line.rules) for line in self.lines.values()) + len(self.outputs)

    def read_everywhere(self) -> set[int]:
        """The lines whose values at earlier positions matter. The others matter at the last position alone."""
        needed = {number for output in self.outputs for number in output.path[1:]}
        for number in sorted(self.lines, reverse=True):
            for name, path in self.lines[number].relations():
                needed |= set(path if name in READS_AT_KEY or number in needed else path[1:])
        return needed

    def without_unread(self) -> "Circuit":
        """The same outputs, with the lines that they do not depend on left out."""
        needed = {number for output in self.outputs for number in output.path}
        for number in sorted(self.lines, reverse=True):
            if number in needed:
                needed |= {source for _, path in self.lines[number].relations() for source in path}
        return replace(self, lines={number: line for number, line in self.lines.items() if number in needed})

    def parameters(self) -> np.ndarray:
        """The weights of all rules, line by line; then of the outputs; then the logarithms of the shares."""
        lines = self.lines.values()
        weights = [rule.weight for line in lines for rule in line.rules] + [output.weight for output in self.outputs]
        return np.array([*weights, *(np.log(share) for line in lines for share in line.shares)])

    def with_parameters(self, parameters: np.ndarray) -> "Circuit":
        """The inverse of `parameters`. A rule or an output whose weight is 0 is left out."""
        values = iter(parameters.tolist())
        rules = {at: [Rule(next(values), rule.term) for rule in line.rules] for at, line in self.lines.items()}
        outputs = [replace(output, weight=next(values)) for output in self.outputs]
        lines = {}
        for number, line in self.lines.items():
            shares = np.exp([next(values) for _ in line.heads])
            kept = tuple(rule for rule in rules[number] if rule.weight)
            lines[number] = Line(line.heads, tuple((shares / shares.sum()).tolist()), kept)
        return Circuit(lines, tuple(output for output in outputs if output.weight))


def reads_a_line(term: Term) -> bool:
    return any(part.name in RELATIONS for part in term)


def path_of(relation: Condition) -> Path:
    return tuple(map(int, relation.arguments))
