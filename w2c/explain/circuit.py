"""The tree of a circuit program: head groups that attend by weighted rules, and outputs that read those groups.

The search builds this tree, and `output.emitting` prints it. A condition in a rule is either one of `headlib`'s, which
read the text, or one of `circuitlib`'s relations, whose arguments are a path.
"""

import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import pairwise

import numpy as np

from w2c.circuitlib.relations import RELATIONS
from w2c.fit.rules.rules import Condition, Rule, Term
from w2c.models.sites import Head

# A chain of head groups, by number. (3,) is what group 3 writes, and (3, 1) is what group 1 wrote where group 3 looked.
GroupPath = tuple[int, ...]
HERE: GroupPath = ()  # The position's own token.
ANYWHERE: GroupPath = (-1,)  # Every token so far. Like HERE, it passes through no head, so patching never changes it.
AT_SUBJECT: GroupPath = (-2,)  # The subject of the clause, likewise. Either may also end a longer path.
KEY_LISTED = Condition("key_listed")  # The one condition that reads the program's table.


@dataclass(frozen=True)
class HeadGroup:
    """Heads that share one attention pattern. `shares`, which add up to 1, divide the group's output among them."""

    heads: tuple[Head, ...]
    shares: tuple[float, ...]
    rules: tuple[Rule, ...] = ()

    def share_before(self, other: "HeadGroup") -> float:
        """Return the share of pairs of heads, by weight, in which this group's is in a layer below `other`'s."""
        earlier = np.less.outer([head.layer for head in self.heads], [head.layer for head in other.heads])
        return float(self.shares @ earlier @ other.shares)

    def relations(self) -> Iterator[tuple[str, GroupPath]]:
        """Yield the name and the path of each condition by which this group reads earlier ones."""
        for rule in self.rules:
            yield from ((part.name, path_of(part)) for part in rule.term if part.name in RELATIONS)


@dataclass(frozen=True)
class Output:
    """A weighted output operator of `circuitlib`, applied to `path`. `space` is the operator's argument.

    With `when`, a condition on the query, it counts only where that holds at the last position.
    """

    weight: float
    operator: str
    space: bool | None
    path: GroupPath
    when: Condition | None = None


@dataclass(frozen=True)
class NeuronTerm:
    """A weighted function of `circuitlib.neurons`. A read has a `source`, and `arguments` is the code that follows."""

    weight: float
    function: str
    arguments: str
    source: GroupPath | Output | None = None


@dataclass(frozen=True)
class Neuron:
    """An MLP neuron, such as L9N697. It adds the sum of its reads and `bias`, times the sum of its writes."""

    name: str
    reads: tuple[NeuronTerm, ...]
    writes: tuple[NeuronTerm, ...]
    bias: float = 0.0


@dataclass(frozen=True)
class CircuitTree:
    """A whole circuit, with its head groups by number. A group reads only groups with lower numbers."""

    groups: Mapping[int, HeadGroup]
    outputs: tuple[Output, ...]
    table: Mapping[str, str] = field(default_factory=dict)  # For each next token, the words that `lookup` links to it.
    neurons: tuple[Neuron, ...] = ()  # `explain.neurons` adds them, after the search for heads has ended.

    @property
    def size(self) -> int:
        """The number of rules, where each output also counts as one."""
        return sum(len(group.rules) for group in self.groups.values()) + len(self.outputs)

    @property
    def edges(self) -> set[tuple[int, int]]:
        """The pairs (reader, source) of groups, where the reader's rules or a chain through it reach the source."""
        chains = [(number, *path) for number, group in self.groups.items() for _, path in group.relations()]
        chains += [output.path for output in self.outputs]
        return {(reader, source) for chain in chains for reader, source in pairwise(chain) if source >= 0}

    def layer_order(self, edge: tuple[int, int]) -> float:
        """Return how much of an edge's source lies in earlier layers than its reader."""
        return self.groups[edge[1]].share_before(self.groups[edge[0]])

    def without_edges(self, edges: Collection[tuple[int, int]]) -> "CircuitTree":
        """Return the circuit without the rules and outputs that use any of these edges."""

        def is_free(*chain: int) -> bool:
            return not any(edge in edges for edge in pairwise(chain))

        groups = dict(self.groups)
        for number, group in groups.items():
            kept = (
                rule
                for rule in group.rules
                if all(is_free(number, *path_of(part)) for part in rule.term if part.name in RELATIONS)
            )
            groups[number] = replace(group, rules=tuple(kept))
        return replace(self, groups=groups, outputs=tuple(output for output in self.outputs if is_free(*output.path)))

    def without_group(self, number: int) -> "CircuitTree":
        """Return the circuit without a group, without what reads it, and without what only it reads."""
        cut = self.without_edges([edge for edge in self.edges if number in edge])
        return replace(
            cut, outputs=tuple(output for output in cut.outputs if number not in output.path)
        ).without_unread()

    def read_everywhere(self) -> set[int]:
        """Return the groups whose outputs matter at every position. The others matter only at the last."""
        needed = {number for output in self.outputs for number in output.path[1:]}
        for number in sorted(self.groups, reverse=True):
            for name, path in self.groups[number].relations():
                needed |= set(path if RELATIONS[name].reads_at_key or number in needed else path[1:])
        return needed

    def without_unread(self) -> "CircuitTree":
        """Return the circuit without the groups that no output depends on."""
        needed = {number for output in self.outputs for number in output.path}
        for number in sorted(self.groups, reverse=True):
            if number in needed:
                needed |= {source for _, path in self.groups[number].relations() for source in path}
        return replace(self, groups={number: group for number, group in self.groups.items() if number in needed})

    def parameters(self) -> np.ndarray:
        """Return one vector: the rules' weights by group, the outputs' weights, and the logarithms of the shares."""
        groups = self.groups.values()
        weights = [rule.weight for group in groups for rule in group.rules] + [output.weight for output in self.outputs]
        return np.array([*weights, *(np.log(share) for group in groups for share in group.shares)])

    def with_parameters(self, parameters: np.ndarray) -> "CircuitTree":
        """Return the circuit with these `parameters`, leaving out each rule or output whose weight is 0."""
        values = iter(parameters.tolist())
        rules = {at: [Rule(next(values), rule.term) for rule in group.rules] for at, group in self.groups.items()}
        outputs = [replace(output, weight=next(values)) for output in self.outputs]
        groups = {}
        for number, group in self.groups.items():
            shares = [math.exp(next(values)) for _ in group.heads]
            kept = tuple(rule for rule in rules[number] if rule.weight)
            groups[number] = HeadGroup(group.heads, tuple(share / sum(shares) for share in shares), kept)
        return CircuitTree(groups, tuple(output for output in outputs if output.weight), self.table)


@cache
def reads_a_group(term: Term) -> bool:
    """Return whether any factor of a rule's term is a relation."""
    return any(part.name in RELATIONS for part in term)


def path_of(relation: Condition) -> GroupPath:
    """Return the chain of head groups that a relation reads."""
    return tuple(map(int, relation.arguments))
