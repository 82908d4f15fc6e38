"""The operators that outside back ends may use, and reading their formulas back without evaluating any text."""

import ast
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Literal

from w2c.expr.algebra import weighted_sum
from w2c.expr.tree import Expr, call, const


@dataclass(frozen=True)
class Spelling:
    arity: int
    build: Callable[..., Expr]
    julia: str  # Only operators that PySR has built in, and can export to SymPy after its search.
    operon: str | None


def _calling(op: str) -> Callable[..., Expr]:
    return lambda *args: call(op, *args)


OperonOperator = Literal["add", "sub", "mul", "div", "abs", "max", "min"]
PySROperator = Literal[OperonOperator, "mod", "sign", "greater"]

SPELLINGS = {
    "add": Spelling(2, _calling("add"), "+", "add"),
    "sub": Spelling(2, lambda left, right: weighted_sum([(1, left), (-1, right)]), "-", "sub"),
    "mul": Spelling(2, _calling("mul"), "*", "mul"),
    "div": Spelling(2, _calling("div"), "/", "div"),
    "abs": Spelling(1, _calling("abs"), "abs", "abs"),
    "max": Spelling(2, _calling("max"), "max", "fmax"),
    "min": Spelling(2, _calling("min"), "min", "fmin"),
    "mod": Spelling(2, _calling("mod"), "mod", None),
    "sign": Spelling(1, _calling("sign"), "sign", None),
    "greater": Spelling(2, _calling("gt"), "greater", None),
}
_INFIX = {ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "div"}


def parse_formula(text: str, variables: Mapping[str, Expr]) -> Expr | None:
    """None for a formula with an infinite or undefined constant. Raises ValueError for anything unknown."""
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
    match node:
        case ast.Constant(value=int(value) | float(value)):
            return const(value)
        case ast.Name(id=name) if name in variables:
            return variables[name]
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            return weighted_sum([(-1, _read(operand, variables))])
        case ast.BinOp(left=left, op=op, right=right) if type(op) in _INFIX:
            return SPELLINGS[_INFIX[type(op)]].build(_read(left, variables), _read(right, variables))
        case ast.Compare(left=left, ops=[ast.Gt()], comparators=[right]):
            return call("gt", _read(left, variables), _read(right, variables))
        case ast.Call(func=ast.Name(id=name), args=args) if name in SPELLINGS and len(args) == SPELLINGS[name].arity:
            return SPELLINGS[name].build(*(_read(arg, variables) for arg in args))
    raise ValueError(f"unknown part of a formula: {ast.unparse(node):.200}")
