"""Computes a circuit's variables at every position of some sequences, and removes the edges that are constant."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from random import Random

import torch
from torch import Tensor

from w2c.check.domains import Case
from w2c.check.mutations import skewed
from w2c.decompile.circuit.evidence import ObservedBatch, observe
from w2c.decompile.circuit.forward import ForwardPass
from w2c.decompile.circuit.graph import ONE, Circuit, FunctionOutput, Port, Read
from w2c.decompile.circuit.rewrites import tidy
from w2c.decompile.prune.subject import ModelAndInputs

MAX_TOKENS = 20_000  # This many positions show the rare values of a variable, such as a high count.
# A term is rounding error if it is this small beside the others in its column, or beside all that its port reads.
NOISE_IN_COLUMN, NOISE_IN_PORT = 1e-4, 2e-6
SMALL_VALUE = 0.01  # A column that nothing moves is measured by what a value of 1, or a neuron's of this, would do.
BLENDS = 40  # The number of different proportions in which two values are blended.
NOISE_OF_NEURONS = 30  # Steep neurons write large values, of which this much more leaks to other readers.


def at_every_position(batches: Sequence[ObservedBatch]) -> list[ObservedBatch]:
    """Return some of the batches, with every position supervised. Their logits no longer fit them."""
    step = 1 + sum(int(batch.real.sum()) for batch in batches) // MAX_TOKENS
    return [
        replace(batch, rows=torch.ones_like(batch.ids).cumsum(1) - 1, scored=batch.real) for batch in batches[::-step]
    ]


def skewed_batches(subject: ModelAndInputs) -> list[ObservedBatch]:
    """Return inputs with long runs and few symbols, which often show the values that typical ones seldom do."""
    if (domain := subject.domain) is None:
        return []
    random, cases, tokens = Random(0), dict[Case, None](), 0
    for example in sorted(subject.fit, key=lambda one: -len(one.input_ids))[: 1 + len(subject.fit) // 4] * 2:
        steps, offset = domain.case(example)
        case = Case(skewed(steps, domain, random), offset)
        if domain.holds(case) and case not in domain.excluded and (tokens := tokens + len(steps)) <= MAX_TOKENS // 3:
            cases[case] = None
    return observe(subject.model, [domain.example(case) for case in cases], subject.rule)


class Values:
    """Gives each variable's values, (positions, width), on batches from `at_every_position`."""

    def __init__(self, circuit: Circuit, batches: Sequence[ObservedBatch]) -> None:
        self.passes = [ForwardPass(circuit, batch) for batch in batches]
        self._known: dict[str, Tensor] = {}

    def __getitem__(self, name: str) -> Tensor:
        if name not in self._known:
            self._known[name] = torch.cat([one.value(name, everywhere=False)[one.batch.real] for one in self.passes])
        return self._known[name]

    def effects(self, circuit: Circuit, port: Port) -> dict[str, Tensor]:
        """Return flags for each source of a port, which are true for the columns that the source moves."""
        read, reach, sizes = circuit.reads[port], {}, []
        for source in read.sources:
            term = (self[source] - self[source].mean(0)) @ read.weights[source]
            reach[source] = term.abs().amax(0)
            unit = 1 if circuit.basis(source) else SMALL_VALUE
            sizes += [reach[source], unit * read.weights[source].abs().amax(0)]
        largest, flags = torch.stack(sizes).amax(0), {}
        for source, moves in reach.items():
            factor = NOISE_OF_NEURONS if source in circuit.learnt_operators else 1
            floor = (
                NOISE_IN_PORT * float(largest.max()) * (1 if port.role == "input" else factor)
            )  # Slopes vary widely.
            flags[source] = moves > (factor * NOISE_IN_COLUMN * largest).clamp(min=floor)
        return flags


class BlendedValues(Values):
    """The values of `plain`, and then those where each aggregate is blended with its value at another position.

    On one-hot aggregates every operator is a matrix, so only blends show what the neurons compute.
    """

    def __init__(self, plain: Values) -> None:
        self.passes, self._known, self._plain = plain.passes, {}, plain

    def __getitem__(self, name: str) -> Tensor:
        circuit = self.passes[0].circuit
        if name not in self._known:
            if isinstance(node := circuit.variables.get(name), FunctionOutput):
                read = circuit.reads[circuit.port(name)]
                self._known[name] = node.function(
                    reduce(torch.add, (self[one] @ rows for one, rows in read.weights.items()))
                )
            else:
                own = self._plain[name]
                shares = (torch.arange(len(own), device=own.device) % BLENDS + 0.7)[:, None] / (BLENDS + 1)
                self._known[name] = torch.cat(
                    [own, own if node is None else own.lerp(own.roll(len(own) // 3, 0), shares)]
                )
        return self._known[name]


def without_idle_edges(circuit: Circuit, batches: Sequence[ObservedBatch]) -> Circuit:
    """Return the circuit with a constant in place of each term that varies by no more than rounding error."""
    values, reads = Values(circuit, batches), dict[Port, Read]()
    for port, read in circuit.reads.items():
        if read.plain or not read.sources:
            continue
        for source, moves in values.effects(circuit, port).items():
            if not moves.any():
                constant = values[source].mean(0, keepdim=True) @ read.weights[source]
                reads[port] = reads.get(port, read).without(source).plus(ONE, constant)
    return tidy(circuit.with_reads(reads))
