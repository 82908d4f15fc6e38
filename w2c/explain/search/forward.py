"""A circuit's forward pass on a block of trials, with gradients. It computes what `circuitlib` does."""

from collections.abc import Iterator, Mapping

import torch
from torch.nn.functional import pad

from w2c.explain.circuit import ANYWHERE, HERE, RELATIONS, Circuit, Line, Output, Path, path_of
from w2c.explain.search.evidence import Block
from w2c.explain.trials import SWAPPED, VARIATION
from w2c.fit.rules.rules import Condition, Term
from w2c.lm.names import Head


class Forward:
    """Lines are added in order. With `last`, a method gives the last row alone, which is far cheaper."""

    def __init__(self, block: Block, slots: Mapping[Head, int]) -> None:
        self.block, self._slots = block, slots
        self.attention: dict[int, torch.Tensor] = {}  # (T, 3, rows, n)
        self.scores: dict[int, torch.Tensor] = {}
        self._swapped: dict[int, torch.Tensor] = {}  # The share of each line that comes from the variation (T,).
        self._followed: dict[tuple[Path, bool, bool], torch.Tensor] = {}

    @classmethod
    def through(cls, lines: Mapping[int, Line], block: Block, slots: Mapping[Head, int]) -> "Forward":
        """A pass through every row of these lines, with their own weights."""
        forward = cls(block, slots)
        for number, line in lines.items():
            forward.add_fixed_line(number, line)
        return forward

    def add_fixed_line(self, number: int, line: Line) -> None:
        weights = iter(torch.tensor([rule.weight for rule in line.rules]))
        self.add_line(number, line, weights, torch.tensor(line.shares, dtype=torch.float32), last=False)

    def run(self, circuit: Circuit, parameters: torch.Tensor) -> torch.Tensor:
        """The logits (T, 3, C). `parameters` has a row for each trial, so that each has a gradient of its own."""
        everywhere, weights = circuit.read_everywhere(), iter(parameters[:, : circuit.size, None, None, None].unbind(1))
        shares = parameters[:, circuit.size :].split([len(line.heads) for line in circuit.lines.values()], dim=1)
        for (number, line), own in zip(circuit.lines.items(), shares, strict=False):
            self.add_line(number, line, weights, own.softmax(dim=1), last=number not in everywhere)
        return self.logits([(output, next(weights)[:, 0]) for output in circuit.outputs])

    def add_line(
        self, number: int, line: Line, weights: Iterator[torch.Tensor], shares: torch.Tensor, last: bool
    ) -> None:
        scores = (self.block.mask[:, :, -1:] if last else self.block.mask).expand(-1, 3, -1, -1)
        for rule in line.rules:
            scores = torch.addcmul(scores, next(weights), self.term(rule.term, last))
        self.scores[number] = scores
        self.attention[number] = scores.softmax(dim=-1)
        self._swapped[number] = self.swapped_share(line, shares)

    def swapped_share(self, line: Line, shares: torch.Tensor) -> torch.Tensor:
        """How much of the line each trial takes from its variation (T,)."""
        return (self.block.swapped[:, [self._slots[head] for head in line.heads]] * shares).sum(dim=1)

    def logits(self, outputs: list[tuple[Output, torch.Tensor]]) -> torch.Tensor:
        fetched: dict[tuple[str, bool | None], torch.Tensor] = {}
        for output, weight in outputs:
            key = output.operator, output.space
            fetched[key] = fetched.get(key, 0) + weight * self.follow(output.path, tokens=True, last=True)[:, :, 0]
        return sum((tokens @ self.block.operator(*key) for key, tokens in fetched.items()), 0 * self.block.targets)

    def term(self, term: Term, last: bool) -> torch.Tensor:
        product = self.condition(term[0], last)
        for condition in term[1:]:
            product = product * self.condition(condition, last)
        return product

    def condition(self, condition: Condition, last: bool) -> torch.Tensor:
        """Its value, which broadcasts to (T, 3, rows, n)."""
        if condition.name not in RELATIONS:
            return self.block.value(condition, last)
        path, words = path_of(condition), self.block.words
        match condition.name:
            case "key_equals":
                return self.follow(path, tokens=True, last=last) @ words.mT
            case "fetched_query":
                return (words[:, :, -1:] if last else words) @ self.follow(path, tokens=True, last=False).mT
            case "key_has":
                return self.follow(path, tokens=False, last=False).sum(dim=-1)[:, :, None]
        where = self.follow(path, tokens=False, last=last)
        match condition.name:
            case "query_has":
                return where.sum(dim=-1, keepdim=True)
            case "just_before":
                return pad(where, (-1, 1)) * self.block.ordinary
            case "just_after":
                return pad(where, (1, -1))
        return where

    def rows(self, condition: Condition, index: tuple[torch.Tensor, ...]) -> torch.Tensor:
        """Its value on the rows (trial, run, query)."""
        if condition.name not in RELATIONS:
            return self.block.value_on_rows(condition, index)
        return self.condition(condition, False).expand(-1, -1, self.block.width, self.block.width)[index]

    def follow(self, path: Path, *, tokens: bool, last: bool) -> torch.Tensor:
        """Where `path` leads (T, 3, rows, n), or with `tokens` what it fetches there (T, 3, rows, m).

        Only outputs read ANYWHERE, so that is always its tokens in the last row.
        """
        if path == ANYWHERE:
            return self.block.ordinary @ self.block.tokens
        if path == HERE:
            return self.block.tokens[:, :, -1:] if last else self.block.tokens
        if (path, tokens, last) not in self._followed:
            attention = self.attention[path[0]]
            values = (attention[:, :, -1:] if last else attention) * self.block.ordinary
            if tokens or path[1:]:
                values = values @ self.follow(path[1:], tokens=tokens, last=False)
            runs = list(values.unbind(1))
            runs[SWAPPED] = torch.lerp(runs[SWAPPED], runs[VARIATION], self._swapped[path[0]][:, None, None])
            self._followed[path, tokens, last] = torch.stack(runs, dim=1)
        return self._followed[path, tokens, last]
