"""Splits each MLP into groups of neurons that read the same variables, and finds the operators that each computes."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations, permutations

import torch
from torch import Tensor

from w2c.decompile.circuit.evidence import ObservedBatch
from w2c.decompile.circuit.graph import FEATURES, GIVEN, ONE, Circuit, FunctionOutput, Read
from w2c.decompile.circuit.mlp import Mlp
from w2c.decompile.circuit.rewrites import substitute, tidy
from w2c.decompile.exact.regression import DIGITS, MAX_OPERATORS, WRONG, Call, Regression
from w2c.decompile.exact.values import Values
from w2c.decompile.naming.operators import LibraryFunction, counts
from w2c.decompile.naming.relations import SHORT_PERIODS
from w2c.decompile.naming.templates import SMALL
from w2c.drasp import operators as library

MAX_SOURCES = 5  # A group that reads more variables than this is no single step of a program.
MAX_WIDTH, MAX_SOFT_PAIRS = 450, 64  # A regression's time grows as the square of its width.
MIN_WHOLE = 0.1  # An output that is whole at this share of the positions is no mere chance.
MAX_THRESHOLDS = 4


@dataclass(frozen=True, eq=False)
class Neurons:
    """The second half of an MLP, as a function of its neurons' inputs."""

    mlp: Mlp
    down: Tensor

    def __call__(self, inputs: Tensor) -> Tensor:
        return self.mlp.activate(inputs) @ self.down


class _RoundedFunction(LibraryFunction):
    def __call__(self, inputs: Tensor) -> Tensor:
        return super().__call__(inputs.round(decimals=DIGITS))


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
    effects = {source: moves.tolist() for source, moves in values.effects(circuit, read).items()}
    groups: dict[tuple[str, ...], list[int]] = defaultdict(list)
    for neuron in range(read.width):
        sources = [source for source, moves in effects.items() if moves[neuron]]
        # Beside a computed variable, `token` and `pos` mostly mark exceptions to the same operator.
        groups[tuple(source for source in sources if source not in GIVEN) or tuple(sources)].append(neuron)
    terms = {}
    for index, members in enumerate(groups.values()):
        part = Read({source: rows[:, members] for source, rows in read.weights.items()}, len(members))
        for source in (source for source, moves in effects.items() if not any(moves[one] for one in members)):
            part = part.without(source).plus(ONE, values[source].mean(0, keepdim=True) @ part.weights[source])
        function = replace(node.function, down=node.function.down[members])
        circuit = circuit.with_variable(f"{name}.{index}", replace(node, function=function), part)
        terms[f"{name}.{index}"] = torch.eye(node.width, device=circuit.device)
    return tidy(substitute(circuit, name, terms))


def name_neurons(circuit: Circuit, name: str, batches: Sequence[ObservedBatch]) -> Circuit | None:
    """Return the circuit with library operators and a linear map in place of a group of neurons, or None."""
    values, sources = Values(circuit, batches), _named_inputs(circuit, name)
    is_wide = sum(map(circuit.width, sources)) > MAX_WIDTH
    if is_wide or len(circuit.reads[circuit.port(name)].sources) > MAX_SOURCES:
        return None
    output, found = values[name], None
    # The shares behind high counts lie so close together that a ramp blurs them, although it stands for a step.
    is_whole = (output - output.round()).abs().amax(1) < WRONG
    for is_rounded in (True, False) if MIN_WHOLE < is_whole.float().mean() < 1 else (False,):
        group = Regression.of({source: values[source] for source in sources}, output.round() if is_rounded else output)
        calls = list(_calls(circuit, group.inputs, group.rank, _thresholds(circuit, name)))
        found = group.explain([call for call in calls if call[0].label == "count" or not is_rounded])
        if found is not None and (not is_rounded or not all(isinstance(part, str) for part in found)):
            break
    # What a later neuron amplifies may be just the little by which this group differs from a linear map.
    feeds_neurons = any(edge.source == name and edge.port.role == "input" for edge in circuit.edges)
    if found is None or (feeds_neurons and all(isinstance(part, str) for part in found)):
        return None
    named = {}
    for index, part in enumerate(found):
        named[part] = part if isinstance(part, str) else f"{name}:{index}"
        if not isinstance(part, str):
            op, inputs = part
            function = _RoundedFunction(op, tuple(map(circuit.width, inputs)))
            basis = circuit.basis(inputs[0]) if op.keeps_basis else FEATURES
            node = FunctionOutput(function, group.feature(part).shape[1], basis)
            circuit = circuit.with_variable(named[part], node, circuit.plain_read(inputs))
    blocks = group.fit(found)[1].split([*(group.feature(part).shape[1] for part in found), 1])
    terms = {
        source: (block @ group.directions).to(values[name])
        for source, block in zip([*named.values(), ONE], blocks, strict=True)
    }
    terms[ONE] = terms[ONE] + group.mean.to(terms[ONE])
    return substitute(circuit, name, terms)


