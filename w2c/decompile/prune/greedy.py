"""Greedy pruning: mean-ablate the edges that matter least, refit, and repeat."""

from collections import defaultdict
from collections.abc import Iterator

from w2c.decompile.circuit.fitting import ablate
from w2c.decompile.circuit.graph import Circuit, Edge
from w2c.decompile.circuit.rewrites import tidy
from w2c.decompile.circuit.scoring import measure
from w2c.decompile.circuit.search import Search

Cut = frozenset[Edge]  # A set of edges that are ablated together.

MAX_RISE = 0.05  # The rise in cost (divergence plus mismatch) of one round, which a short refit can win back.
HARMLESS = 0.005  # A loss of match that needs no refit.
HOPELESS = 1.5  # A cut that raises the cost this much is not worth a refit, unless that can solve the readout.
NEAR_MISS = 0.25  # A match this far below the floor earns a longer refit.
GIVE_UP = 0.6  # A cut whose match falls below this is ranked without scoring it to the end.
FREE = 1e-3  # This is added to each rise, so that free cuts are ranked by the statements that they save.
LINES_WEIGHT = 10  # A cut that saves a tenth of the statements may cost twice as much as one that saves none.
VITAL = 0.5  # A cut that raised the cost this much is measured again only when nothing cheaper is left.


def prune_greedily(
    circuit: Circuit, search: Search, floor: float, *, refit_steps: int, retries: int, max_rise: float = MAX_RISE
) -> Iterator[Circuit]:
    """Yield ever smaller circuits whose match reaches `floor`.

    A round takes the cheapest cuts until the cost has risen by `max_rise`, and refits for `refit_steps`. If that fails,
    the best `retries` cuts are tried alone.
    """
    rises: dict[Cut, float] = {}
    refused: set[Cut] = set()
    while cuts := [cut for cut in _cuts(circuit) if cut not in refused]:
        means = measure(circuit, search.evidence.probe).means
        score = search.scorer(search.evidence.probe, base=circuit)
        start = score(circuit)
        unsure = [cut for cut in cuts if rises.get(cut, 0) < VITAL]
        costs = search.costs(score, (ablate(circuit, cut, means) for cut in unsure), GIVE_UP)
        rises |= {cut: cost - start.cost for cut, cost in zip(unsure, costs, strict=True)}
        saved = {cut: circuit.lines - tidy(ablate(circuit, cut, means)).lines for cut in cuts}
        cuts.sort(key=lambda cut: (max(rises[cut], 0) + FREE) / (1 + saved[cut] / circuit.lines * LINES_WEIGHT))

        smaller, taken = circuit, list[Cut]()
        for cut in (cut for cut in cuts if rises[cut] < max_rise):
            if cut.isdisjoint(smaller.edges):
                continue
            trial = ablate(smaller, cut, means)
            if score(trial, give_up_below=start.match - max_rise).cost - start.cost < max_rise:
                smaller, taken = trial, [*taken, cut]

        # If the whole round fails, half of it may hold. After that, single cuts get a refit each.
        attempts = [taken, taken[: len(taken) // 2]] if len(taken) > 2 else [taken] if taken else []
        attempts += [[cut] for cut in cuts[:retries] if rises[cut] < HOPELESS or search.readout]
        for attempt in attempts:
            if refused.issuperset(attempt):
                continue
            trial = tidy(ablate(circuit, frozenset().union(*attempt), means))
            # Match may be traded for fewer statements, but not for fewer edges within a statement.
            least = floor if trial.lines < circuit.lines else max(floor, search.match(circuit) - 2 * HARMLESS)
            trial = _recovered(trial, search, search.match(circuit), least, refit_steps)
            if search.match(trial) >= least:
                circuit = trial
                yield circuit
                break
            refused.update(attempt if len(attempt) == 1 else ())
        else:
            return


def _recovered(circuit: Circuit, search: Search, before: float, floor: float, steps: int) -> Circuit:
    """Return the circuit, refitted unless its match is still about what it was `before` the cut."""
    if search.match(circuit) >= max(before - HARMLESS, 1 - 4 * HARMLESS, floor):
        return circuit
    # A short refit mends large damage, and seldom closes a narrow gap.
    if not (search.is_slow(circuit) and search.is_near_miss(circuit, floor, floor - NEAR_MISS)):
        circuit = search.refit(circuit, steps)
    # A near miss is often a fit that has not finished.
    return search.refit(circuit, 2 * steps) if search.is_near_miss(circuit, floor, floor - NEAR_MISS) else circuit


def _cuts(circuit: Circuit) -> list[Cut]:
    """List the cuts to try: groups (a variable's readers, a head's keys, a port's sources), and single edges."""
    groups: dict[object, set[Edge]] = defaultdict(set)
    for edge in circuit.edges:
        port = edge.port
        if port.role == "key":
            groups["keys", port.node].add(edge)
        if port.role != "value":
            groups[port].add(edge)
        groups[edge.source].add(edge)
    singles = [frozenset({edge}) for edge in circuit.edges]
    whole = [frozenset(group) for name, group in groups.items() if name not in ("token", "pos") or len(group) == 1]
    return list(dict.fromkeys([*whole, *singles]))
