"""What `w2c compile` calls in the sandbox. Each function gets the global names of the program's file first."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from w2c.compile.lowering.gpt2 import compile_weights
from w2c.compile.lowering.precision import PRECISIONS
from w2c.compile.lowering.wiring import NotCompilableError
from w2c.drasp.program import Program


def _program(names: Mapping[str, Any]) -> Program:
    if not isinstance(program := names.get("program"), Program):
        raise ValueError("it must set program = Program(...)")
    return program


def describe(names: Mapping[str, Any]) -> dict[str, Any]:
    """Return the program's sizes, its statements, and the token ids that its file calls BOS and EOS."""
    program = _program(names)
    sizes = {key: getattr(program, key) for key in ("vocabulary", "positions", "outputs", "padding", "both_ways")}
    markers = {name: names.get(name.upper()) for name in ("bos", "eos")}
    known = {name: index for name, index in markers.items() if type(index) is int and 0 <= index < program.vocabulary}
    return sizes | known | {"statements": [program.names[node] for node in program.statements]}


def weights(names: Mapping[str, Any], dtype: str) -> Mapping[str, Any]:
    """Return the compiled model, or under `refusal` why there is none."""
    try:
        return compile_weights(_program(names), PRECISIONS[dtype])
    except NotCompilableError as error:
        return {"refusal": str(error)}


def logits(
    names: Mapping[str, Any], ids: list[int], offset: int, bits: int | None, rows: Sequence[int]
) -> np.ndarray | str:
    """Return the logits at these positions, by the file's `run` if it has one, or the error that this raises."""
    run = partial(_program(names).run, bits=bits) if bits or "run" not in names else names["run"]
    try:
        with np.errstate(all="ignore"):
            return np.asarray(run(ids, offset), dtype=float)[rows]
    except (ArithmeticError, LookupError, TypeError, ValueError) as error:
        return f"{type(error).__name__}: {error}"
