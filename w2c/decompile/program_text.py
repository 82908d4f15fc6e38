"""Reads an emitted program's statements and its size from its text, without running it."""

import ast
from contextlib import suppress
from pathlib import Path

from w2c.decompile.metrics import ProgramSize
from w2c.decompile.record import PROGRAM
from w2c.drasp.learnt import FILE_NAME as LEARNT
from w2c.runs.emitted import before_edits, program_sources
from w2c.runs.store import read_arrays
from w2c.sandbox import ProgramError

STATEMENTS = ("select", "aggregate", "element_wise_op", "project")


def emitted_source(folder: Path) -> str:
    """Return the text of a run's program as it was before any edit."""
    return (program_sources(folder) | before_edits(folder))[PROGRAM]


def statements(source: str, kinds: tuple[str, ...] = STATEMENTS) -> dict[str, ast.stmt]:
    """Return the D-RASP statements of these kinds, by name. Raises `ProgramError` if the text is not Python."""
    found: dict[str, ast.stmt] = {}
    for node in _parse(source).body:
        match node:
            case ast.Assign([ast.Name(name), *_], ast.Call(ast.Name(kind))) if kind in kinds:
                found[name] = node
    return found


def statement_texts(code: str) -> dict[str, str]:
    """Return the text of each statement, with the comment above it."""
    lines, texts = code.split("\n"), {}
    with suppress(ProgramError):
        for name, node in statements(code).items():
            start = node.lineno - 1
            while start and lines[start - 1].startswith("#"):
                start -= 1
            texts[name] = "\n".join(lines[start : node.end_lineno])
    return texts


def read_by_operators(source: str) -> set[str]:
    """Return the names that the program's operators read, which are patched with a blend of two inputs' values.

    Learnt operators are left out, being the network's own. So is `count_from`, since a blend of two counts is no count.
    """
    operators = statements(source, ("element_wise_op",)).values()
    reads = [{node.id for node in ast.walk(operator) if isinstance(node, ast.Name)} for operator in operators]
    return {name for names in reads if names.isdisjoint(("learnt", "count_from")) for name in names}


def program_size(folder: Path) -> ProgramSize:
    """Count the statements, learnt numbers and code of a run's program as it was emitted."""
    source = emitted_source(folder)
    nodes = list(ast.walk(_parse(source)))
    names = {node.id for node in nodes if isinstance(node, ast.Name)}
    names |= {node.attr for node in nodes if isinstance(node, ast.Attribute)}
    arrays = read_arrays(folder / LEARNT) if "Learnt" in names else {}
    return ProgramSize(
        lines=len(statements(source)),
        opaque_parameters=sum(array.size for array in arrays.values()),
        code_bytes=len(source.partition('\n"""\n\n')[2].encode()),  # The docstring does not count.
        position_free=not names & {"pos", "distance", "rotary"},
        reads_token="token" in names,
    )


def _parse(source: str) -> ast.Module:
    try:
        return ast.parse(source)
    except (SyntaxError, ValueError) as error:
        raise ProgramError(f"has a syntax error: {error}") from None
