"""A second pruning with long refits, for a circuit that came out too long to read and is cheap to run.

A small network often spreads one computation over its MLPs and over many small corrections. No single cut of those can
be mended in the few steps that pruning allows, but most can in a few hundred.
"""

from collections.abc import Iterator
from contextlib import suppress

from w2c.decompile.circuit.deadline import OutOfTimeError
from w2c.decompile.circuit.graph import Circuit
from w2c.decompile.circuit.rewrites import substitute, write_out
from w2c.decompile.circuit.scoring import multiplications
from w2c.decompile.circuit.search import Search
from w2c.decompile.naming.operators import MAX_ERROR, MAX_INPUT_WIDTH, sample_mlp
from w2c.decompile.naming.steps import MAX_LINES_TO_NAME_TENSORS
from w2c.decompile.prune.greedy import prune_greedily

CHEAP = 1e8  # Multiplications in a pass over the probe. Up to here, a long refit takes a few seconds.
REFIT_STEPS, RETRIES, MAX_RISE = 250, 4, 0.2
MAX_OPENED_LINES = 80  # A linear map multiplies the paths through an MLP, and pruning has to rank them all.


def is_cheap(circuit: Circuit, search: Search) -> bool:
    """Whether a refit of the circuit costs so little that unlikely attempts are worth making."""
    return not search.swap_weight and multiplications(circuit, search.evidence.probe) <= CHEAP


def is_worth_shortening(circuit: Circuit, search: Search) -> bool:
    """Whether the circuit is too long for its tensors to be named, and long refits can be afforded."""
    return circuit.lines > MAX_LINES_TO_NAME_TENSORS and is_cheap(circuit, search)


def shorten(circuit: Circuit, search: Search, floor: float) -> Circuit:
    """The shortest circuit at `floor` that is found in time, which may be `circuit` itself."""
    shortest = circuit
    with suppress(OutOfTimeError):
        for smaller in _pruned(write_out(circuit), search, floor):
            shortest = smaller if smaller.lines <= shortest.lines else shortest
    return shortest


def _pruned(circuit: Circuit, search: Search, floor: float) -> Iterator[Circuit]:
    for name in reversed(circuit.learnt_operators):
        circuit = _linear(circuit, name, search, floor) or circuit
    yield from prune_greedily(circuit, search, floor, refit_steps=REFIT_STEPS, retries=RETRIES, max_rise=MAX_RISE)


def _linear(circuit: Circuit, name: str, search: Search, floor: float) -> Circuit | None:
    """The circuit with a linear map of this MLP's own sources in its place, if a long refit brings back the match."""
    if name not in circuit.variables:
        return None
    sources = circuit.reads[circuit.port(name)].sources
    if sum(map(circuit.width, sources)) > MAX_INPUT_WIDTH:
        return None
    sample = sample_mlp(circuit, name, search.evidence.fit)
    error, terms = sample.regress({source: sample.inputs[source] for source in sources})
    opened = write_out(substitute(circuit, name, terms))
    if error > MAX_ERROR or opened.lines > MAX_OPENED_LINES:
        return None
    fitted = search.refit(opened, REFIT_STEPS)
    return fitted if search.match(fitted) >= floor else None
