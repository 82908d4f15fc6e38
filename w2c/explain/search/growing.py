"""Adds rules to a tuned circuit, picking them by their effect on the whole loss, not on one group's attention."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import torch

from w2c.explain.circuit import CircuitTree, GroupPath, HeadGroup, reads_a_group
from w2c.explain.search.conditions import rule_length
from w2c.explain.search.forward import CircuitPass
from w2c.explain.search.loss import residuals_of
from w2c.explain.search.rules import may_join
from w2c.explain.search.trial_data import TrialData
from w2c.explain.search.wiring import AllowedEdges
from w2c.fit.rules.rules import Condition, Rule, Term

_ADDED_PER_GROUP = 3  # How many of the best new rules are proposed for each head group.
_ROWS_PER_RUN = 2  # Gains are estimated from this many rows of each run: those with the steepest loss.
_FIRST_WEIGHT = 0.01  # A new rule's weight. It cannot be 0, which would remove the rule.
_PRIOR_CURVATURE = 1e-5  # Discounts terms that only a few pairs support.


def grow(
    circuit: CircuitTree,
    fitted: Mapping[int, HeadGroup],
    conditions: Sequence[Condition],
    data: TrialData,
    wiring: AllowedEdges,
) -> CircuitTree:
    """Return the circuit with the most promising rules added. A new rule may bring back a pruned group of `fitted`."""
    if not circuit.groups:
        return circuit
    groups = with_spare_groups(circuit, fitted)
    forwards = [CircuitPass.through(groups, batch) for batch in (*data.batches, *data.traced)]
    paths: list[GroupPath] = [path for number in groups for path in wiring.paths_from(number, forwards)]
    gradients = [_gradients(circuit, forward, data) for forward in forwards]
    for number, group in circuit.groups.items():
        offered = [*conditions, *wiring.relations(number, paths)]
        terms = _best_terms(group, offered, forwards, [own[number] for own in gradients])
        groups[number] = replace(group, rules=(*group.rules, *(Rule(_FIRST_WEIGHT, term) for term in terms)))
    return CircuitTree(groups, circuit.outputs).without_unread()


def with_spare_groups(circuit: CircuitTree, fitted: Mapping[int, HeadGroup]) -> dict[int, HeadGroup]:
    """Return the circuit's groups, and those of `fitted` whose heads are free and whose sources remain."""
    taken, groups = {head for group in circuit.groups.values() for head in group.heads}, dict[int, HeadGroup]()
    for number, group in fitted.items():
        if number in circuit.groups:
            groups[number] = circuit.groups[number]
        elif taken.isdisjoint(group.heads) and all(set(path) <= groups.keys() for _, path in group.relations()):
            groups[number] = group
    return groups


def _gradients(circuit: CircuitTree, forward: CircuitPass, data: TrialData) -> dict[int, torch.Tensor]:
    """Return two gradients with respect to each group's attention scores (2, T, R, rows, n).

    The first is that of the loss. The second is that of a random projection of the residuals, and estimates the
    curvature.
    """
    own = CircuitPass(forward.batch)
    parameters = torch.tensor(circuit.parameters(), dtype=torch.float32)[None].requires_grad_()
    with torch.enable_grad():
        residuals = residuals_of(circuit, own, own.run(circuit, parameters, all_runs=True), data)
    scores = [own.scores[number] for number in circuit.groups]
    signs = torch.randn(residuals.shape, generator=torch.Generator().manual_seed(0)).sign()
    both = [torch.autograd.grad(residuals, scores, along, retain_graph=True) for along in (residuals.detach(), signs)]
    return {number: torch.stack(pair) for number, *pair in zip(circuit.groups, *both, strict=True)}


def _best_terms(
    group: HeadGroup,
    conditions: Sequence[Condition],
    forwards: Sequence[CircuitPass],
    gradients: Sequence[torch.Tensor],
) -> list[Term]:
    """Return the new terms with the most estimated gain for their length, and the best one that reads a group."""
    bases: list[Term] = [(), *dict.fromkeys(rule.term[:1] for rule in group.rules)]
    gradient, curvature = torch.zeros(2, len(bases), len(conditions))
    for forward, both in zip(forwards, gradients, strict=True):
        trials, rows = forward.batch.size, both.shape[3]
        steepest = both.abs().sum(dim=(0, 4)).topk(min(rows, _ROWS_PER_RUN), dim=2).indices
        trial, run = torch.arange(trials)[:, None, None], torch.arange(forward.batch.runs)[:, None]
        index = (trial, run, steepest + forward.batch.width - rows)
        values = {one: forward.rows(one, index).flatten(1) for one in {*conditions, *(base[0] for base in bases[1:])}}
        factors = torch.stack([torch.ones_like(values[conditions[0]]), *(values[base[0]] for base in bases[1:])], dim=1)
        weighted = both[:, trial, run, steepest].flatten(2)[:, :, None] * factors  # (2, T, bases, pairs)
        by_trial = weighted @ torch.stack([values[condition] for condition in conditions], dim=1).mT
        gradient, curvature = gradient + by_trial[0].sum(dim=0), curvature + by_trial[1].square().sum(dim=0)
    gains = gradient.square() / (curvature + _PRIOR_CURVATURE)
    known = {frozenset(rule.term) for rule in group.rules}
    worth = {
        (*base, condition): gain / rule_length((*base, condition))
        for base, row in zip(bases, gains.tolist(), strict=True)
        for condition, gain in zip(conditions, row, strict=True)
        if may_join(base, condition) and frozenset((*base, condition)) not in known
    }
    ranked = sorted(worth, key=worth.__getitem__, reverse=True)
    return list(dict.fromkeys([*ranked[:_ADDED_PER_GROUP], *list(filter(reads_a_group, ranked))[:1]]))
