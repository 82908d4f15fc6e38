"""Measures a circuit on batches: its fidelity to the model, the cost of a pass, and its variables' means."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from w2c.decompile.circuit.deadline import Deadline
from w2c.decompile.circuit.evidence import ObservedBatch, differ
from w2c.decompile.circuit.forward import ForwardPass
from w2c.decompile.circuit.graph import DISTANCE, GIVEN, ONE, Circuit, Edge, HeadOutput, Port
from w2c.decompile.circuit.mlp import Mlp
from w2c.decompile.circuit.threads import in_pairs
from w2c.decompile.metrics import ATTENTION_FACTOR, CLOSE_ATTENTION, MIN_CHANGES, needed_overlap

PATCHED_POSITIONS = 3000  # One scoring measures activation patching on about this many supervised positions.
PATCHED_SHARE = 0.5  # The weight of a patched run's divergence, relative to a clean run's, which matters more.
SUM_ERROR = 1e-4  # The rounding error of a sum of attention weights in single precision.
HEAVY = 5e7  # From this many multiplications for each batch, a second thread gains more than Python's lock costs.
DIVERGED = 1e9  # The divergence that is counted for NaN logits.


@dataclass(frozen=True)
class Fidelity:
    """How close a circuit is to the model: the mean KL at a position, and the fraction of sequences that match.

    With activation patching, poor agreement under patching lowers `match`, so that one floor enforces both.
    """

    divergence: float
    match: float

    @property
    def cost(self) -> float:
        """What the search minimises: the mismatch, plus the divergence, which separates circuits that match equally."""
        return self.divergence + 1 - self.match


@dataclass
class PatchingTally:
    """Counts the predictions that patching changed in the model or the circuit, and those on which they then agree."""

    changed: float = 0.0
    agreed: float = 0.0
    positions: int = 0
    divergence: float = 0.0  # This is summed over positions, and averaged over groups of heads.

    def add(self, clean: ForwardPass, logits: Tensor) -> None:
        """Patch each group of heads on one batch, on which the unpatched circuit has these `logits`."""
        batch, groups, present = clean.batch, clean.patch_groups(), clean.present_patch_groups()
        self.positions += len(logits)
        before = batch.predict(logits)
        for group, share in groups.items():
            patched = batch.with_patched(group)
            ours = clean.patched(group).logits() if group in present else logits
            after = batch.predict(ours) if group in present else before
            changed = differ(patched.predictions, batch.predictions) | differ(after, before)
            self.changed += share * int(changed.sum())
            self.agreed += share * int((changed & ~differ(after, patched.predictions)).sum())
            self.divergence += share / sum(groups.values()) * _total_divergence(patched, ours)


def unlike_attention(passes: Sequence[ForwardPass]) -> float:
    """Return the most attention that an aggregate fails to share with its heads, scaled so that 0.2 is the limit.

    Only aggregates that no later head reads count, since it is known which of their rows matter.
    """
    totals: dict[HeadOutput, Tensor] = {}
    for one in passes:
        circuit, batch = one.circuit, one.batch
        assert batch.patching is not None
        for node in {node for node in circuit.variables.values() if isinstance(node, HeadOutput)}:
            if node.origins and node.head not in circuit.attended:
                real = ATTENTION_FACTOR * torch.stack([batch.patching.attention[head] for head in node.origins]).mean(0)
                shared = [
                    rows.minimum(real)[batch.scored].sum() for rows in (one.pattern(node), one.uniform_pattern(node))
                ]
                totals[node] = totals.get(node, 0) + torch.stack(shared)
    rows = sum(len(one.batch.logits) for one in passes)
    overlaps = [(total / rows).tolist() for total in totals.values()]
    return (1 - CLOSE_ATTENTION) * max(((1 - own) / (1 - needed_overlap(mean)) for own, mean in overlaps), default=0)


def _total_divergence(batch: ObservedBatch, logits: Tensor) -> float:
    return float(batch.divergence(logits).sum().nan_to_num(nan=DIVERGED))


@torch.no_grad()
def swap_agreement(circuit: Circuit, batches: Sequence[ObservedBatch]) -> float | None:
    """Return how often circuit and model agree on predictions that patching changes, or None if too few change."""
    tally = PatchingTally()
    for batch in batches:
        tally.add(clean := ForwardPass(circuit, batch), clean.logits())
    return tally.agreed / tally.changed if tally.changed >= MIN_CHANGES else None


class Scorer:
    """Scores circuits on fixed batches, reusing whatever they share with the circuit `base`.

    The match is capped at 1 minus `swap_weight` times the disagreement under activation patching. With `attention`,
    attention that is unlike the heads' counts as such disagreement too.
    """

    def __init__(
        self,
        batches: Sequence[ObservedBatch],
        base: Circuit | None = None,
        swap_weight: float = 0.0,
        deadline: Deadline | None = None,
        attention: bool = False,
    ) -> None:
        self._attention = attention
        self._batches, self._swap_weight, self._deadline = batches, swap_weight, deadline or Deadline()
        # Each group of heads costs a pass, and a few batches of long answers already hold hundreds of changes.
        positions = sum(len(batch.logits) for batch in batches)
        stride = max(1, round(positions / PATCHED_POSITIONS))
        self._patched = range(stride // 2, len(batches), stride)
        self._bases = [None if base is None else ForwardPass(base, batch) for batch in batches]

    @torch.no_grad()
    def __call__(self, circuit: Circuit, give_up_below: float = 0.0) -> Fidelity:
        """Return the circuit's fidelity, on only the first batches if its match cannot reach `give_up_below`."""
        self._deadline.check()
        total = sum(len(batch.ids) for batch in self._batches)
        divergence, tally, to_patch = 0.0, PatchingTally(), []
        matches = sequences = positions = 0
        unlike = 0.0
        for index, (clean, logits) in enumerate(in_pairs(partial(self._run, circuit), range(len(self._batches)))):
            batch = clean.batch
            divergence += _total_divergence(batch, logits)
            matches += batch.matches(logits)
            if batch.patching is not None and index in self._patched:
                to_patch.append((clean, logits))
            sequences, positions = sequences + len(batch.ids), positions + len(logits)
            if sequences - matches > (1 - give_up_below) * total:
                break
        else:  # Patching costs several passes, so it is skipped for a hopeless circuit.
            for clean, logits in to_patch:
                tally.add(clean, logits)
            unlike = unlike_attention([clean for clean, _ in to_patch]) if self._attention else 0.0
        # A few changes are weak evidence, so they are padded to MIN_CHANGES with agreements.
        disagreement = (tally.changed - tally.agreed) / max(tally.changed, MIN_CHANGES)
        match = min(matches / sequences, 1 - self._swap_weight * max(disagreement, unlike))
        return Fidelity(divergence / positions + PATCHED_SHARE * tally.divergence / max(tally.positions, 1), match)

    @torch.no_grad()
    def _run(self, circuit: Circuit, index: int) -> tuple[ForwardPass, Tensor]:
        """Run one batch. A pass holds its attention patterns in memory, so each is made only when it is needed."""
        clean = ForwardPass(circuit, self._batches[index], self._bases[index])
        return clean, clean.logits()


