"""Defines smooth units: network modules that multiply columns, or apply a function such as sin to a weighted sum.

They are our addition to the modules of arXiv 2601.05770, for differential equations and iterated maps. Their constants
are weights of the network.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, get_args

import numpy as np

from w2c.discrete.network.modules import Module
from w2c.expr.operators import OPERATORS

Function = Literal["product", "inverse", "sin", "cos", "exp", "log", "sqrt", "abs", "is_zero"]

_FUNCTIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "inverse": lambda values: OPERATORS["div"].apply(1.0, values),
    "is_zero": lambda values: (values == 0).astype(float),
    **{name: OPERATORS[name].apply for name in ("sin", "cos", "exp", "log", "sqrt", "abs")},
}


@dataclass(frozen=True)
class SmoothUnit(Module):
    """The product of its sources, or `function(weights · sources + bias)`.

    A quotient is a product with an `inverse`. `is_zero` tells one word from the others.
    """

    kind = "smooth"
    function: Function = "product"
    weights: tuple[float, ...] = ()
    bias: float = 0.0

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        """The hash, cached because nested units are looked up all the time. It is the same in every process."""
        return hash((self.sources, get_args(Function).index(self.function), self.weights, self.bias))

    def argument(self, *columns: np.ndarray) -> np.ndarray:
        """Return the weighted sum to which the function is applied."""
        return np.asarray(
            sum(weight * column for weight, column in zip(self.weights, columns, strict=True)) + self.bias
        )

    def compute(self, *columns: np.ndarray) -> np.ndarray:
        """Return the unit's column, given one column for each source."""
        if self.function != "product":
            return _FUNCTIONS[self.function](self.argument(*columns))
        result = columns[0]
        for column in columns[1:]:
            result = result * column
        return result


ONE = SmoothUnit(())  # The empty product. It stands for the linear head's bias, and is never part of a network.


def product(*factors: Module) -> Module:
    """Return the unit that multiplies `factors`, or the factor itself if there is only one."""
    return factors[0] if len(factors) == 1 else SmoothUnit(factors)
