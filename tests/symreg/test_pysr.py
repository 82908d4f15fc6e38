"""Our side of the process boundary, against a stand-in for the `pysr` package; and the real one where Julia runs."""

import ast
import json
import os
import sys
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from w2c.expr.printing import to_python
from w2c.expr.tree import Var, evaluate
from w2c.runs.catalog import configure
from w2c.runs.errors import UserError
from w2c.symreg import pysr as backend
from w2c.symreg.notation import FOREIGN_OPERATORS, parse_formula

STAND_IN = """
import json, os, signal, sys, time

class PySRRegressor:
    def __init__(self, **options):
        self.options = options

    def fit(self, X, y, *, variable_names):
        print("Julia is talkative")
        os.set_blocking(0, False)  # As Julia does.
        with open(os.environ["CALLS"], "a") as calls:
            call = dict(pid=os.getpid(), torch="torch" in sys.modules, names=variable_names, **self.options)
            print(json.dumps(call), file=calls)
        {action}
"""
COLUMNS = dict(zip(("E", "gamma"), np.random.default_rng(0).integers(0, 9, (2, 300)).astype(float), strict=True))
GAP = abs(COLUMNS["E"] - COLUMNS["gamma"])


@pytest.fixture
def stand_in(tmp_path, monkeypatch):
    def install(action, **keys):
        (tmp_path / "pysr.py").write_text(STAND_IN.format(action=action))
        monkeypatch.syspath_prepend(tmp_path)
        monkeypatch.setenv("PYTHONPATH", str(tmp_path))
        monkeypatch.delenv(backend.PYTHON_VARIABLE, raising=False)
        monkeypatch.setenv("CALLS", str(tmp_path / "calls"))
        return configure("backend", "pysr", **keys)

    yield install
    if backend._worker.cache_info().currsize:
        backend._worker().stop()


def answering(*equations):
    return f"self.equations_ = dict(equation={equations!r})"


def test_formulas_come_back_tidied_from_one_process_without_torch(stand_in, tmp_path):
    search = stand_in(answering("2.9", "x0 * NaN", "abs((x0 * -2.0000003) + (x1 / 0.49999)) * 0.50001"), seed=5)
    fronts = [search.fit(COLUMNS, GAP, 1e-6) for _ in range(2)]
    assert (to_python(fronts[0][-1].expr), fronts[0][-1].error) == ("abs(E - gamma)", 0)
    first, second = map(json.loads, (tmp_path / "calls").read_text().splitlines())
    assert first["pid"] == second["pid"] != os.getpid()
    assert (first["torch"], first["names"]) == (False, ["x0", "x1"])
    assert (first["random_state"], first["deterministic"], first["parallelism"]) == (5, True, "serial")


def test_the_search_does_not_stop_at_a_large_formula_that_fits_the_sample():
    rule = backend.PySRSearch.options(SimpleNamespace(operators=(), iterations=1, max_size=20, seed=0), np.float64(0.1))
    stops = eval(f"lambda loss, size: {rule['early_stop_condition'].split(' = ')[1].replace('&&', 'and')}")
    assert [stops(0, 13), stops(0, 3), stops(0.5, 3)] == [False, True, False]


def test_a_formula_that_sympy_cannot_take_loses_nothing(stand_in):
    found = ["greater(mod(x1, greater(x0, 0.5)), x1)", "abs(x0 - x1)"]
    search = stand_in(f"self.equation_file_contents_ = [dict(equation={found!r})]; 1 / 0")
    assert search.fit(COLUMNS, GAP, 1e-6)[-1].error == 0


def test_a_modulus_is_snapped(stand_in):
    search = stand_in(answering("mod(x0 + (x1 * 1.0000001), 2.9999998)"))
    assert search.fit(COLUMNS, (COLUMNS["E"] + COLUMNS["gamma"]) % 3, 1e-6)[-1].error == 0


@pytest.mark.parametrize(
    ("text", "tidied"),
    [  # PySR 0.16.8 gave these. The last is right only for small numbers.
        ("greater(x0 * 0.437148595498466, 2.0790385337485433)", "E > 4"),
        ("greater(0.8009926656896255, abs(x0 - x1))", "abs(E - gamma) < 1"),
        ("greater(0.7909695512423204, mod(x0, 1.8777353631052038))", "E % 2 < 1"),
    ],
)
def test_thresholds_and_moduli_on_whole_numbers_are_whole(stand_in, text, tidied):
    front = stand_in(answering(text)).fit(COLUMNS, 1.0 * eval(tidied, dict(COLUMNS)), 1e-6)
    assert to_python(front[-1].expr) == f"int({tidied})"


