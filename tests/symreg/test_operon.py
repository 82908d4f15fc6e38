import sys

import numpy as np
import pytest

from w2c.expr.tree import evaluate
from w2c.runs.catalog import configure
from w2c.runs.errors import UserError

pytest.importorskip("pyoperon")

# rule, the range of its inputs, and the size of its shortest form
CASES = {
    "xor": (lambda a, b: a + b - 2 * a * b, (0, 2), 9),
    "abs_diff": (lambda a, b: abs(a - b), (-100, 100), 4),
    "max": (np.maximum, (0, 100), 3),
    "product": (lambda a, b: 0.25 * a * b + 3, (-9, 10), 8),
    "hinge": (lambda a, b: np.maximum(a - 2 * b, 0), (-50, 50), 9),
    "linear": (lambda a, b: 2 / 21 * a + 19 / 21 * b, (0, 100), 9),
    "constant": (lambda a, b: 0 * a + 7, (0, 100), 1),
}


def draw(seed, bounds):
    return dict(zip("ab", np.random.default_rng(seed).integers(*bounds, (2, 500)).astype(float), strict=True))


@pytest.mark.parametrize("name", CASES)
def test_finds_a_short_exact_formula(name):
    rule, bounds, size = CASES[name]
    columns, fresh = draw(0, bounds), draw(1, bounds)
    front = configure("backend", "operon").fit(columns, rule(*columns.values()), 1e-6)
    best = next(formula for formula in front if formula.error < 1e-6)
    assert best.size <= size
    np.testing.assert_allclose(evaluate(best.expr, fresh), rule(*fresh.values()), atol=1e-9)


@pytest.mark.parametrize("name", ["sin", "cos", "exp", "log"])
def test_names_a_smooth_function_that_it_is_offered(name):
    columns, fresh = ({"a": np.random.default_rng(0).uniform(0.2, high, 300)} for high in (3, 6))
    front = configure("backend", "operon", operators=["add", name]).fit(
        columns, 2 * getattr(np, name)(columns["a"]), 1e-6
    )
    best = next(formula for formula in front if formula.error < 1e-6)
    np.testing.assert_allclose(evaluate(best.expr, fresh), 2 * getattr(np, name)(fresh["a"]), atol=1e-6)


def test_noise_is_not_fitted_and_the_front_repeats():
    columns, noise = draw(0, (0, 100)), np.random.default_rng(2).normal(size=500)
    search = configure("backend", "operon", population=40, generations=4, restarts=1, operators=["add", "div", "max"])
    front = search.fit(columns, noise, 0.0)
    assert min(formula.error for formula in front) > 0.9
    assert front == search.fit(columns, noise, 0.0)


def test_a_missing_extra_is_named_before_any_work(monkeypatch):
    monkeypatch.setitem(sys.modules, "pyoperon", None)
    with pytest.raises(UserError, match="'operon' extra"):
        configure("backend", "operon")
