"""The lines of a program and what each reads, from its source, so that it holds for a user's edits too."""

import ast
from dataclasses import dataclass

SCORES = "scores"


@dataclass(frozen=True)
class Statement:
    """A line, or `scores`. `reads` has each variable of each term, strongest term first, with that term's sign.

    The sign is 0 for a variable that is reached through another, with `via`.
    """

    name: str
    rules: int
    reads: tuple[tuple[str, int], ...]


def outline(source: str) -> list[Statement]:
    """The program's lines, and then `scores`. Empty for a program that does not have the form that w2c writes."""
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):
        return []
    statements: list[Statement] = []
    for node in ast.walk(tree):
        match node:
            case ast.Assign([ast.Name(name)], ast.Call(ast.Attribute(_, "head"), [_, score])):
                statements.append(_statement(name, score, statements))
            case ast.Assign([ast.Name(name)], score) if name == SCORES:
                statements.append(_statement(name, score, statements))
    in_form = "w2c.circuitlib" in source and [one.name for one in statements].count(SCORES) == 1
    return statements if in_form and statements[-1].name == SCORES else []


def rule_count(source: str) -> int | None:
    """The terms of all attention scores and of `scores`. None for a program of another form."""
    return sum(statement.rules for statement in outline(source)) or None


def is_composed(source: str) -> bool | None:
    """Whether a line reads another, or an output reads one via another. None for a program of another form."""
    if not (statements := outline(source)):
        return None
    return any(line.reads for line in statements[:-1]) or any(sign == 0 for _, sign in statements[-1].reads)


def _statement(name: str, score: ast.expr, earlier: list[Statement]) -> Statement:
    known, terms = {statement.name for statement in earlier}, _terms(score, 1)
    reads: list[tuple[str, int]] = []
    for term, sign in sorted(terms, key=lambda signed: -_weight(signed[0])):
        calls = [node for node in ast.walk(term) if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute)]
        inner = [argument for call in calls for argument in call.args]
        for node in ast.walk(term):
            if isinstance(node, ast.Name) and node.id in known:
                reads.append((node.id, 0 if node in inner else sign))
    return Statement(name, len(terms), tuple(dict.fromkeys(sorted(reads, key=lambda read: not read[1]))))


def _terms(node: ast.expr, sign: int) -> list[tuple[ast.expr, int]]:
    match node:
        case ast.BinOp(left, ast.Add() | ast.Sub() as operation, right):
            return _terms(left, sign) + _terms(right, -sign if isinstance(operation, ast.Sub) else sign)
    return [(node, -sign if ast.unparse(node).startswith("-") else sign)]


def _weight(term: ast.expr) -> float:
    numbers = (node.value for node in ast.walk(term) if isinstance(node, ast.Constant))
    return next((float(number) for number in numbers if isinstance(number, int | float)), 1.0)
