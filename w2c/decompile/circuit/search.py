"""`Search`, with which pruning and naming score and refit their candidate circuits."""

import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

from numpy.random import Generator

from w2c.decompile.circuit.deadline import Deadline
from w2c.decompile.circuit.evidence import Observations, ObservedBatch
from w2c.decompile.circuit.fitting import fit
from w2c.decompile.circuit.graph import Circuit, Port
from w2c.decompile.circuit.readout import is_solvable, solve_readout
from w2c.decompile.circuit.scoring import Fidelity, Scorer, is_heavy
from w2c.decompile.circuit.threads import helper_threads

PATCHED_STEPS = 0.5  # A step with activation patching takes twice as long, so a refit makes half as many.
HOPELESS_MATCH = 0.5  # No step accepts a circuit below this, so scoring it further would be wasted.


@dataclass(frozen=True)
class Search:
    """Scores and refits circuits on one set of observations. After the deadline, scoring raises `OutOfTimeError`.

    With `matrices`, refits change whole matrices and not only gains. With `readout`, they solve for the matrices of the
    logits. `swap_weight` and `attention` weigh the mechanism, as in `Scorer`.
    """

    evidence: Observations
    rng: Generator
    matrices: bool = False
    readout: bool = False
    swap_weight: float = 0.0
    deadline: Deadline = field(default_factory=Deadline)
    threads: int = 1
    patience: int = 1  # The factor on the number of steps in each refit.
    attention: bool = False
    _scores: WeakKeyDictionary[Circuit, Fidelity] = field(default_factory=WeakKeyDictionary, init=False)

    def scorer(self, batches: Sequence[ObservedBatch], base: Circuit | None = None) -> Scorer:
        """Return a scorer for `batches` with this search's `swap_weight` and deadline."""
        return Scorer(batches, base, self.swap_weight, self.deadline, self.attention)

    def costs(self, score: Scorer, candidates: Iterable[Circuit], give_up_below: float) -> list[float]:
        """Return each candidate's cost. One thread computes each, so the results do not depend on `threads`."""

        def cost(circuit: Circuit) -> float:
            return score(circuit, give_up_below).cost

        if self.threads == 1:
            return list(map(cost, candidates))
        with helper_threads(self.threads) as pool:
            return list(pool.map(cost, candidates))

    def score(self, circuit: Circuit) -> Fidelity:
        """Score the circuit on the `check` batches, which no refit has seen. A match below 0.5 is only approximate."""
        self.deadline.check()
        if circuit not in self._scores:
            self._scores[circuit] = self.scorer(self.evidence.check)(circuit, give_up_below=HOPELESS_MATCH)
        return self._scores[circuit]

    def match(self, circuit: Circuit) -> float:
        """Return the fraction of the `check` sequences on which the circuit predicts as the model does."""
        return self.score(circuit).match

    def refit(self, circuit: Circuit, steps: int, ports: Collection[Port] | None = None) -> Circuit:
        """Return the better of `circuit` and its refit by `steps` steps. `ports` limits what may change."""
        circuit = self.resolve(circuit)
        if self.readout and self.match(circuit) == 1:
            return circuit
        steps = self.patience * (math.ceil(steps * PATCHED_STEPS) if self.swap_weight else steps)
        fitted = fit(
            circuit, self.evidence, self.rng, steps, ports=ports, matrices=self.matrices, deadline=self.deadline
        )
        return self._better(self.resolve(fitted), circuit)

    def is_slow(self, circuit: Circuit) -> bool:
        """Return whether refits are too slow to try freely. With patching the match jumps more, so all are tried."""
        return not self.swap_weight and is_heavy(circuit, self.evidence.probe)

    def is_near_miss(self, circuit: Circuit, floor: float, least: float) -> bool:
        """Return whether the match lies between `least` and `floor`, so that a longer refit may close the gap.

        Wide gaps seldom close, so a slow circuit has to be in the upper half.
        """
        if self.is_slow(circuit):
            least = (least + floor) / 2
        return least < self.match(circuit) < floor

    def resolve(self, circuit: Circuit) -> Circuit:
        """Return the better of `circuit` and the circuit with a solved readout, if the readout can be solved for."""
        if not self.readout or not is_solvable(circuit):
            return circuit
        return self._better(solve_readout(circuit, self.evidence.fit), circuit)

    def _better(self, first: Circuit, second: Circuit) -> Circuit:
        return min(first, second, key=lambda circuit: self.score(circuit).cost)
