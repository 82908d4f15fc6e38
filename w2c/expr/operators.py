"""The table of operators: what each computes, and how Python spells it."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from functools import reduce
from typing import Any

import numpy as np


class Binding(IntEnum):
    """How tightly Python binds an expression."""

    CONDITIONAL = 0
    OR = 1
    AND = 2
    COMPARISON = 3
    SUM = 4
    PRODUCT = 5
    ATOM = 6


@dataclass(frozen=True)
class OperatorDefinition:
    """What an operator computes, how it is written, and what it adds to a formula's size."""

    apply: Callable[..., Any]  # It takes and returns float arrays.
    symbol: str  # The infix sign, or the function's name.
    binding: Binding = Binding.ATOM
    truth: bool = False  # Whether the result is 0 or 1.
    cost: int = 1
    helper: str | None = None  # The definition or import that a program needs in order to call it.


def _divide(top: Any, bottom: Any) -> Any:
    return np.where(bottom == 0, 0.0, top / np.where(bottom == 0, 1.0, bottom))


def _log(value: Any) -> Any:
    return np.log(np.where(value > 0, value, 1.0))


def _sqrt(value: Any) -> Any:
    return np.sqrt(np.maximum(value, 0.0))


def _argmax(*values: Any) -> Any:
    return np.argmax(np.broadcast_arrays(*values), axis=0)


def _fold(function: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    return lambda *values: reduce(function, values)


_LOG = "import math\n\n\ndef log(value):\n    return math.log(value) if value > 0 else 0\n"
_SQRT = "import math\n\n\ndef sqrt(value):\n    return math.sqrt(value) if value > 0 else 0\n"
_SIGN = "def sign(value):\n    return int(value > 0) - int(value < 0)\n"
_ARGMAX = 'def argmax(*values):\n    """The place of the largest value; the first on a tie."""\n    return values.index(max(values))\n'  # noqa: E501

OPERATORS: dict[str, OperatorDefinition] = {
    "add": OperatorDefinition(_fold(np.add), "+", Binding.SUM),
    "mul": OperatorDefinition(_fold(np.multiply), "*", Binding.PRODUCT),
    # Division by zero gives 0, as the zeros before a sequence's start would otherwise stop the program.
    "div": OperatorDefinition(_divide, "/", Binding.PRODUCT),
    "floordiv": OperatorDefinition(np.floor_divide, "//", Binding.PRODUCT),
    "mod": OperatorDefinition(np.mod, "%", Binding.PRODUCT),
    "abs": OperatorDefinition(np.abs, "abs"),
    "round": OperatorDefinition(np.rint, "round"),
    "sign": OperatorDefinition(np.sign, "sign", cost=2, helper=_SIGN),
    "over": OperatorDefinition(np.divide, "/", Binding.PRODUCT),  # This assumes a divisor other than 0.
    "sin": OperatorDefinition(np.sin, "sin", cost=2, helper="from math import sin\n"),
    "cos": OperatorDefinition(np.cos, "cos", cost=2, helper="from math import cos\n"),
    "exp": OperatorDefinition(np.exp, "exp", cost=2, helper="from math import exp\n"),
    # As with division, an undefined result is 0.
    "log": OperatorDefinition(_log, "log", cost=2, helper=_LOG),
    "sqrt": OperatorDefinition(_sqrt, "sqrt", cost=2, helper=_SQRT),
    "max": OperatorDefinition(_fold(np.maximum), "max"),
    "min": OperatorDefinition(_fold(np.minimum), "min"),
    "argmax": OperatorDefinition(_argmax, "argmax", cost=3, helper=_ARGMAX),
    "ge": OperatorDefinition(np.greater_equal, ">=", Binding.COMPARISON, truth=True),
    "gt": OperatorDefinition(np.greater, ">", Binding.COMPARISON, truth=True),
    "le": OperatorDefinition(np.less_equal, "<=", Binding.COMPARISON, truth=True),
    "lt": OperatorDefinition(np.less, "<", Binding.COMPARISON, truth=True),
    "eq": OperatorDefinition(np.equal, "==", Binding.COMPARISON, truth=True),
    "ne": OperatorDefinition(np.not_equal, "!=", Binding.COMPARISON, truth=True),
    "and": OperatorDefinition(_fold(np.logical_and), "and", Binding.AND, truth=True),
    "or": OperatorDefinition(_fold(np.logical_or), "or", Binding.OR, truth=True),
    "where": OperatorDefinition(lambda test, yes, no: np.where(test != 0, yes, no), "if", Binding.CONDITIONAL),
}

OPPOSITE = {"ge": "lt", "lt": "ge", "gt": "le", "le": "gt", "eq": "ne", "ne": "eq"}
