"""Pruning by trained gates, as in arXiv 2602.08857. The loss is KL divergence plus a penalty for each open gate.

A closed gate leaves a constant in its edge's place, which is learnt along with the gates (optimal ablation).
"""

from collections.abc import Iterator

import torch

from w2c.decompile.circuit.fitting import BETAS, LEARNING_RATE, TunableCircuit, ablate, cycle, fitting_loss
from w2c.decompile.circuit.graph import Circuit, Edge
from w2c.decompile.circuit.rewrites import tidy
from w2c.decompile.circuit.search import Search

GATE_RATE = 0.3  # At this learning rate, an open gate can close within one round.
OPEN = 3.0  # The log-odds with which a gate starts.
# The hard concrete distribution of Louizos, Welling and Kingma (2018), which is often exactly 0 or exactly 1.
TEMPERATURE, STRETCH = 2 / 3, 0.1
SETBACKS = 2  # A stage ends when this many rounds have lost the match.


def prune_with_gates(
    circuit: Circuit,
    search: Search,
    floor: float,
    *,
    round_steps: int,
    refit_steps: int,
    penalty: float,
    penalty_growth: float,
    rounds: int,
) -> Iterator[Circuit]:
    """Yield smaller circuits as the penalty rises. A round that loses the match is undone, and slows the rise."""
    growth, setbacks = penalty_growth, 0
    odds: dict[Edge, float] = {}
    for _ in range(rounds):
        trial, trial_odds = _round(circuit, search, odds, penalty, round_steps)
        if len(trial.edges) == len(circuit.edges):
            odds = trial_odds
        elif search.match(trial := _recovered(trial, search, floor, refit_steps)) >= floor:
            circuit, odds = trial, trial_odds
            yield circuit
        elif (setbacks := setbacks + 1) == SETBACKS:
            return
        else:
            odds, penalty, growth = {}, penalty / growth, growth**0.5
        penalty *= growth


def _recovered(circuit: Circuit, search: Search, floor: float, steps: int) -> Circuit:
    circuit = search.refit(circuit, steps)
    return search.refit(circuit, 2 * steps) if floor / 2 < search.match(circuit) < floor else circuit


def _round(
    circuit: Circuit, search: Search, start: dict[Edge, float], penalty: float, steps: int
) -> tuple[Circuit, dict[Edge, float]]:
    """Train the gates, and return the circuit without the edges whose gates closed, and all gates' log-odds."""
    edges = [edge for edge in circuit.edges if not circuit.reads[edge.port].plain]
    if not edges:
        return circuit, {}
    tunable = TunableCircuit(circuit, search.evidence.probe, matrices=search.matrices)
    odds = torch.tensor([min(start.get(edge, OPEN), OPEN) for edge in edges], device=circuit.device, requires_grad=True)
    groups = [{"params": tunable.parameters, "lr": LEARNING_RATE / 3}, {"params": [odds], "lr": GATE_RATE}]
    optimiser = torch.optim.Adam(groups, betas=BETAS)
    for _, batch in zip(range(steps), cycle(search.evidence.fit, search.rng), strict=False):
        search.deadline.check()
        noise = odds.new_tensor(search.rng.logistic(size=len(edges)))
        gates = (((odds + noise) / TEMPERATURE).sigmoid() * (1 + 2 * STRETCH) - STRETCH).clamp(0, 1)
        loss = fitting_loss(tunable.circuit(dict(zip(edges, gates.unbind(), strict=True))), batch, search.rng)
        optimiser.zero_grad()
        (loss + penalty * odds.sigmoid().sum()).backward()
        optimiser.step()
    final = dict(zip(edges, odds.tolist(), strict=True))
    closed = [edge for edge in edges if final[edge] < 0]
    with torch.no_grad():
        return tidy(ablate(tunable.circuit(), closed, tunable.moments.means)), final
