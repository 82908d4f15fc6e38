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
    with pytest.raises(UserError, match="'pysr' extra"):
        configure("backend", "pysr")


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


@pytest.mark.skipif(not os.environ.get("W2C_TEST_PYSR"), reason="needs Julia: set W2C_TEST_PYSR=1 where it runs")
def test_real_pysr_finds_an_absolute_difference():
    front = configure("backend", "pysr").fit(COLUMNS, GAP, 1e-6)
    np.testing.assert_allclose(evaluate(front[-1].expr, COLUMNS), GAP, atol=1e-6)
