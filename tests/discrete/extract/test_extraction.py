"""Planted weights give their program back."""

import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from w2c.discrete.extract.emit import to_module, to_source
from w2c.discrete.extract.extractor import ProgramExtractor
from w2c.discrete.extract.names import NameAllocator
from w2c.discrete.extract.reading import has_formula, lags
from w2c.discrete.extract.variables import UnexplainedError
from w2c.discrete.network import modules as m
from w2c.discrete.network.graph import HardNetwork
from w2c.discrete.network.trained import Trained, from_safetensors, to_safetensors
from w2c.symreg.search import BuiltinSearch

X, Y = m.Input(index=0), m.Previous(index=0)
X1 = m.OffsetHead((X,), 1)
INPUTS = np.random.default_rng(0).integers(-9, 10, (120, 12, 1)) * 1.0
FRESH = np.random.default_rng(1).integers(-9, 10, (20, 40, 1)) * 1.0


def relus(sources, *units):
    """Each unit is its weights, its bias and its share of the output."""
    forms = np.array([unit[:-1] for unit in units], dtype=float).T
    return m.SubMLP(sources, np.hstack([forms, np.zeros((len(forms), 2))]), np.array([*(u[-1] for u in units), 0.0]))


def planted(weights, bias=0.0, whole=True):
    network = HardNetwork(tuple(weights), np.array([[*weights.values(), bias]], dtype=float).T, (whole,))
    return Trained(network, error=(0.0,), low=(-1e12,), high=(1e12,), rows=1000)


def extract(member, names=(("x",), ("y",))):
    return ProgramExtractor(BuiltinSearch(), INPUTS, np.full(len(INPUTS), INPUTS.shape[1]), names).extract(member)


MAGNITUDE = relus((X,), (1, 0, 1), (-1, 0, 1))
BENT = m.ContentHead((X, X), m.Curve((-9, 0, 9), (0, 1, 9)), (0.0,) * 12, m.NEVER, -99)
CASES = {
    "y = 3 * x - x_prev4 + 2": planted({X: 3, m.OffsetHead((X,), 4): -1}, 2),
    "y = 2 / 21 * x + 19 / 21 * y_prev": planted({X: 2 / 21, Y: 19 / 21}, whole=False),
    "y = x + y_prev3": planted({X: 1, m.OffsetHead((Y,), 2): 1}),
    "y = x_sum4": planted({X: 1, **{m.OffsetHead((X,), k): 1 for k in (1, 2, 3)}}),
    "y = max(x, x_prev)": planted({X1: 1, relus((X, X1), (1, -1, 0, 1)): 1}),
    "y = abs(x - x_prev)": planted({relus((X, X1), (1, -1, 0, 1)): 1, relus((X, X1), (-1, 1, 0, 1)): 1}),
    "y = x_max": planted({BENT: 1}),
    "y = x_min3": planted({m.sharp_head(X, -1, 3, padded=True): 1}),
    "y = x_max2": planted({m.sharp_head(X, 1, 2, padded=False): 1}),
    "y = x_prev2": planted({m.ContentHead((X, X), m.Curve((0, 1), (0, 0)), (0, 0, 5, 0), 0, -9): 1}),
    "y = x_count2 - x_times_seen": planted({m.CountHead((X,), 2): 1, m.CountHead((X,), None): -1}),
    "y = x_sum - t": planted({m.SumHead((X,), None): 1, m.Step(): -1}),
    "state = 2 * x - state + 1; y = state": planted({m.Register((X,), -1, (2,), 1): 1}),
    "state = max(state + x - 1, 0); y = state": planted({m.Register((X,), 1, (1,), -1, floor=True): 1}),
    "f = abs(x); y = f_prev": planted({m.OffsetHead((MAGNITUDE,), 1): 1}),
    "y = max(abs(x), x_prev)": planted({X1: 1, relus((MAGNITUDE, X1), (1, -1, 0, 1)): 1}),
}


@pytest.mark.parametrize("formula", CASES)
def test_planted_weights_give_their_program_back(formula, tmp_path):
    (tmp_path / "model.safetensors").write_bytes(to_safetensors([CASES[formula]]))
    (member,) = from_safetensors(tmp_path / "model.safetensors")
    program = extract(member).program
    assert program.formula == formula
    assert has_formula(to_source(program, False), formula)
    assert not has_formula(to_source(program, False), f"{formula} + 1")
    exec(to_source(program, False), scope := {})
    outputs = [scope["run"](sequence[:, 0].tolist()) for sequence in FRESH]
    np.testing.assert_allclose(outputs, member.network.run_free(FRESH, -np.inf, np.inf)[..., 0], atol=1e-9)


def test_a_head_that_fits_no_hypothesis_is_not_forced_into_one():
    nearest_to_zero = m.ContentHead((X, X), m.Curve((-9, 0, 9), (0, 9, 0)), (0.0,) * 12, m.NEVER, -99)
    with pytest.raises(UnexplainedError, match="neither a fixed offset nor an extremum"):
        extract(planted({nearest_to_zero: 1}))


def test_lags_are_read_off_the_source():
    expected = {"y = x + y_prev3": 3, "y = x_sum4": 3, "y = x_max": 0, "y = x_min3": 2, "f = abs(x); y = f_prev": 1}
    assert {text: max(lags(to_source(extract(CASES[text]).program, False)).values()) for text in expected} == expected


def test_history_and_start_go_on_from_the_middle():
    exec(to_source(extract(planted({X1: 1, Y: 2})).program, True), scope := {})
    whole = scope["run"]([1, 2, 3, 4])
    assert whole == [0, 1, 4, 11]
    assert scope["run"]([2, 3, 4], history=np.array(whole[:2]), start=1) == whole[2:]


@given(st.lists(st.text(max_size=12) | st.sampled_from(["t", "max", "for", "x", "X", "2", "l"]), max_size=6))
def test_any_columns_get_distinct_python_names(columns):
    names = NameAllocator()
    made = [names.for_column(column, "x") for column in columns]
    compile(f"def run({', '.join([*made, 't', 'history', 'max'])}): pass", "program.py", "exec")
    assert len(set(made)) == len(columns)


def test_emitted_files_pass_ruff_and_keep_names_as_text(tmp_path):
    hostile = '"""\nimport os # \\ </script> Prix (€) \u202e'
    for index, member in enumerate(CASES.values()):
        source = to_module(extract(member, ((hostile,), ("=1+1",))).program, True, [hostile])
        (tmp_path / f"p{index}.py").write_text(source, encoding="utf-8")
        exec(source, scope := {})
        assert "os" not in scope
        assert scope["__doc__"].strip() == hostile
    for command in (["check"], ["format", "--check"]):
        subprocess.run([sys.executable, "-m", "ruff", *command, "--isolated", "--no-cache", tmp_path], check=True)
