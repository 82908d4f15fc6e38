"""The forward pass of a circuit on a batch. Shapes use the letters B, T, S, N and V of `ObservedBatch`."""

from collections import defaultdict
from functools import cached_property, lru_cache

import torch
import torch.nn.functional as F
from torch import Tensor

from w2c.decompile.circuit.evidence import ObservedBatch
from w2c.decompile.circuit.graph import DISTANCE, GIVEN, ONE, OUTPUT, TOKEN, Circuit, HeadOutput, Port, ScaledOutput

LEAK = 1e-15  # The least attention weight on a strict batch. Its square is still a normal float.


class ForwardPass:
    """The values of one circuit on one batch, computed on demand.

    A variable that no head attends to is computed only at the supervised positions. `base` is a pass of a similar
    circuit on the same batch, whose values are reused where they would be the same. `donor` is the pass from which the
    batch's patched heads take their outputs.
    """

    def __init__(
        self,
        circuit: Circuit,
        batch: ObservedBatch,
        base: "ForwardPass | None" = None,
        donor: "ForwardPass | None" = None,
    ) -> None:
        self.circuit, self.batch, self._base, self._donor = circuit, batch, base, donor
        self._values: dict[str, Tensor] = {}
        self._at_rows: dict[str, Tensor] = {}
        self._joined: dict[tuple[tuple[str, ...], bool], Tensor] = {}
        self._patterns: dict[str, Tensor] = {}
        self._scales: dict[str, Tensor] = {}
        self._sums: dict[Port, Tensor] = {}  # The ports' sums, cached once another pass has asked for them.
        self._same: dict[str, bool] = dict.fromkeys(GIVEN, True)

    def logits(self) -> Tensor:
        """Return the logits at the supervised positions, with shape (N, V)."""
        return self.batch.where_scored(self.read(OUTPUT))

    def everywhere(self, port: Port) -> bool:
        """Return whether a port is computed at every position, and not only at the supervised ones."""
        return port.role in ("key", "value") or port.node in self.circuit.attended

    def mask(self, port: Port) -> Tensor:
        """Return which of the positions at which a port is computed are not padding: (B, T) or (B, S)."""
        return self.batch.real if self.everywhere(port) else self.batch.scored

    def read(self, port: Port) -> Tensor:
        """Return the sum that a port reads: (B, T or S, width), or (1, 1, width) if it is constant."""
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
        """Return the base's sum with the terms that differ exchanged, or None if computing it afresh is better."""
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
        """Return a variable's values: (B, T, width) if `everywhere`, and otherwise (B, S, width)."""
        if name == ONE:
            return self.batch.logits.new_ones(*self._indices(TOKEN, everywhere).shape, 1)
        if name in GIVEN:
            indices = self._indices(name, everywhere)[..., None]
            return self.batch.logits.new_zeros(*indices.shape[:2], self.circuit.width(name)).scatter_(2, indices, 1.0)
        if self._donor is not None and self._is_patched(name):
            return self._donor.value(name, everywhere)
        if self._base is not None and self._unchanged(name) and (not everywhere or name in self._base.circuit.attended):
            return self._base.value(name, everywhere)
        if name not in self._values:
            node, port = self.circuit.variables[name], self.circuit.port(name)
            inputs = self.read(port).expand(*self.mask(port).shape, -1)
            if isinstance(node, HeadOutput):
                self._values[name] = self.pattern(node) @ inputs
            elif isinstance(node, ScaledOutput):
                self._values[name] = self.scale(node.norm) * inputs
            else:
                self._values[name] = node.function(inputs)
        if name in self.circuit.attended and not everywhere:
            if name not in self._at_rows:
                self._at_rows[name] = self.batch.at_rows(self._values[name])
            return self._at_rows[name]
        return self._values[name]

    def scale(self, norm: str) -> Tensor:
        """Return the factor by which a norm multiplies: (B, T, 1), or (B, S, 1) if no head attends to it."""
        if norm not in self._scales:
            port = Port(norm, "norm")
            self._scales[norm] = inverse_rms(self.read(port)).expand(*self.mask(port).shape, 1)
        return self._scales[norm]

    def pattern(self, node: HeadOutput) -> Tensor:
        """Return a head's attention weights: (B, T, T), or (B, S, T) if no other head attends to its output."""
        if node.head not in self._patterns:
            base = self._base if self._same_head(node.head) else None
            self._patterns[node.head] = self._attention(node) if base is None else base.pattern(node)
        return self._patterns[node.head]

    def uniform_pattern(self, node: HeadOutput) -> Tensor:
        """Return the attention weights that the head would have if it scored every key alike."""
        return self._attention_mask(node).softmax(-1).expand(len(self.batch.ids), -1, -1)

    def keys_under(self, pattern: Tensor, query: Port) -> Tensor:
        """Return, for each query, the absolute values of a product's key, averaged with the weights in `pattern`."""
        if (key := self.circuit.reads[query.key]).sources != [DISTANCE]:
            return pattern @ self.read(query.key).abs()
        return pattern.new_zeros(*pattern.shape[:2], key.width).scatter_add(2, self.distances(query.node), pattern)

    def distances(self, head: str) -> Tensor:
        """Return the distance from each query to each key, in the shape of the head's pattern."""
        keys = torch.arange(self.batch.ids.shape[1], device=self.circuit.device)
        queries = keys.expand_as(self.batch.ids) if head in self.circuit.attended else self.batch.rows
        return (queries[..., None] - keys).abs()

    def _attention(self, node: HeadOutput) -> Tensor:
        """Return a head's attention weights (B, queries, keys), from the sum of its query-key products."""
        size, head = len(self.batch.ids), node.head
        mask = self._attention_mask(node)
        scores = mask.expand(size, -1, -1)
        for port in self.circuit.queries(head):
            query, key = self.read(port), self.circuit.reads[port.key]
            if head in self.circuit.rotations:
                scores = scores + self._rotated(query, port) @ self._rotated(self.read(port.key), port.key).mT
            elif key.plain and key.sources[0] == DISTANCE:
                scores = scores + query.expand(*scores.shape[:2], -1).gather(2, self.distances(head))
            elif key.plain and key.sources[0] in GIVEN:
                indices = self._indices(key.sources[0], everywhere=True)[:, None]
                scores = scores + query.expand(size, -1, -1).gather(2, indices.expand(-1, query.shape[1], -1))
            else:
                scores = scores + query @ self.read(port.key).mT
        # Only a prediction by sign can tell so small a weight from 0.
        leaks = self.batch.strict and self.batch.rule == "multilabel"
        return scores.softmax(-1).add(mask.exp(), alpha=LEAK) if leaks else scores.softmax(-1)

    def _attention_mask(self, node: HeadOutput) -> Tensor:
        """Return the additive attention mask: minus infinity where a query cannot see a key, and otherwise 0."""
        circuit, batch = self.circuit, self.batch
        length = batch.ids.shape[1]
        mask = _position_mask(circuit.alphabet.positions, circuit.causal, node.window, circuit.device)[:length, :length]
        mask = mask if node.head in circuit.attended else F.embedding(batch.rows, mask)
        if circuit.causal and circuit.padding is None:
            return mask
        seen = batch.real if circuit.padding is None else batch.real & (batch.ids != circuit.padding)
        mask = mask.masked_fill(~seen[:, None], -torch.inf)
        return mask.masked_fill(mask.isinf().all(-1, keepdim=True) & (self.distances(node.head) == 0), 0)

    def _rotated(self, vectors: Tensor, port: Port) -> Tensor:
        steps = torch.arange(self.batch.ids.shape[1], device=self.circuit.device)
        return rotate(vectors, steps if self.everywhere(port) else self.batch.rows, self.circuit.rotations[port.node])

    def _indices(self, name: str, everywhere: bool) -> Tensor:
        indices = self.batch.ids if name == TOKEN else self.batch.positions
        return indices if everywhere else indices.gather(1, self.batch.rows)

    @cached_property
    def donor(self) -> "ForwardPass":
        """The pass of the same circuit on the batch's donor sequences."""
        return ForwardPass(self.circuit, self.batch.donors, self._base and self._base.donor)

    def patch_groups(self) -> dict[frozenset[str], float]:
        """Return the groups of heads to patch, each with the fraction of its heads that are assigned to this batch."""
        shares: dict[frozenset[str], float] = defaultdict(float)
        for head in self.batch.patching.heads if self.batch.patching else ():
            group = self.circuit.head_groups.get(head, frozenset({head}))
            shares[group] += 1 / len(group)
        return shares

    def patched(self, heads: frozenset[str]) -> "ForwardPass":
        """Return this pass with activation patching on a group of heads."""
        return ForwardPass(self.circuit, self.batch.with_patched(heads), self, self.donor)

    def present_patch_groups(self) -> list[frozenset[str]]:
        """Return the groups to patch that the circuit still has. Patching the others cannot change its output."""
        return [group for group in self.patch_groups() if min(group) in self.circuit.head_groups]

    def _is_patched(self, name: str) -> bool:
        node = self.circuit.variables[name]
        return isinstance(node, HeadOutput) and not node.origins.isdisjoint(self.batch.patched)

    def _unchanged(self, name: str) -> bool:
        """Return whether a variable is computed just as in the base pass, so that its values can be reused."""
        if name not in self._same:
            old, new = self._base.circuit if self._base else None, self.circuit
            self._same[name] = (
                old is not None
                and not self._is_patched(name)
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
    """Return one over the root mean square along the last axis, which is kept."""
    return vectors.square().mean(-1, keepdim=True).rsqrt()


def rotate(vectors: Tensor, steps: Tensor, frequencies: Tensor) -> Tensor:
    """Apply rotary position embeddings: rotate coordinates f and F + f by `steps` times frequency f."""
    angles, pairs = steps[..., None] * frequencies, len(frequencies)
    cos, sin = angles.cos(), angles.sin()
    x, y, rest = vectors.split([pairs, pairs, vectors.shape[-1] - 2 * pairs], -1)
    first = x * cos - y * sin
    return torch.cat([first, y * cos + x * sin, rest.expand(*first.shape[:-1], -1)], -1)


@lru_cache(maxsize=4)
def _position_mask(length: int, causal: bool, window: int | None, device: torch.device) -> Tensor:
    gaps = torch.arange(length, device=device)[:, None] - torch.arange(length, device=device)
    return torch.where(((gaps >= 0) | (not causal)) & (gaps.abs() < (window or length)), 0, -torch.inf)
