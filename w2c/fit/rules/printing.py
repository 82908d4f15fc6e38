"""Prints rules as the source of an attention program, and parses such source back without executing it."""

import ast
from collections.abc import Sequence

from w2c.fit.rules.rules import Condition, Rule, Term, condition_names

_LONGEST_RULE = 79  # This many characters fit on an indented line at ruff's default width.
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
    """Return the source of a module whose `attend` is the softmax of the sum of `rules`."""
    lines = [" * ".join([repr(rule.weight), *map(_condition, rule.term)]) for rule in rules]
    # One long line reads better than the formatter's one line for each factor.
    keep_lines = "  # fmt: skip" if any(len(line) > _LONGEST_RULE for line in lines) else ""
    return _PROGRAM.format(rules="".join(f"        {line},\n" for line in lines), keep_lines=keep_lines, causal=causal)


def from_source(code: str, causal: bool) -> list[Rule] | None:
    """Return the rules of a program that `to_source` could have written, or None for any other code.

    Only the docstring and layout may differ, so the rules describe everything that the program does.
    """
    module = ast.parse(code)
    try:
        rules = [Rule(*_parse_product(line)) for line in _rule_lines(module) or ()]
    except (ValueError, TypeError, OverflowError):
        return None
    if not {condition.name for rule in rules for condition in rule.term} <= condition_names():
        return None
    body = module.body[ast.get_docstring(module) is not None :]
    same = list(map(ast.dump, body)) == list(map(ast.dump, ast.parse(to_source(rules, causal)).body))
    return rules if same else None


def is_surely_causal(code: str) -> bool:
    """Return whether `code` is a decoder's list of rules, none of which looks at later tokens."""
    rules = from_source(code, causal=True)
    return rules is not None and all(part.name != "last_token" for rule in rules for part in rule.term)


def count_rules(code: str) -> int | None:
    """Return the length of the program's list `rules`, or None if it has no such list."""
    lines = _rule_lines(ast.parse(code))
    return None if lines is None else len(lines)


def _rule_lines(module: ast.Module) -> list[ast.expr] | None:
    for node in ast.walk(module):
        match node:
            case ast.Assign(targets=[ast.Name(id="rules")], value=ast.List(elts=rules)):
                return rules
    return None


def _parse_product(node: ast.expr) -> tuple[float, Term]:
    match node:
        case ast.BinOp(left=left, op=ast.Mult(), right=ast.Attribute(attr=name)):
            condition = Condition(name)
        case ast.BinOp(left=left, op=ast.Mult(), right=ast.Call(func=ast.Attribute(attr=name), args=arguments)):
            condition = Condition(name, tuple(map(ast.literal_eval, arguments)))
        case _:
            return float(ast.literal_eval(node)), ()
    weight, term = _parse_product(left)
    return weight, (*term, condition)


def _condition(condition: Condition) -> str:
    arguments = f"({', '.join(map(_literal, condition.arguments))})" if condition.arguments else ""
    return f"t.{condition.name}{arguments}"


def _literal(value: str | int) -> str:
    """Return the value as the formatter would write it: in double quotes, where that needs no escape."""
    return f'"{repr(value)[1:-1]}"' if isinstance(value, str) and '"' not in value else repr(value)
