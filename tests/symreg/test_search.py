from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from w2c.expr.printing import to_python
from w2c.expr.tree import evaluate
from w2c.symreg.constants import simplest_between
from w2c.symreg.search import BuiltinSearch


def draw(ranges, seed, rows=1500):
    rng = np.random.default_rng(seed)
    return {
        name: rng.integers(low, high, rows) * 1.0 if isinstance(low, int) else rng.uniform(low, high, rows)
        for name, (low, high) in zip("abcd", ranges, strict=False)
    }


CASES = {
    "abs(a - b)": [(-99, 99)] * 2,
    "max(a, b)": [(0, 99)] * 2,
    "(a + 3 * b) % 7": [(0, 7)] * 2,
    "(a + b + int(c > d)) % 5": [(0, 5)] * 4,
    "(a + int(b + c > d)) % 2": [(0, 2)] * 4,
    "(a + b) // 2": [(0, 50)] * 2,
    "min(max(a + b, 0), 10)": [(-3, 4), (0, 11)],
    "b if a >= 51 else c": [(0, 99)] * 3,
    "int(a in {0, 1, 4, 9, 16})": [(0, 20)],
    "max(a, 0.9 * b)": [(-1.0, 1.0)] * 2,
    "100 * ((a - b) / b if b else 0)": [(190.0, 210.0)] * 2,
    "2 / 21 * a + 19 / 21 * b + 0.7341": [(-1.0, 1.0)] * 2,
}


@pytest.mark.parametrize("formula", CASES)
def test_finds_the_formula_as_it_was_written(formula):
    columns = draw(CASES[formula], 0)
    rows = zip(*columns.values(), strict=True)
    target = np.array([eval(formula, dict(zip(columns, row, strict=True))) for row in rows], dtype=float)
    found = next(f for f in BuiltinSearch().fit(columns, target, 0.0) if f.error < 1e-9)
    assert to_python(found.expr) == formula


SMOOTH = {
    "sin(a - b)": lambda a, b: np.sin(a - b),
    "3 * a * cos(b)": lambda a, b: 3 * a * np.cos(b),
    "exp(-a) + 2 * log(b)": lambda a, b: np.exp(-a) + 2 * np.log(b),
}


@pytest.mark.parametrize("formula", SMOOTH)
def test_names_smooth_functions(formula):
    columns, fresh = draw([(0.2, 5.0)] * 2, 0, rows=400), draw([(5.0, 9.0)] * 2, 1)
    target = SMOOTH[formula](**columns)
    found = next(f for f in BuiltinSearch(max_terms=2, max_depth=0).fit(columns, target, 0.0) if f.error < 1e-9)
    assert len(to_python(found.expr)) <= len(formula)
    np.testing.assert_allclose(evaluate(found.expr, fresh), SMOOTH[formula](**fresh), atol=1e-9)
    without = BuiltinSearch(max_terms=2, max_depth=0, functions=False)
    assert min(f.error for f in without.fit(columns, target, 0.0)) > 1e-3


def test_a_few_wrong_rows_do_not_hide_the_formula():
    columns = draw([(0, 6)] * 3, 1)
    truth = np.argmax(list(columns.values()), axis=0) * 1.0
    target = truth.copy()
    target[(columns["a"] == 5) & (columns["b"] == 5) & (columns["c"] == 5)] = 3
    tolerance = 1.2 * np.sqrt(np.mean((target - truth) ** 2))
    found = next(f for f in BuiltinSearch().fit(columns, target, tolerance) if f.error <= tolerance)
    assert np.array_equal(evaluate(found.expr, columns), truth)


def test_noise_is_not_explained():
    columns, target = draw([(0, 50)] * 2, 2), np.random.default_rng(3).normal(size=1500)
    front = BuiltinSearch(max_terms=2, max_depth=1).fit(columns, target, 0.0)
    assert min(formula.error for formula in front) > 0.9
    assert [formula.size for formula in front] == sorted({formula.size for formula in front})


@given(st.floats(-1e6, 1e6), st.floats(0, 1e3))
def test_a_snapped_constant_stays_in_its_interval(middle, half):
    assert middle - half <= simplest_between(middle - half, middle + half) <= middle + half


@pytest.mark.parametrize(
    ("value", "half", "snapped"),
    [
        (2 / 21, 1e-7, Fraction(2, 21)),
        (0.7341, 1e-9, Fraction(7341, 10_000)),
        (0.9999, 1e-3, 1),
        (0.9999, 1e-9, Fraction(9999, 10_000)),
        (0.7934, 2e-3, Fraction(793, 1000)),
    ],
)
def test_snaps_only_as_far_as_the_fit_allows(value, half, snapped):
    assert simplest_between(value - half, value + half) == snapped


@pytest.mark.parametrize("extreme", [np.max, np.min])
def test_finds_the_extreme_of_three_linear_forms_through_noise(extreme):
    def rule(a, b, c, d):
        return 0.9 * c + 0.1 * extreme([a - b, b - d, 0 * a], axis=0)

    columns, fresh = draw([(-1.0, 1.0)] * 4, 0, rows=400), draw([(-9.0, 9.0)] * 4, 1)
    target = rule(**columns) + np.random.default_rng(2).normal(0, 1e-3, 400)
    found = next(f for f in BuiltinSearch(max_depth=0).fit(columns, target, 1.2e-3) if f.error <= 1.2e-3)
    assert found.size <= 20
    np.testing.assert_allclose(evaluate(found.expr, fresh), rule(**fresh), atol=1e-9)
