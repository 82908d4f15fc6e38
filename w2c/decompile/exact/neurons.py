"""Splits each MLP into groups of neurons that read the same variables."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from w2c.decompile.circuit.evidence import ObservedBatch
from w2c.decompile.circuit.graph import GIVEN, ONE, Circuit, FunctionOutput, Read
from w2c.decompile.circuit.mlp import Mlp
from w2c.decompile.circuit.rewrites import substitute, tidy
from w2c.decompile.exact.values import Values


@dataclass(frozen=True, eq=False)
class Neurons:
    """The second half of an MLP, as a function of its neurons' inputs."""

    mlp: Mlp
    down: Tensor

    def __call__(self, inputs: Tensor) -> Tensor:
        return self.mlp.activate(inputs) @ self.down


def open_mlp(circuit: Circuit, name: str, values: Values) -> Circuit | None:
    """Return the circuit in which an MLP's port reads its neurons' inputs, or None if those are not linear."""
    node, port = circuit.variables[name], circuit.port(name)
    assert isinstance(node, FunctionOutput) and isinstance(node.function, Mlp)
    mlp = node.function
    up = mlp.up - mlp.up.mean(0) if mlp.norm == "layer" else mlp.up
    if mlp.norm != "none":
        stream = torch.cat([one.read(port)[one.mask(port)] for one in values.passes])
        stream = stream - stream.mean(-1, keepdim=True) if mlp.norm == "layer" else stream
        lengths = (stream.square().mean(-1) + mlp.epsilon).sqrt()
        if not is_constant(float(lengths.std(correction=0) / lengths.mean())):
            return None
        up = up / lengths.mean()
    if mlp.gate is not None:
        return None
    read = Read({source: rows @ up for source, rows in circuit.reads[port].weights.items()}, up.shape[1])
    circuit = circuit.with_variable(
        name, replace(node, function=Neurons(mlp, mlp.down)), read.plus(ONE, mlp.up_bias[None])
    )
    return substitute(circuit, name, {name: torch.eye(node.width, device=circuit.device), ONE: mlp.down_bias[None]})


def is_constant(variation: float) -> bool:
    """Return whether a norm whose scale varies by this share is linear, as far as a program could tell."""
    return variation < 1e-3


def split_neurons(circuit: Circuit, name: str, batches: Sequence[ObservedBatch]) -> Circuit:
    """Return the circuit with one variable for each group of an opened MLP's neurons that read the same variables."""
    node, read, values = circuit.variables[name], circuit.reads[circuit.port(name)], Values(circuit, batches)
    assert isinstance(node, FunctionOutput) and isinstance(node.function, Neurons)
    effects = {source: moves.tolist() for source, moves in values.effects(circuit, circuit.port(name)).items()}
    groups: dict[tuple[str, ...], list[int]] = defaultdict(list)
    for neuron in range(read.width):
        sources = [source for source, moves in effects.items() if moves[neuron]]
        # Beside a computed variable, `token` and `pos` mostly mark exceptions to the same operator.
        groups[tuple(source for source in sources if source not in GIVEN) or tuple(sources)].append(neuron)
    terms = {}
    for index, members in enumerate(groups.values()):
        part = Read({source: rows[:, members] for source, rows in read.weights.items()}, len(members))
        for source in (source for source, moves in effects.items() if not any(moves[member] for member in members)):
            part = part.without(source).plus(ONE, values[source].mean(0, keepdim=True) @ part.weights[source])
        function = replace(node.function, down=node.function.down[members])
        circuit = circuit.with_variable(f"{name}.{index}", replace(node, function=function), part)
        terms[f"{name}.{index}"] = torch.eye(node.width, device=circuit.device)
    return tidy(substitute(circuit, name, terms))