@pytest.mark.parametrize(
    ("action", "timeout", "message"),
    [
        ("raise RuntimeError('no registry')", 60, "PySR failed: RuntimeError: no registry"),
        ("os.kill(os.getpid(), signal.SIGKILL)", 60, "PySR failed: it ended with code -9"),
        ("time.sleep(600)", 0.5, "no answer in 0.5 seconds"),
        (answering("__import__('os').getpid()"), 60, "cannot read"),
    ],
)
def test_failures_are_messages(stand_in, action, timeout, message):
    with pytest.raises(UserError, match=message):
        stand_in(action, timeout=timeout).fit(COLUMNS, GAP, 1e-6)


def test_a_missing_extra_is_named_before_any_work(monkeypatch):
    monkeypatch.setitem(sys.modules, "pysr", None)
    monkeypatch.delenv(backend.PYTHON_VARIABLE, raising=False)
    with pytest.raises(UserError, match="'pysr' extra"):
        configure("backend", "pysr")


def test_another_environment_can_hold_pysr(stand_in, tmp_path, monkeypatch):
    stand_in(answering("abs(x0 - x1)"))
    monkeypatch.setitem(sys.modules, "pysr", None)
    monkeypatch.delenv("PYTHONPATH")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv(backend.PYTHON_VARIABLE, "./python")
    with pytest.raises(UserError, match="is no program"):
        configure("backend", "pysr")
    (tmp_path / "python").write_text(f'#!/bin/sh\nPYTHONPATH="{tmp_path}" exec "{sys.executable}" "$@"\n')
    (tmp_path / "python").chmod(0o755)
    assert configure("backend", "pysr").fit(COLUMNS, GAP, 1e-6)[-1].error == 0


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("(a + b) * -1.5e-1", 0.6),
        ("a - b", -10),
        ("b / 2", 3 / 2),
        ("abs(a)", 7),
        ("max(a, b) - min(a, b)", 10),
        ("mod(a, b)", 2),
        ("sign(a)", -1),
        ("greater(b, a) + (a > b)", 1),
    ],
)
def test_every_operator_is_read_back(text, value):
    expr = parse_formula(text, {"a": Var("a"), "b": Var("b")})
    assert evaluate(expr, {"a": np.array(-7.0), "b": np.array(3.0)}) == pytest.approx(value)


@pytest.mark.skipif(find_spec("pysr") is None, reason="needs the pysr extra, but not Julia")
def test_the_installed_source_knows_our_options_and_operators():
    folder = Path(find_spec("pysr").origin).parent
    classes = [node for node in ast.parse((folder / "sr.py").read_bytes()).body if isinstance(node, ast.ClassDef)]
    methods = next(node for node in classes if node.name == "PySRRegressor").body
    parameters = {node.name: node.args.kwonlyargs for node in methods if isinstance(node, ast.FunctionDef)}
    assert set(configure("backend", "pysr").options(0.1)) <= {argument.arg for argument in parameters["__init__"]}
    assert "variable_names" in {argument.arg for argument in parameters["fit"]}
    exports = (folder / "export_sympy.py").read_text(encoding="utf-8")
    assert all(f'"{spelling.julia}":' in exports for spelling in FOREIGN_OPERATORS.values() if spelling.julia.isalpha())


@pytest.mark.skipif(
    not {"W2C_OLD_PYSR", backend.PYTHON_VARIABLE} & set(os.environ),
    reason="needs Julia: set W2C_PYSR_PYTHON, or W2C_OLD_PYSR to an environment with PySR 0.16.8",
)
def test_real_pysr_answers_several_searches_with_formulas_that_hold_beyond_the_sample(monkeypatch):
    if "W2C_OLD_PYSR" in os.environ:
        monkeypatch.setenv(backend.PYTHON_VARIABLE, str(Path(__file__).parents[2] / "scripts/discrete/old_pysr/python"))
    search = configure("backend", "pysr")
    fresh = dict(zip(COLUMNS, np.mgrid[-20:21, -20:21].reshape(2, -1).astype(float), strict=True))
    try:
        for rule in (lambda a, b: abs(a - b), lambda a, b: 1.0 * (a > b), lambda a, b: (a + b) % 3):
            found = next(f for f in search.fit(COLUMNS, rule(*COLUMNS.values()), 1e-6) if f.error <= 1e-6)
            np.testing.assert_allclose(evaluate(found.expr, fresh), rule(*fresh.values()), atol=1e-6)
    finally:
        if backend._worker.cache_info().currsize:
            backend._worker().stop()
