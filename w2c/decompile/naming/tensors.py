"""Replaces the matrices of selectors and projections by short sums of patterns (step 4 of arXiv 2602.08857)."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from w2c.decompile.circuit.evidence import ObservedBatch
from w2c.decompile.circuit.fitting import form_matrix
from w2c.decompile.circuit.forward import ForwardPass
from w2c.decompile.circuit.graph import CLASSES, ONE, OUTPUT, TOKEN, Circuit, Edge, Form
from w2c.decompile.circuit.scoring import measure, sums_to_one
from w2c.decompile.circuit.search import Search
from w2c.decompile.naming.templates import SMALL, Axis, MatrixToName
from w2c.drasp.patterns import PatternTerm
from w2c.drasp.resemblance import nearest_diagonal

REFIT_STEPS = 40  # The steps of Adam in which a circuit adapts to a newly named matrix.
FINALISTS = 3  # This many forms get a refit, which costs far more than ranking them.
COST_OF_TERM = 0.002  # This is added to the cost for each term, and decides only between forms that do equally well.
WORTH_REFIT = 0.3  # A longer refit would not recover a match below this.
CLOSE = 0.02  # A form that loses no more match than this ends the search for a better one.
TOLERANCE = 0.007  # The match that tidying one tensor may cost.
UNCHECKED_DIGITS = 4  # A refit of some tens of steps settles fewer digits than this.
BACKGROUND = 0.25  # The weight of the pairs that merely occur together, beside those that attention picks.


def with_form(circuit: Circuit, edge: Edge, form: Form) -> Circuit:
    """Return the circuit with this sum of named terms as the edge's matrix. An empty sum removes the edge."""
    read = circuit.reads[edge.port]
    if not (form := tuple(term for term in form if term.coefficient)):
        return circuit.with_reads({edge.port: read.without(edge.source)})
    matrix = form_matrix(form, (circuit.width(edge.source), read.width), circuit.device)
    return circuit.with_reads({edge.port: read.with_matrix(edge.source, matrix, form)})


def _scaled(form: Form, factor: float) -> Form:
    return tuple(term.scaled_to(term.coefficient * factor) for term in form)


def can_name(circuit: Circuit, edge: Edge) -> bool:
    """Return whether both axes of the edge's matrix have a known basis, such as tokens or positions."""
    if edge.port.node in circuit.rotations:
        return False
    return circuit.basis(edge.source) is not None and _column_basis(circuit, edge) is not None


def is_nearly_diagonal(circuit: Circuit, edge: Edge) -> bool:
    """Return whether the edge's matrix is close to a multiple of the identity, shifted or not."""
    return nearest_diagonal(circuit.reads[edge.port].weights[edge.source].cpu().numpy()) is not None


def _column_basis(circuit: Circuit, edge: Edge) -> str | None:
    if edge.port == OUTPUT:
        return TOKEN if circuit.alphabet.outputs is None else CLASSES
    return circuit.basis(circuit.reads[edge.port.key].sources[0])


def axes(circuit: Circuit, edge: Edge) -> tuple[Axis, Axis]:
    """Return the rows and the columns of an edge's matrix."""
    special = circuit.alphabet.special
    return (
        Axis("q", circuit.basis(edge.source) or "", circuit.width(edge.source), special),
        Axis("k", _column_basis(circuit, edge) or "", circuit.reads[edge.port].width, special),
    )


def name_tensor(circuit: Circuit, edge: Edge, search: Search, floor: float) -> Circuit | None:
    """Return the refitted circuit with a form for the edge's matrix, or None if none keeps the match at `floor`."""
    start = _move_constant(circuit, edge, search.evidence.probe)
    score = search.scorer(search.evidence.probe, base=start)
    nothing = with_form(start, edge, ())
    ranked = [(score(nothing, give_up_below=WORTH_REFIT).cost - COST_OF_TERM, nothing)]
    for size, form in _matrix_to_name(start, edge, search.evidence.fit[::3]).candidates():
        trials = [with_form(start, edge, _scaled(form, factor)) for factor in (1, 3)]
        costs = [cost + COST_OF_TERM * size for cost in search.costs(score, trials, WORTH_REFIT)]
        ranked.append((min(costs), trials[int(np.argmin(costs))]))
    ranked.sort(key=lambda entry: entry[0])
    best, good = None, max(floor, search.match(circuit) - CLOSE)
    for _, trial in ranked[:FINALISTS]:
        if search.match(trial) < search.match(circuit):
            trial = search.refit(trial, REFIT_STEPS)
        if WORTH_REFIT < search.match(trial) < good:
            trial = search.refit(trial, 2 * REFIT_STEPS)
        if search.match(trial) >= good:
            return trial
        best = max(best or trial, trial, key=search.match)
    return best if best is not None and search.match(best) >= floor else None


