import numpy as np
import pytest

from w2c.expr.printing import to_python
from w2c.expr.tree import Var, evaluate
from w2c.symreg.notation import parse_formula
from w2c.symreg.problem import RegressionProblem
from w2c.symreg.tidying import tidy_front


@pytest.mark.parametrize(("evolved", "tidy"), [("-2 * sin(-a)", "2 * sin(a)"), ("3 * cos(-a)", "3 * cos(a)")])
def test_a_wave_of_a_negative_argument_is_mirrored(evolved, tidy):
    columns, expr = {"a": np.linspace(0, 5, 200)}, parse_formula(evolved, {"a": Var("a")})
    target = evaluate(expr, columns)
    front = tidy_front([expr], RegressionProblem.of(columns, target, 1e-9), columns, target)
    assert to_python(front[-1].expr) == tidy
