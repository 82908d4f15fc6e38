"""Compiles element-wise statements to neurons, with rewritten forms of the D-RASP operators that do not trace well."""

import ast
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from w2c.compile.lowering.arithmetic import Arithmetic, stairs, total
from w2c.compile.lowering.tracing import trace
from w2c.compile.lowering.wiring import Signal, Wiring
from w2c.drasp.operators import VectorOperator


def apply_operator(
    op: Callable[..., Any], inputs: Sequence[Sequence[Signal]], one_hot: bool, wiring: Wiring
) -> list[Signal]:
    """Return the output signals of the element-wise function `op`. `one_hot` says whether every input is one-hot."""
    name, arguments = _parsed(op)
    if name == "count_from":
        marker, size = arguments
        share = inputs[0][marker]
        return stairs([Arithmetic(wiring).positive(share.affine(-count - 1.5, 1)) for count in range(size - 1)])
    if name in ("add", "subtract"):
        return trace(partial(_sum, 1 if name == "add" else -1, one_hot, arguments), inputs, False, wiring)
    if name in ("sharpen", "pair_sum") and not one_hot:
        # Entries that need not sum to 1, such as means of flags, can all be as small as one position's share.
        masses = [wiring.tight(total(one)) for one in inputs]
        least = None if all(mass.low == mass.high == 1 for mass in masses) else 1 / wiring.positions
        op = partial(_sharpen if name == "sharpen" else _pair_sum, arguments[0], least)
    return trace(op, inputs, one_hot, wiring)


def _parsed(op: Callable[..., Any]) -> tuple[str, list[Any]]:
    """Return the name and the arguments of a library operator that takes some."""
    match ast.parse(op.source, mode="eval").body if isinstance(op, VectorOperator) else None:
        case ast.Call(ast.Name(name), arguments, keywords):
            return name, [ast.literal_eval(one) for one in (*arguments, *(keyword.value for keyword in keywords))]
    return "", []


def _sum(sign: int, one_hot: bool, arguments: Sequence[int], x: Any, y: Any) -> Any:
    """Return the distribution of `i + sign * j`, with `i` and `j` drawn from `x` and `y`: `add` or `subtract`."""
    size, lowest = (*arguments, 0)[:2]
    first, second, results = np.arange(len(x)), sign * np.arange(len(y)), lowest + np.arange(size)
    if one_hot:
        return results == np.rint((x * first).sum() + (y * second).sum())
    return (x[:, None] * y).ravel() @ (1.0 * ((first[:, None] + second).reshape(-1, 1) == results))


def _sharpen(power: float, least: float | None, x: Any) -> Any:
    """Return `x ** power` scaled to sum to 1, with a lower bound on each divisor so that neurons can divide by it.

    `least` is how small the largest entry may be. It is None for a distribution, where that follows from the length.
    """
    if power <= 2 and least is None:
        return (powers := abs(x) ** power) / np.maximum(powers.sum(), 0.5 / len(x))
    # Powers of small shares would vanish, so the largest entry is first scaled to 1.
    powers = np.clip(abs(x) / np.maximum(abs(x).max(), 0.5 * min(least or 1, 1 / len(x))), 0, 1) ** power
    return powers / np.maximum(powers.sum(), 0.5)


def _pair_sum(period: int, least: float | None, *inputs: Any) -> Any:
    """Return the distribution of `(i + j) % period`, as `drasp.pair_sum` does, with a lower bound on the divisor."""
    x, y = inputs[0][:period], inputs[-1][:period]
    sums = np.stack([(x * y[(result - np.arange(period)) % period]).sum() for result in range(period)])
    if len(inputs) == 1:
        different = sums - (x * x) @ np.eye(period)[2 * np.arange(period) % period]
        sums = np.where(different.sum() > 1e-3 * sums.sum(), different, sums)
    return sums / (np.clip(sums.sum(), 1e-3, 1) if least is None else np.maximum(sums.sum(), min(least**2, 1e-3)))
