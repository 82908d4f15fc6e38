"""Converts a written-out circuit to a D-RASP program."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from torch import Tensor

from w2c import drasp
from w2c.decompile.circuit.evidence import ObservedBatch
from w2c.decompile.circuit.graph import (
    DISTANCE,
    ONE,
    OUTPUT,
    POS,
    TOKEN,
    Circuit,
    CircuitNode,
    HeadOutput,
    Port,
    Read,
    ScaledOutput,
)
from w2c.decompile.circuit.mlp import Mlp
from w2c.decompile.circuit.rewrites import write_out
from w2c.decompile.circuit.scoring import sums_to_one
from w2c.decompile.naming.operators import LibraryFunction
from w2c.decompile.naming.templates import SMALL
from w2c.drasp.learnt import LearntMlp, LearntRotary, LearntScale
from w2c.drasp.names import name_statements
from w2c.drasp.nodes import Node, Selector, TensorLike, Variable
from w2c.drasp.tensors import PatternSum


@dataclass(frozen=True)
class ExportedProgram:
    """A program, and for each of its aggregates the network's heads that it came from, such as `L1H0`."""

    program: drasp.Program
    heads: dict[str, list[str]]


def export(circuit: Circuit, batches: Sequence[ObservedBatch]) -> ExportedProgram:
    """Return the circuit as a program with named statements. `batches` show which variables sum to 1."""
    circuit = write_out(circuit)
    writer, alphabet = _StatementWriter(circuit, batches), circuit.alphabet
    origins: dict[Node, list[str]] = {
        writer.nodes[name]: sorted(node.origins)
        for name, node in circuit.variables.items()
        if isinstance(node, HeadOutput)
    }
    tensors = _tensors(circuit, OUTPUT, batches)
    projections = [drasp.project(writer.nodes.get(source), op=op) for source, op in tensors.items()]
    sizes = len(alphabet.tokens), alphabet.positions
    program = partial(drasp.Program, projections, *sizes, outputs=alphabet.outputs, padding=circuit.padding)
    names: dict[Node, str] = name_statements(program().statements, alphabet.tokens, origins)
    heads = {names[node]: heads for node, heads in origins.items() if node in names}
    return ExportedProgram(program({name: node for node, name in names.items()}), heads)


class _StatementWriter:
    """Makes the statement of each variable of a written-out circuit, in `nodes`."""

    def __init__(self, circuit: Circuit, batches: Sequence[ObservedBatch]) -> None:
        self._circuit, self._batches = circuit, batches
        self.nodes: dict[str, Variable] = {TOKEN: drasp.token, POS: drasp.pos, DISTANCE: drasp.distance}
        self._selectors: dict[str, list[Selector]] = {}
        self._formulas: dict[object, Selector] = {}
        self._scales: dict[str, Variable] = {}
        for name, node in circuit.variables.items():
            self.nodes[name] = self._statement(node, circuit.reads[circuit.port(name)])

    def _statement(self, node: CircuitNode, read: Read) -> Variable:
        """Return the D-RASP statement for one of the circuit's variables."""
        inputs = [self.nodes[source] for source in read.sources]
        if isinstance(node, HeadOutput):
            if node.head not in self._selectors:
                self._selectors[node.head] = [
                    selector for port in self._circuit.queries(node.head) for selector in self._scores(port)
                ]
            return drasp.aggregate(
                self._selectors[node.head], inputs[0], both_ways=not self._circuit.causal, window=node.window
            )
        if isinstance(node, ScaledOutput):
            if node.norm not in self._scales:
                norm = self._circuit.reads[node.norm_port]
                sources = [self.nodes[source] for source in norm.sources]
                self._scales[node.norm] = drasp.element_wise_op(sources, LearntScale(_embedding(norm)))
            scale = self._scales[node.norm]
            return drasp.element_wise_op([inputs[0], scale], drasp.times) if inputs else scale
        function = node.function
        assert isinstance(function, LibraryFunction | Mlp)
        return drasp.element_wise_op(
            inputs, function.op if isinstance(function, LibraryFunction) else _mlp(function, read)
        )

    def _selector(self, q: str, k: str, op: TensorLike) -> Selector:
        """Return a selector, which heads share if they have the same formula."""
        new = drasp.select(self.nodes.get(q), self.nodes[k], op=op)
        return self._formulas.setdefault((q, k, frozenset(op.terms)), new) if isinstance(op, PatternSum) else new

    def _scores(self, port: Port) -> list[Selector]:
        """Return the selectors of one query-key product: one for each variable of the query, or pair if rotary."""
        circuit, key = self._circuit, self._circuit.reads[port.key]
        if port.node not in circuit.rotations:
            tensors = _tensors(circuit, port, self._batches)
            return [self._selector(q, key.sources[0], op) for q, op in tensors.items()]
        key = (
            key if key.sources else key.with_matrix(TOKEN, key.weights[ONE].new_zeros(circuit.width(TOKEN), key.width))
        )
        frequencies = {"frequencies": _array(circuit.rotations[port.node])}
        return [
            drasp.select(self.nodes.get(q), self.nodes[k], op=LearntRotary(query_arrays | key_arrays | frequencies))
            for q, query_arrays in _rotary_side(circuit.reads[port], "query").items()
            for k, key_arrays in _rotary_side(key, "key").items()
        ]


