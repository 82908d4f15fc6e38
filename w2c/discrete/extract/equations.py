"""Converts a flow's formula to SymPy expressions and to LaTeX, without evaluating any text."""

import ast
import operator
from collections.abc import Callable
from typing import Any

import sympy

from w2c.discrete.extract.program import RATE
from w2c.discrete.metrics import Equation

_SIGNS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.USub: operator.neg,
}
_FUNCTIONS = {name: getattr(sympy, name) for name in ("sin", "cos", "exp", "log", "sqrt")} | {"abs": sympy.Abs}


def equations(formula: str) -> list[Equation]:
    """Return an equation for each `x_rate = ...` in `formula`. Raises ValueError for any other text."""
    found = []
    for line in ast.parse(formula).body:
        if not isinstance(line, ast.Assign):
            raise ValueError(f"not an equation: {ast.unparse(line)}")
        variable, rate = ast.unparse(line.targets[0]).rpartition(RATE)[0], _expression(line.value)
        latex = rf"\frac{{d {sympy.latex(sympy.Symbol(variable))}}}{{d t}} = {sympy.latex(rate)}"
        found.append(Equation(variable=variable, sympy=str(rate), latex=latex))
    return found


def _expression(node: ast.expr) -> sympy.Expr:
    """Return the SymPy expression for a formula's syntax tree."""
    match node:
        case ast.Constant(value=int(value) | float(value)):
            return sympy.sympify(value)
        case ast.Name(id=name):
            return sympy.Symbol(name)
        case ast.UnaryOp(op=sign, operand=operand) if type(sign) in _SIGNS:
            return _SIGNS[type(sign)](_expression(operand))
        case ast.BinOp(left=left, op=sign, right=right) if type(sign) in _SIGNS:
            return _SIGNS[type(sign)](_expression(left), _expression(right))
        case ast.Call(func=ast.Name(id=name), args=[argument]) if name in _FUNCTIONS:
            return _FUNCTIONS[name](_expression(argument))
    raise ValueError(f"not part of an equation: {ast.unparse(node)}")
