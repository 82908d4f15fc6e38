"""Runs a circuit on a batch of trials in torch, with gradients. `circuitlib` does the same for one text in numpy."""

from collections.abc import Iterator, Mapping
from functools import partial

import torch

from w2c.circuitlib.relations import RELATIONS
from w2c.explain.circuit import ANYWHERE, HERE, CircuitTree, GroupPath, HeadGroup, Output, path_of
from w2c.explain.search.trial_data import TrialBatch
from w2c.explain.trials import PATCHED, VARIATION
from w2c.fit.rules.rules import Condition, Term
from w2c.models.sites import Head


class CircuitPass:
    """One forward pass, to which head groups are added in order.

    With `last`, a method computes only the last query's row, which is far cheaper. `trial_data` explains the shapes.
    """

    def __init__(self, batch: TrialBatch, slots: Mapping[Head, int]) -> None:
        self.batch, self._slots = batch, slots
        self.attention: dict[int, torch.Tensor] = {}  # (T, 3, rows, n)
        self.scores: dict[int, torch.Tensor] = {}
        self._patched: dict[int, torch.Tensor] = {}  # The share of each group that is patched (T,).
        self._followed: dict[tuple[GroupPath, bool, bool], torch.Tensor] = {}

    @classmethod
    def through(cls, groups: Mapping[int, HeadGroup], batch: TrialBatch, slots: Mapping[Head, int]) -> "CircuitPass":
        """Return a pass through every row of these groups, with their own weights."""
        forward = cls(batch, slots)
        for number, group in groups.items():
            forward.add_fixed_group(number, group)
        return forward

    def add_fixed_group(self, number: int, group: HeadGroup) -> None:
        weights = iter(torch.tensor([rule.weight for rule in group.rules]))
        self.add_group(number, group, weights, torch.tensor(group.shares, dtype=torch.float32), last=False)

    def run(self, circuit: CircuitTree, parameters: torch.Tensor) -> torch.Tensor:
        """Return the logits (T, 3, C). With a row of `parameters` for each trial, each gets its own gradient."""
        everywhere, weights = circuit.read_everywhere(), iter(parameters[:, : circuit.size, None, None, None].unbind(1))
        shares = parameters[:, circuit.size :].split([len(group.heads) for group in circuit.groups.values()], dim=1)
        for (number, group), own in zip(circuit.groups.items(), shares, strict=False):
            self.add_group(number, group, weights, own.softmax(dim=1), last=number not in everywhere)
        return self.logits([(output, next(weights)[:, 0]) for output in circuit.outputs])

    def add_group(
        self, number: int, group: HeadGroup, weights: Iterator[torch.Tensor], shares: torch.Tensor, last: bool
    ) -> None:
        scores = (self.batch.mask[:, :, -1:] if last else self.batch.mask).expand(-1, 3, -1, -1)
        for rule in group.rules:
            scores = torch.addcmul(scores, next(weights), self.term(rule.term, last))
        self.scores[number] = scores
        self.attention[number] = scores.softmax(dim=-1)
        self._patched[number] = self.patched_share(group, shares)

    def patched_share(self, group: HeadGroup, shares: torch.Tensor) -> torch.Tensor:
        """Return the share of the group's output that each trial patches in from its variation (T,)."""
        return (self.batch.patched[:, [self._slots[head] for head in group.heads]] * shares).sum(dim=1)

    def logits(self, outputs: list[tuple[Output, torch.Tensor]]) -> torch.Tensor:
        fetched: dict[tuple[str, bool | None], torch.Tensor] = {}
        for output, weight in outputs:
            key = output.operator, output.space
            fetched[key] = fetched.get(key, 0) + weight * self.follow(output.path, tokens=True, last=True)[:, :, 0]
        return sum((tokens @ self.batch.operator(*key) for key, tokens in fetched.items()), 0 * self.batch.targets)

    def term(self, term: Term, last: bool) -> torch.Tensor:
        product = self.condition(term[0], last)
        for condition in term[1:]:
            product = product * self.condition(condition, last)
        return product

    def condition(self, condition: Condition, last: bool) -> torch.Tensor:
        """Return a condition's value, which broadcasts to (T, 3, rows, n)."""
        if condition.name not in RELATIONS:
            return self.batch.value(condition, last)
        relation = RELATIONS[condition.name]
        return relation.evaluate(_BatchOutput(self, path_of(condition), last, relation.reads_at_key))

    def rows(self, condition: Condition, index: tuple[torch.Tensor, ...]) -> torch.Tensor:
        """Return a condition's value on the rows that `index` picks by trial, run and query."""
        if condition.name not in RELATIONS:
            return self.batch.value_on_rows(condition, index)
        return self.condition(condition, False).expand(-1, -1, self.batch.width, self.batch.width)[index]

    def follow(self, path: GroupPath, *, tokens: bool, last: bool) -> torch.Tensor:
        """Return where `path` leads (T, 3, rows, n), or with `tokens` what it fetches there (T, 3, rows, m).

        Only outputs read ANYWHERE, so for that path this always returns the tokens of the last row.
        """
        if path == ANYWHERE:
            return self.batch.ordinary @ self.batch.tokens
        if path == HERE:
            return self.batch.tokens[:, :, -1:] if last else self.batch.tokens
        if (path, tokens, last) not in self._followed:
            attention = self.attention[path[0]]
            values = (attention[:, :, -1:] if last else attention) * self.batch.ordinary
            if tokens or path[1:]:
                values = values @ self.follow(path[1:], tokens=tokens, last=False)
            runs = list(values.unbind(1))
            runs[PATCHED] = torch.lerp(runs[PATCHED], runs[VARIATION], self._patched[path[0]][:, None, None])
            self._followed[path, tokens, last] = torch.stack(runs, dim=1)
        return self._followed[path, tokens, last]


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
