"""Least squares over a few terms, with constants snapped to simple numbers where the fit stays as good."""

import math
from collections.abc import Mapping, Sequence
from fractions import Fraction

import numpy as np

from w2c.expr.algebra import ONE, simplify, terms_of, weighted_sum
from w2c.expr.tree import Expr, Number, evaluate

ROUND_OFF = 1e-11  # The relative error that float arithmetic may have caused.
SHARE_OF_MISFIT = 0.25  # Snapping may add this share to the squared error that is there anyway.
LARGEST_DENOMINATOR = 1000  # A fraction with a larger denominator is not taken for a simple number.


def simplest_between(low: float, high: float) -> Number:
    """Return the number from `low` to `high` that takes the fewest digits, as a decimal or a fraction."""
    if low <= 0 <= high:
        return Fraction(0)
    if high < 0:
        return -simplest_between(-high, -low)
    middle = (low + high) / 2
    if low <= round(middle) <= high and high - low < 20:
        return Fraction(round(middle))
    for digits in range(1, 18):
        decimal = f"{middle:.{digits - 1}e}"
        if low < float(decimal) < high or (float(decimal) in (low, high) and low <= Fraction(decimal) <= high):
            break
    above, below = _smallest_fraction(*float(low).as_integer_ratio(), *float(high).as_integer_ratio())
    # Some fraction fits any interval by chance, so only a much simpler one than that is evidence.
    unlikely = below <= LARGEST_DENOMINATOR and below**2 * (high - low) < 0.2
    if unlikely and len(f"{above}{below}") <= digits + 1 and digits > 1:
        return Fraction(above, below)
    return Fraction(decimal) if digits <= 6 else float(decimal)


def _smallest_fraction(a: int, b: int, c: int, d: int) -> tuple[int, int]:
    """Return the numerator and denominator of the fraction from a / b to c / d with the least denominator."""
    whole, ceiling = a // b, -(-a // b)
    if ceiling * d <= c:
        return ceiling, 1
    above, below = _smallest_fraction(d, c - whole * d, b, a - whole * b)
    return whole * above + below, above


def triangular_factor(design: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Return R of the QR factorisation of [design, target], whose few rows give the same least-squares solutions."""
    return np.asarray(np.linalg.qr(np.column_stack([design, target]), mode="r"))


def snapped_weights(design: np.ndarray, target: np.ndarray, slack: float) -> list[Number]:
    """Return least-squares weights, snapped to simple numbers one at a time while the others adjust.

    `design` is (rows, terms) and `target` is (rows,). Each snapped weight may add a root mean square error of `slack`.
    """
    rows, count = design.shape
    scale = np.maximum(np.linalg.norm(design, axis=0), 1e-300)
    factor = triangular_factor(design / scale, target)
    terms, goal = factor[:, :-1], factor[:, -1].copy()
    misfit = float(np.sum((terms @ np.linalg.lstsq(terms, goal)[0] - goal) ** 2))
    budget = SHARE_OF_MISFIT * misfit + rows * slack**2 + ROUND_OFF**2 * float(target @ target)
    weights: dict[int, Number] = {}
    while free := [index for index in range(count) if index not in weights]:
        inverse = np.linalg.pinv(terms[:, free], rcond=1e-12)
        fitted = inverse @ goal / scale[free]
        reach = math.sqrt(budget) * np.linalg.norm(inverse, axis=1) / scale[free]
        options = [simplest_between(*ends) for ends in np.column_stack([fitted - reach, fitted + reach]).tolist()]
        place = min(
            range(len(free)), key=lambda i: (_digits(options[i]), abs(float(options[i]) - fitted[i]) / (reach[i] or 1))
        )
        weights[free[place]] = options[place]
        goal -= terms[:, free[place]] * scale[free[place]] * float(options[place])
    return [weights[index] for index in range(count)]


def _digits(value: Number) -> float:
    return 99 if isinstance(value, float) else math.log10(value.denominator) + (value != 0)


def fit_terms(terms: Sequence[Expr], columns: Mapping[str, np.ndarray], target: np.ndarray, slack: float) -> Expr:
    """Return the weighted sum of `terms` that best fits `target`, with its weights snapped to simple numbers.

    `target` and each column are (rows,). Each snapped weight may add a root mean square error of `slack`.
    """
    if not terms:
        return weighted_sum([])
    design = np.column_stack([np.broadcast_to(evaluate(term, columns), target.shape) for term in terms])
    return weighted_sum(zip(snapped_weights(design, target, slack), terms, strict=True))


def refit(expr: Expr, columns: Mapping[str, np.ndarray], target: np.ndarray, slack: float) -> Expr:
    """Return `expr` with the weights of its outermost sum fitted again, as by `fit_terms`."""
    terms = list({**terms_of(simplify(expr)), ONE: 0})
    if not all(np.isfinite(evaluate(term, columns)).all() for term in terms):
        return expr
    return fit_terms(terms, columns, target, slack)
