"""Fitting a circuit's gains and constants to the model's predictions."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import reduce

import numpy as np
import torch
from torch import Tensor

from w2c.decompile.circuit.deadline import Deadline
from w2c.decompile.circuit.evidence import Observations, ObservedBatch
from w2c.decompile.circuit.forward import Forward
from w2c.decompile.circuit.graph import ONE, Circuit, Edge, Form, Port, Read
from w2c.decompile.circuit.helper import in_pairs
from w2c.decompile.circuit.scoring import SWAPPED_SHARE, Moments, is_heavy, measure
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
            port: _TunableRead(port, read, self.moments, matrices)
            for port, read in circuit.reads.items()
            if read.weights and not read.plain and (ports is None or port in ports)
        }

    @property
    def parameters(self) -> list[Tensor]:
        return [parameter for read in self._reads.values() for parameter in read.parameters]

    def circuit(self, gates: Mapping[Edge, Tensor] | None = None) -> Circuit:
        """The circuit at the parameters' present values, with each edge in `gates` scaled by its gate."""
        return self.start.with_reads({port: read.current(gates) for port, read in self._reads.items()})


class _TunableRead:
    """One port's parameters. Its unnamed matrices are stacked, since small tensors cost time by their number."""

    def __init__(self, port: Port, read: Read, moments: Moments, matrices: bool) -> None:
        self._port, self._read = port, read
        self.parameters: list[Tensor] = []
        self._means = {source: moments.means[Edge(port, source)] for source in read.sources}
        self._gains = self._parameter(len(read.weights) + 1)  # Logarithms. The last is the temperature's.
        self._terms = {
            source: term_matrices(form, read.weights[source].shape, self._gains.device)
            for source, form in read.forms.items()
        }
        self._coefficients = {source: self._parameter(len(form)) for source, form in read.forms.items()}
        self._units = {source: _units(form, self._terms[source]) for source, form in read.forms.items()}
        self._unnamed = {source: read.weights[source] for source in read.sources if source not in read.forms}
        if self._unnamed:
            blocks = list(self._unnamed.values())
            self._stack = torch.cat(blocks)
            self._heights = [len(block) for block in blocks]
            owners = [
                list(read.weights).index(source) for source, block in self._unnamed.items() for _ in range(len(block))
            ]
            self._owners = torch.tensor(owners, device=self._gains.device)
            self._stacked_means = torch.cat([self._means[source] for source in self._unnamed], 1)
            self._shift = self._parameter(*self._stack.shape) if matrices else None
            self._step = MATRIX_RATE * torch.cat(
                [block.square().mean().sqrt().expand(len(block), 1) for block in blocks]
            )
        self._constant = self._parameter(1, read.width) if ONE in read.weights and ONE not in read.forms else None
        self._constant_step = CONSTANT_RATE * moments.spreads[port]
        self._mean = sum(self._means[source] @ read.weights[source] for source in read.sources) + read.weights.get(
            ONE, 0
        )

    def _parameter(self, *shape: int) -> Tensor:
        self.parameters.append(next(iter(self._read.weights.values())).new_zeros(shape, requires_grad=True))
        return self.parameters[-1]

    def current(self, gates: Mapping[Edge, Tensor] | None) -> Read:
        read, sources = self._read, list(self._read.weights)
        gains = (self._gains[:-1] + self._gains[-1]).exp()
        weights, forms, means = dict(read.weights), {}, []
        for source, form in read.forms.items():
            start = gains.new_tensor([term.coefficient for term in form])
            coefficients = start.addcmul(self._coefficients[source], self._units[source]) * gains[sources.index(source)]
            weights[source] = torch.tensordot(coefficients, self._terms[source], 1)
            forms[source] = tuple(map(PatternTerm.scaled_to, form, coefficients.tolist()))
            means += [] if source == ONE else [self._means[source] @ weights[source]]
        if self._unnamed:
            if gates:
                gains = gains * torch.stack(
                    [gates.get(Edge(self._port, source), gains.new_ones(())) for source in sources]
                )
            stack = self._stack if self._shift is None else self._stack.addcmul(self._shift, self._step)
            stack = stack * gains.index_select(0, self._owners)[:, None]
            weights |= zip(self._unnamed, stack.split(self._heights), strict=True)
            means.append(self._stacked_means @ stack)
        if self._constant is not None:  # It keeps the mean of the whole sum where it was, but for its own shift.
            mean = torch.add(self._mean, self._constant, alpha=self._constant_step) * self._gains[-1].exp()
            weights[ONE] = reduce(torch.sub, means, mean)
        return replace(read, weights=weights, forms=forms)


