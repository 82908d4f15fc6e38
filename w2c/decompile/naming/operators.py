"""Replaces an MLP by a linear map, a library operator or a formula (step 3 of arXiv 2602.08857)."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations, permutations

import torch
from torch import Tensor

from w2c.decompile.circuit.evidence import ObservedBatch
from w2c.decompile.circuit.forward import ForwardPass
from w2c.decompile.circuit.graph import FEATURES, GIVEN, ONE, OUTPUT, POS, Circuit, Edge, FunctionOutput, Read
from w2c.decompile.circuit.readout import is_solvable
from w2c.decompile.circuit.rewrites import substitute, write_out
from w2c.decompile.circuit.scoring import measure
from w2c.decompile.circuit.search import Search
from w2c.decompile.naming.formulas import VARIES, find_formulas
from w2c.decompile.naming.templates import PERIODS, SMALL
from w2c.decompile.naming.tensors import WORTH_REFIT, sketch_readout
from w2c.drasp import operators as library

REFIT_STEPS = 40  # The steps of Adam in which a circuit adapts to an MLP's replacement.
FINALISTS = 3  # This many operators get a refit, which costs far more than their regression.
# A regression's time grows as its rows times the square of its width, and it needs more rows than columns.
MAX_ROWS, MAX_INPUT_WIDTH, MAX_WIDTH_BESIDE = 3000, 1500, 512
MAX_ERROR = 0.5  # A replacement that leaves more of the variance unexplained is not worth a refit.
MAX_LINES = 40  # A replacement that opens so many paths that the program passes this length is not refitted.
MAX_COUNT = 32  # The shares of higher counts lie too close together for a trained MLP to tell each from the next.
RIDGE = 1e-5  # The regression needs a ridge, since one-hot inputs are linearly dependent.
COST_OF_FEATURE = 2e-4  # This is added to the unexplained variance, so that the narrower of two equal fits wins.


@dataclass(frozen=True, eq=False)
class LibraryFunction:
    """A D-RASP operator as a torch function of its concatenated inputs."""

    op: library.VectorOperator
    widths: tuple[int, ...]

    def __call__(self, inputs: Tensor) -> Tensor:
        parts = (part.detach().cpu().double().numpy() for part in inputs.split(self.widths, -1))
        result = torch.tensor(self.op(*parts), dtype=inputs.dtype, device=inputs.device)
        # A straight-through gradient will do, since sharpening and thresholds rise with their input.
        return result + (inputs - inputs.detach()) if self.op.keeps_basis else result


@dataclass(frozen=True)
class MlpSample:
    """An MLP's inputs and its output at some positions, and a matrix through which its readers see that output."""

    inputs: dict[str, Tensor]
    output: Tensor
    readers: Tensor

    def regress(self, features: dict[str, Tensor]) -> tuple[float, dict[str, Tensor]]:
        """Regress the output on `features`, and return the unexplained fraction that readers see, and the matrices."""
        x = torch.cat(list(features.values()), -1).cpu().double()
        y, mean = self.output.cpu().double(), x.mean(0, keepdim=True)
        gram = (x - mean).T @ (x - mean)
        ridge = RIDGE * len(x) * torch.eye(len(gram))
        matrix = torch.linalg.solve(gram + ridge, (x - mean).T @ y)
        seen = (y - y.mean(0)) @ self.readers
        error = (seen - (x - mean) @ (matrix @ self.readers)).square().sum() / seen.square().sum().clamp(min=1e-12)
        error /= (1 - min(x.shape[1] / len(x), 0.9)) ** 2  # Generalised cross-validation: wide features overfit.
        blocks = [*matrix.split([value.shape[1] for value in features.values()]), y.mean(0) - mean @ matrix]
        return float(error), {name: block.to(self.output) for name, block in zip([*features, ONE], blocks, strict=True)}


def mlp_inputs(circuit: Circuit, name: str) -> list[str]:
    """Return the variables that an MLP is a function of, looking through the MLPs before it."""
    sources = circuit.reads[circuit.port(name)].sources
    nested = (mlp_inputs(circuit, source) if source in circuit.learnt_operators else [source] for source in sources)
    return list(dict.fromkeys(source for group in nested for source in group))