def _named_inputs(circuit: Circuit, name: str) -> list[str]:
    """Return the variables with a basis that `name` is a function of, looking through earlier operators too."""
    found: list[str] = []
    for source in circuit.reads[circuit.port(name)].sources:
        found += _named_inputs(circuit, source) if isinstance(circuit.variables.get(source), FunctionOutput) else []
        found += [source] if circuit.basis(source) else []
    return list(dict.fromkeys(found))


def _thresholds(circuit: Circuit, name: str) -> list[float]:
    """Return the commonest values at which a neuron of the group bends, if it watches one entry or one gap."""
    read, found = circuit.reads[circuit.port(name)], Counter[float]()
    if earlier := [source for source in read.sources if source in circuit.learnt_operators]:
        return _thresholds(circuit, earlier[0])
    for source in read.sources if ONE in read.weights else ():
        rows = read.weights[source]
        level = rows.median(0).values * (len(rows) > 2)
        slopes = (rows - level).abs().amax(0)
        bends = (level + read.weights[ONE][0]).abs() / slopes
        found.update(float(f"{bend:.3g}") for bend in bends.tolist() if 0 < bend < 1)
    exact = [bend for bend, _ in found.most_common(MAX_THRESHOLDS)]
    return sorted({*exact, *(float(f"{bend:.2g}") for bend in exact)}, key=lambda bend: len(str(bend)))


def _calls(circuit: Circuit, inputs: Mapping[str, Tensor], rank: int, thresholds: Sequence[float]) -> Iterator[Call]:
    """Yield the operators that might give an output of this `rank`. Of two that do equally well, the first is taken."""
    whole = [name for name, x in inputs.items() if (x - x.round()).abs().max() < WRONG and x.sum(1).max() < 1.5]
    for name in (name for name in inputs if name not in whole):
        unary = [library.exists(), library.for_all(), library.harden]
        unary += [library.exists(bend) if bend < 0.5 else library.for_all(bend) for bend in thresholds]
        if (
            len(varying := (inputs[name].std(0) > 0).nonzero()[:, 0].tolist()) <= 2 * SMALL
            and rank <= 2 * MAX_OPERATORS
        ):
            unary += [library.balance(*pair) for pair in combinations(varying, 2)]
        for size in dict.fromkeys([circuit.alphabet.positions, rank + 1, rank, rank + 2]):
            unary += counts(circuit, inputs[name], size) if size > 1 else []
        yield from ((op, (name,)) for op in [*unary, library.sharpen(2), library.sharpen(5)])
    for pair in permutations(inputs, 2):
        first, second = map(circuit.width, pair)
        once = pair[0] < pair[1]  # The order means nothing to most operators.
        binary = [library.equal] * (once and first == second) + [library.times] * (second == 1)
        if pair[0] in whole or pair[1] in whole:
            sizes = dict.fromkeys([max(first, second), first + second - 1, rank + 1, rank])
            periods = [period for period in dict.fromkeys([rank + 1, rank]) if period > 1]
            binary += [library.add(size) for size in sizes if once] + [library.subtract(first)]
            binary += [library.subtract(first + second - 1, 1 - second), *map(library.subtract, periods)]
            binary += [library.pair_sum(period) for period in periods if once] + [
                *map(library.difference, sorted({*SHORT_PERIODS, *periods}))
            ]
        most = MAX_WIDTH if pair[0] in whole and pair[1] in whole else MAX_SOFT_PAIRS
        binary += [library.combine] * (once and first * second <= most)
        yield from ((op, pair) for op in binary)
