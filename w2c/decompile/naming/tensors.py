"""Replacing the matrices of selectors and projections by short sums of patterns with round coefficients."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from w2c.decompile.circuit.evidence import ObservedBatch
from w2c.decompile.circuit.fitting import form_matrix
from w2c.decompile.circuit.forward import Forward
from w2c.decompile.circuit.graph import CLASSES, ONE, OUTPUT, TOKEN, Circuit, Edge, Form
from w2c.decompile.circuit.scoring import measure, sums_to_one
from w2c.decompile.circuit.search import Search
from w2c.decompile.naming.templates import SMALL, Axis, MatrixToName
from w2c.drasp.resemblance import nearest_diagonal

REFIT_STEPS = 40
FINALISTS = 3  # The forms that get a refit, which costs far more than ranking them.
COST_OF_TERM = 0.002  # In divergence plus mismatch: it decides only between forms that do about equally well.
WORTH_REFIT = 0.3  # A match below this is not one that a longer fit would mend.
CLOSE = 0.02  # A form that loses no more match than this ends the search for a better one.
TOLERANCE = 0.007  # The match that tidying one tensor may cost.
UNCHECKED_DIGITS = 4  # More than a refit of some tens of steps settles.
BACKGROUND = 0.25  # The weight of the pairs that merely occur together, beside those that attention picks.


def with_form(circuit: Circuit, edge: Edge, form: Form) -> Circuit:
    """The circuit with this sum of named terms as the edge's matrix. A sum of nothing removes the edge."""
    read = circuit.reads[edge.port]
    if not (form := tuple(term for term in form if term.coefficient)):
        return circuit.with_reads({edge.port: read.without(edge.source)})
    matrix = form_matrix(form, (circuit.width(edge.source), read.width), circuit.device)
    return circuit.with_reads({edge.port: read.with_matrix(edge.source, matrix, form)})


def _scaled(form: Form, factor: float) -> Form:
    return tuple(term.scaled_to(term.coefficient * factor) for term in form)


def can_name(circuit: Circuit, edge: Edge) -> bool:
    """Whether both axes of the matrix stand for something."""
    if edge.port.node in circuit.rotations:
        return False
    return circuit.basis(edge.source) is not None and _column_basis(circuit, edge) is not None


def is_nearly_diagonal(circuit: Circuit, edge: Edge) -> bool:
    """Whether the edge's matrix is close to a multiple of the identity, shifted or not."""
    return nearest_diagonal(circuit.reads[edge.port].weights[edge.source].cpu().numpy()) is not None


def _column_basis(circuit: Circuit, edge: Edge) -> str | None:
    if edge.port == OUTPUT:
        return TOKEN if circuit.alphabet.outputs is None else CLASSES
    return circuit.basis(circuit.reads[edge.port.key].sources[0])


def name_tensor(circuit: Circuit, edge: Edge, search: Search, floor: float) -> Circuit | None:
    """The circuit with a form for this matrix, refitted; or None if no form keeps the match at `floor`."""
    start = _move_constant(circuit, edge, search.evidence.probe)
    score = search.scorer(search.evidence.probe, base=start)
    nothing = with_form(start, edge, ())
    ranked = [(score(nothing, give_up_below=WORTH_REFIT).cost - COST_OF_TERM, nothing)]
    for size, form in _target(start, edge, search.evidence.fit[::3]).candidates():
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
    """The circuit with patterns for all its projections at once, to be fitted; None if some input has no basis.

    Rare positions leave most of a wide matrix unknown, whereas a diagonal learnt at one token holds for all.
    """
    edges = [Edge(OUTPUT, source) for source in circuit.reads[OUTPUT].weights]
    if circuit.reads[OUTPUT].width <= SMALL or not all(can_name(circuit, edge) for edge in edges):
        return None
    for edge in edges:
        circuit = with_form(circuit, edge, _target(circuit, edge, batches).sketch())
    return circuit


def _move_constant(circuit: Circuit, edge: Edge, batches: Sequence[ObservedBatch]) -> Circuit:
    """A variable that sums to 1 can trade a constant with the bias. The port's last learnt matrix takes the whole bias;
    any other hands over its mean, and is named for how it varies."""
    read = circuit.reads[edge.port]
    if edge.source == ONE or ONE in read.forms or not sums_to_one(circuit, edge.source, batches):
        return circuit
    others = [
        other for other in circuit.learnt_tensors if other.port == edge.port and other.source not in (edge.source, ONE)
    ]
    if not others:
        moved = read.without(ONE).plus(edge.source, read.weights[ONE]) if ONE in read.weights else read
    else:
        mean = measure(circuit, batches).means[edge] @ read.weights[edge.source]
        moved = read.plus(edge.source, -mean).plus(ONE, mean)
    return circuit.with_reads({edge.port: moved})


