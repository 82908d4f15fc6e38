"""Finds the library operators that groups of neurons compute, from their contribution to later heads and logits.

One operator may take several MLPs, each of which writes a part of its result beside values that only the next one
needs. So a group's own output need have no name, whereas the sum that a head or the logits read does.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import combinations, permutations
from typing import NamedTuple

import torch
from torch import Tensor

from w2c.decompile.circuit.evidence import ObservedBatch
from w2c.decompile.circuit.forward import ForwardPass
from w2c.decompile.circuit.graph import FEATURES, GIVEN, ONE, Circuit, FunctionOutput, Port
from w2c.decompile.exact.regression import MAX_OPERATORS, WRONG, Call, Part, Regression, settled
from w2c.decompile.exact.values import BlendedValues, Values
from w2c.decompile.naming.operators import LibraryFunction, counts
from w2c.decompile.naming.relations import SHORT_PERIODS
from w2c.drasp import operators as library

MAX_SOURCES = 5  # Neurons that depend on more variables than this are no single step of a program.
MAX_WIDTH, MAX_SOFT_PAIRS = 450, 64  # A regression's time grows as the square of its width.
MAX_THRESHOLDS, MAX_COMPARED = 4, 16  # So many thresholds are tried, and the pairs among so many entries.
SAME_THRESHOLD = 1e-5  # In single precision, a residual stream does not hold a share more exactly than this.
MIN_WHOLE = 0.1  # An output that is whole at this share of the positions is no mere chance.
CHECKED_BATCHES, MAX_CHANGED = 6, 0.003  # An operator that neurons read may change so few of the logits.


class _SettledFunction(LibraryFunction):
    def __call__(self, inputs: Tensor) -> Tensor:
        return super().__call__(settled(inputs, self.op))


def name_inputs(circuit: Circuit, ports: Sequence[Port], batches: Sequence[ObservedBatch], unblur: bool) -> Circuit:
    """Return the circuit in which these ports read library operators in place of neurons, wherever those are equal.

    With `unblur`, a count may stand for neurons that blur the high counts.
    """
    for groups in _clusters(circuit, ports):
        readers = [port for port, read in circuit.reads.items() if any(group in read.weights for group in groups)]
        own = [port for port in readers if port in ports]
        # Later heads and the logits may show more of the same operator, unless they read one that is not finished yet.
        shared = [port for port in readers if port in ports or port.role != "input"]
        values = Values(circuit, batches)
        for chosen in dict.fromkeys(map(tuple, [own] if ports[0].role == "input" else [shared, own])):
            if (named := _named(circuit, groups, chosen, values, unblur)) is not None:
                circuit = named
                break
    return circuit


def _clusters(circuit: Circuit, ports: Sequence[Port]) -> list[list[str]]:
    """Return the groups of neurons that the ports read. Those that share an input may be parts of one operator."""
    clusters: list[tuple[set[str], list[str]]] = []
    for group in circuit.learnt_operators:
        if any(group in circuit.reads[port].weights for port in ports):
            inputs = set(_named_inputs(circuit, group)).difference(GIVEN) or {ONE}
            joined = [cluster for cluster in clusters if cluster[0] & inputs]
            clusters = [cluster for cluster in clusters if cluster not in joined]
            members = [member for _, members in joined for member in members]
            clusters.append((inputs.union(*(shared for shared, _ in joined)), [*members, group]))
    return [members for _, members in clusters]


def _named(
    circuit: Circuit, groups: Sequence[str], ports: Sequence[Port], values: Values, unblur: bool
) -> Circuit | None:
    """Return the circuit with operators and a linear map in place of what the ports read of the groups, or None."""
    sources = list(dict.fromkeys(source for group in groups for source in _named_inputs(circuit, group)))
    if not 0 < len(sources) <= MAX_SOURCES or sum(map(circuit.width, sources)) > MAX_WIDTH:
        return None
    blurred = [group for group in groups if unblur and _is_blurred(values[group])]
    if blurred and (found := _regressed(circuit, groups, ports, sources, values, blurred)) and not found.is_linear:
        return found.circuit
    if (found := _regressed(circuit, groups, ports, sources, values)) is None:
        return None
    feeds_neurons = ports[0].role == "input"
    if found.is_linear:
        found = _regressed(circuit, groups, ports, sources, BlendedValues(values)) or (None if feeds_neurons else found)
    # A later neuron may amplify just the little by which the groups differ from the operators.
    if found is None or (feeds_neurons and _share_changed(found.circuit, values) > MAX_CHANGED):
        return None
    return found.circuit


class _Replacement(NamedTuple):
    circuit: Circuit
    is_linear: bool  # Whether it needs no new operator.


def _regressed(
    circuit: Circuit,
    groups: Sequence[str],
    ports: Sequence[Port],
    sources: Sequence[str],
    values: Values,
    blurred: Sequence[str] = (),
) -> _Replacement | None:
    """Regress what the ports read of the groups on operators of the sources. `blurred` groups must hold a count."""
    known = [
        name
        for name, node in circuit.variables.items()
        if isinstance(node, FunctionOutput) and node.basis and {*_named_inputs(circuit, name)} <= {*sources}
    ]
    outputs = {group: values[group].round() if group in blurred else values[group] for group in groups}
    reads = [circuit.reads[port].weights for port in ports]
    sums = [torch.stack([outputs[group] @ read[group] for group in groups if group in read]).sum(0) for read in reads]
    scales = torch.cat([(one - one.mean(0)).abs().max().clamp(min=1e-9).expand(one.shape[1]) for one in sums])
    everywhere = Regression.of({source: values[source] for source in [*sources, *known]}, torch.cat(sums, 1) / scales)
    sample, thresholds = everywhere.sample(), [bend for group in groups for bend in _thresholds(circuit, group)]
    calls = _calls(circuit, sources, sample, thresholds)
    if (parts := sample.explain([call for call in calls if call[0].label == "count" or not blurred])) is None:
        return None
    circuit, terms = _with_operators(circuit, parts, everywhere)
    for port, columns in zip(ports, torch.arange(len(scales)).split([one.shape[1] for one in sums]), strict=True):
        read = circuit.reads[port]
        for group in groups:
            read = read.without(group)
        for source, matrix in terms.items():
            read = read.plus(source, (matrix.to(scales) * scales)[:, columns])
        circuit = circuit.with_reads({port: read})
    return _Replacement(circuit, all(isinstance(part, str) for part in parts))


def _with_operators(circuit: Circuit, parts: Sequence[Part], data: Regression) -> tuple[Circuit, dict[str, Tensor]]:
    """Return the circuit with a variable for each call, and the matrices by which the parts give the output."""
    names = [part if isinstance(part, str) else f"{part[0].source}[{', '.join(part[1])}]" for part in parts]
    widths = [data.feature(part).shape[1] for part in parts]
    for part, name, width in zip(parts, names, widths, strict=True):
        if not isinstance(part, str):
            op, inputs = part
            function = _SettledFunction(op, tuple(map(circuit.width, inputs)))
            node = FunctionOutput(function, width, circuit.basis(inputs[0]) if op.keeps_basis else FEATURES)
            circuit = circuit.with_variable(name, node, circuit.plain_read(inputs))
    terms = dict(zip([*names, ONE], (data.fit(parts)[1] @ data.directions).split([*widths, 1]), strict=True))
    return circuit, terms | {ONE: terms[ONE] + data.mean}


def _is_blurred(output: Tensor) -> bool:
    """Return whether an output is made of flags at many positions, and blends them at the others.

    The shares behind high counts lie so close together that a ramp blurs them, although it stands for a step.
    """
    is_whole = (output - output.round()).abs().amax(1) < WRONG
    is_set = is_whole & (output.abs().amax(1) > 0.5)
    return bool(output.abs().max() < 1 + WRONG and not is_whole.all() and is_set.float().mean() > MIN_WHOLE)


def _share_changed(trial: Circuit, values: Values) -> float:
    """Return the share of positions at which the trial's logits are not those of the circuit behind `values`."""
    passes = values.passes[:: 1 + len(values.passes) // CHECKED_BATCHES]
    old, new = (
        torch.cat([candidate.logits() for candidate in side])
        for side in (passes, [ForwardPass(trial, base.batch, base) for base in passes])
    )
    return float(((new - old).abs().amax(1) > WRONG * (old - old.mean(0)).abs().max()).float().mean())


def _named_inputs(circuit: Circuit, name: str) -> list[str]:
    """Return the variables with a basis that `name` is a function of, looking through earlier operators too."""
    found: list[str] = []
    for source in circuit.reads[circuit.port(name)].sources:
        found += _named_inputs(circuit, source) if isinstance(circuit.variables.get(source), FunctionOutput) else []
        if circuit.basis(source):
            found.append(source)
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
        found.update(_rounded(bend) for bend in bends.tolist() if 0 < bend < 1)
    exact = [bend for bend, _ in found.most_common(MAX_THRESHOLDS)]
    return sorted({*exact, *(float(f"{bend:.2g}") for bend in exact)}, key=lambda bend: len(str(bend)))


def _rounded(bend: float) -> float:
    """Return a threshold with at most three digits, and without any that would only describe rounding errors."""
    short = [float(f"{bend:.{digits}g}") for digits in (1, 2, 3)]
    return next((one for one in short if abs(one - bend) < SAME_THRESHOLD), short[-1])


def _telling(values: Tensor, output: Tensor) -> list[int]:
    """Return the entries of a variable that vary, or of many such those that correlate most with the output."""
    centred = values - values.mean(0)
    strengths = (centred.T @ output).norm(dim=1) / centred.norm(dim=0).clamp(min=1e-9)
    return sorted(
        entry for entry in strengths.argsort(descending=True)[:MAX_COMPARED].tolist() if centred[:, entry].any()
    )


def _calls(circuit: Circuit, sources: Sequence[str], data: Regression, thresholds: Sequence[float]) -> Iterator[Call]:
    """Yield the operators that might give the output. Of two that do equally well, the first is taken."""
    inputs, rank = {name: data.inputs[name] for name in sources}, data.rank
    whole = [name for name, x in inputs.items() if (x - x.round()).abs().max() < WRONG and x.sum(1).max() < 1.5]
    for name in (name for name in inputs if name not in whole):
        unary = [library.exists(), library.for_all(), library.harden]
        unary += [library.exists(bend) if bend < 0.5 else library.for_all(bend) for bend in dict.fromkeys(thresholds)]
        if rank <= 2 * MAX_OPERATORS:
            unary += [library.balance(*pair) for pair in combinations(_telling(inputs[name], data.output), 2)]
        for size in dict.fromkeys([circuit.alphabet.positions, rank + 1, rank, rank + 2]):
            unary += counts(circuit, inputs[name], size) if size > 1 else []
        yield from ((op, (name,)) for op in [*unary, library.sharpen(2), library.sharpen(5)])
    periods = [period for period in (rank + 1, rank) if period > 1]
    for pair in permutations(inputs, 2):
        first, second = map(circuit.width, pair)
        once = pair[0] < pair[1]  # The order means nothing to most operators.
        binary = ([library.equal] if once and first == second else []) + ([library.times] if second == 1 else [])
        if are_whole := pair[0] in whole and pair[1] in whole:
            sizes = dict.fromkeys([max(first, second), first + second - 1])
            binary += [library.add(size) for size in sizes if once] + [library.subtract(first)]
        if pair[0] in whole or pair[1] in whole:
            binary += [library.pair_sum(period) for period in periods if once]
            binary += map(library.difference, sorted({*SHORT_PERIODS, *periods}))
        if once and first * second <= (MAX_WIDTH if are_whole else MAX_SOFT_PAIRS):
            binary.append(library.combine)
        yield from ((op, pair) for op in binary)
    for pair in combinations(whole, 2):
        first, second = map(circuit.width, pair)
        yield library.subtract(first + second - 1, 1 - second), pair
