"""The operators that Operon and PySR may use, and a parser for their formulas that executes no text."""

import ast
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Literal

from w2c.expr.algebra import weighted_sum
from w2c.expr.tree import Expr, call, const


@dataclass(frozen=True)
class ForeignOperator:
    """An operator of an external back end: how to build its expression, and its name in each back end."""

    arity: int
    build: Callable[..., Expr]
    julia: str  # PySR must have the operator built in, and be able to export it to SymPy.
    operon: str | None


def _calling(op: str) -> Callable[..., Expr]:
    return lambda *args: call(op, *args)


OperonOperator = Literal["add", "sub", "mul", "div", "abs", "max", "min", "sin", "cos", "exp", "log"]
PySROperator = Literal[OperonOperator, "mod", "sign", "greater"]

FOREIGN_OPERATORS = {
    "add": ForeignOperator(2, _calling("add"), "+", "add"),
    "sub": ForeignOperator(2, lambda left, right: weighted_sum([(1, left), (-1, right)]), "-", "sub"),
    "mul": ForeignOperator(2, _calling("mul"), "*", "mul"),
    "div": ForeignOperator(2, _calling("div"), "/", "div"),
    "abs": ForeignOperator(1, _calling("abs"), "abs", "abs"),
    "max": ForeignOperator(2, _calling("max"), "max", "fmax"),
    "min": ForeignOperator(2, _calling("min"), "min", "fmin"),
    **{name: ForeignOperator(1, _calling(name), name, name) for name in ("sin", "cos", "exp", "log")},
    "mod": ForeignOperator(2, _calling("mod"), "mod", None),
    "sign": ForeignOperator(1, _calling("sign"), "sign", None),
    "greater": ForeignOperator(2, _calling("gt"), "greater", None),
}
_INFIX = {ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "div"}


def parse_formula(text: str, variables: Mapping[str, Expr]) -> Expr | None:
    """Return the expression, or None if a constant is infinite or NaN. Raise ValueError for unknown syntax."""
    try:
        tree = ast.parse(text.strip(), mode="eval").body
    except SyntaxError:
        raise ValueError(f"not a formula: {text!r:.200}") from None
    for node in ast.walk(tree):
        match node:
            case ast.Name(id=name) if name.lower() in ("inf", "nan"):
                return None
            case ast.Constant(value=float(value)) if not math.isfinite(value):
                return None
    return _read(tree, variables)


def _read(node: ast.expr, variables: Mapping[str, Expr]) -> Expr:
    """Return the expression for the syntax tree of a formula from Operon or PySR."""
    match node:
        case ast.Constant(value=int(value) | float(value)):
            return const(value)
        case ast.Name(id=name) if name in variables:
            return variables[name]
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            return weighted_sum([(-1, _read(operand, variables))])
        case ast.BinOp(left=left, op=op, right=right) if type(op) in _INFIX:
            return FOREIGN_OPERATORS[_INFIX[type(op)]].build(_read(left, variables), _read(right, variables))
        case ast.Compare(left=left, ops=[ast.Gt()], comparators=[right]):
            return call("gt", _read(left, variables), _read(right, variables))
        case ast.Call(func=ast.Name(id=name), args=args) if (
            name in FOREIGN_OPERATORS and len(args) == FOREIGN_OPERATORS[name].arity
        ):
            return FOREIGN_OPERATORS[name].build(*(_read(arg, variables) for arg in args))
    raise ValueError(f"unknown part of a formula: {ast.unparse(node):.200}")
