from itertools import product

import numpy as np
import pytest

from w2c.expr.algebra import ONE, weighted_sum
from w2c.expr.printing import to_python
from w2c.expr.tree import Lookup, Var, call, const, evaluate
from w2c.expr.words import TooManyCasesError, Vocabulary, Wording

WORDS = Vocabulary(inputs=(("a", "b", "c"),), outputs=(("hi", "lo", "mid"),))
DOMAINS = {"w": [1, 2, 3], "w_prev": [0, 1, 2, 3]}
W, PREV, X = Var("w"), Var("w_prev"), Var("x")


@pytest.mark.parametrize(
    ("expr", "answers", "text"),
    [
        (call("mul", call("gt", W, const(2)), X), (), "x if w == 'c' else 0"),
        (call("eq", W, PREV), (), "int(w == w_prev)"),
        (Lookup((PREV,), (((1,), 5), ((2,), 5)), 7), (), "5 if w_prev == 'a' or w_prev == 'b' else 7"),
        (PREV, ("a", "b"), "w_prev"),
        (weighted_sum([(5, ONE), (-1, call("gt", X, ONE))]), ("hi", "lo"), "'hi' if x > 1 else 'lo'"),
        (weighted_sum([(4, ONE), (1, call("mod", X, const(3)))]), ("hi", "lo", "mid"), None),
        (call("where", call("and", call("ge", W, const(2)), call("gt", X, ONE)), W, const(4)), ("b", "c", "hi"), None),
    ],
)
def test_a_formula_in_words_computes_what_it_did_in_codes(expr, answers, text):
    code = to_python(Wording(WORDS, DOMAINS).in_words(expr, answers))
    assert text in (code, None)
    for w, w_prev, x in product(*DOMAINS.values(), range(4)):
        expected = float(evaluate(expr, {"w": np.array(w), "w_prev": np.array(w_prev), "x": np.array(x)}))
        given = eval(code, {"w": WORDS.words[w], "w_prev": WORDS.words.get(w_prev, 0), "x": x})
        assert given == WORDS.shown(expected, answers)


def test_too_many_combinations_are_refused():
    with pytest.raises(TooManyCasesError):
        Wording(WORDS, {"w": range(100), "w_prev": range(100)}).in_words(call("mul", W, PREV))
