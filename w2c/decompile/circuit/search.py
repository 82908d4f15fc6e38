"""What every step of the search for a program works with."""

import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

from numpy.random import Generator

from w2c.decompile.circuit.deadline import Deadline
from w2c.decompile.circuit.evidence import Observations, ObservedBatch
from w2c.decompile.circuit.fitting import fit
from w2c.decompile.circuit.graph import Circuit, Port
from w2c.decompile.circuit.helper import helper_threads
from w2c.decompile.circuit.readout import is_solvable, solve_readout
from w2c.decompile.circuit.scoring import Fidelity, Scorer, is_heavy

SWAPPED_STEPS = 0.5  # A step with swaps takes twice the time, so a refit makes this share of its steps.
HOPELESS_MATCH = 0.5  # No step accepts a circuit below this, so scoring it further would be wasted.


@dataclass(frozen=True)
class Search:
    """Scores and refits circuits on one set of observations.

    With `matrices`, refits move whole matrices and not only gains. With `readout`, they solve for those of the logits.
    `swap_weight` is as for `Scorer`. Once the deadline has passed, scoring raises `OutOfTimeError`.
    """

    evidence: Observations
    rng: Generator
    matrices: bool = False
    readout: bool = False
    swap_weight: float = 0.0
    deadline: Deadline = field(default_factory=Deadline)
    threads: int = 1
    patience: int = 1  # Multiplies the steps of each refit.
    _scores: WeakKeyDictionary[Circuit, Fidelity] = field(default_factory=WeakKeyDictionary, init=False)

    def scorer(self, batches: Sequence[ObservedBatch], base: Circuit | None = None) -> Scorer:
        """A scorer that counts swaps and watches the time as this search does."""
        return Scorer(batches, base, self.swap_weight, self.deadline)

    def costs(self, score: Scorer, candidates: Iterable[Circuit], give_up_below: float) -> list[float]:
        """The cost of each candidate. One thread computes each, so the figures do not depend on `threads`."""

        def cost(circuit: Circuit) -> float:
            return score(circuit, give_up_below).cost

        if self.threads == 1:
            return list(map(cost, candidates))
        with helper_threads(self.threads) as pool:
            return list(pool.map(cost, candidates))

    def score(self, circuit: Circuit) -> Fidelity:
        """On the check batches, which no fit has seen. A match below one half is only a rough figure."""
        self.deadline.check()
        if circuit not in self._scores:
            self._scores[circuit] = self.scorer(self.evidence.check)(circuit, give_up_below=HOPELESS_MATCH)
        return self._scores[circuit]

    def match(self, circuit: Circuit) -> float:
        """The share of the check sequences on which the circuit predicts as the model does."""
        return self.score(circuit).match

    def refit(self, circuit: Circuit, steps: int, ports: Collection[Port] | None = None) -> Circuit:
        """The better of `circuit` and its refit."""
        circuit = self.resolve(circuit)
        if self.readout and self.match(circuit) == 1:
            return circuit
        steps = self.patience * (math.ceil(steps * SWAPPED_STEPS) if self.swap_weight else steps)
        fitted = fit(
            circuit, self.evidence, self.rng, steps, ports=ports, matrices=self.matrices, deadline=self.deadline
        )
        return self._better(self.resolve(fitted), circuit)

    def is_slow(self, circuit: Circuit) -> bool:
        """Whether to be sparing with its refits. With swaps, a match moves in larger jumps, so each may succeed."""
        return not self.swap_weight and is_heavy(circuit, self.evidence.probe)

    def is_near_miss(self, circuit: Circuit, floor: float, least: float) -> bool:
        """Whether the match lies between `least` and `floor`, so that a longer refit may close the gap.

        Wide gaps seldom close, so a slow circuit has to be in the upper half.
        """
        if self.is_slow(circuit):
            least = (least + floor) / 2
        return least < self.match(circuit) < floor

    def resolve(self, circuit: Circuit) -> Circuit:
        """The better of `circuit` and the one with its best readout, where that can be solved for."""
        if not self.readout or not is_solvable(circuit):
            return circuit
        return self._better(solve_readout(circuit, self.evidence.fit), circuit)

    def _better(self, first: Circuit, second: Circuit) -> Circuit:
        return min(first, second, key=lambda circuit: self.score(circuit).cost)
