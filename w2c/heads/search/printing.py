"""Rules as the source code of a program, and back."""

import ast
from collections.abc import Sequence

from w2c.heads.emitting import rule_lines
from w2c.rulefit.rules import Condition, Rule, Term

_LONGEST_RULE = 79  # What fits on an indented line of ruff's default width.
_PROGRAM = """\
import numpy as np

from w2c.headlib import read


def attend(tokens: list[str]) -> np.ndarray:
    t = read(tokens)
    rules = [
{rules}    ]{keep_lines}
    return t.softmax(sum(rules), causal={causal})
"""


def to_source(rules: Sequence[Rule], causal: bool) -> str:
    """A module whose `attend` is the softmax of the sum of `rules`, one to a line."""
    lines = [" * ".join([repr(rule.weight), *map(_condition, rule.term)]) for rule in rules]
    # One long line reads better than the formatter's one line for each factor.
    keep_lines = "  # fmt: skip" if any(len(line) > _LONGEST_RULE for line in lines) else ""
    return _PROGRAM.format(rules="".join(f"        {line},\n" for line in lines), keep_lines=keep_lines, causal=causal)


def from_source(code: str) -> list[Rule]:
    """The rules of a program that `to_source` wrote. Other code has none, or raises ValueError."""
    return [Rule(*_parse_product(line)) for line in rule_lines(code) or ()]


def _parse_product(node: ast.expr) -> tuple[float, Term]:
    match node:
        case ast.BinOp(left=left, op=ast.Mult(), right=ast.Attribute(attr=name)):
            condition = Condition(name)
        case ast.BinOp(left=left, op=ast.Mult(), right=ast.Call(func=ast.Attribute(attr=name), args=arguments)):
            condition = Condition(name, tuple(map(ast.literal_eval, arguments)))
        case _:
            return ast.literal_eval(node), ()
    weight, term = _parse_product(left)
    return weight, (*term, condition)


def _condition(condition: Condition) -> str:
    arguments = f"({', '.join(map(_literal, condition.arguments))})" if condition.arguments else ""
    return f"t.{condition.name}{arguments}"


def _literal(value: str | int) -> str:
    """In double quotes where that needs no escape, as the formatter would write it."""
    return f'"{repr(value)[1:-1]}"' if isinstance(value, str) and '"' not in value else repr(value)
