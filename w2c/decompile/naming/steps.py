"""The order of naming: first a pruned circuit's MLPs and then its tensors, as far as the match allows."""

from collections.abc import Callable, Generator, Iterator
from functools import partial

from w2c.decompile.circuit.deadline import OutOfTimeError
from w2c.decompile.circuit.graph import ONE, OUTPUT, Circuit, Edge
from w2c.decompile.circuit.readout import is_solvable, tabulate_readout
from w2c.decompile.circuit.rewrites import tidy, write_out
from w2c.decompile.circuit.search import Search
from w2c.decompile.naming import tensors
from w2c.decompile.naming.operators import linearise_operator, name_operator, split_operator
from w2c.decompile.naming.waves import name_waves
from w2c.decompile.prune.greedy import prune_greedily

Replacement = Callable[[Circuit, str, Search, float], Circuit | None]

SLACK = 0.02  # The match that pruning may give up after a replacement.
LONG_REFIT_STEPS = 300  # The steps in each of the two refits of a circuit that keeps an MLP.
MAX_LINES_TO_NAME_TENSORS = 16  # Each tensor costs several refits, and a longer program is hard to read anyway.
REFIT_STEPS, LINEAR_RETRIES = 20, 3  # These are for pruning after a replacement, which starts from a fitted circuit.
NOISE = 0.01  # The match that a circuit below the floor may still lose: about what a refit changes by chance.
# Replacing an MLP may add a few statements while other MLPs remain, and more if it was the last.
EXTRA_LINES, EXTRA_LINES_FOR_LAST = 2, 6


def name_circuit(circuit: Circuit, search: Search, floor: float) -> Circuit:
    """Return the circuit with as many MLPs and matrices named as the match and the time allow.

    Each step keeps the match at `floor`, or about where it was if it began below that.
    """
    named = write_out(circuit)
    try:
        for step in _steps(named, search, floor):
            named = step
    except OutOfTimeError:
        named = tensors.shorten_numbers(named)
    return tidy(named)


def _steps(circuit: Circuit, search: Search, floor: float) -> Iterator[Circuit]:
    """Yield the circuit after each step of naming. `floor` is the match that the steps should keep."""
    if circuit.lines > MAX_LINES_TO_NAME_TENSORS:
        circuit = yield from _try_diagonals(circuit, search, min(floor, search.match(circuit) - NOISE))
    circuit = yield from _name_operators(circuit, search, min(floor, search.match(circuit) - NOISE))
    if circuit.learnt_operators and search.swap_weight:  # Slow refits would buy a few names in a partial program.
        return
    # An MLP that stays can at least be fitted well, which leaves room for naming the tensors around it.
    for room in (SLACK, 0 if search.is_slow(circuit) else SLACK):
        if circuit.learnt_operators and search.match(circuit) < floor + room:
            yield (circuit := search.refit(circuit, LONG_REFIT_STEPS))
    # A program that will be partial anyway should not spend its margin on names.
    match = search.match(circuit)
    floor = min(floor + SLACK, match) if circuit.learnt_operators else min(floor, match - NOISE)
    yield from _name_tensors(circuit, search, floor)


def _try_diagonals(circuit: Circuit, search: Search, floor: float) -> Generator[Circuit, None, Circuit]:
    """Put a diagonal in place of each matrix that is close to one, and prune again.

    A network spends many small terms on correcting its large ones, and a clean diagonal needs none of them.
    """
    before = circuit
    for edge in circuit.learnt_tensors:
        if (named := _try_naming(circuit, edge, search, floor, diagonal_only=True)) is not None:
            circuit = tidy(named)
    if circuit is before:
        return circuit
    yield circuit
    for smaller in prune_greedily(circuit, search, floor, refit_steps=2 * REFIT_STEPS, retries=LINEAR_RETRIES):
        yield (circuit := write_out(smaller))
    return circuit


