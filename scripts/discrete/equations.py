"""Judging emitted rates against a system's true equations."""

from collections.abc import Callable, Sequence

import numpy as np
import sympy

RECOVERED = 0.01  # A recovered rate has at most this mean error, as a share of its mean size.
CONSTANTS = 0.02  # How far a constant may be off in a right term.
POINTS = 2000


def symbols(count: int) -> list[sympy.Symbol]:
    return [sympy.Symbol(f"x_{index}") for index in range(count)]


def recovered(rates: Callable[[np.ndarray], np.ndarray], true: Sequence[str], states: np.ndarray) -> bool:
    """Return whether `rates` are the true ones throughout the data's bounding box, extended upwards by half.

    `rates` takes [point, variable] to the same shape. Points at which the true rates are undefined are left out.
    """
    low, span = states.min(axis=0), np.ptp(states, axis=0)
    points = low + 1.5 * span * np.random.default_rng(0).random((POINTS, len(low)))
    with np.errstate(all="ignore"):
        expected = evaluated(true, points)
        defined = np.isfinite(expected).all(axis=1)
        missed = np.abs(rates(points[defined]) - expected[defined]).mean(axis=0)
    return bool(np.all(missed < RECOVERED * np.abs(expected[defined]).mean(axis=0)))


def evaluated(equations: Sequence[str], points: np.ndarray) -> np.ndarray:
    """Return the value of each equation at each point, (points, equations)."""
    functions = (sympy.lambdify(symbols(points.shape[1]), sympy.sympify(text), "numpy") for text in equations)
    return np.column_stack([function(*points.T) + np.zeros(len(points)) for function in functions])


def vector_field(equations: Sequence[str], count: int | None = None) -> Callable[[float, Sequence[float]], list[float]]:
    """Return the equations as a function of the time and of `count` variables: by default, one for each equation."""
    function = sympy.lambdify(symbols(count or len(equations)), [sympy.sympify(text) for text in equations], "math")
    return lambda time, state: function(*state)


def right_terms(found: Sequence[str], true: Sequence[str]) -> bool:
    """Whether, once both are expanded, each equation has the true one's terms and no others."""
    return all(_alike(*(_expanded(sympy.sympify(text)) for text in pair)) for pair in zip(found, true, strict=True))


def _expanded(expr: sympy.Expr) -> sympy.Expr:
    """Multiply an expression out, scale each divisor to a constant of 1, and split the logarithm of a product."""

    def monic(power: sympy.Pow) -> sympy.Expr:
        constant = power.base.as_coeff_Add()[0] or 1
        return constant**power.exp * sympy.Function("inverse")(sympy.expand(power.base / constant)) ** -power.exp

    scaled = expr.replace(lambda part: part.is_Pow and part.exp.is_negative and part.base.is_Add, monic)
    return sympy.expand(sympy.expand_log(scaled, force=True))


def _alike(found: sympy.Expr, true: sympy.Expr) -> bool:
    if found.is_Add or true.is_Add:
        return _paired(sympy.Add.make_args(found), sympy.Add.make_args(true))
    (weight, rest), (true_weight, true_rest) = found.as_coeff_Mul(), true.as_coeff_Mul()
    if abs(weight - true_weight) > CONSTANTS * abs(true_weight) or rest.func != true_rest.func:
        return False
    if rest.is_Atom:
        return bool(rest == true_rest)
    return _paired(rest.args, true_rest.args) if rest.is_Mul else all(map(_alike, rest.args, true_rest.args))


def _paired(found: Sequence[sympy.Expr], true: Sequence[sympy.Expr]) -> bool:
    return len(found) == len(true) and all(any(_alike(one, other) for one in found) for other in true)
