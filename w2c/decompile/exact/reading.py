"""Reads a model as a program without pruning or refitting, which succeeds only if its weights compute one exactly.

Pruning by match would drop any part that seldom changes a prediction, such as a selector that prefers large tokens.
Here an edge goes only if it carries nothing, and a name stands only for what it equals.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from w2c.decompile.circuit.deadline import Deadline
from w2c.decompile.circuit.evidence import ObservedBatch
from w2c.decompile.circuit.forward import ForwardPass
from w2c.decompile.circuit.graph import ONE, OUTPUT, POS, Circuit, Edge, Form, FunctionOutput, Port, Read
from w2c.decompile.circuit.rewrites import split_paths, tidy, write_out
from w2c.decompile.circuit.scoring import Scorer
from w2c.decompile.circuit.translate import translate
from w2c.decompile.exact.neurons import is_constant, open_mlp, split_neurons
from w2c.decompile.exact.operators import name_inputs
from w2c.decompile.exact.sums import ExactMatrix, cost
from w2c.decompile.exact.values import Values, at_every_position, skewed_batches, without_idle_edges
from w2c.decompile.naming.tensors import axes, with_form
from w2c.decompile.prune.subject import ModelAndInputs
from w2c.drasp.patterns import PatternTerm

MAX_PATHS = 400  # A circuit with more statements than this, once its idle edges are gone, holds no short program.
VARIES = 1e-3  # A variable shows a direction if some value lies this far along it.
SAME_LOGITS = 1e-3  # A simplification is kept if it moves no supervised logit by this much.
SCORE_TOLERANCE = 0.02  # An error of this size in a score moves 2% of a key's attention.
LOGIT_TOLERANCES = (2e-4, 3e-3, 3e-2)  # The shares of their largest entry by which the projections may be off.
SHORT, SLACK = 5, 0.01  # A readout of this many terms holds no noise. Leaving noise out may cost this much match.
MAX_EXCEPTIONS = 2  # A statement of more single entries than this is a table, and no exception to a rule.


@torch.no_grad()
def read_exactly(subject: ModelAndInputs, deadline: Deadline, *, unblur: bool = False) -> Circuit | None:
    """Return the model as a circuit in which everything is named, or None if it has a part with no exact name.

    With `unblur`, a count is taken to be sharp even where the model blurs it, and only typical inputs are looked at.
    """
    model, scales = subject.model.description, subject.norm_scales
    rotates = any(block.attention.frequencies is not None for block in model.blocks)
    if rotates or not all(is_constant(scale.variation) for scale in scales.values()):
        return None
    circuit = translate(model, subject.alphabet, {name: scale.mean for name, scale in scales.items()})
    batches = at_every_position(subject.everything.fit) + at_every_position([] if unblur else skewed_batches(subject))
    if (named := _name_operators(circuit, len(model.blocks), batches, deadline, unblur)) is None:
        return None
    values = Values(named, batches)
    for port in [port for port in named.reads if port.role == "query"]:
        deadline.check()
        if (named := _name_port(named, port, values, SCORE_TOLERANCE)) is None:
            return None
    named = _name_logits(named, values, subject.sample.fit)
    return None if named is None else _simplified(tidy(named), subject.everything.fit)


def _name_operators(
    circuit: Circuit, layers: int, batches: Sequence[ObservedBatch], deadline: Deadline, unblur: bool
) -> Circuit | None:
    """Put operators in place of the neurons, layer by layer. Only other neurons may read a group that has no name."""

    def without_neurons(circuit: Circuit, ports: Sequence[Port]) -> Circuit | None:
        named = name_inputs(circuit, ports, batches, unblur)
        if any(source in named.learnt_operators for port in ports for source in named.reads[port].sources):
            return None
        named = circuit if named is circuit else without_idle_edges(tidy(named), batches)
        return named if named.lines <= MAX_PATHS else None

    values = Values(circuit, batches[:1])
    for name in circuit.learnt_operators:
        if (opened := open_mlp(circuit, name, values)) is None:
            return None
        circuit = opened
    circuit = without_idle_edges(circuit, batches)
    for layer in range(layers):
        deadline.check()
        if heads := [name for name in circuit.variables if name.startswith(f"L{layer}H")]:
            if (named := without_neurons(circuit, [port for head in heads for port in circuit.ports(head)])) is None:
                return None
            circuit = without_idle_edges(split_paths(named, plain=True, only=heads), batches)
        if (mlp := f"L{layer}MLP") in circuit.variables:
            circuit = without_idle_edges(split_neurons(circuit, mlp, batches), batches)
            for group in [group for group in circuit.learnt_operators if group.startswith(f"{mlp}.")]:
                deadline.check()
                circuit = name_inputs(circuit, [circuit.port(group)], batches, unblur)
            circuit = tidy(circuit)
    named = without_neurons(circuit, [OUTPUT])
    return None if named is None else write_out(without_idle_edges(write_out(named), batches))


def _name_logits(circuit: Circuit, values: Values, batches: Sequence[ObservedBatch]) -> Circuit | None:
    """Name the projections. A small term may break ties, so it counts as noise only if it is far from a formula."""

    def length(named: Circuit | None) -> float:
        return np.inf if named is None else sum(map(cost, named.reads[OUTPUT].forms.values()))

    largest = max(float(matrix.abs().max()) for matrix in circuit.reads[OUTPUT].weights.values())
    best, score = None, Scorer(batches, circuit)
    for share in LOGIT_TOLERANCES:
        trial = _name_port(circuit, OUTPUT, values, share * largest)
        if (
            trial is not None
            and length(trial) < length(best) / 2
            and score(trial).match >= score(circuit).match - SLACK
        ):
            best = trial
        if length(best) <= SHORT:
            break
    return best


def _name_port(circuit: Circuit, port: Port, values: Values, tolerance: float) -> Circuit | None:
    """Name the matrices of a query or of the logits. Each leaves a constant, which the last one or a bias takes up."""
    read = circuit.reads[port]
    hosts = [source for source in read.sources if (values[source].sum(1) - 1).abs().max() < VARIES]
    host = POS if POS in hosts else hosts[-1] if hosts else ONE
    constant = read.weights.get(ONE, torch.zeros(1, read.width, device=circuit.device))
    named = circuit.with_reads({port: Read({}, read.width)})
    for source in (source for source in read.sources if source != host):
        if (
            form := _shortest(circuit, Edge(port, source), read.weights[source], values, tolerance, centred=True)
        ) is None:
            return None
        named = with_form(named, Edge(port, source), form)
        rest = read.weights[source] - named.reads[port].weights.get(source, 0)
        constant = constant + values[source].mean(0, keepdim=True) @ rest
    matrix = constant if host == ONE else constant + read.weights[host]
    if (form := _shortest(circuit, Edge(port, host), matrix, values, tolerance, centred=False)) is None:
        return None
    return with_form(named, Edge(port, ONE if all(term.on_columns_only for term in form) else host), form)


def _shortest(
    circuit: Circuit, edge: Edge, matrix: Tensor, values: Values, tolerance: float, *, centred: bool
) -> Form | None:
    """Return a form for the matrix. One that also holds for values which never occurred wins if it is no longer."""
    grid, is_output = matrix.cpu().double().numpy(), edge.port == OUTPUT
    key = None if is_output else circuit.reads[edge.port.key].sources[0]
    every_row, every_column = (torch.eye(size) for size in grid.shape)
    shifts = not is_output or values.passes[0].batch.rule == "argmax"  # A softmax ignores a shift of all columns.
    seen = ExactMatrix(
        grid,
        *axes(circuit, edge),
        left=_span(values[edge.source], centred),
        right=_span(every_column if key is None else values[key], shifts),
        tolerance=tolerance,
    )
    whole = replace(
        seen,
        left=_span(every_row, centred) if _is_distribution(circuit, edge.source) else seen.left,
        right=_span(every_column, True) if key and _is_distribution(circuit, key) else seen.right,
    )
    views = [seen, *([replace(seen, causal=True)] if circuit.causal and edge.source == key == POS else [])]
    form = min((view.shortest() for view in views), key=cost)
    if np.allclose(whole.left, seen.left) and np.allclose(whole.right, seen.right) and len(views) == 1:
        return form
    wider = whole.shortest()
    return wider if wider is not None and (form is None or len(wider) <= len(form)) else form


def _is_distribution(circuit: Circuit, variable: str) -> bool:
    """Return whether a variable is `token`, `pos` or an aggregate of them, so that the weights say all about it."""
    if variable not in circuit.variables:
        return variable != ONE
    source = circuit.reads[circuit.port(variable)].sources[0]
    return not isinstance(circuit.variables[variable], FunctionOutput) and _is_distribution(circuit, source)


def _span(values: Tensor, centred: bool) -> np.ndarray:
    """Return the projection onto the directions in which these rows lie, or in which they differ if `centred`."""
    x = values.cpu().double().numpy()
    x = x - x.mean(0) if centred else x
    directions = np.linalg.eigh(x.T @ x)[1]
    directions = directions[:, abs(x @ directions).max(0) > VARIES]
    return np.asarray(directions @ directions.T)


def _simplified(circuit: Circuit, batches: Sequence[ObservedBatch]) -> Circuit:
    """Drop the digits, and the rules for single tokens such as BOS, that change no supervised logit."""
    batches = batches[:: 1 + len(batches) // 16]
    passes = [ForwardPass(circuit, batch) for batch in batches]

    def is_same(trial: Circuit) -> bool:
        gaps = (ForwardPass(trial, base.batch, base).logits() - base.logits() for base in passes)
        return all(gap.abs().max() < SAME_LOGITS for gap in gaps)

    for edge in [Edge(port, source) for port, read in circuit.reads.items() for source in read.forms]:
        form = circuit.reads[edge.port].forms.get(edge.source, ())
        short = tuple(term.scaled_to(float(f"{term.coefficient:.2g}")) for term in form)
        if short != form and is_same(trial := with_form(circuit, edge, short)):
            circuit, form = trial, short
        singles = [term for term in form if {pattern.kind for pattern in term.patterns} <= {"is", "not", "below"}]
        if not 0 < len(singles) <= MAX_EXCEPTIONS:
            continue
        trials = [with_form(circuit, edge, tuple(term for term in form if term not in singles or term.on_columns_only))]
        if len(singles) == len(form):
            on_keys = [
                PatternTerm(tuple(one for one in term.patterns if one.axis == "k"), term.coefficient) for term in form
            ]
            gone = with_form(circuit, edge, ())
            bias = gone.reads[edge.port].forms.get(ONE, ())
            trials = [gone, with_form(gone, Edge(edge.port, ONE), (*bias, *on_keys)), *trials]
        circuit = next(filter(is_same, trials), circuit)
    return tidy(circuit)
