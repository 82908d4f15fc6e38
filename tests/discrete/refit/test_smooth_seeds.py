import numpy as np
import pytest

import w2c
from w2c.discrete.network.modules import Input
from w2c.discrete.network.smooth import SmoothUnit, product
from w2c.discrete.refit.smooth_seeds import smooth_networks
from w2c.discrete.sizes import Size
from w2c.discrete.train.space import search_space
from w2c.tasks.numeric.data import Sequences

X = Input(index=0)
SQUARE = product(X, X)


@pytest.mark.parametrize(
    ("power", "chosen", "wiring"),
    [(2, SQUARE, "annealing"), (2, SmoothUnit((SQUARE,), "exp", (-0.7,)), "polishing"), (1, SQUARE, "none")],
)
def test_annealing_gets_credit_only_for_the_units_that_it_chose(power, chosen, wiring):
    x = np.random.default_rng(0).uniform(-1, 1, (1, 60, 1))
    space = search_space(Sequences.whole(x, 3 * x**power), Size(smooth_units=2), w2c.configure("model", "ladder"))
    (member,) = smooth_networks([[X, chosen]], space, 0, None)
    assert (member.network.columns, member.wiring) == ((SQUARE if power == 2 else X,), wiring)
