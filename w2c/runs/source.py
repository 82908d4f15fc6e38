"""Finishing the Python files that w2c emits."""

import ast
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

# -P keeps a ruff.py in the working directory from being run instead.
RUFF = (sys.executable, "-P", "-m", "ruff")


def format_source(code: str, line_length: int = 88) -> str:
    """`code` as `ruff format` lays it out."""
    command = [*RUFF, "format", "--isolated", "--no-cache", f"--line-length={line_length}", "-"]
    result = subprocess.run(command, input=code.encode("utf-8"), capture_output=True, check=False)
    if result.returncode:
        raise RuntimeError(f"Emitted code does not parse: {result.stderr.decode('utf-8', 'replace')}\n{code}")
    return result.stdout.decode("utf-8")


def format_sources(codes: Sequence[str]) -> list[str]:
    """As `format_source` for each, with one start of the formatter for all."""
    with tempfile.TemporaryDirectory(prefix="w2c-format-") as folder:
        paths = [Path(folder, f"{number}.py") for number in range(len(codes))]
        for path, code in zip(paths, codes, strict=True):
            path.write_bytes(code.encode("utf-8"))
        command = [*RUFF, "format", "--isolated", "--no-cache", "--no-respect-gitignore", folder]
        if (result := subprocess.run(command, capture_output=True, check=False)).returncode:
            raise RuntimeError(f"Emitted code does not parse: {result.stderr.decode('utf-8', 'replace')}")
        return [path.read_bytes().decode("utf-8") for path in paths]


def docstring_text(text: str) -> str:
    """A user's text, made safe to stand on one line of a docstring or a comment."""
    escaped = text.replace("\\", "\\\\").replace('"', '\\"')
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode("ascii") for char in escaped)


def without_docstring(code: str) -> str:
    """`code` with its module docstring removed. Raises SyntaxError for code that does not parse."""
    if ast.get_docstring(ast.parse(code)) is None:
        return code
    code = format_source(code)  # Now no statement shares a line with the docstring.
    return "\n".join(code.split("\n")[ast.parse(code).body[0].end_lineno :])
