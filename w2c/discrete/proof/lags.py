"""Recognises the expressions with which emitted programs read earlier steps."""

import ast
from typing import NamedTuple

LONGEST = 1000  # Each step of a lag is a memory of its own.


class Lag(NamedTuple):
    """A list's value some steps ago, or 0 before the start. `from_end` says that it is counted from the list's end."""

    series: str
    steps: int
    from_end: bool


class Window(NamedTuple):
    """A list's present value, and up to `reach` before it."""

    series: str
    reach: int


def lag_of(node: ast.expr) -> Lag | None:
    """Return the lag that `node` is, if it has one of the forms that w2c writes."""
    match node:
        case ast.IfExp(
            body=ast.Subscript(
                ast.Name(name),
                ast.BinOp(right=ast.Constant(int(steps))) | ast.UnaryOp(operand=ast.Constant(int(steps))),
            )
        ) if 1 <= steps <= LONGEST:
            tests = [f"len({name}) >= {steps}", *([name] if steps == 1 else [])]
            if (text := ast.unparse(node)) == f"{name}[t - {steps}] if t >= {steps} else 0":
                return Lag(name, steps, False)
            if any(text == f"{name}[-{steps}] if {test} else 0" for test in tests):
                return Lag(name, steps, True)
    return None


def window_of(node: ast.expr) -> Window | None:
    """Return the window that `node` is, if it has the form that w2c writes."""
    match node:
        case ast.Subscript(
            ast.Name(name), ast.Slice(ast.Call(args=[ast.BinOp(right=ast.Constant(int(reach))), _]))
        ) if 0 <= reach <= LONGEST and ast.unparse(node) == f"{name}[max(t - {reach}, 0):t + 1]":
            return Window(name, reach)
    return None
