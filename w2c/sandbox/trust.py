"""Keeps code that came with a run directory from running unisolated, unless it is plain or the user trusts it.

Whatever opens a stored run does its work within `stored_code`. A sandbox that is made there, and that the system does
not isolate, checks each program's text just before it runs it. So the check also covers code that is kept in a JSON
file, and code that w2c makes from stored values.
"""

import ast
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path

from w2c.runs.errors import UserError

_SHOWN_CHARACTERS = 100  # A refusal quotes this much of the line.


@dataclass(frozen=True)
class StoredCode:
    """A run directory that may be a stranger's, and the programs that are known not to have come from it."""

    folder: Path
    own_sources: set[str] = field(default_factory=set)

    def check(self, source: str) -> None:
        """Raise UserError unless `source` may run without isolation, or SyntaxError if it does not parse."""
        from w2c.sandbox.plain import first_offence  # It imports numpy, without which a worker starts far sooner.

        if source in self.own_sources or (offence := first_offence(ast.parse(source))) is None:
            return
        number, use = offence
        line = _line(source, number)
        raise UserError(
            f"{self._file_with(line, number)} is not a plain program: line {number} uses {use}, in "
            f"{line[:_SHOWN_CHARACTERS]!r}. This system cannot isolate it, so it could read your files. If you trust "
            "this code, add --trust to verify, trust=true to another command, or trust=True in Python. "
            "Otherwise install bubblewrap."
        )

    def _file_with(self, line: str, number: int) -> str:
        for path in sorted([*self.folder.glob("*.py"), *self.folder.glob("*/*.py")]):
            with suppress(OSError):
                if path.is_file() and _line(path.read_text(encoding="utf-8", errors="replace"), number) == line:
                    return str(path)
        return f"Code that the run in {self.folder} holds or names"


_IN_FORCE: ContextVar[StoredCode | None] = ContextVar("stored code", default=None)


@contextmanager
def stored_code(folder: Path | None, trust: bool) -> Iterator[None]:
    """Take all programs of the sandboxes that are made within the block to come from the run directory `folder`.

    With no folder, or if the user has given `trust`, the block changes nothing.
    """
    token = _IN_FORCE.set(_IN_FORCE.get() if folder is None or trust is True else StoredCode(folder))
    try:
        yield
    finally:
        _IN_FORCE.reset(token)


def in_force() -> StoredCode | None:
    """Return the run directory whose code a sandbox that is made now must check, if there is one."""
    return _IN_FORCE.get()


def vouch_for(source: str) -> None:
    """Exempt a program that the job itself has just had written, although the job goes on from a stored run."""
    if stored := in_force():
        stored.own_sources.add(source)


def _line(source: str, number: int) -> str:
    return "".join(source.split("\n")[number - 1 : number]).strip()