@torch.no_grad()
def sample_mlp(circuit: Circuit, name: str, batches: Sequence[ObservedBatch]) -> MlpSample:
    """Return the inputs and output of the MLP `name` on some of these batches."""
    port = circuit.port(name)
    wanted = [*dict.fromkeys([*mlp_inputs(circuit, name), *circuit.reads[port].sources]), name]
    values: dict[str, list[Tensor]] = {source: [] for source in wanted}
    rows = sum(int(ForwardPass(circuit, batch).mask(port).sum()) for batch in batches)
    for batch in batches[:: max(1, rows // (2 * MAX_ROWS))]:
        forward = ForwardPass(circuit, batch)
        for source in wanted:
            values[source].append(forward.value(source, forward.everywhere(port))[forward.mask(port)])
    columns = {source: torch.cat(parts) for source, parts in values.items()}
    output = columns.pop(name)
    readers = [read.weights[name] for read in circuit.reads.values() if name in read.weights]
    scaled = [matrix / (output @ matrix).std(0).norm().clamp(min=1e-9) for matrix in readers]
    return MlpSample(columns, output, torch.cat(scaled, -1).cpu().double())


def _refitted(circuit: Circuit, search: Search, floor: float, error: float = 0.0) -> Circuit | None:
    """Return the circuit refitted, if need be with patterns as its projections, or None if it stays below `floor`."""
    circuit = write_out(circuit)
    # A threshold can be right though its regression is poor, but only a solved readout will find that out.
    if (error > MAX_ERROR and not is_solvable(circuit)) or circuit.lines > MAX_LINES:
        return None
    fitted = search.refit(circuit, REFIT_STEPS)
    if search.match(fitted) < floor and (sketched := sketch_readout(circuit, search.evidence.fit[::3])) is not None:
        fitted = max(fitted, search.refit(sketched, 3 * REFIT_STEPS, ports={OUTPUT}), key=search.match)
    if search.is_near_miss(fitted, floor, WORTH_REFIT):
        fitted = search.refit(fitted, 2 * REFIT_STEPS)
    return fitted if search.match(fitted) >= floor else None


def linear_replacements(
    circuit: Circuit, name: str, search: Search, *, through_mlps: bool
) -> Iterator[tuple[Circuit, float]]:
    """Yield circuits with a linear map in place of an MLP, each with the fraction of variance left unexplained.

    The map reads the MLP's own sources. With `through_mlps`, a map of its `mlp_inputs` comes first.
    """
    direct = circuit.reads[circuit.port(name)].sources
    options = dict.fromkeys(map(tuple, [mlp_inputs(circuit, name), direct] if through_mlps else [direct]))
    if narrow := [sources for sources in options if sum(map(circuit.width, sources)) <= MAX_INPUT_WIDTH]:
        sample = sample_mlp(circuit, name, search.evidence.fit)
        for error, terms in (sample.regress({one: sample.inputs[one] for one in sources}) for sources in narrow):
            yield substitute(circuit, name, terms), error


def linearise_operator(circuit: Circuit, name: str, search: Search, floor: float) -> Circuit | None:
    """Return the circuit with a linear map in place of the MLP `name`, or None if that loses the match."""
    trials = linear_replacements(circuit, name, search, through_mlps=True)
    return next(filter(None, (_refitted(trial, search, floor, error) for trial, error in trials)), None)


def name_operator(circuit: Circuit, name: str, search: Search, floor: float, *, formulas: bool) -> Circuit | None:
    """Return the circuit with a library operator (or a formula) and a linear map in place of the MLP, or None."""
    sample = sample_mlp(circuit, name, search.evidence.fit)
    inputs = {source: sample.inputs[source] for source in mlp_inputs(circuit, name) if circuit.basis(source)}
    if not inputs or sum(map(circuit.width, inputs)) > MAX_INPUT_WIDTH:
        return None
    seen = sample.output.cpu().double() @ sample.readers
    options = find_formulas(inputs, seen) if formulas else _library(circuit, inputs)
    ranked = []
    for op, sources in options:
        function = LibraryFunction(op, tuple(map(circuit.width, sources)))
        feature = function(torch.cat([inputs[source] for source in sources], -1))
        beside = {source: value for source, value in inputs.items() if source not in sources or not op.keeps_basis}
        for others in ({}, beside) if 0 < sum(map(circuit.width, beside)) <= MAX_WIDTH_BESIDE else ({},):
            error, terms = sample.regress({f"{name}:named": feature} | others)
            cost = error + COST_OF_FEATURE * sum(min(len(matrix), 4 * SMALL) for matrix in terms.values())
            ranked.append((cost, error, function, sources, terms))
    for _, error, function, sources, terms in sorted(ranked, key=lambda entry: entry[0])[:FINALISTS]:
        basis = circuit.basis(sources[0]) if function.op.keeps_basis else FEATURES
        node = FunctionOutput(function, len(terms[f"{name}:named"]), basis)
        trial = circuit.with_variable(f"{name}:named", node, circuit.plain_read(sources))
        if (found := _refitted(substitute(trial, name, terms), search, floor, error)) is not None:
            return found
    return None


def counts(circuit: Circuit, values: Tensor, size: int) -> list[library.VectorOperator]:
    """Return a `count_from` operator for each coordinate of `values` (rows, width) that varies and is never near 0."""
    shares = (values.amin(0) > 0.5 / circuit.alphabet.positions) & (values.std(0) > VARIES)
    return [library.count_from(marker, size) for marker in shares.nonzero()[:, 0].tolist()]


def _library(circuit: Circuit, inputs: dict[str, Tensor]) -> Iterator[tuple[library.VectorOperator, tuple[str, ...]]]:
    """Yield each library operator that could stand for an MLP with these inputs, and the inputs that it would read."""
    for source, values in inputs.items():
        if source in GIVEN or circuit.basis(source) == POS:
            continue
        unary = [library.harden, library.sharpen(2), library.sharpen(5), library.exists(), library.for_all()]
        if values.shape[1] <= SMALL:
            varying = (values.std(0) > VARIES).nonzero()[:, 0].tolist()
            unary += [library.balance(*pair) for pair in combinations(varying, 2)]
        if circuit.alphabet.positions <= MAX_COUNT:
            unary += counts(circuit, values, circuit.alphabet.positions)
        yield from ((op, (source,)) for op in unary)
    for pair in permutations(inputs, 2):
        first, second = map(circuit.basis, pair)
        if first == second == POS and pair[0] == POS:
            yield from ((library.difference(period), pair) for period in PERIODS)
        if pair[0] < pair[1] and first == second != FEATURES:
            yield library.equal, pair
        if pair[0] < pair[1] and circuit.width(pair[0]) * circuit.width(pair[1]) <= 4 * SMALL:
            yield library.combine, pair


def split_operator(circuit: Circuit, name: str, search: Search, floor: float) -> Circuit | None:
    """Return the circuit with a sum of single-input copies in place of the MLP, or None if that loses the match.

    Each copy sees one input, and the means of the others. Copies on `token` or `pos` fold into matrices.
    """
    node, port = circuit.variables[name], circuit.port(name)
    read = circuit.reads[port]
    if len(read.sources) < 2 or not isinstance(node, FunctionOutput):
        return None
    means = measure(circuit, search.evidence.probe).means
    usual = {source: means[Edge(port, source)] @ read.weights[source] for source in read.sources}
    centre = sum(usual.values(), read.weights.get(ONE, torch.zeros(1, read.width, device=circuit.device)))
    terms = {ONE: (1 - len(usual)) * node.function(centre)}
    for source in read.sources:
        alone = Read({source: read.weights[source], ONE: centre - usual[source]}, read.width)
        circuit = circuit.with_variable(f"{name}[{source}]", replace(node), alone)
        terms[f"{name}[{source}]"] = torch.eye(node.width, device=circuit.device)
    return _refitted(substitute(circuit, name, terms), search, floor)