def multiplications(circuit: Circuit, batches: Sequence[ObservedBatch]) -> int:
    """Estimate the multiplications in a pass over these batches. Unlike time, that is the same on every machine."""
    total = 0
    for batch in batches:
        for port, read in circuit.reads.items():
            each = sum(matrix.numel() for source, matrix in read.weights.items() if source not in GIVEN)
            if port.role == "query":  # Each key is scored, and its value is added.
                each += 2 * read.width * batch.ids.shape[1]
            if isinstance(function := getattr(circuit.variables.get(port.node), "function", None), Mlp):
                each += sum(tensor.numel() for tensor in function.tensors.values())
            total += each * ForwardPass(circuit, batch).mask(port).numel()
    return total


def is_heavy(circuit: Circuit, batches: Sequence[ObservedBatch]) -> bool:
    """Return whether a pass spends its time in large products, which make it slow and let another thread run."""
    return multiplications(circuit, batches) >= HEAVY * len(batches)


@dataclass(frozen=True)
class Moments:
    """The mean (1, width) of each edge's variable where its port reads it, and the spread of each port's sum.

    For the constant edge of a norm's port, `means` holds a vector with the mean length of the norm's input.
    """

    means: dict[Edge, Tensor]
    spreads: dict[Port, float]


@torch.no_grad()
def measure(circuit: Circuit, batches: Sequence[ObservedBatch]) -> Moments:
    """Return the circuit's moments on these batches, whose `means` are what `fitting.ablate` needs."""
    passes = [ForwardPass(circuit, batch) for batch in batches]
    known: dict[tuple[str, bool], Tensor] = {}
    means, spreads = {}, {}
    for port, read in circuit.reads.items():
        everywhere = passes[0].everywhere(port)
        for source in read.sources:
            if source == DISTANCE:  # Any constant key adds the same to every score, so 0 will do.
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
    """Return whether a variable's coordinates sum to 1 at every supervised position of these batches."""
    totals = (ForwardPass(circuit, batch).value(variable, everywhere=False).sum(-1) for batch in batches)
    return all(torch.allclose(total, torch.ones_like(total), atol=SUM_ERROR) for total in totals)