def _units(form: Form, terms: Tensor) -> Tensor:
    """Steps that suit each coefficient's own size, and let a small one grow beside the large ones."""
    peaks = terms.abs().amax((1, 2)).clamp(min=1)
    sizes = peaks.new_tensor([abs(term.coefficient) for term in form])
    return OWN_RATE * sizes + (NEIGHBOUR_RATE * (sizes * peaks).median() + 1) / peaks


def cycle(batches: Sequence[ObservedBatch], rng: np.random.Generator) -> Iterator[ObservedBatch]:
    """The batches without end, in a new order each time round."""
    while True:
        yield from (batches[index] for index in rng.permutation(len(batches)))


def fitting_loss(circuit: Circuit, batch: ObservedBatch, rng: np.random.Generator) -> Tensor:
    """The mean divergence from the model; and where swaps count, that with one group of heads swapped."""
    clean = Forward(circuit, batch)
    loss = batch.divergence(clean.logits()).mean()
    # A swap takes two more passes, so only some steps have one.
    if (groups := clean.reacting_swaps()) and rng.random() < SWAPPED_SHARE:
        swapped = clean.swapped(groups[rng.integers(len(groups))])
        loss = loss + swapped.batch.divergence(swapped.logits()).mean()
    return loss


def fit(
    circuit: Circuit,
    evidence: Observations,
    rng: np.random.Generator,
    steps: int,
    *,
    ports: Collection[Port] | None = None,
    matrices: bool = False,
    deadline: Deadline | None = None,
) -> Circuit:
    """The circuit after `steps` of Adam on its divergence from the model. `ports` limits what may change."""
    tunable = TunableCircuit(circuit, evidence.probe[::2], ports, matrices)
    if not steps or not tunable.parameters:
        return circuit
    optimiser = torch.optim.Adam(tunable.parameters, betas=BETAS, fused=circuit.device.type != "mps")
    halved = is_heavy(circuit, evidence.probe)
    for step, batch in zip(range(steps), cycle(evidence.fit, rng), strict=False):
        if deadline is not None:
            deadline.check()
        warm = min(1, (step + 1) / WARM_UP_STEPS)
        optimiser.param_groups[0]["lr"] = LEARNING_RATE * warm * math.cos(math.pi / 2 * step / steps) ** 2
        if not _set_gradients(tunable, batch.halves if halved else [batch], rng):
            return circuit
        optimiser.step()
    with torch.no_grad():
        return tunable.circuit()


def _set_gradients(tunable: TunableCircuit, parts: Sequence[ObservedBatch], rng: np.random.Generator) -> bool:
    """Give the parameters the slopes of the mean loss on a batch that comes in `parts`. False if none has any."""
    circuit, parameters, positions = tunable.circuit(), tunable.parameters, sum(len(part.logits) for part in parts)

    @torch.enable_grad()
    def slopes(part: ObservedBatch) -> Sequence[Tensor | None]:
        loss = fitting_loss(circuit, part, rng) * (len(part.logits) / positions)
        if not loss.requires_grad:
            return [None] * len(parameters)
        return torch.autograd.grad(loss, parameters, retain_graph=True, allow_unused=True)

    for parameter, *shares in zip(parameters, *in_pairs(slopes, parts), strict=True):
        parameter.grad = None if shares[0] is None else reduce(torch.add, shares).contiguous()
    return any(parameter.grad is not None for parameter in parameters)


def ablate(circuit: Circuit, edges: Collection[Edge], means: Mapping[Edge, Tensor]) -> Circuit:
    """The circuit with each of `edges` replaced by its mean, which `fit` then moves to the best constant."""
    reads: dict[Port, Read] = {}
    for edge in sorted(edges):  # A set's order differs between processes, and would change the rounding.
        read = reads.get(edge.port) or circuit.reads.get(edge.port)
        if read is not None and edge.source in read.weights:
            reads[edge.port] = read.without(edge.source).plus(ONE, means[edge] @ read.weights[edge.source])
            if edge.port.role == "norm" and not reads[edge.port].sources:  # The mean vector is shorter than most.
                reads[edge.port] = reads[edge.port].with_matrix(ONE, means[Edge(edge.port, ONE)])
    return circuit.with_reads(reads)