def sketch_readout(circuit: Circuit, batches: Sequence[ObservedBatch]) -> Circuit | None:
    """Return the circuit with unfitted patterns for all its projections, or None if some input has no basis.

    Rare positions leave most of a wide matrix unknown, whereas a diagonal learnt at one token holds for all.
    """
    edges = [Edge(OUTPUT, source) for source in circuit.reads[OUTPUT].weights]
    if circuit.reads[OUTPUT].width <= SMALL or not all(can_name(circuit, edge) for edge in edges):
        return None
    for edge in edges:
        circuit = with_form(circuit, edge, _matrix_to_name(circuit, edge, batches).sketch())
    return circuit


def _move_constant(circuit: Circuit, edge: Edge, batches: Sequence[ObservedBatch]) -> Circuit:
    """Move a constant between the port's bias and the edge's matrix, which is exact if the variable sums to 1.

    The port's last learnt matrix absorbs the whole bias. Any other gives its mean to the bias.
    """
    read = circuit.reads[edge.port]
    if edge.source == ONE or ONE in read.forms or not sums_to_one(circuit, edge.source, batches):
        return circuit
    if all(other.source in (edge.source, ONE) for other in circuit.learnt_tensors if other.port == edge.port):
        moved = read.without(ONE).plus(edge.source, read.weights[ONE]) if ONE in read.weights else read
    else:
        mean = measure(circuit, batches).means[edge] @ read.weights[edge.source]
        moved = read.plus(edge.source, -mean).plus(ONE, mean)
    return circuit.with_reads({edge.port: moved})


@torch.no_grad()
def _matrix_to_name(circuit: Circuit, edge: Edge, batches: Sequence[ObservedBatch]) -> MatrixToName:
    """Return an edge's matrix, with each entry weighted by how often these batches use it."""
    port, matrix = edge.port, circuit.reads[edge.port].weights[edge.source]
    picked, present = torch.zeros_like(matrix), torch.zeros_like(matrix)
    for batch in batches:
        forward = ForwardPass(circuit, batch)
        everywhere, mask = forward.everywhere(port), forward.mask(port)
        rows = forward.value(edge.source, everywhere).abs()[mask].T
        if port == OUTPUT:
            picked += rows @ batch.decisions.float()
            present += rows.sum(1, keepdim=True) / matrix.shape[1]
        else:
            node = circuit.head_node(port.node)
            picked += rows @ forward.keys_under(forward.pattern(node), port)[mask]
            present += rows @ forward.keys_under(forward.uniform_pattern(node), port)[mask]
    weights = picked / picked.sum().clamp(min=1e-9) + BACKGROUND * present / present.sum().clamp(min=1e-9)
    return MatrixToName(
        matrix.cpu().double().numpy(),
        weights.cpu().double().numpy(),
        *axes(circuit, edge),
        softmax=port != OUTPUT or batches[0].rule == "argmax",
    )


