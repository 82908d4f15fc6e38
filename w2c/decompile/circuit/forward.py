"""Running a circuit on batches, and what follows from that: its score, and its variables' means."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import torch
import torch.nn.functional as F
from torch import Tensor

from w2c.decompile.circuit.evidence import ObservedBatch
from w2c.decompile.circuit.graph import GIVEN, ONE, OUTPUT, POS, TOKEN, Circuit, Edge, HeadOutput, Port

LEAK = 1e-15  # The least attention weight on a strict batch. Its square is still a normal float.
DIVERGED = 1e9  # The divergence of logits that are not numbers.


class Forward:
    """One circuit on one batch, computed on demand.

    What no later head attends to is computed at the supervised positions only. Values that `base`, a pass of a
    similar circuit on the same batch, would compute in the same way are taken from it.
    """

    def __init__(self, circuit: Circuit, batch: ObservedBatch, base: "Forward | None" = None) -> None:
        self.circuit, self.batch, self._base = circuit, batch, base
        self._values: dict[str, Tensor] = {}
        self._patterns: dict[str, Tensor] = {}
        self._same: dict[str, bool] = dict.fromkeys(GIVEN, True)

    def logits(self) -> Tensor:
        """N × V, at the supervised positions."""
        return self.read(OUTPUT).expand(*self.batch.rows.shape, -1)[self.batch.scored]

    def everywhere(self, port: Port) -> bool:
        """Whether a port is computed at every position, and not only at the supervised ones."""
        return port.role in ("key", "value") or port.node in self.circuit.attended

    def mask(self, port: Port) -> Tensor:
        """Which of the positions at which a port is computed are not padding."""
        return self.batch.real if self.everywhere(port) else self.batch.scored

    def read(self, port: Port) -> Tensor:
        """The sum that a port reads. A constant one has the shape 1 × 1 × width."""
        read, everywhere = self.circuit.reads[port], self.everywhere(port)
        if read.plain:
            values = [self.value(source, everywhere) for source in read.sources]
            return values[0] if len(values) == 1 else torch.cat(values, -1)
        total = read.weights[ONE][None] if ONE in read.weights else self.batch.logits.new_zeros(1, 1, read.width)
        for source in read.sources:
            if source in GIVEN:
                total = total + F.embedding(self._indices(source, everywhere), read.weights[source])
            else:
                total = total + self.value(source, everywhere) @ read.weights[source]
        return total

    def value(self, name: str, everywhere: bool) -> Tensor:
        """B × T × width, or B × S × width if not `everywhere`."""
        if name == ONE:
            return self.batch.logits.new_ones(*self._indices(TOKEN, everywhere).shape, 1)
        if name in GIVEN:
            indices = self._indices(name, everywhere)[..., None]
            return self.batch.logits.new_zeros(*indices.shape[:2], self.circuit.width(name)).scatter_(2, indices, 1.0)
        if self._base is not None and self._unchanged(name) and (not everywhere or name in self._base.circuit.attended):
            return self._base.value(name, everywhere)
        if name not in self._values:
            node, port = self.circuit.variables[name], self.circuit.port(name)
            inputs = self.read(port).expand(*self.mask(port).shape, -1)
            self._values[name] = (
                self.pattern(node.head) @ inputs if isinstance(node, HeadOutput) else node.function(inputs)
            )
        if name in self.circuit.attended and not everywhere:
            return self.batch.at_rows(self._values[name])
        return self._values[name]

    def pattern(self, head: str) -> Tensor:
        """Attention weights: B × T × T, or B × S × T if the head is not attended to."""
        if head not in self._patterns:
            self._patterns[head] = self._reused_pattern(head) if self._same_head(head) else self._attention(head)
        return self._patterns[head]

    def _reused_pattern(self, head: str) -> Tensor:
        assert self._base is not None
        return self._base.pattern(head)

    def _attention(self, head: str) -> Tensor:
        size, length = self.batch.ids.shape
        mask = _causal_mask(self.circuit.alphabet.positions, self.circuit.device)[:length, :length]
        mask = mask if head in self.circuit.attended else mask[self.batch.rows]
        scores = mask.expand(size, -1, -1)
        for port in self.circuit.queries(head):
            query, key = self.read(port), self.circuit.reads[port.key]
            if key.plain and key.sources[0] in (TOKEN, POS):
                indices = self._indices(key.sources[0], everywhere=True)[:, None]
                scores = scores + query.expand(size, -1, -1).gather(2, indices.expand(-1, query.shape[1], -1))
            else:
                scores = scores + query @ self.read(port.key).transpose(1, 2)
        # Only a decision by sign can tell a leak from 0.
        leaks = self.batch.strict and self.batch.rule == "multilabel"
        return scores.softmax(-1) + LEAK * (mask == 0) if leaks else scores.softmax(-1)

    def _indices(self, name: str, everywhere: bool) -> Tensor:
        indices = self.batch.ids if name == TOKEN else self.batch.positions
        return indices if everywhere else indices.gather(1, self.batch.rows)

    def _unchanged(self, name: str) -> bool:
        if name not in self._same:
            old, new = self._base.circuit if self._base else None, self.circuit
            self._same[name] = (
                old is not None
                and old.variables.get(name) == new.variables[name]
                and old.ports(name) == new.ports(name)
                and all(map(self._same_read, new.ports(name)))
            )
        return self._same[name]

    def _same_head(self, head: str) -> bool:
        if self._base is None:
            return False
        old, queries = self._base.circuit, self.circuit.queries(head)
        same_shape = (head in old.attended) == (head in self.circuit.attended) and old.queries(head) == queries
        return same_shape and all(self._same_read(query) and self._same_read(query.key) for query in queries)

    def _same_read(self, port: Port) -> bool:
        read = self.circuit.reads[port]
        same = self._base is not None and self._base.circuit.reads[port] is read
        return same and all(map(self._unchanged, read.sources))


@lru_cache(maxsize=2)
def _causal_mask(length: int, device: torch.device) -> Tensor:
    return torch.full((length, length), -torch.inf, device=device).triu(1)


@dataclass(frozen=True)
class Fidelity:
    """How close a circuit is to the model: the mean KL at a position, and the share of sequences that match."""

    divergence: float
    match: float

    @property
    def cost(self) -> float:
        """Match is the goal, and divergence tells apart the circuits that match equally often."""
        return self.divergence + 1 - self.match


class Scorer:
    """Scores circuits on fixed batches, reusing whatever they share with `base`."""

    def __init__(self, batches: Sequence[ObservedBatch], base: Circuit | None = None) -> None:
        self._batches = batches
        self._bases = [None if base is None else Forward(base, batch) for batch in batches]

    @torch.no_grad()
    def __call__(self, circuit: Circuit, give_up_below: float = 0.0) -> Fidelity:
        """The score; or, once the match can no longer reach `give_up_below`, the score on the batches so far."""
        total = sum(len(batch.ids) for batch in self._batches)
        divergence = 0.0
        matches = sequences = positions = 0
        for batch, base in zip(self._batches, self._bases, strict=True):
            logits = Forward(circuit, batch, base).logits()
            divergence += float(batch.divergence(logits).sum().nan_to_num(nan=DIVERGED))
            matches += batch.matches(logits)
            sequences, positions = sequences + len(batch.ids), positions + len(logits)
            if sequences - matches > (1 - give_up_below) * total:
                break
        return Fidelity(divergence / positions, matches / sequences)


@dataclass(frozen=True)
class Moments:
    """The mean of each edge's variable where its port reads it (1 × width), and how much each port's sum varies."""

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
            if (source, everywhere) not in known:
                values = torch.cat([one.value(source, everywhere)[one.mask(port)] for one in passes])
                known[source, everywhere] = values.mean(0, keepdim=True)
            means[Edge(port, source)] = known[source, everywhere]
        if not read.plain:
            spreads[port] = float(passes[len(passes) // 2].read(port).square().mean().sqrt())
    return Moments(means, spreads)
