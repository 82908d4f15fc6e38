"""`model=paper` has only the parts of the paper, and its keys resize every architecture."""

import pytest

import w2c
from w2c.discrete.network.trained import from_safetensors
from w2c.discrete.record import POPULATION
from w2c.discrete.sizes import Size
from w2c.runs.settings import build, to_config

PAPERS_KEYS = {"layers", "offset_heads", "content_heads", "queries", "deep_heads", "sub_mlps", "hidden", "feedback"}


def other_parts(model):
    """Return the keys in which some architecture goes beyond the paper. The default of `arity` is its k = 2."""
    keys = set(Size.__annotations__) - PAPERS_KEYS
    return {key for key in keys for size in model.sizes if getattr(size, key) != getattr(Size(), key)}


def test_it_has_only_the_parts_of_the_paper():
    paper = w2c.configure("model", "paper")
    assert (other_parts(paper), Size().arity, paper.anneal, paper.polish) == (set(), 2, True, False)
    assert {"arity", "sum_heads", "registers", "states"} < other_parts(w2c.configure("model", "ladder"))


def test_a_rule_of_three_columns_is_wired_by_annealing_alone(tmp_path, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    for name in ("seeds.local_search", "local_search.repoint_head", "local_search.repoint_mlp"):
        monkeypatch.setattr(f"w2c.discrete.refit.{name}", lambda *_, **__: pytest.fail("a local search ran"))
    deepest = w2c.configure("model", "paper").rungs[-1]
    model = w2c.configure("model", "paper", rungs=[deepest], sub_mlps=3, seeds=2, steps=200)
    run = w2c.train_discrete("bit_dot_mod2", model=model, run_dir=tmp_path)
    assert (run.verdict, run.metrics["network"]["wiring"]) == ("exact", "annealing")
    modules = [module for member in from_safetensors(tmp_path / POPULATION) for module in member.network.modules]
    assert {module.kind for module in modules} <= {"input", "feedback", "offset", "mlp"}
    assert max(len(module.sources) for module in modules) == 2


def test_a_key_holds_for_every_architecture():
    model = w2c.configure("model", "paper", layers=2, offset_heads=0, sub_mlps=1, hidden=4, feedback=False)
    assert {(size.layers, size.offset_heads, size.sub_mlps, size.feedback) for size in model.sizes} == {
        (2, 0, 1, False)
    }
    assert [size.content_heads for size in model.sizes] == [0, 2]  # Those that became equal are tried once.
    assert build(to_config(model), "model", stored=True) == model


def test_a_wrong_key_is_refused_by_name():
    with pytest.raises(w2c.UserError, match=r"model\.layers: 9"):
        w2c.configure("model", "paper", layers=9)
