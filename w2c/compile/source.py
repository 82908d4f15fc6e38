"""The program that is to be compiled: finding its file, and running it and the compiler in a sandbox."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import compress, count
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import ValidationError

from w2c.compile.record import PROGRAM, ProgramShape
from w2c.runs.errors import UserError
from w2c.sandbox import Limits, ProgramError, Sandbox
from w2c.sandbox.trust import vouch_for
from w2c.tasks.tokens.base import Example

_ENTRY = "w2c.compile.lowering.entry"
# This is appended to the program's text, since the compiler must call the program's own functions.
_FOOTER = f"""
def w2c_call(function, *arguments):
    import {_ENTRY} as entry
    return getattr(entry, function)(globals(), *arguments)
"""


def program_file(given: Path) -> Path:
    """Return the file that `program=` names, itself or by its run directory."""
    path = given / PROGRAM if given.is_dir() else given
    if not path.is_file():
        raise UserError(f"{given} holds no {PROGRAM}." if given.is_dir() else f"The program {given} does not exist.")
    return path


class SourceProgram:
    """A D-RASP file in a sandbox. Anything that goes wrong in it raises `ProgramError`."""

    def __init__(self, box: Sandbox, path: Path) -> None:
        self.text = box.load(path).source
        vouch_for(self.text + _FOOTER)  # Loading has just checked the program's own part.
        self._loaded = box.load_source(self.text + _FOOTER, path.resolve())
        if (described := self._loaded.call("w2c_call", "describe")) is None:
            raise ProgramError("is not D-RASP: it does not set program = Program(...)")
        if "refusal" in described:
            raise UserError(described["refusal"])
        try:
            self.shape = ProgramShape.model_validate(described)
        except ValidationError as error:
            first = error.errors()[0]
            raise ProgramError(f"has a wrong value for {first['loc'][0]}: {first['msg']}") from None

    def compiled(self, dtype: str) -> dict[str, Any]:
        """Return the model, as `lowering.gpt2.compile_weights` does, or refuse the program."""
        model: dict[str, Any] = self._loaded.call("w2c_call", "weights", dtype)
        if "refusal" in model:
            raise UserError(" ".join(model["refusal"].split()))
        return model

    def check_runs(self, examples: Sequence[Example]) -> None:
        """Refuse a program that raises an error on every example, since no model could be measured against it."""
        if examples and all(isinstance(self.logits([example])[0], str) for example in examples):
            raise UserError(f"The program raises an error on every input, such as {self.logits(examples[:1])[0]}")

    def logits(self, examples: Sequence[Example], bits: int | None = None) -> list[np.ndarray | str]:
        """Return the logits at each example's supervised positions, or the error that the program raises on it."""
        calls = [("logits", *example.key, bits, list(compress(count(), example.supervised))) for example in examples]
        results = self._loaded.map("w2c_call", calls)
        for result, call in zip(results, calls, strict=True):
            if not isinstance(result, str) and np.shape(result) != (len(call[-1]), self.shape.outputs):
                raise ProgramError(f"must return {self.shape.outputs} logits for each token")
        return results


@contextmanager
def open_program(path: Path) -> Iterator[SourceProgram]:
    """Load the D-RASP file into a sandbox, in which the compiler may run too."""
    with Sandbox(("numpy", "w2c.drasp", _ENTRY), Limits(seconds=300, memory_mb=4096)) as box:
        yield SourceProgram(box, path)
