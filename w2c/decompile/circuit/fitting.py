"""Refits a circuit's gains and constants to the model's predictions, and mean-ablates its edges."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import reduce

import numpy as np
import torch
from torch import Tensor

from w2c.decompile.circuit.deadline import Deadline
from w2c.decompile.circuit.evidence import Observations, ObservedBatch
from w2c.decompile.circuit.forward import ForwardPass
from w2c.decompile.circuit.graph import ONE, Circuit, Edge, Form, Port, Read
from w2c.decompile.circuit.scoring import PATCHED_SHARE, Moments, is_heavy, measure
from w2c.decompile.circuit.threads import in_pairs
from w2c.drasp.patterns import PatternTerm

LEARNING_RATE = 0.08  # This is high because a refit has only some tens of steps.
BETAS, WARM_UP_STEPS = (0.8, 0.95), 4  # Adam's memory must be shorter than such a refit.
# A step moves a named coefficient by these shares of its own size and of its neighbours' median.
OWN_RATE, NEIGHBOUR_RATE = 0.3, 0.1
# How far a step moves a constant, and a matrix entry, as a share of how far it moves a log-gain.
CONSTANT_RATE = 0.25
MATRIX_RATE = 0.05  # Scales the step of an unnamed matrix's entries, relative to their magnitude.


def term_matrices(form: Sequence[PatternTerm], shape: Sequence[int], device: torch.device) -> Tensor:
    """Return the terms' matrices without their coefficients, with shape (terms, rows, columns)."""
    grids = [term.grid(shape[0], shape[1]) for term in form]
    return torch.tensor(np.stack(grids), dtype=torch.float32, device=device)


def form_matrix(form: Form, shape: Sequence[int], device: torch.device) -> Tensor:
    """Return the matrix of this `shape` that a sum of named terms stands for."""
    grid = sum((term.coefficient * term.grid(shape[0], shape[1]) for term in form), np.zeros(tuple(shape)))
    return torch.tensor(grid, dtype=torch.float32, device=device)


class TunableCircuit:
    """A circuit with trainable parameters.

    Each edge has a gain, each port a temperature and a constant, and each named term a coefficient. With `matrices`,
    the unnamed matrices are trained too. A gain scales its edge around the edge's mean, so 0 is mean ablation.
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
        """Return the circuit at the parameters' current values, with each edge in `gates` scaled by its gate."""
        return self.start.with_reads({port: read.current(gates) for port, read in self._reads.items()})


class _TunableRead:
    """One port's parameters. Its unnamed matrices are stacked, since many small tensors are slow."""

    def __init__(self, port: Port, read: Read, moments: Moments, matrices: bool) -> None:
        self._port, self._read = port, read
        self.parameters: list[Tensor] = []
        self._means = {source: moments.means[Edge(port, source)] for source in read.sources}
        self._gains = self._parameter(len(read.weights) + 1)  # The log-gains, and last the log-temperature.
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
            places = {source: place for place, source in enumerate(read.weights)}
            owners = [places[source] for source, block in self._unnamed.items() for _ in range(len(block))]
            self._owners = torch.tensor(owners, device=self._gains.device)
            self._stacked_means = torch.cat([self._means[source] for source in self._unnamed], 1)
            self._shift = self._parameter(*self._stack.shape) if matrices else None
            magnitudes = [block.square().mean().sqrt().expand(len(block), 1) for block in blocks]
            self._step = MATRIX_RATE * torch.cat(magnitudes)
        self._constant = self._parameter(1, read.width) if ONE in read.weights and ONE not in read.forms else None
        self._constant_step = CONSTANT_RATE * moments.spreads[port]
        bias = read.weights.get(ONE, 0)
        self._mean = sum(self._means[source] @ read.weights[source] for source in read.sources) + bias

    def _parameter(self, *shape: int) -> Tensor:
        self.parameters.append(next(iter(self._read.weights.values())).new_zeros(shape, requires_grad=True))
        return self.parameters[-1]

    def current(self, gates: Mapping[Edge, Tensor] | None) -> Read:
        """Return the port's read under the present parameters, with each edge also scaled by its gate."""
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
                fully_open = gains.new_ones(())
                gains = gains * torch.stack([gates.get(Edge(self._port, source), fully_open) for source in sources])
            stack = self._stack if self._shift is None else self._stack.addcmul(self._shift, self._step)
            stack = stack * gains.index_select(0, self._owners)[:, None]
            weights |= zip(self._unnamed, stack.split(self._heights), strict=True)
            means.append(self._stacked_means @ stack)
        if self._constant is not None:  # The constant holds the sum's mean in place, apart from its own shift.
            mean = torch.add(self._mean, self._constant, alpha=self._constant_step) * self._gains[-1].exp()
            weights[ONE] = reduce(torch.sub, means, mean)
        return replace(read, weights=weights, forms=forms)


