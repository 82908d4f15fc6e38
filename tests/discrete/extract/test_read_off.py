"""Planted smooth units and state heads give their formula or table back, and codes turn back into words."""

import ast
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from w2c.discrete.extract.emit import to_module, to_source
from w2c.discrete.extract.equations import equations
from w2c.discrete.extract.extractor import ProgramExtractor
from w2c.discrete.extract.reading import has_formula
from w2c.discrete.network.graph import HardNetwork, Stream
from w2c.discrete.network.machine import StateHead
from w2c.discrete.network.modules import Input, Previous, SubMLP
from w2c.discrete.network.smooth import SmoothUnit, product
from w2c.discrete.network.trained import Trained, from_safetensors, to_safetensors
from w2c.expr.words import Vocabulary
from w2c.sandbox.plain import first_offence
from w2c.symreg.search import BuiltinSearch

A, B = Input(index=0), Input(index=1)
INPUTS = np.random.default_rng(0).uniform(0.5, 3, (1, 50, 2))
HOSTILE = '"\n</script>\\ \u202e'


def unit(function, source, weight=1.0, bias=0.0):
    return SmoothUnit((source,), function, (weight,), bias)


def planted(weights, bias=0.0, whole=False, **facts):
    network = HardNetwork(tuple(weights), np.array([[*weights.values(), bias]], dtype=float).T, (whole,))
    return Trained(network, error=(0.0,), low=(0.0,), high=(1.0,), rows=1000, **{"read_off": True} | facts)


def extract(member, inputs=INPUTS, names=(("a", "b"), ("y",)), words=None):
    return (
        ProgramExtractor(BuiltinSearch(), inputs, np.full(len(inputs), inputs.shape[1]), names, words)
        .extract(member)
        .program
    )


def executed(program):
    exec(source := to_source(program, True), scope := {})
    assert first_offence(ast.parse(source)) is None
    assert has_formula(source, program.formula)
    return scope


UNITS = {
    "y = 2.5 * a * b - 1 / 3": planted({product(A, B): 2.5}, -1 / 3),
    "y = b - 0.7 * a / (a + 1.3)": planted({B: 1, product(A, unit("inverse", A, bias=1.3)): -0.7}),
    "y = a / b if b else 0": planted({product(A, unit("inverse", B)): 1}),
    "y = sin(a - b) + 3 * cos(1.7 * a + 0.4)": planted(
        {SmoothUnit((A, B), "sin", (1, -1)): 1, unit("cos", A, 1.7, 0.4): 3}
    ),
    "y = b * exp(-0.3 * a * a) + log(a)": planted({product(B, unit("exp", product(A, A), -0.3)): 1, unit("log", A): 1}),
    "y = sqrt(a) + 2 * log(b)": planted({unit("sqrt", A): 1, unit("log", B): 2}),
    "y = 3.7 * a * (1 - a)": planted({A: 3.7, product(A, A): -3.7}),
}


@pytest.mark.parametrize("formula", UNITS)
def test_planted_units_give_their_formula_back(formula, tmp_path):
    (tmp_path / "model.safetensors").write_bytes(to_safetensors([UNITS[formula]]))
    (member,) = from_safetensors(tmp_path / "model.safetensors")
    program = extract(member)
    assert program.formula == formula
    expected = member.network.forward(Stream(INPUTS, INPUTS))[0, :, 0]
    np.testing.assert_allclose(executed(program)["run"](*INPUTS[0].T.tolist()), expected, atol=1e-12)


def test_a_planted_flow_gives_rates_that_run_integrates():
    program = extract(planted({A: -2, B: 1}, flow=True), names=(("time", "sin"), ("rates",)))
    assert program.formula == "rates_2_rate = sin_2 - 2 * rates_2"
    scope, times = executed(program), np.array([0, 0.1, 0.15, 0.6, 1])
    assert scope["rates"](3, 1) == (-5,)
    np.testing.assert_allclose(
        scope["run"](times, times, history=[1]), times / 2 - 0.25 + 1.25 * np.exp(-2 * times), 1e-5
    )


def test_equations_are_given_for_sympy_and_latex_and_nothing_is_evaluated():
    (found,) = equations("beta_rate = 1 / 3 * abs(beta) - sin(u)")
    assert (found.variable, found.sympy) == ("beta", "-sin(u) + Abs(beta)/3")
    assert found.latex.startswith(r"\frac{d \beta}{d t} = ")
    with pytest.raises(ValueError, match="not part of an equation"):
        equations("x_rate = __import__('os')")


def test_a_planted_network_with_no_input_is_probed_from_many_starts():
    tent = SubMLP((Previous(index=0),), np.array([[1.0, 0, 0], [-0.5, 0, 0]]), np.array([1.0, 0]))
    member = planted({Previous(index=0): 1.5, tent: -3}, read_off=False)
    run = executed(extract(member, np.zeros((1, 9, 0)), ((), ("y",))))["run"]
    assert run(3, history=[0.4]) == pytest.approx([0.6, 0.6, 0.6])


WORDS = Vocabulary(inputs=((HOSTILE, "push"),), outputs=(("no", "yes"),))
# Two copies of a switch that `push` turns over, and a state that is never reached.
SWITCH = StateHead(
    (A,),
    ((1, 3),),
    following=np.array([[0, 1], [1, 2], [2, 3], [3, 0], [4, 4]]),
    answers=np.array([[2.0, 4], [4, 2], [2, 4], [4, 2], [2, 2]]),
    taken=np.array([[1, 1], [0, 1], [1, 1], [0, 1], [0, 0]], dtype=bool),
)


def switch():
    return extract(planted({SWITCH: 1}, whole=True), np.ones((1, 2, 1)), (("state",), ("y",)), WORDS)


def test_a_planted_state_head_gives_the_smallest_machine_in_words():
    scope = executed(program := switch())
    assert scope["MACHINE_OF_2"] == {
        0: {HOSTILE: (0, "no"), "push": (1, "yes")},
        1: {HOSTILE: (1, "yes"), "push": (0, "no")},
    }
    assert to_source(program, True).count("A guess") == 1
    assert scope["run"](["push", HOSTILE, "push"]) == ["yes", "yes", "no"]
    with pytest.raises(ValueError, match="Training never saw 'pull'"):
        scope["run"](["pull"])


@given(st.integers(0, 10**6))
def test_the_smallest_machine_answers_alike(seed):
    rng = np.random.default_rng(seed)
    head = replace(SWITCH, following=rng.integers(0, 5, (5, 2)), answers=1.0 * (rng.random((5, 2)) < 0.2))
    inputs = rng.choice([1.0, 3.0], (30, 12))
    assert np.array_equal(head.smallest().compute(inputs), head.compute(inputs))
    assert len(head.smallest().smallest().following) == len(head.smallest().following)


def test_the_files_pass_ruff(tmp_path):
    programs = [*map(extract, UNITS.values()), switch(), extract(planted({unit("sin", A): 1}, flow=True))]
    for index, program in enumerate(programs):
        (tmp_path / f"p{index}.py").write_text(to_module(program, True, ["About."]), encoding="utf-8")
    subprocess.run([sys.executable, "-m", "ruff", "check", "--isolated", "--no-cache", tmp_path], check=True)
