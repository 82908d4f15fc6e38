"""Runs a circuit on a batch of trials in torch, with gradients. `circuitlib` does the same for one text in numpy."""

from collections.abc import Iterator, Mapping
from functools import partial

import torch

from w2c.circuitlib.relations import RELATIONS
from w2c.explain.circuit import ANYWHERE, HERE, CircuitTree, GroupPath, HeadGroup, Output, path_of, reads_a_group
from w2c.explain.search.conditions import SUBJECT
from w2c.explain.search.trial_data import TrialBatch
from w2c.explain.trials import PATCHED, VARIATION
from w2c.fit.rules.rules import Condition, Term


class CircuitPass:
    """One forward pass, to which head groups are added in order.

    With `last`, a method computes only the last query's row, which is far cheaper. `trial_data` explains the shapes.
    """

    def __init__(self, batch: TrialBatch) -> None:
        self.batch = batch
        self.attention: dict[int, torch.Tensor] = {}  # (T, R, rows, n), with two runs if it reads no other group.
        self.scores: dict[int, torch.Tensor] = {}
        self._patched: dict[int, torch.Tensor] = {}  # The share of each group that each patched run replaces.
        self._followed: dict[tuple[GroupPath, bool, bool], torch.Tensor] = {}

    @classmethod
    def through(cls, groups: Mapping[int, HeadGroup], batch: TrialBatch) -> "CircuitPass":
        """Return a pass through every row of these groups, with their own weights."""
        forward = cls(batch)
        for number, group in groups.items():
            forward.add_fixed_group(number, group)
        return forward

    def add_fixed_group(self, number: int, group: HeadGroup) -> None:
        """Compute every row of a head group's attention, with the weights and shares that it already has."""
        weights = iter(torch.tensor([rule.weight for rule in group.rules]))
        self.add_group(number, group, weights, torch.tensor([group.shares], dtype=torch.float32), last=False)

    def run(self, circuit: CircuitTree, parameters: torch.Tensor, all_runs: bool = False) -> torch.Tensor:
        """Return the logits (T, R, C). With a row of `parameters` for each variation, each gets its own gradient.

        With `all_runs`, the attention scores of every group have R runs.
        """
        everywhere = circuit.read_everywhere() if self.batch.sources is None else circuit.groups
        weights = iter(parameters[:, : circuit.size, None, None, None].unbind(1))
        shares = parameters[:, circuit.size :].split([len(group.heads) for group in circuit.groups.values()], dim=1)
        for (number, group), share in zip(circuit.groups.items(), shares, strict=False):
            self.add_group(number, group, weights, share.softmax(dim=1), number not in everywhere, all_runs)
        return self.logits([(output, next(weights)[:, 0]) for output in circuit.outputs])

    def add_group(
        self,
        number: int,
        group: HeadGroup,
        weights: Iterator[torch.Tensor],
        shares: torch.Tensor,
        last: bool,
        all_runs: bool = False,
    ) -> None:
        """Compute a head group's scores and attention, taking one value from `weights` for each of its rules."""
        scores = (self.batch.mask[:, :, -1:] if last else self.batch.mask).expand(-1, PATCHED, -1, -1)
        terms = [(rule.term, next(weights)) for rule in group.rules]
        for term, weight in sorted(terms, key=lambda one: reads_a_group(one[0])):
            scores = self.batch.in_all_runs(scores) if reads_a_group(term) else scores
            scores = torch.addcmul(scores, weight, self._term(term, last))
        self.scores[number] = self.batch.in_all_runs(scores) if all_runs else scores
        self.attention[number] = self.scores[number].softmax(dim=-1)
        self._patched[number] = self.patched_share(group, shares)

    def patched_share(self, group: HeadGroup, shares: torch.Tensor) -> torch.Tensor:
        """Return the share of the group's output that each patched run takes from the variation (T, R - 2)."""
        return (self.batch.patched[:, :, self.batch.head_slots(group.heads)] * shares[:, None]).sum(dim=2)

    def logits(self, outputs: list[tuple[Output, torch.Tensor]]) -> torch.Tensor:
        batch, fetched = self.batch, dict[tuple[str, bool | None], torch.Tensor]()
        for output, weight in outputs:
            key, tokens = (output.operator, output.space), self.follow(output.path, tokens=True, last=True)
            if output.when:
                tokens = batch.in_all_runs(tokens) * batch.in_all_runs(batch.value(output.when, True))
            fetched[key] = fetched.get(key, 0) + weight * batch.in_all_runs(tokens)[:, :, 0]
        return sum((tokens @ batch.operator(*key) for key, tokens in fetched.items()), 0 * batch.targets)

    def _term(self, term: Term, last: bool) -> torch.Tensor:
        factors = [self.condition(condition, last) for condition in term]
        product, *others = map(self.batch.in_all_runs, factors) if reads_a_group(term) else factors
        for factor in others:
            product = product * factor
        return product

    def condition(self, condition: Condition, last: bool) -> torch.Tensor:
        """Return a condition's value, which broadcasts to (T, R, rows, n). One on the text has only two runs."""
        if condition.name not in RELATIONS:
            return self.batch.value(condition, last)
        relation = RELATIONS[condition.name]
        return relation.evaluate(_BatchOutput(self, path_of(condition), last, relation.reads_at_key))

    def rows(self, condition: Condition, index: tuple[torch.Tensor, ...]) -> torch.Tensor:
        """Return a condition's value on the rows that `index` picks by variation, run and query."""
        if condition.name not in RELATIONS:
            return self.batch.value_on_rows(condition, index)
        width = self.batch.width
        return self.condition(condition, bool((index[2] == width - 1).all())).expand(-1, -1, width, width)[index]

    def follow(self, path: GroupPath, *, tokens: bool, last: bool) -> torch.Tensor:
        """Return where `path` leads (T, R, rows, n), or with `tokens` what it fetches there (T, R, rows, m).

        A path through no head has only two runs. Only outputs read those, so it always returns tokens.
        """
        batch = self.batch
        if path == HERE:
            return batch.tokens[:, :, -1:] if last else batch.tokens
        if (path, tokens, last) in self._followed:
            return self._followed[path, tokens, last]
        if path[0] < 0:
            attention = batch.visible.expand(-1, PATCHED, -1, -1) if path == ANYWHERE else batch.value(SUBJECT, False)
        else:
            attention = self.attention[path[0]]
        values = (attention[:, :, -1:] if last else attention) * batch.ordinary
        if tokens or path[1:]:
            inner = self.follow(path[1:], tokens=tokens, last=False)
            both = (values, inner) if values.shape[1] == inner.shape[1] else map(batch.in_all_runs, (values, inner))
            values = torch.matmul(*both)
        if path[0] >= 0 and batch.runs > PATCHED:
            own = values[:, PATCHED:] if values.shape[1] > PATCHED else values[:, :VARIATION]
            patched = torch.lerp(own, values[:, VARIATION:PATCHED], self._patched[path[0]][:, :, None, None])
            values = torch.cat([values[:, :PATCHED], patched], dim=1)
        self._followed[path, tokens, last] = values
        return values


class _BatchOutput:
    """The torch form of `relations.GroupOutput`. It computes only what a relation asks for."""

    xp = torch

    def __init__(self, forward: CircuitPass, path: GroupPath, last: bool, reads_at_key: bool) -> None:
        self._follow = partial(forward.follow, path, last=last and not reads_at_key)
        self.ordinary, self.key_words = forward.batch.ordinary, forward.batch.words
        self.query_words = self.key_words[:, :, -1:] if last else self.key_words

    @property
    def where(self) -> torch.Tensor:
        return self._follow(tokens=False)

    @property
    def fetched(self) -> torch.Tensor:
        return self._follow(tokens=True)
