"""Exact rewrites, which change a circuit's structure but not the function that it computes."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import reduce

import torch
from torch import Tensor

from w2c.decompile.circuit.forward import inverse_rms
from w2c.decompile.circuit.graph import (
    GIVEN,
    ONE,
    OUTPUT,
    POS,
    TOKEN,
    UNIFORM,
    Circuit,
    CircuitNode,
    FunctionOutput,
    HeadOutput,
    Port,
    Read,
    ScaledOutput,
    carrier,
)


def substitute(circuit: Circuit, variable: str, terms: Mapping[str, Tensor]) -> Circuit:
    """Return the circuit in which every reader of `variable` reads `sum(source @ terms[source])` instead."""
    reads = {}
    for port, read in circuit.reads.items():
        if variable in read.weights:
            reads[port] = read.without(variable)
            for source, matrix in terms.items():
                reads[port] = reads[port].plus(source, matrix @ read.weights[variable])
    return circuit.with_reads(reads)


def tidy(circuit: Circuit) -> Circuit:
    """Return the circuit without dead variables, with constants and lookups folded, and sorted by dependence."""
    while True:
        circuit = _live_part(circuit)
        foldable = ((name, terms) for name in circuit.variables if (terms := _folded(circuit, name)) is not None)
        if (found := next(foldable, None)) is None:
            return circuit
        circuit = substitute(circuit, *found)


def _live_part(circuit: Circuit) -> Circuit:
    """Return the part of the circuit that the logits depend on. A head with no scores left attends uniformly."""

    def scores(query: Port) -> bool:  # A product with a constant key adds the same to every score, unless it is rotary.
        key = circuit.reads[query.key]
        return bool(circuit.reads[query].weights and (key.weights if query.node in circuit.rotations else key.sources))

    variables: dict[str, CircuitNode] = {}
    reads: dict[Port, Read] = {}

    def visit(port: Port) -> None:
        if port in reads:
            return
        for name in circuit.reads[port].sources:
            if name in GIVEN or name in variables:
                continue
            node = circuit.variables[name]
            if isinstance(node, HeadOutput):
                queries = [query for query in circuit.queries(node.head) if scores(query)]
                for query in queries:
                    visit(query)
                    visit(query.key)
                node = node if queries else replace(node, head=f"{UNIFORM}{node.window or ''}")
            elif isinstance(node, ScaledOutput):
                visit(node.norm_port)
            visit(circuit.port(name))
            variables[name] = node
        reads[port] = circuit.reads[port]

    visit(OUTPUT)
    return replace(circuit, variables=variables, reads=reads)


def _folded(circuit: Circuit, name: str) -> dict[str, Tensor] | None:
    """Return a variable as matrices on input variables, if it is constant or a function of one one-hot variable."""
    node, read = circuit.variables[name], circuit.reads[circuit.port(name)]
    bias = read.weights.get(ONE, torch.zeros(1, read.width, device=circuit.device))
    if isinstance(node, ScaledOutput):
        return _folded_scale(circuit.reads[node.norm_port], read)
    if not read.sources:
        return {ONE: node.function(bias) if isinstance(node, FunctionOutput) else bias}
    if isinstance(node, FunctionOutput) and read.sources in ([TOKEN], [POS]):
        return {read.sources[0]: node.function(read.weights[read.sources[0]] + bias)}
    return None


def _folded_scale(norm: Read, read: Read) -> dict[str, Tensor] | None:
    """Return `read` times a norm's scale, if the scale is constant or both depend on one one-hot variable alone."""
    if not norm.sources:
        return {source: matrix * inverse_rms(norm.weights[ONE]) for source, matrix in read.weights.items()}
    if norm.sources in ([TOKEN], [POS]) and read.sources in ([], norm.sources):
        scale = inverse_rms(reduce(torch.add, norm.weights.values()))
        return {norm.sources[0]: reduce(torch.add, read.weights.values()) * scale}
    return None


def split_paths(circuit: Circuit, *, plain: bool = False, only: Collection[str] | None = None) -> Circuit:
    """Return the circuit with a separate variable for each source that a head moves or a norm scales.

    A wide source is carried in its reader's narrower space, which is faster, unless `plain` keeps its own basis. `only`
    names the variables to split, if not all are.
    """
    for name in [name for name in circuit.variables if only is None or name in only]:
        node, read = circuit.variables[name], circuit.reads[circuit.port(name)]
        if (through := carrier(node)) is None or (read.plain and name == f"{through}({next(iter(read.weights))})"):
            continue
        # The mean of a constant is that constant, whereas a scaled constant varies.
        terms = {ONE: read.weights[ONE]} if ONE in read.weights and isinstance(node, HeadOutput) else {}
        for source in (source for source in read.weights if source != ONE or (not terms and read.weights[ONE].any())):
            matrix = read.weights[source]
            if plain or len(matrix) <= read.width:
                path, moved = f"{through}({source})", circuit.plain_read([source])
            else:
                path, moved = f"{name}/{source}", Read({source: matrix}, read.width)
                matrix = torch.eye(read.width, device=circuit.device)
            if path == name:  # Its readers are about to be rewritten, so it cannot keep its name yet.
                path += "'"
            twin, merged = circuit.variables.get(path), node
            if isinstance(twin, HeadOutput) and isinstance(node, HeadOutput):
                merged = replace(node, origins=node.origins | twin.origins)
            circuit, terms[path] = circuit.with_variable(path, merged, moved), matrix
        circuit = substitute(circuit, name, terms)
    return tidy(circuit)


def _fixed_products(circuit: Circuit) -> tuple[list[Port], dict[Port, Read]]:
    """Return the queries of the heads that are not rotary, and the reads of all ports but those and their keys."""
    queries = [port for port in circuit.reads if port.role == "query" and port.node not in circuit.rotations]
    left_out = {*queries, *(query.key for query in queries)}
    return queries, {port: read for port, read in circuit.reads.items() if port not in left_out}


def split_products(circuit: Circuit) -> Circuit:
    """Return the circuit with a product for each key variable, so that each query edge is one query-key pair."""
    queries, reads = _fixed_products(circuit)
    for query in queries:
        key = circuit.reads[query.key]
        for source in key.sources:
            port = query._replace(part=f"{query.part}/{source}")
            reads[port] = circuit.reads[query]
            reads[port.key] = key if key.plain else Read({source: key.weights[source]}, key.width)
    return tidy(replace(circuit, reads=reads))


def write_out(circuit: Circuit) -> Circuit:
    """Return the circuit in D-RASP's terms: plain aggregates, and one matrix for each pair of query and key.

    A rotary head keeps its query and its key apart, since no one matrix stands for their product.
    """
    circuit = split_paths(circuit, plain=True)
    queries, reads = _fixed_products(circuit)
    for query in queries:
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