def _name_operators(circuit: Circuit, search: Search, floor: float) -> Generator[Circuit, None, Circuit]:
    """Try each kind of replacement on each MLP, last first, and prune after each that holds."""
    replacements: dict[str, Replacement] = {
        "linear": linearise_operator,
        "library": partial(name_operator, formulas=False),
        "waves": name_waves,
        "split": _split_and_name,
        "formula": partial(name_operator, formulas=True),
    }
    tried: set[tuple[str, str, tuple[str, ...]]] = set()
    while untried := [
        attempt
        for kind in replacements
        for name in reversed(circuit.learnt_operators)
        if (attempt := (kind, name, tuple(sorted(circuit.reads[circuit.port(name)].sources)))) not in tried
    ]:
        tried.add(untried[0])
        kind, name, _ = untried[0]
        if (replaced := replacements[kind](circuit, name, search, floor)) is not None:
            # Retries could make a new operator work from a faint trace in its inputs, which the network does not use.
            least, retries = max(floor, search.match(replaced) - SLACK), LINEAR_RETRIES if kind == "linear" else 0
            *_, pruned = replaced, *prune_greedily(replaced, search, least, refit_steps=REFIT_STEPS, retries=retries)
            # Replacing an MLP multiplies the paths through it, which is no gain if other MLPs remain.
            if pruned.lines <= circuit.lines + (EXTRA_LINES if pruned.learnt_operators else EXTRA_LINES_FOR_LAST):
                yield (circuit := write_out(pruned))
    return circuit


def _split_and_name(circuit: Circuit, name: str, search: Search, floor: float) -> Circuit | None:
    if (split := split_operator(circuit, name, search, floor)) is None:
        return None
    for part in [part for part in split.learnt_operators if part not in circuit.variables]:
        if part in split.variables:
            split = linearise_operator(split, part, search, floor) or split
    return split if len(split.learnt_operators) <= len(circuit.learnt_operators) else None


def _name_tensors(circuit: Circuit, search: Search, floor: float) -> Iterator[Circuit]:
    """Name and then simplify the tensors. Selectors come first, while the learnt readout can still adapt to them."""
    tabulate = search.evidence.fit[0].rule == "multilabel" and is_solvable(circuit)
    # A tensor that resists naming gets a second try, once the others have been named.
    for _ in range(2):
        before = len(circuit.learnt_tensors)
        for edge in sorted(circuit.learnt_tensors, key=lambda edge: (edge.port == OUTPUT, edge.source == ONE)):
            if tabulate and edge.port == OUTPUT:
                continue
            is_long = circuit.lines > MAX_LINES_TO_NAME_TENSORS  # Then only near-diagonals are worth the refits.
            if (named := _try_naming(circuit, edge, search, floor, diagonal_only=is_long)) is not None:
                yield (circuit := tidy(tensors.drop_terms(named, edge, search, floor)))
        if len(circuit.learnt_tensors) == before:
            break
    circuit = tensors.scale_logits(_each_form(tensors.drop_terms, circuit, search, floor), search, floor)
    circuit = _each_form(tensors.drop_terms, _each_form(tensors.round_terms, circuit, search, floor), search, floor)
    yield (circuit := _each_form(tensors.drop_conditions, circuit, search, floor))
    for tolerance, least in ((tensors.TOLERANCE, search.match(circuit) - SLACK), (0, floor)) if tabulate else ():
        table = tabulate_readout(circuit, search.evidence.fit, tolerance)
        if search.match(table) >= max(floor, least):
            yield table
            return


def _try_naming(circuit: Circuit, edge: Edge, search: Search, floor: float, diagonal_only: bool) -> Circuit | None:
    possible = edge in circuit.learnt_tensors and tensors.can_name(circuit, edge)
    wanted = possible and (not diagonal_only or tensors.is_nearly_diagonal(circuit, edge))
    return tensors.name_tensor(circuit, edge, search, floor) if wanted else None


def _each_form(
    simplify: Callable[[Circuit, Edge, Search, float], Circuit], circuit: Circuit, search: Search, floor: float
) -> Circuit:
    for edge in [Edge(port, source) for port, read in circuit.reads.items() for source in read.forms]:
        if edge.port in circuit.reads:
            circuit = tidy(simplify(circuit, edge, search, floor))
    return circuit
