"""What follows from running a circuit on batches: how close it is to the model, and its variables' means."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from w2c.decompile.circuit.deadline import Deadline
from w2c.decompile.circuit.evidence import ObservedBatch, differ
from w2c.decompile.circuit.forward import Forward
from w2c.decompile.circuit.graph import DISTANCE, GIVEN, ONE, Circuit, Edge, Port
from w2c.decompile.circuit.helper import in_pairs
from w2c.decompile.circuit.mlp import Mlp
from w2c.decompile.figures import MIN_CHANGES

SWAPPED_POSITIONS = 3000  # About how many supervised positions one scoring counts swaps on.
SWAPPED_SHARE = 0.5  # The weight of a swapped run's divergence beside a plain run's, which must be matched better.
SUM_ERROR = 1e-4  # Of a sum of attention weights in single precision.
HEAVY = 5e7  # Multiplications in a pass over one batch. From here, a second thread gains more than Python's lock costs.
DIVERGED = 1e9  # The divergence of logits that are not numbers.


@dataclass(frozen=True)
class Fidelity:
    """How close a circuit is to the model: the mean KL at a position, and the share of sequences that match.

    Where swaps count, `match` is lowered by a poor swap agreement, so that one floor holds both.
    """

    divergence: float
    match: float

    @property
    def cost(self) -> float:
        """Match is the goal, and divergence tells apart the circuits that match equally often."""
        return self.divergence + 1 - self.match


@dataclass
class SwapTally:
    """Of the predictions that swaps changed in the model or in the circuit, on how many the two then agreed."""

    changed: float = 0.0
    agreed: float = 0.0
    positions: int = 0
    divergence: float = 0.0  # Summed over positions, and averaged over groups.

    def add(self, clean: Forward, logits: Tensor) -> None:
        """Count the swaps of one batch, on which the circuit has these `logits` without any."""
        batch, groups, reacting = clean.batch, clean.swap_groups(), clean.reacting_swaps()
        self.positions += len(logits)
        before = batch.predict(logits)
        for group, share in groups.items():
            swapped = batch.with_swapped(group)
            ours = clean.swapped(group).logits() if group in reacting else logits
            after = batch.predict(ours) if group in reacting else before
            changed = differ(swapped.predictions, batch.predictions) | differ(after, before)
            self.changed += share * int(changed.sum())
            self.agreed += share * int((changed & ~differ(after, swapped.predictions)).sum())
            self.divergence += share / sum(groups.values()) * _total_divergence(swapped, ours)


def _total_divergence(batch: ObservedBatch, logits: Tensor) -> float:
    return float(batch.divergence(logits).sum().nan_to_num(nan=DIVERGED))


@torch.no_grad()
def swap_agreement(circuit: Circuit, batches: Sequence[ObservedBatch]) -> float | None:
    """On batches with swaps. None if too few predictions changed."""
    tally = SwapTally()
    for batch in batches:
        tally.add(clean := Forward(circuit, batch), clean.logits())
    return tally.agreed / tally.changed if tally.changed >= MIN_CHANGES else None


class Scorer:
    """Scores circuits on fixed batches, reusing whatever they share with `base`.

    `swap_weight` is the match that counts as lost for each share of swap agreement that is.
    """

    def __init__(
        self,
        batches: Sequence[ObservedBatch],
        base: Circuit | None = None,
        swap_weight: float = 0.0,
        deadline: Deadline | None = None,
    ) -> None:
        self._batches, self._swap_weight, self._deadline = batches, swap_weight, deadline or Deadline()
        # Each group of heads costs a pass, and a few batches of long answers already hold hundreds of changes.
        positions = sum(len(batch.logits) for batch in batches)
        stride = max(1, round(positions / SWAPPED_POSITIONS))
        self._swapped = range(stride // 2, len(batches), stride)
        self._bases = [None if base is None else Forward(base, batch) for batch in batches]

    @torch.no_grad()
    def __call__(self, circuit: Circuit, give_up_below: float = 0.0) -> Fidelity:
        """The score; or, once the match can no longer reach `give_up_below`, the score on the batches so far."""
        self._deadline.check()
        total = sum(len(batch.ids) for batch in self._batches)
        divergence, tally, to_swap = 0.0, SwapTally(), []
        matches = sequences = positions = 0
        for index, (clean, logits) in enumerate(in_pairs(partial(self._run, circuit), range(len(self._batches)))):
            batch = clean.batch
            divergence += _total_divergence(batch, logits)
            matches += batch.matches(logits)
            if batch.swaps is not None and index in self._swapped:
                to_swap.append((clean, logits))
            sequences, positions = sequences + len(batch.ids), positions + len(logits)
            if sequences - matches > (1 - give_up_below) * total:
                break
        else:  # Swaps cost several passes, which a hopeless circuit is spared.
            for clean, logits in to_swap:
                tally.add(clean, logits)
        # A few changes say little, so they count as if there were enough, and the rest had agreed.
        disagreement = (tally.changed - tally.agreed) / max(tally.changed, MIN_CHANGES)
        match = min(matches / sequences, 1 - self._swap_weight * disagreement)
        return Fidelity(divergence / positions + SWAPPED_SHARE * tally.divergence / max(tally.positions, 1), match)

    @torch.no_grad()
    def _run(self, circuit: Circuit, index: int) -> tuple[Forward, Tensor]:
        """A pass keeps its attention patterns, so each is made only when its turn comes."""
        clean = Forward(circuit, self._batches[index], self._bases[index])
        return clean, clean.logits()


def multiplications(circuit: Circuit, batches: Sequence[ObservedBatch]) -> int:
    """About how many one pass over these batches takes. Unlike its time, that is the same on every machine."""
    total = 0
    for batch in batches:
        for port, read in circuit.reads.items():
            each = sum(matrix.numel() for source, matrix in read.weights.items() if source not in GIVEN)
            if port.role == "query":  # Each key is scored, and its value is added.
                each += 2 * read.width * batch.ids.shape[1]
            if isinstance(function := getattr(circuit.variables.get(port.node), "function", None), Mlp):
                each += sum(tensor.numel() for tensor in function.tensors.values())
            total += each * Forward(circuit, batch).mask(port).numel()
    return total


def is_heavy(circuit: Circuit, batches: Sequence[ObservedBatch]) -> bool:
    """Whether a pass spends its time in large products, which make it slow and let another thread run."""
    return multiplications(circuit, batches) >= HEAVY * len(batches)


@dataclass(frozen=True)
class Moments:
    """The mean of each edge's variable where its port reads it (1 × width), and how much each port's sum varies.

    The constant edge of a norm's port has a vector of the mean length of all that the port reads.
    """

    means: dict[Edge, Tensor]
    spreads: dict[Port, float]


@torch.no_grad()
def measure(circuit: Circuit, batches: Sequence[ObservedBatch]) -> Moments:
    """The circuit's moments on these batches."""
    passes = [Forward(circuit, batch) for batch in batches]
    known: dict[tuple[str, bool], Tensor] = {}
    means, spreads = {}, {}
    for port, read in circuit.reads.items():
        everywhere = passes[0].everywhere(port)
        for source in read.sources:
            if source == DISTANCE:  # Whatever constant stands in for a key, it adds the same to every score.
                known[source, everywhere] = read.weights[source][:1] * 0
            elif (source, everywhere) not in known:
                values = torch.cat([one.value(source, everywhere)[one.mask(port)] for one in passes])
                known[source, everywhere] = values.mean(0, keepdim=True)
            means[Edge(port, source)] = known[source, everywhere]
        if port.role == "norm":
            lengths = torch.cat([1 / one.scale(port.node)[one.mask(port)] for one in passes])
            means[Edge(port, ONE)] = lengths.mean().expand(1, read.width)
        if not read.plain:
            spreads[port] = float(passes[len(passes) // 2].read(port).square().mean().sqrt())
    return Moments(means, spreads)


@torch.no_grad()
def sums_to_one(circuit: Circuit, variable: str, batches: Sequence[ObservedBatch]) -> bool:
    """Whether a variable's coordinates sum to 1 at every position of these batches."""
    for batch in batches:
        total = Forward(circuit, batch).value(variable, everywhere=False).sum(-1)
        if not torch.allclose(total, torch.ones_like(total), atol=SUM_ERROR):
            return False
    return True
