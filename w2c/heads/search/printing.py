"""Rules as the source code of a program."""

from collections.abc import Sequence

from w2c.heads.search.rules import Condition, Rule

_PROGRAM = """\
import numpy as np

from w2c.headlib import read


def attend(tokens: list[str]) -> np.ndarray:
    t = read(tokens)
    rules = [
{rules}    ]
    return t.softmax(sum(rules), causal={causal})
"""


def to_source(rules: Sequence[Rule], causal: bool) -> str:
    lines = [" * ".join([repr(rule.weight), *map(_condition, rule.term)]) for rule in rules]
    return _PROGRAM.format(rules="".join(f"        {line},\n" for line in lines), causal=causal)


def _condition(condition: Condition) -> str:
    arguments = f"({', '.join(map(repr, condition.arguments))})" if condition.arguments else ""
    return f"t.{condition.name}{arguments}"
