"""The circuit: an unfinished D-RASP program, whose tensors are still the network's weights.

Each *port* (a head's query, key or value, an operator's or a norm's input, the logits) reads a sum of variables times
matrices. An *edge* is one term of such a sum. Pruning removes edges, and naming replaces their matrices by patterns.
"""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from w2c.drasp.patterns import PatternTerm
from w2c.tasks.tokens.base import Alphabet

TOKEN, POS = "token", "pos"
ONE = "one"  # The constant variable, whose matrix is a port's bias.
DISTANCE = "distance"  # The one-hot distance from query to key. Only a key reads it, and always with a plain read.
GIVEN = (TOKEN, POS, ONE, DISTANCE)
FEATURES = "features"  # The basis of a named operator's result, where that is neither tokens nor positions.
CLASSES = "classes"  # The basis of the logits, where there is not one for each token.
UNIFORM = "mean"  # The name of the head that has no selector, and so attends uniformly.

Form = tuple[PatternTerm, ...]  # A matrix, written as a sum of named patterns.


class Port(NamedTuple):
    """An input of a head, an operator, a norm or the logits. `part` tells a head's query-key products apart."""

    node: str
    role: Literal["query", "key", "value", "input", "output", "norm"]
    part: str = ""

    @property
    def key(self) -> "Port":
        return self._replace(role="key")


OUTPUT = Port("logits", "output")


class Edge(NamedTuple):
    """One term of a port's sum: the variable `source` times a matrix."""

    port: Port
    source: str


@dataclass(frozen=True, eq=False)
class Read:
    """What a port reads: `sum(variable @ weights[variable])`, where each matrix is (the variable's width, `width`).

    A `plain` read only concatenates its sources. `forms` holds the patterns of the matrices that have been named.
    """

    weights: Mapping[str, Tensor]
    width: int
    plain: bool = False
    forms: Mapping[str, Form] = field(default_factory=dict)

    @cached_property
    def sources(self) -> list[str]:
        return [source for source in self.weights if source != ONE]

    def plus(self, source: str, matrix: Tensor) -> "Read":
        """Return the read with `matrix` added to that of `source`."""
        total = self.weights[source] + matrix if source in self.weights else matrix
        return self.with_matrix(source, total)

    def with_matrix(self, source: str, matrix: Tensor, form: Form | None = None) -> "Read":
        """Return the read with another matrix for `source`, which is named if `form` is given."""
        forms = {name: known for name, known in self.forms.items() if name != source}
        return Read({**self.weights, source: matrix}, self.width, False, forms | ({source: form} if form else {}))

    def without(self, source: str) -> "Read":
        """Return the read without the term of `source`."""
        weights = {name: matrix for name, matrix in self.weights.items() if name != source}
        return Read(weights, self.width, False, {name: form for name, form in self.forms.items() if name != source})


@dataclass(frozen=True)
class HeadOutput:
    """A variable that a head moves between positions.

    `origins` are the network's heads that it stands for. There are several if all of them attend uniformly.
    """

    head: str
    origins: frozenset[str] = frozenset()
    window: int | None = None


@dataclass(frozen=True)
class ScaledOutput:
    """A variable times a norm's scale, which is one over the root mean square of what that norm's port reads.

    Like a head, it is linear in what it reads, so paths lead through it.
    """

    norm: str

    @property
    def norm_port(self) -> Port:
        return Port(self.norm, "norm")


@dataclass(frozen=True, eq=False)
class FunctionOutput:
    """A variable computed at each position. `basis` says what its coordinates stand for, and is None for an MLP."""

    function: Callable[[Tensor], Tensor]
    width: int
    basis: str | None = None


CircuitNode = HeadOutput | ScaledOutput | FunctionOutput


def carrier(node: CircuitNode | None) -> str | None:
    """Return the head or norm through which a variable passes with its meaning unchanged, or None."""
    return node.head if isinstance(node, HeadOutput) else node.norm if isinstance(node, ScaledOutput) else None


def group_heads(origins: Iterable[Collection[str]]) -> dict[str, frozenset[str]]:
    """Map each head to the heads that must be patched with it, since they share an aggregate, even indirectly."""
    groups: dict[str, frozenset[str]] = {}
    for heads in origins:
        joined = frozenset(heads).union(*(groups.get(head, ()) for head in heads))
        groups |= dict.fromkeys(joined, joined)
    return groups