class _FormEditor:
    """Changes one tensor's form, and keeps each change after which the match still holds."""

    def __init__(self, circuit: Circuit, edge: Edge, search: Search, floor: float) -> None:
        self.circuit, self._edge, self._search = circuit, edge, search
        self._score = search.scorer(search.evidence.check, base=circuit)
        self.match = search.match(circuit)
        self.floor = max(min(floor, self.match), self.match - TOLERANCE)

    @property
    def form(self) -> Form:
        return self.circuit.reads[self._edge.port].forms.get(self._edge.source, ())

    @property
    def _is_only_selector(self) -> bool:
        return sum(len(self.circuit.reads[port].weights) for port in self.circuit.queries(self._edge.port.node)) == 1

    def attempt(self, form: Form, least: float | None = None) -> bool:
        least = self.floor if least is None else least
        trial = with_form(self.circuit, self._edge, form)
        match = self._score(trial, give_up_below=least).match
        if match < least and (resolved := self._search.resolve(trial)) is not trial:
            trial, match = resolved, self._search.match(resolved)
        if match >= least:
            self.circuit, self.match, self.floor = trial, match, max(self.floor, match - TOLERANCE)
        return match >= least

    def drop(self, terms: Form) -> None:
        """Drop all these terms if the match allows, and otherwise try each half of them in the same way."""
        rest = tuple(term for term in self.form if term not in terms)
        # A head's only selector stays, since pruning kept it on divergence too and only match is seen here.
        may_go = bool(terms) and (bool(rest) or self._edge.port == OUTPUT or not self._is_only_selector)
        if not (may_go and self.attempt(rest)) and len(terms) > 1:
            self.drop(terms[: len(terms) // 2])
            self.drop(terms[len(terms) // 2 :])


def drop_terms(circuit: Circuit, edge: Edge, search: Search, floor: float) -> Circuit:
    """Return the circuit without the terms of the edge's form that the match does not need."""
    editor = _FormEditor(circuit, edge, search, floor)
    if not editor.form:
        return circuit
    weights = _matrix_to_name(circuit, edge, search.evidence.probe).weights

    def effect(term: PatternTerm) -> float:
        return float(np.sum(weights * np.square(term.coefficient * term.grid(*weights.shape))))

    # Cosines stay: one alone would give the same predictions, but all of them are part of the mechanism.
    editor.drop(tuple(term for term in sorted(editor.form, key=effect) if not term.is_wave))
    return editor.circuit


def drop_conditions(circuit: Circuit, edge: Edge, search: Search, floor: float) -> Circuit:
    """Return the circuit without the conditions in the edge's form that exclude tokens to no effect."""
    editor = _FormEditor(circuit, edge, search, floor)
    for term in editor.form:
        for pattern in [pattern for pattern in term.patterns if pattern.kind in ("not", "below")]:
            wider = replace(term, patterns=tuple(other for other in term.patterns if other != pattern))
            form = tuple(wider if one == term else one for one in editor.form)
            if wider.patterns and editor.attempt(form, editor.match):
                term = wider
    return editor.circuit


def round_terms(circuit: Circuit, edge: Edge, search: Search, floor: float) -> Circuit:
    """Return the circuit with the roundest coefficients that keep the match, doubled where that raises it."""
    editor = _FormEditor(circuit, edge, search, floor)
    if edge.port != OUTPUT and editor.match < 1:
        editor.attempt(_scaled(editor.form, 2), least=editor.match + 1e-6)
    for index, term in enumerate(editor.form):
        for value in _roundings(term.coefficient):
            form = (*editor.form[:index], term.scaled_to(value), *editor.form[index + 1 :])
            if value == term.coefficient or editor.attempt(form):
                break
    return editor.circuit


def _roundings(value: float) -> list[float]:
    """Return roundings of `value`, roundest first. None of them is 0, since that would drop the term."""
    significant = [float(f"{value:.{digits}g}") for digits in (1, 2, 3, 5)]
    return list(dict.fromkeys([float(round(significant[0]) or np.sign(value)), *significant]))


def shorten_numbers(circuit: Circuit) -> Circuit:
    """Return the circuit with each named coefficient cut to `UNCHECKED_DIGITS`, for when the time has run out."""
    for port, read in circuit.reads.items():
        for source, form in read.forms.items():
            short = tuple(term.scaled_to(float(f"{term.coefficient:.{UNCHECKED_DIGITS}g}")) for term in form)
            circuit = with_form(circuit, Edge(port, source), short)
    return circuit


def scale_logits(circuit: Circuit, search: Search, floor: float) -> Circuit:
    """Scale the named projections together to the smallest whole numbers that keep the match."""
    read = circuit.reads[OUTPUT]
    if not read.forms or len(read.forms) < len(read.weights):
        return circuit
    score, match = search.scorer(search.evidence.check, base=circuit), search.match(circuit)
    least = max(min(floor, match), match - TOLERANCE)
    largest = max(abs(term.coefficient) for form in read.forms.values() for term in form)
    waves = [abs(term.coefficient) for form in read.forms.values() for term in form if term.is_wave]
    for scale in (1, 2, 3, 4, 5, 10, 20, 50, 100):
        if scale * min(waves, default=largest) < largest:  # No cosine is rounded away.
            continue
        trial = circuit
        for source, form in read.forms.items():
            whole = tuple(term.scaled_to(round(term.coefficient * scale / largest)) for term in form)
            trial = with_form(trial, Edge(OUTPUT, source), whole)
        if score(trial, give_up_below=least).match >= least:
            return trial
    return circuit
