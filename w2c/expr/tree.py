"""Immutable expression trees, and their evaluation on arrays."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from w2c.expr.operators import OPERATORS

Number = Fraction | float  # A fraction is a constant that was recognised; a float stays as it was fitted.


@dataclass(frozen=True)
class Const:
    """A number."""

    value: Number


@dataclass(frozen=True)
class Var:
    """The value of a named column or variable."""

    name: str


@dataclass(frozen=True)
class Call:
    """An operator applied to expressions."""

    op: str  # A key of OPERATORS.
    args: tuple["Expr", ...]


@dataclass(frozen=True)
class Lookup:
    """A small table on whole numbers: `entries` pairs values of `args` with results."""

    args: tuple["Expr", ...]
    entries: tuple[tuple[tuple[int, ...], Number], ...]
    default: Number


Expr = Const | Var | Call | Lookup


def const(value: Number | int) -> Const:
    """Return `value` as an expression. A whole number is held exactly."""
    return Const(Fraction(int(value)) if value == int(value) and -(2**53) < value < 2**53 else value)


def call(op: str, *args: Expr) -> Call:
    """Return the expression that applies `op`, a key of `operators.OPERATORS`, to `args`."""
    return Call(op, args)


def evaluate(expr: Expr, columns: Mapping[str, np.ndarray]) -> np.ndarray:
    """Return the value of `expr` as floats, in the shape to which the named `columns` broadcast."""
    shape = np.broadcast_shapes(*(np.shape(column) for column in columns.values()))
    with np.errstate(all="ignore"):
        return np.broadcast_to(_value(expr, columns), shape)


def _value(expr: Expr, columns: Mapping[str, np.ndarray]) -> np.ndarray:
    if isinstance(expr, Const):
        return np.asarray(float(expr.value))
    if isinstance(expr, Var):
        return np.asarray(columns[expr.name], dtype=float)
    args = [_value(arg, columns) for arg in expr.args]
    if isinstance(expr, Call):
        return np.asarray(OPERATORS[expr.op].apply(*args), dtype=float)
    result = np.full(np.broadcast_shapes(*(arg.shape for arg in args)), float(expr.default))
    for key, value in expr.entries:
        result[np.all([arg == part for arg, part in zip(args, key, strict=True)], axis=0)] = float(value)
    return result


def walk(expr: Expr) -> Iterator[Expr]:
    """Yield `expr` and every expression inside it."""
    yield expr
    if isinstance(expr, Call | Lookup):
        for arg in expr.args:
            yield from walk(arg)


def variables(expr: Expr) -> set[str]:
    """Return the names of the variables that `expr` reads."""
    return {node.name for node in walk(expr) if isinstance(node, Var)}


def substitute(expr: Expr, replacements: Mapping[str, Expr]) -> Expr:
    """Return `expr` with the named variables replaced."""
    if isinstance(expr, Const):
        return expr
    if isinstance(expr, Var):
        return replacements.get(expr.name, expr)
    args = tuple(substitute(arg, replacements) for arg in expr.args)
    return Call(expr.op, args) if isinstance(expr, Call) else Lookup(args, expr.entries, expr.default)


def size(expr: Expr) -> int:
    """Return the expression's size: about one for each name, operator and short number."""
    if isinstance(expr, Var):
        return 1
    if isinstance(expr, Const):
        return 3 if isinstance(expr.value, float) else 1 + (expr.value.denominator > 1)
    inner = sum(size(arg) for arg in expr.args)
    if isinstance(expr, Lookup):
        return inner + 6 + sum(len(key) + (value != 1) for key, value in expr.entries)
    if expr.op == "mul" and expr.args[0] == const(-1):
        return inner - 1 + len(expr.args) - 2  # A minus sign is not written as a factor.
    return inner + (len(expr.args) - 1 if expr.op in ("add", "mul") else OPERATORS[expr.op].cost)


def is_truth(expr: Expr) -> bool:
    """Return whether `expr` is a comparison or a logical operation, which gives 0 or 1."""
    return isinstance(expr, Call) and OPERATORS[expr.op].truth


def is_whole(expr: Expr, whole_variables: set[str]) -> bool:
    """Return whether `expr` always gives a whole number, provided that `whole_variables` do."""
    if isinstance(expr, Var):
        return expr.name in whole_variables
    if isinstance(expr, Const):
        return expr.value == int(expr.value)
    if isinstance(expr, Lookup):
        return all(value == int(value) for value in (expr.default, *(value for _, value in expr.entries)))
    if is_truth(expr) or expr.op in ("round", "sign", "argmax", "floordiv"):
        return True
    args = expr.args[1:] if expr.op == "where" else expr.args
    gives_fractions = expr.op in ("div", "over", "sin", "cos", "exp", "log", "sqrt")
    return not gives_fractions and all(is_whole(arg, whole_variables) for arg in args)
