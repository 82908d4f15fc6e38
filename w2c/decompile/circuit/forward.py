"""Running a circuit on a batch."""

from collections import defaultdict
from functools import cached_property, lru_cache

import torch
import torch.nn.functional as F
from torch import Tensor

from w2c.decompile.circuit.evidence import ObservedBatch
from w2c.decompile.circuit.graph import (
    DISTANCE,
    GIVEN,
    ONE,
    OUTPUT,
    POS,
    TOKEN,
    Circuit,
    HeadOutput,
    Port,
    ScaledOutput,
)

LEAK = 1e-15  # The least attention weight on a strict batch. Its square is still a normal float.


class Forward:
    """One circuit on one batch, computed on demand.

    What no later head attends to is computed at the supervised positions only. Values that `base`, a pass of a
    similar circuit on the same batch, would compute in the same way are taken from it. `donor` gives the
    values of the heads that the batch has swapped.
    """

    def __init__(
        self, circuit: Circuit, batch: ObservedBatch, base: "Forward | None" = None, donor: "Forward | None" = None
    ) -> None:
        self.circuit, self.batch, self._base, self._donor = circuit, batch, base, donor
        self._values: dict[str, Tensor] = {}
        self._at_rows: dict[str, Tensor] = {}
        self._joined: dict[tuple[tuple[str, ...], bool], Tensor] = {}
        self._patterns: dict[str, Tensor] = {}
        self._scales: dict[str, Tensor] = {}
        self._sums: dict[Port, Tensor] = {}  # What ports read, kept once another pass has asked.
        self._same: dict[str, bool] = dict.fromkeys(GIVEN, True)

    def logits(self) -> Tensor:
        """N × V, at the supervised positions."""
        return self.batch.where_scored(self.read(OUTPUT))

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
            values = [self.value(source, everywhere) for source in read.weights]
            return values[0] if len(values) == 1 else torch.cat(values, -1)
        if (total := self._from_base(port)) is not None:
            return total
        total = read.weights[ONE][None] if ONE in read.weights else self.batch.logits.new_zeros(1, 1, read.width)
        computed = tuple(source for source in read.sources if source not in GIVEN)
        if len(computed) > 1 and torch.is_grad_enabled():  # One product has a faster gradient than several.
            if (computed, everywhere) not in self._joined:
                self._joined[computed, everywhere] = torch.cat([self.value(name, everywhere) for name in computed], -1)
            total = total + self._joined[computed, everywhere] @ torch.cat([read.weights[name] for name in computed])
        else:
            for source in computed:
                total = total + self.value(source, everywhere) @ read.weights[source]
        for source in read.sources:
            if source in GIVEN:
                total = total + F.embedding(self._indices(source, everywhere), read.weights[source])
        return total

    def _from_base(self, port: Port) -> Tensor | None:
        """The base's sum with the terms that differ exchanged, where those are few."""
        base, new, everywhere = self._base, self.circuit.reads[port], self.everywhere(port)
        # Subtracting leaves rounding where a strict batch needs exact zeros and ties.
        if base is None or self.batch.strict or (old := base.circuit.reads.get(port)) is None:
            return None
        if old.plain or old.width != new.width or base.everywhere(port) != everywhere or not new.sources:
            return None
        same = {name for name, rows in new.weights.items() if old.weights.get(name) is rows and self._unchanged(name)}
        if len({*old.sources} - same) >= len(same - {ONE}):
            return None
        if port not in base._sums:
            base._sums[port] = base.read(port)
        total = base._sums[port]
        for owner, read, sign in ((base, old, -1), (self, new, 1)):
            for source in (source for source in read.weights if source not in same):
                total = total.add(owner._term(source, read.weights[source], everywhere), alpha=sign)
        return total

    def _term(self, source: str, matrix: Tensor, everywhere: bool) -> Tensor:
        if source == ONE:
            return matrix
        if source in GIVEN:
            return F.embedding(self._indices(source, everywhere), matrix)
        return self.value(source, everywhere) @ matrix

    def value(self, name: str, everywhere: bool) -> Tensor:
        """B × T × width, or B × S × width if not `everywhere`."""
        if name == ONE:
            return self.batch.logits.new_ones(*self._indices(TOKEN, everywhere).shape, 1)
        if name in GIVEN:
            indices = self._indices(name, everywhere)[..., None]
            return self.batch.logits.new_zeros(*indices.shape[:2], self.circuit.width(name)).scatter_(2, indices, 1.0)
        if self._donor is not None and self._is_swapped(name):
            return self._donor.value(name, everywhere)
        if self._base is not None and self._unchanged(name) and (not everywhere or name in self._base.circuit.attended):
            return self._base.value(name, everywhere)
        if name not in self._values:
            node, port = self.circuit.variables[name], self.circuit.port(name)
            inputs = self.read(port).expand(*self.mask(port).shape, -1)
            if isinstance(node, HeadOutput):
                self._values[name] = self.pattern(node) @ inputs
            else:
                self._values[name] = (
                    self.scale(node.norm) * inputs if isinstance(node, ScaledOutput) else node.function(inputs)
                )
        if name in self.circuit.attended and not everywhere:
            if name not in self._at_rows:
                self._at_rows[name] = self.batch.at_rows(self._values[name])
            return self._at_rows[name]
        return self._values[name]

    def scale(self, norm: str) -> Tensor:
        """What a norm multiplies by: B × T × 1, or B × S × 1 if it is not attended to."""
        if norm not in self._scales:
            port = Port(norm, "norm")
            self._scales[norm] = inverse_rms(self.read(port)).expand(*self.mask(port).shape, 1)
        return self._scales[norm]

    def pattern(self, node: HeadOutput) -> Tensor:
        """Attention weights: B × T × T, or B × S × T if the head is not attended to."""
        if node.head not in self._patterns:
            base = self._base if self._same_head(node.head) else None
            self._patterns[node.head] = self._attention(node) if base is None else base.pattern(node)
        return self._patterns[node.head]

    def uniform_pattern(self, node: HeadOutput) -> Tensor:
        """The head's pattern if it scored every key alike."""
        return self._hidden_keys(node).softmax(-1).expand(len(self.batch.ids), -1, -1)

    def keys_under(self, pattern: Tensor, query: Port) -> Tensor:
        """For each position, the size of each coordinate of a product's key, averaged under `pattern`."""
        if (key := self.circuit.reads[query.key]).sources != [DISTANCE]:
            return pattern @ self.read(query.key).abs()
        return pattern.new_zeros(*pattern.shape[:2], key.width).scatter_add(2, self.distances(query.node), pattern)

    def distances(self, head: str) -> Tensor:
        """How far each key lies from each query, in the shape of the head's pattern."""
        keys = torch.arange(self.batch.ids.shape[1], device=self.circuit.device)
        queries = keys.expand_as(self.batch.ids) if head in self.circuit.attended else self.batch.rows
        return (queries[..., None] - keys).abs()

    def _attention(self, node: HeadOutput) -> Tensor:
        size, head = len(self.batch.ids), node.head
        mask = self._hidden_keys(node)
        scores = mask.expand(size, -1, -1)
        for port in self.circuit.queries(head):
            query, key = self.read(port), self.circuit.reads[port.key]
            if head in self.circuit.rotations:
                scores = scores + self._turned(query, port) @ self._turned(self.read(port.key), port.key).mT
            elif key.plain and key.sources[0] == DISTANCE:
                scores = scores + query.expand(*scores.shape[:2], -1).gather(2, self.distances(head))
            elif key.plain and key.sources[0] in (TOKEN, POS):
                indices = self._indices(key.sources[0], everywhere=True)[:, None]
                scores = scores + query.expand(size, -1, -1).gather(2, indices.expand(-1, query.shape[1], -1))
            else:
                scores = scores + query @ self.read(port.key).mT
        # Only a decision by sign can tell a leak from 0.
        leaks = self.batch.strict and self.batch.rule == "multilabel"
        return scores.softmax(-1).add(mask.exp(), alpha=LEAK) if leaks else scores.softmax(-1)

    def _hidden_keys(self, node: HeadOutput) -> Tensor:
        """Minus infinity where a query cannot see a key, and else 0."""
        circuit, batch = self.circuit, self.batch
        length = batch.ids.shape[1]
        mask = _reach(circuit.alphabet.positions, circuit.causal, node.window, circuit.device)[:length, :length]
        mask = mask if node.head in circuit.attended else F.embedding(batch.rows, mask)
        if circuit.causal and circuit.padding is None:
            return mask
        seen = batch.real if circuit.padding is None else batch.real & (batch.ids != circuit.padding)
        mask = mask.masked_fill(~seen[:, None], -torch.inf)
        return mask.masked_fill(mask.isinf().all(-1, keepdim=True) & (self.distances(node.head) == 0), 0)

    def _turned(self, vectors: Tensor, port: Port) -> Tensor:
        steps = torch.arange(self.batch.ids.shape[1], device=self.circuit.device)
        return turn(vectors, steps if self.everywhere(port) else self.batch.rows, self.circuit.rotations[port.node])

    def _indices(self, name: str, everywhere: bool) -> Tensor:
        indices = self.batch.ids if name == TOKEN else self.batch.positions
        return indices if everywhere else indices.gather(1, self.batch.rows)

    @cached_property
    def donor(self) -> "Forward":
        """The same circuit on the batch's donors."""
        return Forward(self.circuit, self.batch.donors, self._base and self._base.donor)

    def swap_groups(self) -> dict[frozenset[str], float]:
        """The groups of heads that this batch swaps, each with the share of its heads whose turn it is."""
        shares: dict[frozenset[str], float] = defaultdict(float)
        for head in self.batch.swaps.heads if self.batch.swaps else ():
            group = self.circuit.head_groups.get(head, frozenset({head}))
            shares[group] += 1 / len(group)
        return shares

    def swapped(self, heads: frozenset[str]) -> "Forward":
        """This pass with a group of heads swapped."""
        return Forward(self.circuit, self.batch.with_swapped(heads), self, self.donor)

    def reacting_swaps(self) -> list[frozenset[str]]:
        """The groups that this batch swaps and the circuit has. To the others it cannot react, whatever its numbers."""
        return [group for group in self.swap_groups() if min(group) in self.circuit.head_groups]

    def _is_swapped(self, name: str) -> bool:
        node = self.circuit.variables[name]
        return isinstance(node, HeadOutput) and not node.origins.isdisjoint(self.batch.swapped)

    def _unchanged(self, name: str) -> bool:
        if name not in self._same:
            old, new = self._base.circuit if self._base else None, self.circuit
            self._same[name] = (
                old is not None
                and not self._is_swapped(name)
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


def inverse_rms(vectors: Tensor) -> Tensor:
    """One over the root mean square along the last axis, which is kept."""
    return vectors.square().mean(-1, keepdim=True).rsqrt()


def turn(vectors: Tensor, steps: Tensor, frequencies: Tensor) -> Tensor:
    """Rotary positions: coordinates f and F + f of each vector, turned by its steps times frequency f."""
    angles, pairs = steps[..., None] * frequencies, len(frequencies)
    cos, sin = angles.cos(), angles.sin()
    x, y, rest = vectors.split([pairs, pairs, vectors.shape[-1] - 2 * pairs], -1)
    first = x * cos - y * sin
    return torch.cat([first, y * cos + x * sin, rest.expand(*first.shape[:-1], -1)], -1)


@lru_cache(maxsize=4)
def _reach(length: int, causal: bool, window: int | None, device: torch.device) -> Tensor:
    gaps = torch.arange(length, device=device)[:, None] - torch.arange(length, device=device)
    return torch.where(((gaps >= 0) | (not causal)) & (gaps.abs() < (window or length)), 0, -torch.inf)
