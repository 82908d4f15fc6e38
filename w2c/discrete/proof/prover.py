"""Proves two sides equal at every length, or finds an input on which they differ.

Joint states come first, since they give the shortest counterexample. If they do not run out, z3 tries an induction, and
failing that the sides are searched for a difference. Every budget is a count, so `verify` comes to the same result.
"""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from w2c.check.proof import Proof
from w2c.discrete.evaluate.execute import as_arguments
from w2c.discrete.network.graph import HardNetwork
from w2c.discrete.proof.circuit import Claim, GateCircuit, UnmodelledError
from w2c.discrete.proof.inputs import CoveredInputs
from w2c.discrete.proof.joint_states import explore
from w2c.discrete.proof.of_network import network_wires
from w2c.discrete.proof.of_source import source_wires
from w2c.discrete.proof.replay import LARGEST_COLUMN, DifferingSteps, Sides
from w2c.runs.seeds import stream
from w2c.sandbox import LoadedProgram
from w2c.tasks.numeric.data import Dataset

FIRST_TRANSITIONS, MOST_TRANSITIONS = 60_000, 1_200_000  # The budgets for joint states, before z3 and after it.
RELU_TRANSITIONS = 300_000  # z3 is slow on ReLUs, so for a network with sub-MLPs the first budget is this.
QUICK_EFFORT, EFFORT = 400_000, 2_000_000  # z3's own count of work for one question, which is the same on any machine.
TRIAL_STEPS = 64  # The length of the random input on which a proved file is also executed.
SHOWN_STEPS = 20  # The sentence spells out a counterexample of up to this many values.


@dataclass(frozen=True)
class ProofOutcome:
    """A proof, and for a refutation the difference that it shows."""

    proof: Proof
    difference: DifferingSteps | None = None
    attempted: bool = True  # False for data of a kind that no proof covers.


def prove_equal_to_network(
    program: LoadedProgram, network: HardNetwork, data: Dataset, quick: bool = False
) -> ProofOutcome:
    """Compare a program's file with the network that it was extracted from, on the inputs that `data` trains on."""
    if data.flow or not all(network.whole) or not (inputs := CoveredInputs.of(data, network)).are_whole:
        return _not_attempted("Proofs cover whole numbers and words, and this data has real numbers.")
    if not data.input_names and any(module.kind == "feedback" for module in network.modules):
        return _not_attempted("Proofs start from an empty history, which says nothing of a map's other orbits.")
    return decide(Sides(program, network, inputs, np.zeros(len(network.whole))), quick=quick)


def _not_attempted(reason: str) -> ProofOutcome:
    return ProofOutcome(Proof(status="undecided", covers=reason), attempted=False)


def decide(sides: Sides, seed: int = 0, quick: bool = False) -> ProofOutcome:
    """Prove or refute that the sides agree on all inputs. With `quick`, it gives up sooner."""
    claim, reached, obstacle = None, 0, "the joint states do not run out, and z3 finds no induction"
    try:
        claim = _claim(sides)
        has_relus = isinstance(sides.other, HardNetwork) and sides.other.sub_mlps
        outcome = _by_joint_states(sides, claim, RELU_TRANSITIONS if has_relus else FIRST_TRANSITIONS)[0]
        if outcome := outcome or _by_induction(sides, claim, QUICK_EFFORT if quick else EFFORT):
            return outcome
    except UnmodelledError as error:
        obstacle = f"the prover cannot follow {error}"
    if difference := sides.searched(stream(seed, "a difference between two sides")):
        return _refuted(sides, difference, "search")
    if claim and not quick:
        outcome, reached = _by_joint_states(sides, claim, MOST_TRANSITIONS)
        if outcome:
            return outcome
    known = f"agree on all inputs of up to {reached:,} steps, and a search" if reached > 1 else "were searched, which"
    covers = f"{_subject(sides)} {known} found no difference, but {obstacle}."
    return ProofOutcome(Proof(status="undecided", covers=covers))