@dataclass(frozen=True, eq=False)
class Circuit:
    """An immutable circuit: its variables by name, in order of dependence, and what each port reads."""

    alphabet: Alphabet
    variables: Mapping[str, CircuitNode]
    reads: Mapping[Port, Read]
    device: torch.device
    rotations: Mapping[str, Tensor] = field(default_factory=dict)  # The frequencies of each rotary head.
    causal: bool = True
    padding: int | None = None  # The token that no head attends to.

    def port(self, variable: str) -> Port:
        """Return the port from which a variable is computed."""
        return Port(variable, "value" if isinstance(self.variables[variable], HeadOutput) else "input")

    def width(self, variable: str) -> int:
        """Return the number of coordinates of a variable."""
        if variable in GIVEN:
            return {TOKEN: len(self.alphabet.tokens), ONE: 1}.get(variable, self.alphabet.positions)
        node = self.variables[variable]
        return node.width if isinstance(node, FunctionOutput) else self.reads[self.port(variable)].width

    @cached_property
    def head_groups(self) -> dict[str, frozenset[str]]:
        """The group of each of the network's heads that the circuit still has, as `group_heads` gives it."""
        return group_heads(node.origins for node in self.variables.values() if isinstance(node, HeadOutput))

    def head_node(self, head: str) -> HeadOutput:
        """Return one of a head's variables, all of which share its attention pattern."""
        return next(node for node in self.variables.values() if isinstance(node, HeadOutput) and node.head == head)

    def queries(self, head: str) -> list[Port]:
        """Return the query port of each of a head's query-key products."""
        return self._queries.get(head, [])

    @cached_property
    def _queries(self) -> dict[str, list[Port]]:
        queries: dict[str, list[Port]] = {}
        for port in self.reads:
            if port.role == "query":
                queries.setdefault(port.node, []).append(port)
        return queries

    def ports(self, variable: str) -> list[Port]:
        """Return every port on which a variable depends directly."""
        node = self.variables[variable]
        if isinstance(node, ScaledOutput):
            return [node.norm_port, self.port(variable)]
        queries = self.queries(node.head) if isinstance(node, HeadOutput) else []
        return [*queries, *(query.key for query in queries), self.port(variable)]

    @property
    def edges(self) -> list[Edge]:
        return [Edge(port, source) for port, read in self.reads.items() for source in read.sources]

    @cached_property
    def attended(self) -> frozenset[str]:
        """The variables and heads that are needed at every position, and not only at the supervised ones."""
        needed = {edge.source for edge in self.edges if edge.port.role in ("key", "value")}
        before = -1
        while len(needed) > before:
            before = len(needed)
            for name, node in self.variables.items():
                # A head's pattern, or a norm's scale, is computed once for all its variables.
                together = {name, carrier(node) or name}
                if together & needed:
                    needed |= together | {source for port in self.ports(name) for source in self.reads[port].sources}
        return frozenset(needed)

    def basis(self, variable: str) -> str | None:
        """Return what a variable's coordinates stand for, or None. A plain aggregate has the basis of its source."""
        if variable in GIVEN:
            return variable
        node, read = self.variables[variable], self.reads[self.port(variable)]
        if isinstance(node, FunctionOutput):
            return node.basis
        if not read.plain:
            return None
        return self.basis(read.sources[0]) if read.sources else FEATURES

    @property
    def learnt_operators(self) -> list[str]:
        """The variables that one of the network's MLPs still computes."""
        functions = {name: node for name, node in self.variables.items() if isinstance(node, FunctionOutput)}
        return [name for name, node in functions.items() if node.basis is None]

    @property
    def learnt_tensors(self) -> list[Edge]:
        """The selector and projection matrices that have no name yet, in a circuit from `rewrites.write_out`."""
        reads = ((port, read) for port, read in self.reads.items() if port.role in ("query", "output"))
        return [Edge(port, source) for port, read in reads for source in read.weights if source not in read.forms]

    @property
    def norms(self) -> list[str]:
        """The norms whose scale is still a variable."""
        return [port.node for port in self.reads if port.role == "norm"]

    def plain_read(self, sources: Iterable[str]) -> Read:
        """Return a read that concatenates these variables."""
        widths = {source: self.width(source) for source in sources}
        blocks = torch.eye(sum(widths.values()), device=self.device).split(list(widths.values()))
        return Read(dict(zip(widths, blocks, strict=True)), sum(widths.values()), plain=True)

    def with_reads(self, reads: Mapping[Port, Read]) -> "Circuit":
        """Return the circuit with the reads of these ports replaced."""
        return replace(self, reads={**self.reads, **reads})

    def with_variable(self, name: str, node: CircuitNode, read: Read) -> "Circuit":
        """Return the circuit with a variable added or replaced, which is computed from `read`."""
        port = Port(name, "value" if isinstance(node, HeadOutput) else "input")
        return replace(self, variables={**self.variables, name: node}, reads={**self.reads, port: read})

    @cached_property
    def lines(self) -> int:
        """The number of statements that the program has once every path and every product is written out."""
        known: dict[frozenset[str], int] = {}

        def reached(port: Port) -> int:
            return self._paths(frozenset(self.reads[port].sources), known)

        statements = self._paths(frozenset(self.variables), known)
        scaled_ones = {
            node.norm
            for name, node in self.variables.items()
            if isinstance(node, ScaledOutput) and ONE in self.reads[self.port(name)].weights
        }
        scales = len(self.norms) - len(scaled_ones)  # A scale times one is that scale, and already counted.
        queries = (port for port in self.reads if port.role == "query")
        selectors = sum(max(1, reached(port)) * max(1, reached(port.key)) for port in queries)
        return statements + scales + selectors + reached(OUTPUT) + (ONE in self.reads[OUTPUT].weights)

    def _paths(self, variables: frozenset[str], known: dict[frozenset[str], int]) -> int:
        """Count the paths that end in these variables, without listing them, since a deep model has too many."""
        if variables not in known:
            moved: dict[str, set[str]] = {}
            own = 0
            for name in variables:
                if (through := carrier(node := self.variables.get(name))) is not None:
                    read = self.reads[self.port(name)]
                    sources = read.weights if isinstance(node, ScaledOutput) else read.sources
                    moved.setdefault(through, set()).update(sources)
                else:
                    own += 1
            known[variables] = own + sum(self._paths(frozenset(sources), known) for sources in moved.values())
        return known[variables]
