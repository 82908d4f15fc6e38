"""What a search leaves when it finds no short program: the smallest circuit that still predicts as the model does."""

from collections.abc import Sequence

from w2c.decompile.circuit.graph import OUTPUT, Circuit, Port
from w2c.decompile.metrics import BestCircuit
from w2c.decompile.output.export import export
from w2c.decompile.prune.state import SearchState
from w2c.decompile.prune.subject import ModelAndInputs
from w2c.decompile.record import CIRCUIT_ARRAYS, CIRCUIT_PROGRAM
from w2c.drasp.printer import print_program
from w2c.runs.directory import RunDirectory

MAX_STATEMENTS = 300  # Each path is a statement with a matrix of its own, so a longer circuit is listed by its edges.
DOCSTRING = '"""The best circuit of a search that found no short program. Score it with program=."""\n\n'


def write_best_circuit(
    run: RunDirectory, states: Sequence[SearchState], subject: ModelAndInputs, min_match: float
) -> BestCircuit:
    """Describe the shortest circuit that reached `min_match`, or else the closest. If it can, write it as D-RASP."""
    best = max(states, key=lambda state: (min(state.history[-1].match, min_match), -state.circuit.lines))
    circuit, is_short = best.circuit, best.circuit.lines <= MAX_STATEMENTS
    if is_short:
        exported = export(circuit, subject.sample.probe)
        listing = print_program(exported.program, subject.alphabet.tokens, heads=exported.heads)
        run.write_text(CIRCUIT_PROGRAM, DOCSTRING + listing.code)
        run.write_arrays(CIRCUIT_ARRAYS, listing.arrays)
    return BestCircuit(
        lines=circuit.lines,
        match=best.history[-1].match,
        edges=_edges(circuit),
        file=CIRCUIT_PROGRAM if is_short else None,
    )


def _edges(circuit: Circuit) -> dict[str, list[str]]:
    def label(port: Port) -> str:
        return "logits" if port == OUTPUT else f"{port.node} {port.role}"

    edges: dict[str, list[str]] = {}
    for port, source in circuit.edges:
        edges[label(port)] = list(dict.fromkeys([*edges.get(label(port), ()), source]))
    return edges