def _claim(sides: Sides) -> Claim:
    """Build both sides into one circuit, and return the claim that their outputs are equal."""
    circuit, inputs = GateCircuit(), sides.inputs
    if not inputs.are_whole or sides.tolerance.any():
        raise UnmodelledError("real numbers")
    ours = source_wires(circuit, sides.program.source, inputs.words, len(inputs.names), "ours")
    if isinstance(sides.other, LoadedProgram):
        theirs = source_wires(circuit, sides.other.source, inputs.words, len(inputs.names), "theirs")
    else:
        theirs = network_wires(circuit, sides.other)
    if not len(ours) == len(theirs) == len(sides.tolerance):
        raise UnmodelledError("a program with another number of outputs")
    for index, wire in enumerate(ours):
        circuit.following[circuit.last_output(index)] = wire
    return Claim(circuit, ours, theirs, rounded=isinstance(sides.other, HardNetwork))


def _by_joint_states(sides: Sides, claim: Claim, budget: int) -> tuple[ProofOutcome | None, int]:
    """Return the outcome if there is one, and the length up to which the claim is known to hold."""
    found = explore(claim, sides.inputs, budget)
    if found.complete:
        states = "their one joint state" if found.states == 1 else f"all {found.states:,} of their joint states"
        return _proved(sides, f"as {states} show{'s' if found.states == 1 else ''}", "joint states"), found.length
    return _if_it_replays(sides, found.suspect, "joint states"), found.length


def _by_induction(sides: Sides, claim: Claim, effort: int) -> ProofOutcome | None:
    from w2c.discrete.proof.induction import induct  # z3 is slow to import, and most proofs do without it.

    found = induct(claim, sides.inputs, effort)
    if found.proved:
        limit = f", while the values that the network reads stay within ±{LARGEST_COLUMN:.0e}" if found.bounded else ""
        return _proved(sides, f"by induction{limit}", "z3")
    return _if_it_replays(sides, found.suspect, "z3")


def _if_it_replays(sides: Sides, suspect: np.ndarray | None, method: str) -> ProofOutcome | None:
    """Return a refutation if the sides differ when they are executed on the suspect input."""
    difference = None if suspect is None else sides.replayed(suspect)
    return None if difference is None else _refuted(sides, difference, method)


def _subject(sides: Sides) -> str:
    return "The two programs" if isinstance(sides.other, LoadedProgram) else "The program and the hardened network"


def _proved(sides: Sides, how: str, method: str) -> ProofOutcome:
    """Return the proof. It is about a circuit, so the file is also executed once, to show that it runs as it reads."""
    if refutation := _if_it_replays(sides, sides.inputs.draw(np.random.default_rng(0), TRIAL_STEPS), "search"):
        return refutation
    covers = (
        f"{_subject(sides)} agree on every sequence of any length, from an empty history, with {sides.inputs}, {how}."
    )
    return ProofOutcome(Proof(status="proved", covers=covers, method=method))


def described(steps: np.ndarray, inputs: CoveredInputs) -> str:
    """Return an input [step, input] for use in a sentence."""
    if not 0 < steps.size <= SHOWN_STEPS:
        return f"an input of {len(steps):,} step{'s' if len(steps) > 1 else ''}"
    columns = zip(inputs.names, as_arguments(steps, inputs.words), strict=True)
    return " and ".join(f"{name} = [{_listed(values, 4)}]" for name, values in columns)


def _listed(values: list[Any], digits: int) -> str:
    return ", ".join(
        f"{value:.{digits if value % 1 else 17}g}" if isinstance(value, float) else repr(value) for value in values
    )


def _refuted(sides: Sides, difference: DifferingSteps, method: str) -> ProofOutcome:
    def gives(side: list[Any] | str) -> str:
        return re.split(":|, but ", side)[0] if isinstance(side, str) else f"gives {_listed(side, 9)}"

    steps, inputs = difference.steps, sides.inputs
    other = "other program" if isinstance(sides.other, LoadedProgram) else "network"
    covers = f"At the end of {described(steps, inputs)}, the program {gives(difference.ours)} and the {other} "
    covers += gives(difference.theirs) + ("; either may be the wrong one." if other == "network" else ".")
    columns = zip(inputs.names, as_arguments(steps, inputs.words), strict=False)
    example = {f"input {name}": values for name, values in columns}
    example |= {"step": len(steps) - 1, "program": difference.ours, other: difference.theirs}
    return ProofOutcome(Proof(status="refuted", covers=covers, method=method, counterexample=example), difference)
