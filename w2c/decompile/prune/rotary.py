"""Replaces a rotary head's score by a term on content plus a term on distance, each of which can be named."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from w2c.decompile.circuit.evidence import ObservedBatch
from w2c.decompile.circuit.forward import ForwardPass, rotate
from w2c.decompile.circuit.graph import DISTANCE, ONE, Circuit, Read
from w2c.decompile.circuit.rewrites import tidy
from w2c.decompile.circuit.search import Search

REFIT_STEPS = (40, 120)  # The steps of a short refit, and of a long one if that leaves a near miss.
NEAR_MISS = 0.4  # A match up to this far below the floor gets the long refit.
BACKGROUND = 0.25  # The weight of the distances that merely occur, beside those that attention picks.


def without_rotations(circuit: Circuit, search: Search, floor: float) -> Circuit:
    """Return the circuit with `separate` applied to each rotary head for which the match stays at `floor`."""
    # A bidirectional head's score depends on the sign of the distance, which D-RASP's `distance` does not have.
    for head in [head for head in circuit.rotations if circuit.causal and circuit.queries(head)]:
        if not circuit.queries(head):
            continue
        trial, fitting = separate(circuit, head, search.evidence.probe), replace(search, matrices=True)
        for steps, least in zip(REFIT_STEPS, (0, floor - NEAR_MISS), strict=True):
            if least <= search.match(trial) < max(floor, search.match(circuit)):
                trial = fitting.refit(trial, steps)
        if search.match(trial) >= floor:
            circuit = trial
    return circuit


@torch.no_grad()
def separate(circuit: Circuit, head: str, batches: Sequence[ObservedBatch]) -> Circuit:
    """Split a head's score into the query times the mean key at each distance, and times the key's mean rotation.

    This is exact if the key is constant, or if it varies only in coordinates that rotate too slowly to matter.
    """
    (port,), node = circuit.queries(head), circuit.head_node(head)
    query, key = circuit.reads[port], circuit.reads[port.key]
    distances = torch.arange(circuit.width(DISTANCE), device=circuit.device)
    weights, keys = torch.zeros(len(distances), device=circuit.device), []
    for batch in batches:
        forward = ForwardPass(circuit, batch)
        mask, pattern = forward.mask(port), forward.pattern(node) + BACKGROUND * forward.uniform_pattern(node)
        weights.index_add_(0, forward.distances(head)[mask].flatten(), pattern[mask].flatten())
        keys.append(forward.read(port.key).expand(*batch.real.shape, -1)[batch.real])
    # The score is `rotate(query, d) @ key`, and so `query @ rotate(key, -d)`.
    frequencies, identity = circuit.rotations[head], torch.eye(query.width, device=circuit.device)
    by_distance = rotate(torch.cat(keys).mean(0), -distances, frequencies).T
    used = weights.nonzero()[:, 0]
    mean_rotation = torch.tensordot(weights[used] / weights.sum(), rotate(identity, used[:, None], frequencies), 1)

    def through(matrix: Tensor) -> Read:
        return Read({source: rows @ matrix for source, rows in query.weights.items()}, matrix.shape[1])

    on_distance = port._replace(part=DISTANCE)
    reads = {port: through(mean_rotation), port.key: key.without(ONE), on_distance: through(by_distance)}
    reads[on_distance.key] = circuit.plain_read([DISTANCE])
    rotations = {other: rates for other, rates in circuit.rotations.items() if other != head}
    return tidy(replace(circuit.with_reads(reads), rotations=rotations))
