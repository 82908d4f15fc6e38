"""A written-out circuit as a D-RASP program."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from w2c import drasp
from w2c.decompile.circuit.evidence import ObservedBatch
from w2c.decompile.circuit.graph import ONE, OUTPUT, POS, TOKEN, Circuit, HeadOutput, Port, Read
from w2c.decompile.circuit.rewrites import write_out
from w2c.decompile.circuit.translate import Mlp
from w2c.decompile.naming.operators import LibraryFunction
from w2c.decompile.naming.templates import SMALL
from w2c.decompile.naming.tensors import sums_to_one
from w2c.drasp.learnt import LearntMlp
from w2c.drasp.names import name_statements
from w2c.drasp.nodes import Node, Selector, TensorLike, Variable
from w2c.drasp.tensors import PatternSum


@dataclass(frozen=True)
class ExportedProgram:
    """`heads` gives, for each aggregate by name, the heads of the network that it came from, such as `L1H0`."""

    program: drasp.Program
    heads: dict[str, list[str]]


def export(circuit: Circuit, batches: Sequence[ObservedBatch]) -> ExportedProgram:
    """The circuit as a program with named statements. `batches` show which variables sum to 1."""
    circuit = write_out(circuit)
    nodes: dict[str, Variable] = {TOKEN: drasp.token, POS: drasp.pos}
    selectors: dict[str, list[Selector]] = {}
    for name, variable in circuit.variables.items():
        read = circuit.reads[circuit.port(name)]
        inputs = [nodes[source] for source in read.sources]
        if isinstance(variable, HeadOutput):
            if variable.head not in selectors:
                selectors[variable.head] = [
                    drasp.select(nodes.get(source), nodes[circuit.reads[port.key].sources[0]], op=op)
                    for port in circuit.queries(variable.head)
                    for source, op in _tensors(circuit, port, batches).items()
                ]
            nodes[name] = drasp.aggregate(selectors[variable.head], inputs[0])
        else:
            function = variable.function
            assert isinstance(function, LibraryFunction | Mlp)
            nodes[name] = drasp.element_wise_op(
                inputs, function.op if isinstance(function, LibraryFunction) else _mlp(function, read)
            )
    projections = [drasp.project(nodes.get(source), op=op) for source, op in _tensors(circuit, OUTPUT, batches).items()]
    sizes = len(circuit.alphabet.tokens), circuit.alphabet.positions
    names: dict[Node, str] = name_statements(drasp.Program(projections, *sizes).statements, circuit.alphabet.tokens)
    heads = {
        names[nodes[name]]: sorted(node.origins)
        for name, node in circuit.variables.items()
        if isinstance(node, HeadOutput)
    }
    return ExportedProgram(drasp.Program(projections, *sizes, {name: node for node, name in names.items()}), heads)


def _tensors(circuit: Circuit, port: Port, batches: Sequence[ObservedBatch]) -> dict[str, TensorLike]:
    """A port's statements. A constant shares one with a variable that sums to 1, but for a bias over many tokens."""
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
            tensors[source] = PatternSum(tuple(forms[source]))
        elif source in read.weights and source not in forms:
            tensors[source] = _array(read.weights[source][0] if source == ONE else read.weights[source])
    return tensors


def _array(tensor: Tensor) -> np.ndarray:
    return tensor.detach().cpu().numpy()


def _mlp(mlp: Mlp, read: Read) -> LearntMlp:
    arrays = {part: _array(getattr(mlp, part)) for part in ("up", "up_bias", "down", "down_bias")}
    arrays["embed"] = np.concatenate([_array(read.weights[source]) for source in read.sources])
    arrays["embed_bias"] = _array(read.weights[ONE][0]) if ONE in read.weights else np.zeros(read.width, np.float32)
    return LearntMlp(arrays | {"epsilon": np.array(mlp.epsilon, dtype=np.float32)}, mlp.activation)
