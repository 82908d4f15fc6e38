"""Proves or refutes that two sides agree, by a breadth-first search of all the states that they can reach together."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from w2c.discrete.proof.circuit import LARGEST_EXACT, Claim, Stepper, Wire
from w2c.discrete.proof.inputs import CoveredInputs

ROWS = 16_384  # About this many transitions are taken at once.
LEAST_ROWS = 400  # However few transitions are taken at once, they cost about as much as this many.
# A network's output must keep this far from a tie, plus a share of the largest value on the way to it. The network
# adds its terms in another order than the circuit does, which moves its output by far less.
TIE_MARGIN, ROUND_OFF = 1e-6, 1e-12


@dataclass(frozen=True)
class Exploration:
    """How far the search came. `complete` means that the claim holds in every state that can be reached."""

    states: int
    length: int  # The claim holds on all inputs of up to this length.
    complete: bool = False
    suspect: np.ndarray | None = None  # The shortest input [step, input] on which it may not hold.


def explore(claim: Claim, inputs: CoveredInputs, budget: int) -> Exploration:
    """Follow every input from every joint state, for up to `budget` transitions."""
    if inputs.count > budget:
        return Exploration(1, 0)
    stepper, symbols = Stepper(claim), inputs.every_step()
    circuit, summed = claim.circuit, _terms(claim)
    exact = circuit.upstream([*claim.ours, *circuit.faults, *(() if claim.rounded else claim.theirs)])
    exact += [circuit.following[wire] for wire in claim.memories()]
    states, seen = stepper.start, set(_as_bytes(stepper.start))
    origins: list[np.ndarray] = []  # For each length, the transition that first led to each of its new states.
    while len(states):
        total = len(states) * len(symbols)
        if (budget := budget - max(total, LEAST_ROWS)) < 0:
            return Exploration(len(seen), len(origins))
        reached, taken = [], []
        for first in range(0, total, ROWS):
            moves = np.arange(first, min(first + ROWS, total))
            following, values = stepper.step(states[moves // len(symbols)], symbols[moves % len(symbols)])
            if (wrong := np.broadcast_to(_violated(claim, values, _largest(values, summed)), moves.shape)).any():
                path = _path(origins, int(moves[np.argmax(wrong)]), len(symbols))
                return Exploration(len(seen), len(origins), suspect=symbols[path])
            if not _largest(values, exact) < LARGEST_EXACT:
                return Exploration(len(seen), len(origins))
            firsts = dict(zip(_as_bytes(following[::-1]), range(len(moves) - 1, -1, -1), strict=True))
            new = sorted(row for state, row in firsts.items() if state not in seen)
            seen.update(firsts)
            reached.append(following[new])
            taken.append(moves[new])
        states = np.concatenate(reached)
        origins.append(np.concatenate(taken))
    return Exploration(len(seen), len(origins), complete=True)


def _as_bytes(states: np.ndarray) -> list[bytes]:
    if not states.shape[1]:
        return [b""] * len(states)
    return list(np.ascontiguousarray(states).view(f"V{states.shape[1] * states.itemsize}").ravel().tolist())


def _terms(claim: Claim) -> set[Wire]:
    """Return the wires whose round-off reaches the second side's outputs, leaving out those that only choose."""
    found = set(claim.theirs)
    for wire in reversed(claim.wires()):
        if wire in found:
            op, args, _ = claim.circuit.gates[wire]
            found.update(args[op == "where" :])
    return found


def _largest(values: dict[Wire, np.ndarray], wires: Iterable[Wire]) -> float:
    """Return the largest size of any of the wires' values, or NaN if one is undefined."""
    return float(np.abs(np.concatenate([values[wire] for wire in wires])).max())


def _violated(claim: Claim, values: dict[Wire, np.ndarray], largest: float) -> np.ndarray:
    """Return for each row whether the claim fails at this step: a fault occurs, or the sides' outputs differ."""
    allowed = 0.5 - TIE_MARGIN - ROUND_OFF * largest if claim.rounded else 0.0
    holds = np.ones(1, dtype=bool)
    for fault in claim.circuit.faults:
        holds = holds & (values[fault] == 0)
    with np.errstate(invalid="ignore"):
        for ours, theirs in zip(claim.ours, claim.theirs, strict=True):
            holds = holds & (np.abs(values[ours] - values[theirs]) <= allowed)
            holds = holds & (values[ours] % 1 == 0) if claim.rounded else holds
    return ~holds


def _path(origins: list[np.ndarray], move: int, symbols: int) -> list[int]:
    """Return the symbols that lead from the start through the transition `move`."""
    path = [move % symbols]
    for earlier in reversed(origins):
        move = int(earlier[move // symbols])
        path.append(move % symbols)
    return path[::-1]
