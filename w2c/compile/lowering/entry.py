"""The functions that `w2c compile` calls in the sandbox. Each takes the globals of the program's file first."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from w2c.compile.lowering.gpt2 import compile_weights
from w2c.compile.lowering.precision import PRECISIONS
from w2c.compile.lowering.statements import check_sizes
from w2c.compile.lowering.wiring import NotCompilableError
from w2c.drasp.program import Program


def describe(names: Mapping[str, Any]) -> dict[str, Any] | None:
    """Return the program's sizes, its statements, and the token ids that its file calls BOS and EOS, if it has one."""
    if not isinstance(program := names.get("program"), Program):
        return None
    try:
        check_sizes(program)  # Drawing inputs of such sizes could take long.
    except NotCompilableError as error:
        return {"refusal": str(error)}
    sizes = {key: getattr(program, key) for key in ("vocabulary", "positions", "outputs", "padding", "both_ways")}
    markers = {name: names.get(name.upper()) for name in ("bos", "eos")}
    known = {name: index for name, index in markers.items() if type(index) is int and 0 <= index < program.vocabulary}
    return sizes | known | {"statements": [program.names[node] for node in program.statements]}


def weights(names: Mapping[str, Any], dtype: str) -> Mapping[str, Any]:
    """Return the compiled model, or under `refusal` why there is none."""
    try:
        return compile_weights(names["program"], PRECISIONS[dtype])
    except NotCompilableError as error:
        return {"refusal": str(error)}


def logits(
    names: Mapping[str, Any], ids: list[int], offset: int, bits: int | None, rows: Sequence[int]
) -> np.ndarray | str:
    """Return the logits at these positions, by the file's `run` if it has one, or the error that this raises.

    Only statements can be rounded to `bits`, so that has no effect where `run` returns something else than they give.
    """
    program = names["program"]
    try:
        with np.errstate(all="ignore"):
            result = np.asarray(names.get("run", program.run)(ids, offset), dtype=float)[rows]
            if bits and np.array_equal(result, program.run(ids, offset)[rows], equal_nan=True):
                result = program.run(ids, offset, bits=bits)[rows]
            return result
    except (ArithmeticError, LookupError, TypeError, ValueError) as error:
        return f"{type(error).__name__}: {error}"
