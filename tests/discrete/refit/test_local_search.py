import numpy as np

from tests.discrete.spaces import CPU, anneal, space_of
from w2c.discrete.network.graph import upstream
from w2c.discrete.network.modules import Input, OffsetHead, SubMLP
from w2c.discrete.refit.local_search import local_search
from w2c.discrete.refit.repoint import repoint_mlp
from w2c.discrete.refit.weights import solve_head
from w2c.discrete.schedules import Geometric
from w2c.discrete.train.anneal import Annealing
from w2c.discrete.train.harden import harden


def test_a_sub_mlp_that_cannot_make_room_for_a_better_input_stays_as_it_was():
    space, rng = space_of("prev3", offset_heads=1, sub_mlps=2), np.random.default_rng(0)
    mlps = [
        SubMLP((source,), rng.normal(size=(2, 6)), rng.normal(size=5)) for source in (*space.sources, space.options[0])
    ]
    fit = solve_head(mlps, space)
    assert repoint_mlp(fit, mlps[0], space, rng) is fit  # The only head serves the other one.


def test_masks_hold_through_annealing_and_polishing():
    space = space_of("max_seen", offset_heads=2, sub_mlps=1, feedback=True, forbid=("feedback->mlp", "input->output"))
    annealing = anneal(Annealing(space, Geometric(), 0, CPU))
    for seed in range(3):
        fit = solve_head(harden(annealing.population, annealing.batches, seed), space)
        columns = local_search(fit, space, np.random.default_rng(0)).network.columns
        assert "input" not in [column.kind for column in columns]
        assert all(s.kind != "feedback" for module in upstream(columns) if module.kind == "mlp" for s in module.sources)


def test_polishing_moves_a_head_that_settled_on_the_wrong_lag():
    space, x = space_of("prev3", offset_heads=1), Input(index=0)
    fit = local_search(solve_head([OffsetHead((x,), 2)], space), space, np.random.default_rng(0))
    assert fit.network.columns == (OffsetHead((x,), 3),)
