"""`backend=pysr`: PySR (Cranmer, 2023), in a process of its own, since Julia and torch crash side by side."""

import atexit
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from w2c.runs.errors import UserError
from w2c.runs.extras import require
from w2c.runs.settings import settings
from w2c.symreg.notation import FOREIGN_OPERATORS, PySROperator, parse_formula
from w2c.symreg.problem import RegressionProblem
from w2c.symreg.protocol import Formula
from w2c.symreg.tidying import tidy_front

_OPERATORS: tuple[PySROperator, ...] = ("add", "sub", "mul", "div", "abs", "max", "min", "mod", "greater")
_ROWS = 1000  # The most rows that PySR is given.
_SMALL_SIZE = 5  # A formula of so few nodes, such as abs(a - b), is too small to fit a sample by chance.
_POLL_SECONDS = 0.05
PYTHON_VARIABLE = "W2C_PYSR_PYTHON"  # Names the Python of another environment, if PySR is installed there.
_ADVICE = (
    f"`python -c 'import pysr'` installs Julia and must work first, with the Python 3.11 or later that "
    f"{PYTHON_VARIABLE} names if it is set. backend=builtin needs neither."
)


@settings
class PySRSearch:
    """A `Regressor` that asks PySR for formulas, unless a linear one fits, and tidies them."""

    operators: Annotated[tuple[PySROperator, ...], Field(min_length=1)] = _OPERATORS
    iterations: Annotated[int, Field(ge=1)] = 40
    max_size: Annotated[int, Field(ge=7, le=100)] = 20
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    timeout: Annotated[float, Field(gt=0)] = 900

    def __post_init__(self) -> None:
        if _python() == sys.executable and find_spec("pysr") is None:  # Importing it would start Julia.
            require("pysr", "pysr")

    def fit(self, columns: Mapping[str, np.ndarray], target: np.ndarray, tolerance: float) -> list[Formula]:
        problem = RegressionProblem.of(columns, target, tolerance)
        linear = tidy_front([], problem, columns, target)
        if not columns or any(problem.solved_by(problem.measure(formula.expr)) for formula in linear):
            return linear
        # A column's own name could be one that SymPy or Julia reserves.
        variables = {f"x{index}": variable for index, variable in enumerate(problem.variables)}
        request = {
            "options": self.options(problem.tolerance),
            "names": list(variables),
            "values": problem.values[:_ROWS].tolist(),
            "target": problem.target[:_ROWS].tolist(),
        }
        try:
            parsed = [parse_formula(text, variables) for text in _worker().ask(request, self.timeout)]
        except ValueError as error:
            raise UserError(f"PySR returned a formula that w2c cannot read ({error}).") from None
        return tidy_front([expr for expr in parsed if expr is not None], problem, columns, target)

    def options(self, tolerance: float) -> dict[str, Any]:
        """Return the arguments of `PySRRegressor`."""
        chosen = [FOREIGN_OPERATORS[operator] for operator in self.operators]
        return {
            "unary_operators": [operator.julia for operator in chosen if operator.arity == 1],
            "binary_operators": [operator.julia for operator in chosen if operator.arity == 2],
            "niterations": self.iterations,
            "maxsize": self.max_size,
            # The first formula that fits may be a large one that fits only the sample, so that is no reason to stop.
            "early_stop_condition": f"stop_if(loss, size) = loss <= {float(tolerance) ** 2!r} && size <= {_SMALL_SIZE}",
            "precision": 64,
            "print_precision": 17,
            # A seed repeats only with all three.
            "random_state": self.seed,
            "deterministic": True,
            "parallelism": "serial",
            "temp_equation_file": True,
            "input_stream": "devnull",  # Standard input carries the requests.
            "progress": False,
            "verbosity": 0,
        }


def _python() -> str:
    """Return the interpreter that runs PySR."""
    if not (named := os.environ.get(PYTHON_VARIABLE)):
        return sys.executable
    if not (found := shutil.which(os.path.expanduser(named))):
        raise UserError(f"{PYTHON_VARIABLE} is {named!r}, which is no program. Name the Python that has PySR.")
    return os.path.abspath(found)  # The worker starts in another folder. A link is kept, as it marks an environment.


class _PySRProcess:
    """One process for all searches of a run, since Julia takes long to start and to compile."""

    def __init__(self) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="w2c-pysr-")
        self._log = Path(self._folder.name) / "log"
        with self._log.open("wb") as log:
            # -P keeps the script's folder, where this file would pass for PySR, off the import path.
            self._process = subprocess.Popen(
                [_python(), "-P", str(Path(__file__).with_name("pysr_worker.py"))],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=subprocess.STDOUT,
                cwd=self._folder.name,
                start_new_session=True,
            )
        atexit.register(self.stop)

    def ask(self, request: Mapping[str, Any], timeout: float) -> list[str]:
        try:
            return self._exchange(request, timeout)
        except BaseException:
            self.stop()
            raise

    def _exchange(self, request: Mapping[str, Any], timeout: float) -> list[str]:
        """Give the worker one request, and wait for its formulas."""
        question, answer = (Path(self._folder.name) / name for name in ("request.json", "reply.json"))
        answer.unlink(missing_ok=True)
        question.write_text(json.dumps(request), encoding="utf-8")
        assert self._process.stdin is not None
        with suppress(BrokenPipeError):
            os.write(self._process.stdin.fileno(), b"\n")
        deadline = time.monotonic() + timeout
        while not answer.exists():
            if (code := self._process.poll()) is not None:
                lines = self._log.read_text(encoding="utf-8", errors="replace").strip().splitlines()
                cause = lines[-1].strip() if code > 0 and lines else f"it ended with code {code}"
                raise UserError(f"PySR failed: {cause}. {_ADVICE}")
            if time.monotonic() > deadline:
                raise UserError(f"PySR gave no answer in {timeout:g} seconds. Raise backend.timeout. {_ADVICE}")
            time.sleep(_POLL_SECONDS)
        return [str(text) for text in json.loads(answer.read_text(encoding="utf-8"))]

    def stop(self) -> None:
        atexit.unregister(self.stop)
        _worker.cache_clear()
        if self._process.poll() is None and hasattr(os, "killpg"):
            os.killpg(self._process.pid, signal.SIGKILL)  # With whatever Julia's installer started.
        self._process.kill()
        self._process.communicate()
        self._folder.cleanup()


@cache
def _worker() -> _PySRProcess:
    return _PySRProcess()
