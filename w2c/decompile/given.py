"""`program=`: a user's own D-RASP, such as an edit of an emitted program, which is scored and not searched for."""

import ast
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from symtable import symtable
from typing import Self

import numpy as np

from w2c.decompile.program_text import statement_texts, statements
from w2c.decompile.record import DecompileRecord
from w2c.drasp.learnt import FILE_NAME as LEARNT
from w2c.runs.errors import UserError
from w2c.runs.store import is_finished, load_run, read_arrays
from w2c.sandbox import ProgramError, Sandbox
from w2c.tasks.files import read_text
from w2c.tasks.tokens.base import Example

MAX_BYTES = 1 << 20
TRIALS = 20  # The sequences on which `run` must return the statements' logits for their mechanism to be tested.

_RUN = """


def run(input_ids, position_offset=0):
    return program.run(input_ids, position_offset)
"""
_PROBE = """

def _probe(base):
    return run(*base), program.run(*base), list(program.attention(*base))
"""


@dataclass(frozen=True)
class GivenProgram:
    """A program's code without its docstring, its learnt arrays, and the heads that its aggregates stand for."""

    path: Path
    first_line: int  # The line of the user's file at which `code` starts.
    code: str
    arrays: Mapping[str, np.ndarray]
    named_heads: Mapping[str, Sequence[str]]

    @classmethod
    def read(cls, path: Path, checkpoint: Path | None) -> Self:
        """Read the file without running it. What it does not say itself is taken from the run `checkpoint`."""
        source = read_text(path := path.expanduser(), MAX_BYTES, key=None)
        try:
            if not statements(source, ("project",)):
                raise ProgramError("is not D-RASP: it has no statement of the form name = project(...)")
            if "program" not in (names := symtable(source, path.name, "exec").get_identifiers()):
                raise ProgramError("is not D-RASP: it does not set program = Program(...)")
        except SyntaxError as error:
            raise UserError(f"The program {path} has a syntax error: {error}.") from None
        except ProgramError as error:
            raise UserError(f"The program {path} {error.reason}.") from None
        lines = source.count("\n")
        if ast.get_docstring(tree := ast.parse(source)) is not None:  # It has the metrics of another program.
            source = "\n".join(source.split("\n")[tree.body[0].end_lineno :]).lstrip("\n")
        first_line = 1 + lines - source.count("\n")
        if "run" not in names:  # A file for `compile` needs none.
            source = source.rstrip() + _RUN
        arrays = {}
        if any(isinstance(node, ast.Name) and node.id == "Learnt" for node in ast.walk(tree)):
            files = [folder / LEARNT for folder in (path.parent, checkpoint) if folder and (folder / LEARNT).is_file()]
            if not files:
                raise UserError(f"The program {path} reads {LEARNT}, which is neither beside it nor in the checkpoint.")
            arrays = read_arrays(files[0])
        earlier = DecompileRecord.of(load_run(checkpoint)).program if checkpoint and is_finished(checkpoint) else None
        commented = {
            name: re.findall(r"L\d+H\d+", found[1])
            for name, text in statement_texts(source).items()
            if (found := re.search(r"^# Heads? ((?:L\d+H\d+[,\s#]*)+)", text, re.MULTILINE))
        }
        return cls(path, first_line, source, arrays, (earlier.heads if earlier else {}) | commented)

    def heads(self, box: Sandbox, copy: Path, known: Sequence[str], trials: Sequence[Example]) -> dict[str, list[str]]:
        """Run the program's `copy`, and return the heads behind each aggregate. Without any, it cannot be patched.

        Raises `UserError` if it names a head that is not among the model's `known` ones.
        """
        probe = box.load_source(box.load(copy).source + _PROBE, copy.resolve())
        results = probe.map("_probe", [(trial.key,) for trial in trials[:: 1 + len(trials) // TRIALS]])
        only = known if len(known) == 1 else ()
        heads = {name: list(self.named_heads.get(name, only)) for name in results[0][2]}
        if unknown := sorted({head for names in heads.values() for head in names} - set(known)):
            raise UserError(f"The program {self.path} names the head {unknown[0]}, which the model does not have.")
        if all(np.array_equal(returned, stated) for returned, stated, _ in results):
            return heads
        return {"run": []}  # The statements are not what it computes, so patching them would show nothing.

    def refusal(self, error: ProgramError, copy: Path) -> UserError:
        """Describe an error in the run's `copy`, with the line that it has in the user's own file."""
        shift = self.first_line - 1 - copy.read_text(encoding="utf-8").count("\n") + self.code.count("\n")
        reason = re.sub(r"(?<= on line )\d+", lambda line: str(int(line[0]) + shift), error.reason, count=1)
        return UserError(f"The program {self.path} {reason.rstrip('.: ')}.")
