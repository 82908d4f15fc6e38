"""A second pruning with long refits, for a circuit that came out too long to read and is cheap to run.

A small network often spreads one computation over its MLPs and over many small corrections. The few refit steps of
ordinary pruning cannot recover from cutting any of those, but a few hundred steps recover from most.
"""

from contextlib import suppress

from w2c.decompile.circuit.deadline import OutOfTimeError
from w2c.decompile.circuit.graph import Circuit
from w2c.decompile.circuit.rewrites import write_out
from w2c.decompile.circuit.scoring import multiplications
from w2c.decompile.circuit.search import Search
from w2c.decompile.naming.operators import MAX_ERROR, linear_replacements
from w2c.decompile.naming.steps import MAX_LINES_TO_NAME_TENSORS
from w2c.decompile.prune.greedy import prune_greedily

CHEAP = 1e8  # Up to this many multiplications in a pass over the probe batches, a long refit takes seconds.
REFIT_STEPS, RETRIES, MAX_RISE = 250, 4, 0.2  # The arguments of `prune_greedily` in this pruning.
MAX_OPENED_LINES = 80  # A linear map multiplies the paths through an MLP, and pruning has to rank them all.


def is_cheap(circuit: Circuit, search: Search) -> bool:
    """Return whether a refit of the circuit costs so little that unlikely attempts are worth making."""
    return not search.swap_weight and multiplications(circuit, search.evidence.probe) <= CHEAP


def is_worth_shortening(circuit: Circuit, search: Search) -> bool:
    """Return whether the circuit is too long for its tensors to be named, and long refits can be afforded."""
    return circuit.lines > MAX_LINES_TO_NAME_TENSORS and is_cheap(circuit, search)


def shorten(circuit: Circuit, search: Search, floor: float) -> Circuit:
    """Return the shortest circuit found in time whose match reaches `floor`, which may be `circuit` itself."""
    shortest, circuit = circuit, write_out(circuit)
    with suppress(OutOfTimeError):
        for name in reversed(circuit.learnt_operators):
            if name in circuit.variables:
                circuit = _linearised(circuit, name, search, floor)
        pruned = prune_greedily(circuit, search, floor, refit_steps=REFIT_STEPS, retries=RETRIES, max_rise=MAX_RISE)
        for smaller in pruned:
            shortest = smaller if smaller.lines <= shortest.lines else shortest
    return shortest


def _linearised(circuit: Circuit, name: str, search: Search, floor: float) -> Circuit:
    """Return the circuit with a linear map in place of the MLP `name`, if a long refit recovers the match."""
    for trial, error in linear_replacements(circuit, name, search, through_mlps=False):
        if error <= MAX_ERROR and (trial := write_out(trial)).lines <= MAX_OPENED_LINES:
            return fitted if search.match(fitted := search.refit(trial, REFIT_STEPS)) >= floor else circuit
    return circuit
