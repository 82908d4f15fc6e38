"""Reads the structure of a circuit program without executing it: its head groups, their sizes, and what each reads.

It looks only at the statements `name = t.head(shares, score)` and `scores = ...`, so a user's program may have
conditions and functions of its own around and within them.
"""

import ast
from collections.abc import Collection
from dataclasses import dataclass

SCORES = "scores"


@dataclass(frozen=True)
class Definition:
    """The definition of a head group, or of the scores.

    `reads` has the earlier groups that its rules name, the most important first, each with the sign of its rule. The
    sign is 0 for a group that is reached through another, with `via`.
    """

    name: str
    heads: tuple[str, ...]
    rules: int
    reads: tuple[tuple[str, int], ...]


@dataclass(frozen=True)
class ParsedCircuit:
    """A program's head groups, in order, and its scores."""

    groups: tuple[Definition, ...]
    scores: Definition

    @property
    def rules(self) -> int:
        """The number of terms in all of its sums."""
        return sum(statement.rules for statement in (*self.groups, self.scores))

    @property
    def is_composed(self) -> bool:
        """Whether any head group reads another, or the scores read one group through another."""
        return any(group.reads for group in self.groups) or any(sign == 0 for _, sign in self.scores.reads)


def parse(source: str) -> ParsedCircuit | None:
    """Return a program's structure, or None unless it uses `circuitlib` and sets `scores` once, after its groups."""
    found: list[Definition] = []
    try:
        for node in ast.walk(ast.parse(source)):
            match node:
                case ast.Assign([ast.Name(name)], ast.Call(ast.Attribute(_, "head"), [shares, total])):
                    keys = shares.keys if isinstance(shares, ast.Dict) else []
                    heads = tuple(str(key.value) for key in keys if isinstance(key, ast.Constant))
                case ast.Assign([ast.Name(name)], total) if name == SCORES:
                    heads = ()
                case _:
                    continue
            terms = _terms(total, 1)
            found.append(Definition(name, heads, len(terms), _reads(terms, {earlier.name for earlier in found})))
    except (SyntaxError, ValueError, RecursionError):
        return None
    names = [statement.name for statement in found]
    in_form = "w2c.circuitlib" in source and names.count(SCORES) == 1 and names[-1] == SCORES
    return ParsedCircuit(tuple(found[:-1]), found[-1]) if in_form else None


def _terms(node: ast.expr, sign: int) -> list[tuple[ast.expr, int]]:
    """Split a sum into its terms, each with its sign."""
    match node:
        case ast.BinOp(left, ast.Add() | ast.Sub() as operation, right):
            return _terms(left, sign) + _terms(right, -sign if isinstance(operation, ast.Sub) else sign)
    return [(node, -sign if ast.unparse(node).startswith("-") else sign)]


def _reads(terms: list[tuple[ast.expr, int]], groups: Collection[str]) -> tuple[tuple[str, int], ...]:
    reads = []
    for term, sign in sorted(terms, key=lambda signed: -_weight(signed[0])):
        calls = [node for node in ast.walk(term) if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute)]
        indirect = [argument for call in calls for argument in call.args]
        named = (node for node in ast.walk(term) if isinstance(node, ast.Name) and node.id in groups)
        reads += [(node.id, 0 if node in indirect else sign) for node in named]
    return tuple(sorted(reads, key=lambda read: read[1] == 0))


def _weight(term: ast.expr) -> float:
    constants = (node.value for node in ast.walk(term) if isinstance(node, ast.Constant))
    return next((value for value in constants if isinstance(value, int | float)), 1)
