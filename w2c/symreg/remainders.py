"""Finds formulas of the form `(...) % m` for small whole-number targets, with a Fourier transform.

The rows fill a *grid* with an axis for each column modulo m. A *peak* of its transform gives the weights inside.
"""

import math
from dataclasses import replace
from itertools import combinations, combinations_with_replacement, islice

import numpy as np

from w2c.expr.algebra import ONE, terms_of, weighted_sum
from w2c.expr.tree import Expr, call, const, is_whole
from w2c.symreg.problem import RegressionProblem
from w2c.symreg.protocol import Formula
from w2c.symreg.sums import deepening_sums

LARGEST_MODULUS = 256  # With a larger modulus, two columns would soon exceed MOST_CELLS.
MOST_CELLS = 70_000  # The size of the transformed grid, which bounds the time.
PURE_PEAK = 0.98  # A peak's strength is at most 1. Below this, products of columns are tried too.
PRODUCT_PEAK = 0.9  # There are many products, so one must explain nearly all the rows to count.
TIED_PEAK = 0.7  # Peaks with this share of the best strength count as tied with it.
FAINT_PEAK = 0.2  # A peak this weak arises by chance.


def remainder_formulas(problem: RegressionProblem) -> list[Formula]:
    """Score all weights modulo m at once, and return formulas for the best, with their residuals fitted as sums."""
    names = problem.whole_variables
    if not names or not 2 <= (modulus := problem.class_count) <= LARGEST_MODULUS:
        return []
    peaks = _peaks(problem, names, [], modulus)
    if peaks[0][0] < PURE_PEAK and len(names) <= 4:
        for factors in combinations_with_replacement(names, 2):
            found = _peaks(problem, names, [call("mul", *factors)], modulus)
            peaks += [peak for peak in found if peak[0] > PRODUCT_PEAK]
    peaks = sorted(peaks, key=lambda peak: -round(peak[0], 6))[:3]
    # Where several peaks tie, each has a piece of the same further term. What they share is the linear part.
    tied = [terms_of(inner).items() for strength, inner in peaks if strength >= TIED_PEAK * peaks[0][0]]
    if shared := [(weight, term) for term, weight in tied[0] if all((term, weight) in other for other in tied)]:
        peaks.insert(0, (peaks[0][0], weighted_sum(shared)))
    formulas: list[Formula] = []
    for inner, strength in {inner: strength for strength, inner in peaks}.items():
        if strength > FAINT_PEAK and not any(map(problem.solved_by, formulas)):
            formulas += _with_residual(problem, inner, modulus)
    return formulas


def _peaks(problem: RegressionProblem, names: list[Expr], extra: list[Expr], modulus: int) -> list[tuple[float, Expr]]:
    """Return the three linear forms that best predict the target modulo `modulus`, with their Fourier strengths."""
    width = min(int(math.log(MOST_CELLS, modulus)) - len(extra), len(names))
    wave = problem.weight**2 * np.exp(2j * np.pi * problem.target / modulus)
    peaks = []
    for group in islice(combinations(names, width), 20):
        parts = [*group, *extra]
        grid = np.zeros((modulus,) * len(parts), dtype=complex)
        np.add.at(grid, tuple((problem.value(part) % modulus).astype(int) for part in parts), wave)
        strengths = np.abs(np.fft.fftn(grid)).ravel()
        places = np.argsort(-strengths.round(6), kind="stable")[:8]
        for place in places:
            weights = [_nearest(int(weight), modulus) for weight in np.unravel_index(place, grid.shape)]
            if any(weights):
                peaks.append((float(strengths[place]), weighted_sum(zip(weights, parts, strict=True))))
    return sorted(peaks, key=lambda peak: (-round(peak[0], 6), len(terms_of(peak[1]))))[:3] or [(0.0, ONE)]


def _nearest(weight: int, modulus: int) -> int:
    """Return the representative of `weight` that reads better: -1 rather than 6, but 3 rather than -2."""
    return -1 if weight == modulus - 1 and modulus > 3 else weight


def _with_residual(problem: RegressionProblem, inner: Expr, modulus: int) -> list[Formula]:
    """Return `(inner + c) % modulus`, and unless that fits, versions with a fitted sum in place of the constant."""
    residual = (problem.target - problem.value(inner)) % modulus
    usual = int(np.argmax(np.bincount(residual.astype(int), problem.counts)))
    plain = problem.measure(call("mod", weighted_sum([(1, inner), (usual, ONE)]), const(modulus)))
    if problem.solved_by(plain):
        return [plain]
    low = usual - (modulus - 1) // 2 if modulus > 2 else 0
    rest = replace(problem, target=(residual - low) % modulus + low)
    sums = [formula.expr for formulas in islice(deepening_sums(rest), 2) for formula in formulas]
    whole = [expr for expr in sums if is_whole(expr, set(problem.names))]
    return [plain, *(problem.measure(call("mod", weighted_sum([(1, inner), (1, e)]), const(modulus))) for e in whole)]
