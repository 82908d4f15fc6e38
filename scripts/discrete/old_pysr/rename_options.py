"""Runs the script that is its last argument, with PySR 0.16 accepting the options of PySR 1."""

import runpy
import sys
from typing import Any

import pysr

_OLD = pysr.PySRRegressor


def _regressor(*, parallelism: str, input_stream: str, **options: Any) -> Any:
    if (parallelism, input_stream) != ("serial", "devnull"):
        raise ValueError("only a serial search that ignores standard input is translated")
    return _OLD(procs=0, multithreading=False, update=False, **options)


if __name__ == "__main__":
    pysr.PySRRegressor = _regressor
    runpy.run_path(sys.argv[-1], run_name="__main__")