def _rotary_side(read: Read, side: str) -> dict[str, dict[str, np.ndarray]]:
    """Return the arrays for each variable of a rotary query or key. The first takes the constant."""
    parts = {source: {side: _array(read.weights[source])} for source in read.sources} or {ONE: {}}
    return {
        source: arrays | {f"{side}_bias": _bias(read) * (index == 0)}
        for index, (source, arrays) in enumerate(parts.items())
    }


def _tensors(circuit: Circuit, port: Port, batches: Sequence[ObservedBatch]) -> dict[str, TensorLike]:
    """Return a port's tensors. A constant joins a variable that sums to 1, unless it is a bias over many tokens."""
    read = circuit.reads[port]
    forms = {source: list(form) for source, form in read.forms.items()}
    hosts = [source for source in read.sources if sums_to_one(circuit, source, batches)]
    if port == OUTPUT and read.width > SMALL and (ONE in forms or ONE not in read.weights):
        for source in (host for host in hosts if host in forms):
            forms[ONE] = forms.get(ONE, []) + [term for term in forms[source] if term.on_columns_only]
            forms[source] = [term for term in forms[source] if not term.on_columns_only]
    elif ONE in read.weights:
        if host := next((source for source in hosts if source not in forms), None):
            read = read.without(ONE).plus(host, read.weights[ONE])
            forms.pop(ONE, None)
        elif ONE in forms and hosts and port != OUTPUT:
            forms[hosts[0]] += forms.pop(ONE)
            read = read.without(ONE)
    tensors: dict[str, TensorLike] = {}
    for source in [*read.sources, ONE]:
        if forms.get(source):
            tensors[source] = PatternSum.of(forms[source])
        elif source in read.weights and source not in forms:
            tensors[source] = _array(read.weights[source][0] if source == ONE else read.weights[source])
    return tensors


def _array(tensor: Tensor) -> np.ndarray:
    return tensor.detach().cpu().numpy()


def _bias(read: Read) -> np.ndarray:
    return _array(read.weights[ONE][0]) if ONE in read.weights else np.zeros(read.width, np.float32)


def _embedding(read: Read) -> dict[str, np.ndarray]:
    return {
        "embed": np.concatenate([_array(read.weights[source]) for source in read.sources]),
        "embed_bias": _bias(read),
    }


def _mlp(mlp: Mlp, read: Read) -> LearntMlp:
    arrays = {part: _array(tensor) for part, tensor in mlp.tensors.items()} | _embedding(read)
    return LearntMlp(arrays | {"epsilon": np.array(mlp.epsilon, dtype=np.float32)}, mlp.activation, mlp.norm)