def _units(form: Form, terms: Tensor) -> Tensor:
    """Return each coefficient's step size, which suits its magnitude but lets a small one grow beside large ones."""
    peaks = terms.abs().amax((1, 2)).clamp(min=1)
    sizes = peaks.new_tensor([abs(term.coefficient) for term in form])
    return OWN_RATE * sizes + (NEIGHBOUR_RATE * (sizes * peaks).median() + 1) / peaks


def cycle(batches: Sequence[ObservedBatch], rng: np.random.Generator) -> Iterator[ObservedBatch]:
    """Yield the batches endlessly, shuffled anew for each epoch."""
    while True:
        yield from (batches[index] for index in rng.permutation(len(batches)))


def fitting_loss(circuit: Circuit, batch: ObservedBatch, rng: np.random.Generator) -> Tensor:
    """Return the mean KL divergence from the model, plus at times that with one group of heads patched."""
    clean = ForwardPass(circuit, batch)
    loss = batch.divergence(clean.logits()).mean()
    # Patching takes two more passes, so only some steps include it.
    if (groups := clean.present_patch_groups()) and rng.random() < PATCHED_SHARE:
        patched = clean.patched(groups[rng.integers(len(groups))])
        loss = loss + patched.batch.divergence(patched.logits()).mean()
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
    """Return the circuit after `steps` steps of Adam on its KL divergence from the model. Only `ports` may change."""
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
    """Set the gradients of the mean loss on a batch that comes in `parts`, and return whether there are any."""
    circuit, parameters, positions = tunable.circuit(), tunable.parameters, sum(len(part.logits) for part in parts)

    @torch.enable_grad()
    def gradients(part: ObservedBatch) -> Sequence[Tensor | None]:
        loss = fitting_loss(circuit, part, rng) * (len(part.logits) / positions)
        if not loss.requires_grad:
            return [None] * len(parameters)
        return torch.autograd.grad(loss, parameters, retain_graph=True, allow_unused=True)

    for parameter, *shares in zip(parameters, *in_pairs(gradients, parts), strict=True):
        parameter.grad = None if shares[0] is None else reduce(torch.add, shares).contiguous()
    return any(parameter.grad is not None for parameter in parameters)


def ablate(circuit: Circuit, edges: Collection[Edge], means: Mapping[Edge, Tensor]) -> Circuit:
    """Return the circuit with `edges` mean-ablated, where `means` is from `scoring.measure`.

    A refit then moves each mean to the best constant, which is optimal ablation (Li and Janson, 2024).
    """
    reads: dict[Port, Read] = {}
    for edge in sorted(edges):  # A set's order differs between processes, and would change the rounding.
        read = reads.get(edge.port) or circuit.reads.get(edge.port)
        if read is not None and edge.source in read.weights:
            reads[edge.port] = read.without(edge.source).plus(ONE, means[edge] @ read.weights[edge.source])
            if edge.port.role == "norm" and not reads[edge.port].sources:  # The mean vector is shorter than most.
                reads[edge.port] = reads[edge.port].with_matrix(ONE, means[Edge(edge.port, ONE)])
    return circuit.with_reads(reads)
