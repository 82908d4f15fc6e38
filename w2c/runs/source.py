"""Formats the Python files that w2c emits, and keeps a user's text in them from becoming code."""

import ast
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

# -P keeps a ruff.py in the working directory from being run instead.
RUFF = (sys.executable, "-P", "-m", "ruff")
_FORMATTER = (*RUFF, "format", "--isolated", "--no-cache", "--no-respect-gitignore")


def format_source(code: str) -> str:
    """Return `code` as `ruff format` lays it out."""
    return format_sources([code])[0]


def format_sources(codes: Sequence[str], line_length: int = 88) -> list[str]:
    """Return each source as `ruff format` lays it out, starting the formatter only once."""
    with tempfile.TemporaryDirectory(prefix="w2c-format-") as folder:
        paths = [Path(folder, f"{number}.py") for number in range(len(codes))]
        for path, code in zip(paths, codes, strict=True):
            path.write_bytes(code.encode("utf-8"))
        command = [*_FORMATTER, f"--line-length={line_length}", folder]
        if (result := subprocess.run(command, capture_output=True, check=False)).returncode:
            raise RuntimeError(f"Emitted code does not parse: {result.stderr.decode('utf-8', 'replace')}")
        return [path.read_bytes().decode("utf-8") for path in paths]


def docstring_text(text: str) -> str:
    """Escape a user's text, so that it can stand on one line of a docstring or a comment."""
    escaped = text.replace("\\", "\\\\").replace('"', '\\"')
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode("ascii") for char in escaped)


def without_docstring(code: str) -> str:
    """Return `code` without its module docstring. Raise SyntaxError if it does not parse."""
    if ast.get_docstring(ast.parse(code)) is None:
        return code
    code = format_source(code)  # Now no statement shares a line with the docstring.
    return "\n".join(code.split("\n")[ast.parse(code).body[0].end_lineno :])
