from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from w2c.expr.algebra import absorbed, conditional, negate, simplify, weighted_sum
from w2c.expr.printing import helpers, to_python
from w2c.expr.tree import Call, Const, Lookup, Var, call, const, evaluate, is_whole

A, B = Var("a"), Var("b")
GRID = {name: values.ravel() * 1.0 for name, values in zip("ab", np.mgrid[-3:4, -3:4], strict=True)}


def _calls(inner):
    binary = ["add", "mul", "max", "min", "argmax", "ge", "gt", "le", "lt", "eq", "ne", "and", "or"]
    return st.one_of(
        st.builds(Call, st.sampled_from(binary), st.tuples(inner, inner)),
        st.builds(Call, st.sampled_from(["abs", "sign", "round"]), st.tuples(inner)),
        st.builds(Call, st.sampled_from(["mod", "floordiv"]), st.tuples(inner, st.integers(2, 5).map(const))),
        st.builds(Call, st.just("div"), st.tuples(inner, st.sampled_from([const(2), call("sign", A)]))),
        st.builds(Call, st.just("where"), st.tuples(inner, inner, inner)),
        st.builds(lambda arg, value: Lookup((arg,), (((1,), Fraction(value)),), Fraction(0)), inner, st.integers(1, 2)),
    )


LEAVES = st.sampled_from([A, B, const(-1), const(0), const(1), const(3), Const(Fraction(-1, 4))])
EXPRESSIONS = st.recursive(LEAVES, _calls, max_leaves=8)


@settings(max_examples=300)
@given(EXPRESSIONS)
def test_printing_and_simplification_keep_the_value(expr):
    expected = evaluate(expr, GRID)
    for form in (expr, simplify(expr), absorbed(simplify(expr))):
        scope = {}
        exec("\n".join(helpers(form)), scope)
        plain = [eval(to_python(form), scope | {"a": a, "b": b}) for a, b in zip(*GRID.values(), strict=True)]
        np.testing.assert_allclose(plain, expected)


@pytest.mark.parametrize(
    ("expr", "text"),
    [
        (weighted_sum([(Fraction(2, 21), A), (Fraction(-4, 5), B)]), "2 / 21 * a - 0.8 * b"),
        (weighted_sum([(-1, A), (1, const(1))]), "1 - a"),
        (weighted_sum([(1, A), (1, B), (-2, call("mul", A, B)), (-1, B)]), "a - 2 * a * b"),
        (conditional(call("gt", A, B), negate(call("eq", A, const(2))), const(0)), "int(a > b and a != 2)"),
    ],
)
def test_reads_as_a_person_would_write_it(expr, text):
    assert to_python(expr) == text


def test_division_by_zero_gives_zero():
    assert eval(to_python(call("div", A, B)), {"a": 1, "b": 0}) == 0 == evaluate(call("div", A, B), {"a": 1, "b": 0})


@pytest.mark.parametrize("op", ["abs", "sqrt", "exp", "log", "round"])
def test_a_function_is_whole_only_if_its_values_are(op):
    assert is_whole(call(op, A), {"a"}) == (not np.any(evaluate(call(op, A), GRID) % 1))
