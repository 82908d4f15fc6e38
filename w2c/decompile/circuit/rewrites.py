"""Rewrites that change a circuit's shape and keep its function."""

from collections.abc import Mapping
from dataclasses import replace

import torch
from torch import Tensor

from w2c.decompile.circuit.graph import (
    GIVEN,
    ONE,
    OUTPUT,
    POS,
    TOKEN,
    UNIFORM,
    Circuit,
    FunctionOutput,
    HeadOutput,
    Port,
    Read,
)


def substitute(circuit: Circuit, variable: str, terms: Mapping[str, Tensor]) -> Circuit:
    """Let every reader of `variable` read `sum(source @ matrix)` instead."""
    reads = {}
    for port, read in circuit.reads.items():
        if variable in read.weights:
            reads[port] = read.without(variable)
            for source, matrix in terms.items():
                reads[port] = reads[port].plus(source, matrix @ read.weights[variable])
    return circuit.with_reads(reads)


def tidy(circuit: Circuit) -> Circuit:
    """Drop what the logits do not depend on, fold what is constant or a lookup, and sort the rest by dependence."""
    while True:
        circuit = _live_part(circuit)
        foldable = ((name, terms) for name in circuit.variables if (terms := _folded(circuit, name)) is not None)
        if (found := next(foldable, None)) is None:
            return circuit
        circuit = substitute(circuit, *found)


def _live_part(circuit: Circuit) -> Circuit:
    def scores(query: Port) -> bool:  # A product with a constant key adds the same to every score.
        return bool(circuit.reads[query].weights and circuit.reads[query.key].sources)

    variables: dict[str, HeadOutput | FunctionOutput] = {}
    reads: dict[Port, Read] = {}

    def visit(port: Port) -> None:
        for name in circuit.reads[port].sources:
            if name in GIVEN or name in variables:
                continue
            node = circuit.variables[name]
            if isinstance(node, HeadOutput):
                queries = [query for query in circuit.queries(node.head) if scores(query)]
                for query in queries:
                    visit(query)
                    visit(query.key)
                node = node if queries else replace(node, head=UNIFORM)
            visit(circuit.port(name))
            variables[name] = node
        reads[port] = circuit.reads[port]

    visit(OUTPUT)
    return replace(circuit, variables=variables, reads=reads)


def _folded(circuit: Circuit, name: str) -> dict[str, Tensor] | None:
    """A variable as a matrix on the given ones, if it is constant, or an operator on one one-hot variable."""
    node, read = circuit.variables[name], circuit.reads[circuit.port(name)]
    bias = read.weights.get(ONE, torch.zeros(1, read.width, device=circuit.device))
    if not read.sources:
        return {ONE: node.function(bias) if isinstance(node, FunctionOutput) else bias}
    if isinstance(node, FunctionOutput) and read.sources in ([TOKEN], [POS]):
        return {read.sources[0]: node.function(read.weights[read.sources[0]] + bias)}
    return None


def split_paths(circuit: Circuit, *, plain: bool = False) -> Circuit:
    """Give each variable that a head moves an aggregate of its own.

    A wide variable is moved in the head's narrower space, which is faster, unless `plain` asks for its own basis.
    """
    for name in list(circuit.variables):
        node, read = circuit.variables[name], circuit.reads[circuit.port(name)]
        if not isinstance(node, HeadOutput) or (read.plain and name == f"{node.head}({read.sources[0]})"):
            continue
        terms = {ONE: read.weights[ONE]} if ONE in read.weights else {}
        for source in read.sources:
            matrix = read.weights[source]
            if plain or len(matrix) <= read.width:
                path, moved = f"{node.head}({source})", circuit.plain_read([source])
            else:
                path, moved = f"{name}/{source}", Read({source: matrix}, read.width)
                matrix = torch.eye(read.width, device=circuit.device)
            if path == name:  # Its readers are about to be rewritten, so it cannot keep its name yet.
                path += "'"
            twin = circuit.variables.get(path)
            merged = replace(node, origins=node.origins | twin.origins) if isinstance(twin, HeadOutput) else node
            circuit, terms[path] = circuit.with_variable(path, merged, moved), matrix
        circuit = substitute(circuit, name, terms)
    return tidy(circuit)


def split_products(circuit: Circuit) -> Circuit:
    """Give each key variable a product of its own, so that each query edge is one query-key pair."""
    reads = {port: read for port, read in circuit.reads.items() if port.role not in ("query", "key")}
    for query in (port for port in circuit.reads if port.role == "query"):
        key = circuit.reads[query.key]
        for source in key.sources:
            port = query._replace(part=f"{query.part}/{source}")
            reads[port], reads[port.key] = circuit.reads[query], Read({source: key.weights[source]}, key.width)
    return tidy(replace(circuit, reads=reads))


def write_out(circuit: Circuit) -> Circuit:
    """The circuit in D-RASP's own terms: plain aggregates, and one matrix for each pair of query and key."""
    circuit = split_paths(circuit, plain=True)
    reads = {port: read for port, read in circuit.reads.items() if port.role not in ("query", "key")}
    for query in (port for port in circuit.reads if port.role == "query"):
        read, key = circuit.reads[query], circuit.reads[query.key]
        for source in key.sources:
            port = query._replace(part=source)
            if key.plain and port not in reads:
                reads[port], reads[port.key] = read, key
                continue
            merged = reads.get(port, Read({}, circuit.width(source)))
            for name, matrix in read.weights.items():
                merged = merged.plus(name, matrix @ key.weights[source].T)
            reads[port], reads[port.key] = merged, circuit.plain_read([source])
    return tidy(replace(circuit, reads=reads))
