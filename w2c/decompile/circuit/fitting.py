"""Fitting a circuit's gains and constants to the model's predictions."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from w2c.decompile.circuit.evidence import Observations, ObservedBatch
from w2c.decompile.circuit.forward import Forward, measure
from w2c.decompile.circuit.graph import ONE, Circuit, Edge, Form, Port, Read
from w2c.drasp.patterns import PatternTerm

LEARNING_RATE = 0.08  # High, since a refit has only some tens of steps.
BETAS, WARM_UP_STEPS = (0.8, 0.95), 4  # Adam's memory must be shorter than such a refit.
# A step moves a named coefficient by these shares of its own size and of its neighbours' median.
OWN_RATE, NEIGHBOUR_RATE = 0.3, 0.1
# How far a step moves a constant, and a matrix entry, as a share of how far it moves a log-gain.
CONSTANT_RATE = 0.25
MATRIX_RATE = 0.05


def term_matrices(form: Sequence[PatternTerm], shape: Sequence[int], device: torch.device) -> Tensor:
    """terms × rows × columns, without their coefficients."""
    grids = [term.grid(shape[0], shape[1]) for term in form]
    return torch.tensor(np.stack(grids), dtype=torch.float32, device=device)


def form_matrix(form: Form, shape: Sequence[int], device: torch.device) -> Tensor:
    """The matrix that a sum of named terms stands for."""
    grid = sum((term.coefficient * term.grid(shape[0], shape[1]) for term in form), np.zeros(tuple(shape)))
    return torch.tensor(grid, dtype=torch.float32, device=device)


class TunableCircuit:
    """A circuit with parameters: a gain for each edge, a temperature and a constant for each port, and a coefficient
    for each named term. With `matrices`, every entry of the unnamed matrices moves too.

    A gain scales its edge around the edge's mean, so a gain of 0 is mean ablation.
    """

    def __init__(
        self,
        circuit: Circuit,
        probe: Sequence[ObservedBatch],
        ports: Collection[Port] | None = None,
        matrices: bool = False,
    ) -> None:
        self.start = circuit
        self.moments = measure(circuit, probe)
        self._reads = {
            port: read for port, read in circuit.reads.items() if not read.plain and (ports is None or port in ports)
        }
        self._gains: dict[Port, Tensor] = {}
        self._shifts: dict[Edge, tuple[Tensor, Tensor | float]] = {}  # Each with the size of its unit.
        self._terms: dict[Edge, Tensor] = {}
        for port, read in self._reads.items():
            self._gains[port] = self._zeros(len(read.weights) + 1)
            for source, matrix in read.weights.items():
                edge = Edge(port, source)
                if source in read.forms:
                    self._terms[edge] = term_matrices(read.forms[source], matrix.shape, circuit.device)
                    self._shifts[edge] = self._zeros(len(self._terms[edge])), self._units(edge, read.forms[source])
                elif source == ONE:
                    self._shifts[edge] = self._zeros(*matrix.shape), CONSTANT_RATE * self.moments.spreads[port]
                elif matrices:
                    self._shifts[edge] = self._zeros(*matrix.shape), MATRIX_RATE * float(matrix.square().mean().sqrt())

    def _zeros(self, *shape: int) -> Tensor:
        return torch.zeros(shape, device=self.start.device, requires_grad=True)

    def _units(self, edge: Edge, form: Form) -> Tensor:
        """Steps that suit each coefficient's own size, and let a small one grow beside the large ones."""
        peaks = self._terms[edge].abs().amax((1, 2)).clamp(min=1)
        sizes = peaks.new_tensor([abs(term.coefficient) for term in form])
        return OWN_RATE * sizes + (NEIGHBOUR_RATE * (sizes * peaks).median() + 1) / peaks

    @property
    def parameters(self) -> list[Tensor]:
        return [*self._gains.values(), *(shift for shift, _ in self._shifts.values())]

    def circuit(self, gates: Mapping[Edge, Tensor] | None = None) -> Circuit:
        """The circuit at the parameters' present values, with each edge in `gates` scaled by its gate."""
        return self.start.with_reads({port: self._read(port, gates or {}) for port in self._reads})

    def _read(self, port: Port, gates: Mapping[Edge, Tensor]) -> Read:
        read = self._reads[port]
        *gains, temperature = self._gains[port].exp().unbind()
        weights, forms = {}, {}
        for (source, matrix), gain in zip(read.weights.items(), gains, strict=True):
            edge = Edge(port, source)
            shift = self._shifts[edge][0] * self._shifts[edge][1] if edge in self._shifts else 0
            if source in read.forms:
                form = read.forms[source]
                coefficients = (matrix.new_tensor([term.coefficient for term in form]) + shift) * gain * temperature
                weights[source] = torch.tensordot(coefficients, self._terms[edge], 1)
                forms[source] = tuple(map(PatternTerm.scaled_to, form, coefficients.tolist()))
            elif source == ONE:
                weights[source] = (matrix + shift) * temperature
            else:
                weights[source] = (matrix + shift if edge in self._shifts else matrix) * (
                    gain * temperature * gates.get(edge, 1)
                )
        if ONE in weights and ONE not in forms:
            for source in read.sources:
                mean = self.moments.means[Edge(port, source)]
                weights[ONE] = weights[ONE] + (mean @ read.weights[source]) * temperature - mean @ weights[source]
        return replace(read, weights=weights, forms=forms)


def cycle(batches: Sequence[ObservedBatch], rng: np.random.Generator) -> Iterator[ObservedBatch]:
    """The batches without end, in a new order each time round."""
    while True:
        yield from (batches[index] for index in rng.permutation(len(batches)))


def fit(
    circuit: Circuit,
    evidence: Observations,
    rng: np.random.Generator,
    steps: int,
    *,
    ports: Collection[Port] | None = None,
    matrices: bool = False,
) -> Circuit:
    """The circuit after `steps` of Adam on its divergence from the model. `ports` limits what may change."""
    tunable = TunableCircuit(circuit, evidence.probe[::2], ports, matrices)
    if not steps or not tunable.parameters:
        return circuit
    optimiser = torch.optim.Adam(tunable.parameters, betas=BETAS, fused=circuit.device.type != "mps")
    for step, batch in zip(range(steps), cycle(evidence.fit, rng), strict=False):
        warm = min(1, (step + 1) / WARM_UP_STEPS)
        optimiser.param_groups[0]["lr"] = LEARNING_RATE * warm * math.cos(math.pi / 2 * step / steps) ** 2
        loss = batch.divergence(Forward(tunable.circuit(), batch).logits()).mean()
        if not loss.requires_grad:
            return circuit
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
    with torch.no_grad():
        return tunable.circuit()


def ablate(circuit: Circuit, edges: Collection[Edge], means: Mapping[Edge, Tensor]) -> Circuit:
    """The circuit with each of `edges` replaced by its mean, which `fit` then moves to the best constant."""
    reads: dict[Port, Read] = {}
    for edge in sorted(edges):  # A set's order differs between processes, and would change the rounding.
        read = reads.get(edge.port) or circuit.reads.get(edge.port)
        if read is not None and edge.source in read.weights:
            reads[edge.port] = read.without(edge.source).plus(ONE, means[edge] @ read.weights[edge.source])
    return circuit.with_reads(reads)
