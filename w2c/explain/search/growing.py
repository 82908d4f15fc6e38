"""More rules for a tuned circuit, picked by what they do for the whole loss, not for one line's attention."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import torch

from w2c.explain.circuit import Circuit, Line, Path, reads_a_line
from w2c.explain.search.conditions import rule_length
from w2c.explain.search.evidence import Evidence
from w2c.explain.search.forward import Forward
from w2c.explain.search.rules import may_join
from w2c.explain.search.tuning import residuals_of
from w2c.explain.search.wiring import Wiring
from w2c.fit.rules.rules import Condition, Rule, Term

_ADDED_PER_LINE = 3
_ROWS_PER_RUN = 2  # Of a line that is read at every position, the rows with the steepest loss stand for all.
_FIRST_WEIGHT = 0.01
_PRIOR_CURVATURE = 1e-5


def grow(
    circuit: Circuit, fitted: Mapping[int, Line], conditions: Sequence[Condition], evidence: Evidence, wiring: Wiring
) -> Circuit:
    """The circuit with the most promising rules added, at weights near 0. They may bring back lines of `fitted`."""
    lines = _with_spare_lines(circuit, fitted)
    forwards = [Forward.through(lines, block, evidence.slots) for block in evidence.blocks]
    paths: list[Path] = [path for number in lines for path in wiring.paths_from(number, forwards)]
    slopes = [_slopes(circuit, forward, evidence) for forward in forwards]
    for number, line in circuit.lines.items():
        offered = [*conditions, *wiring.relations(number, paths)]
        terms = _best_terms(line, offered, forwards, [own[number] for own in slopes])
        lines[number] = replace(line, rules=(*line.rules, *(Rule(_FIRST_WEIGHT, term) for term in terms)))
    return Circuit(lines, circuit.outputs).without_unread()


def _with_spare_lines(circuit: Circuit, fitted: Mapping[int, Line]) -> dict[int, Line]:
    """The circuit's lines, and those of `fitted` whose heads are still free and whose sources are still there."""
    taken, lines = {head for line in circuit.lines.values() for head in line.heads}, dict[int, Line]()
    for number, line in fitted.items():
        if number in circuit.lines:
            lines[number] = circuit.lines[number]
        elif taken.isdisjoint(line.heads) and all(set(path) <= lines.keys() for _, path in line.relations()):
            lines[number] = line
    return lines


def _slopes(circuit: Circuit, forward: Forward, evidence: Evidence) -> dict[int, torch.Tensor]:
    """By line, the scores' gradients of the loss and of a random projection of the residuals (2, T, 3, rows, n)."""
    own = Forward(forward.block, evidence.slots)
    parameters = torch.tensor(circuit.parameters(), dtype=torch.float32)[None].requires_grad_()
    with torch.enable_grad():
        residuals = residuals_of(circuit, own, parameters, evidence)
    scores = [own.scores[number] for number in circuit.lines]
    signs = torch.randn(residuals.shape, generator=torch.Generator().manual_seed(0)).sign()
    both = [torch.autograd.grad(residuals, scores, along, retain_graph=True) for along in (residuals.detach(), signs)]
    return {number: torch.stack(pair) for number, *pair in zip(circuit.lines, *both, strict=True)}


def _best_terms(
    line: Line, conditions: Sequence[Condition], forwards: Sequence[Forward], slopes: Sequence[torch.Tensor]
) -> list[Term]:
    bases: list[Term] = [(), *dict.fromkeys(rule.term[:1] for rule in line.rules)]
    gradient, curvature = torch.zeros(2, len(bases), len(conditions))
    for forward, both in zip(forwards, slopes, strict=True):
        trials, rows = forward.block.size, both.shape[3]
        steepest = both.abs().sum(dim=(0, 4)).topk(min(rows, _ROWS_PER_RUN), dim=2).indices
        trial, run = torch.arange(trials)[:, None, None], torch.arange(3)[:, None]
        index = (trial, run, steepest + forward.block.width - rows)
        values = {one: forward.rows(one, index).flatten(1) for one in {*conditions, *(base[0] for base in bases[1:])}}
        factors = torch.stack([torch.ones_like(values[conditions[0]]), *(values[base[0]] for base in bases[1:])], dim=1)
        weighted = both[:, trial, run, steepest].flatten(2)[:, :, None] * factors  # (2, T, bases, pairs)
        by_trial = weighted @ torch.stack([values[one] for one in conditions], dim=1).mT
        gradient, curvature = gradient + by_trial[0].sum(dim=0), curvature + by_trial[1].square().sum(dim=0)
    gains = gradient.square() / (curvature + _PRIOR_CURVATURE)
    known = {frozenset(rule.term) for rule in line.rules}
    worth = {
        (*base, one): gain / rule_length((*base, one))
        for base, row in zip(bases, gains.tolist(), strict=True)
        for one, gain in zip(conditions, row, strict=True)
        if may_join(base, one) and frozenset((*base, one)) not in known
    }
    ranked = sorted(worth, key=worth.__getitem__, reverse=True)
    return list(dict.fromkeys([*ranked[:_ADDED_PER_LINE], *list(filter(reads_a_line, ranked))[:1]]))