@torch.no_grad()
def _target(circuit: Circuit, edge: Edge, batches: Sequence[ObservedBatch]) -> MatrixToName:
    """An edge's matrix, with each entry weighted by how often these batches use it."""
    port, matrix = edge.port, circuit.reads[edge.port].weights[edge.source]
    picked, present = torch.zeros_like(matrix), torch.zeros_like(matrix)
    for batch in batches:
        forward = Forward(circuit, batch)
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
    special = circuit.alphabet.special
    return MatrixToName(
        matrix.cpu().double().numpy(),
        weights.cpu().double().numpy(),
        Axis("q", circuit.basis(edge.source) or "", matrix.shape[0], special),
        Axis("k", _column_basis(circuit, edge) or "", matrix.shape[1], special),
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
        """Drop all these terms, or else as many of each half as can go."""
        rest = tuple(term for term in self.form if term not in terms)
        # Whether a selector is needed at all was decided on divergence too; here only match is seen.
        may_go = bool(terms) and (bool(rest) or self._edge.port == OUTPUT or not self._is_only_selector)
        if not (may_go and self.attempt(rest)) and len(terms) > 1:
            self.drop(terms[: len(terms) // 2])
            self.drop(terms[len(terms) // 2 :])


def drop_terms(circuit: Circuit, edge: Edge, search: Search, floor: float) -> Circuit:
    """The circuit without the terms of this tensor that the match does not need."""
    editor = _FormEditor(circuit, edge, search, floor)
    if not editor.form:
        return circuit
    weights = _target(circuit, edge, search.evidence.probe).weights

    def effect(term_index: int) -> float:
        term = editor.form[term_index]
        return float(np.sum(weights * np.square(term.coefficient * term.grid(*weights.shape))))

    # One cosine would give the same decisions. They were chosen on the logits, and all are part of the mechanism.
    terms = (editor.form[index] for index in sorted(range(len(editor.form)), key=effect))
    editor.drop(tuple(term for term in terms if not term.is_wave))
    return editor.circuit


def drop_conditions(circuit: Circuit, edge: Edge, search: Search, floor: float) -> Circuit:
    """The circuit without the conditions of this tensor's terms that only leave out tokens to no effect."""
    editor = _FormEditor(circuit, edge, search, floor)
    for term in editor.form:
        for pattern in [pattern for pattern in term.patterns if pattern.kind in ("not", "below")]:
            wider = replace(term, patterns=tuple(other for other in term.patterns if other != pattern))
            if wider.patterns and editor.attempt(
                tuple(wider if one == term else one for one in editor.form), editor.match
            ):
                term = wider
    return editor.circuit


def round_terms(circuit: Circuit, edge: Edge, search: Search, floor: float) -> Circuit:
    """The circuit with the roundest coefficients that keep the match, sharpened where that raises it."""
    editor = _FormEditor(circuit, edge, search, floor)
    if edge.port != OUTPUT and editor.match < 1:
        editor.attempt(_scaled(editor.form, 2), least=editor.match + 1e-6)
    for index in range(len(editor.form)):
        term = editor.form[index]
        for value in _roundings(term.coefficient):
            if value == term.coefficient or editor.attempt(
                (*editor.form[:index], term.scaled_to(value), *editor.form[index + 1 :])
            ):
                break
    return editor.circuit


def _roundings(value: float) -> list[float]:
    """Roundest first. None is 0, since that would drop the term."""
    significant = [float(f"{value:.{digits}g}") for digits in (1, 2, 3, 5)]
    return list(dict.fromkeys([float(round(significant[0]) or np.sign(value)), *significant]))


def shorten_numbers(circuit: Circuit) -> Circuit:
    """The circuit with each named coefficient cut to `UNCHECKED_DIGITS`, when no time is left to try rounder ones."""
    for port, read in circuit.reads.items():
        for source, form in read.forms.items():
            short = tuple(term.scaled_to(float(f"{term.coefficient:.{UNCHECKED_DIGITS}g}")) for term in form)
            circuit = with_form(circuit, Edge(port, source), short)
    return circuit


def scale_logits(circuit: Circuit, search: Search, floor: float) -> Circuit:
    """Decisions do not depend on the logits' scale, so named projections can share the smallest whole numbers."""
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
