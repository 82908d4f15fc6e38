"""Extracts programs again with one back end, from the networks that the default settings trained on ten tasks.

For PySR, install its extra or set W2C_PYSR_PYTHON. `old_pysr/python` says how to run version 0.16.8 offline.
"""

import os
from collections.abc import Mapping
from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np

import w2c
from scripts.discrete.harness import main
from w2c.discrete.network.trained import from_safetensors
from w2c.discrete.record import MODEL
from w2c.symreg import pysr
from w2c.symreg.problem import RegressionProblem
from w2c.symreg.protocol import Formula
from w2c.symreg.search import BuiltinSearch
from w2c.symreg.tidying import tidy_front

BACKENDS = ("builtin", "operon", "pysr", "none")
# These were fixed before PySR ran. Of the 40 built-in tasks whose exact program came from a network with a sub-MLP, the
# first of each family (a name without its digits) gave 23. These ten are evenly spaced in their alphabetical order.
TASKS = (
    "abs_current",
    "add_mod3",
    "balanced_parens",
    "bit_dot_mod2",
    "dithering",
    "equals_previous",
    "evens_detector",
    "max_seen",
    "parity_all",
    "parity_last2",
)


class NoSearch:
    """The control, which shows what a search that finds nothing would score."""

    def fit(self, columns: Mapping[str, np.ndarray], target: np.ndarray, tolerance: float) -> list[Formula]:
        return tidy_front([], RegressionProblem.of(columns, target, tolerance), columns, target)


def why_not(backend: str) -> str | None:
    """Return why a back end cannot run here, if it cannot."""
    if backend == "pysr" and not (os.environ.get(pysr.PYTHON_VARIABLE) or find_spec("pysr")):
        return f"needs the pysr extra or {pysr.PYTHON_VARIABLE}"
    return "needs the operon extra" if backend == "operon" and not find_spec("pyoperon") else None


def measure(out: Path, backend: str, suite: str) -> dict[str, Any]:
    replies: list[list[str]] = []
    ask, started = pysr._PySRProcess.ask, os.times()

    def recorded(*arguments: Any) -> list[str]:
        replies.append(ask(*arguments))
        return replies[-1]

    tasks = {}
    with ExitStack() as patches:
        patches.enter_context(patch.object(pysr._PySRProcess, "ask", recorded))
        if backend != "builtin":
            patches.enter_context(patch.object(BuiltinSearch, "fit", side_effect=AssertionError("the built-in search")))
        for task in TASKS:  # They share one process, since Julia takes minutes to start.
            replies.clear()
            regressor = NoSearch() if backend == "none" else backend
            run = w2c.train_discrete(
                task, backend=regressor, checkpoint=Path(suite) / task, run_dir=out / task, overwrite=True
            )
            program = run.metrics["program"] or {"formula": "", "method": None}
            regressed = program["method"] in ("modules", "merged")
            has_sub_mlp = bool(from_safetensors(run.path / MODEL)[0].network.sub_mlps)
            tasks[task] = {
                "solved": run.metrics["verdict"] == "exact" and regressed and has_sub_mlp,
                "verdict": run.metrics["verdict"],
                "formula": program["formula"],
                "untidied": replies[0][-1] if replies and replies[0] else None,
                "replies": list(replies),
            }
    if pysr._worker.cache_info().currsize:
        pysr._worker().stop()  # A process's CPU time is counted once it has ended.
    return {"tasks": tasks, "cpu_seconds": sum(os.times()[:4]) - sum(started[:4])}


if __name__ == "__main__":
    main(measure, __doc__, "backend", "suite")
