"""Extracts a candidate program from a language model's reply, and runs it in a sandbox."""

import re
import subprocess
import textwrap
from collections.abc import Sequence

import numpy as np

from w2c.heads.llm.providers import Reply
from w2c.heads.programs import ENTRY_POINT, HeadPrograms, prefix_cuts
from w2c.runs.source import RUFF, format_source, without_docstring
from w2c.sandbox import ProgramError

CUT_OFF = "was cut off before its code ended"
_BLOCK = re.compile(
    r"(?:^[ \t]*(?:```|~~~)[^\n]*|```[\w+-]*[ \t]*)\n(.*?)(```|^[ \t]*~~~|\Z)", re.DOTALL | re.MULTILINE
)


def run_candidate(code: str, texts: Sequence[Sequence[str]], causal: bool, seconds: float) -> list[np.ndarray]:
    """Return the program's attention matrix for each list of tokens. Raises ProgramError if it is rejected."""
    with HeadPrograms({0: code}, causal=causal, seconds=seconds) as program:
        results = [program.attend_checked(text, prefix_cuts(len(text), at)) for at, text in enumerate(texts)]
    if program.rejected:
        raise ProgramError(program.rejected[0])
    return [result[0] for result in results]


def code_of(reply: Reply) -> str:
    """Return the reply's last block of code that defines `attend`, formatted and without a docstring.

    Raises ProgramError if there is none.
    """
    if reply.refused:
        raise ProgramError("was refused by the model or its content filter")
    text = reply.text.replace("\r\n", "\n").encode("utf-8", "replace").decode("utf-8")
    whole = [block for block, fence in _BLOCK.findall(text) if fence or not reply.cut_off]
    blocks = [block for block in whole if f"def {ENTRY_POINT}" in block]
    if not blocks and reply.cut_off:
        raise ProgramError(CUT_OFF)
    if not blocks and f"def {ENTRY_POINT}" not in text:
        raise ProgramError(f"held no code that defines {ENTRY_POINT}()")
    code = textwrap.dedent(blocks[-1] if blocks else text)
    try:
        return format_source(_without_unused_imports(without_docstring(code)))
    except SyntaxError as error:
        if not blocks:
            raise ProgramError("has no fenced block of code, and is not code alone") from None
        raise ProgramError(f"has a syntax error on line {error.lineno}: {error.msg}") from None
    except (ValueError, RuntimeError, MemoryError):
        raise ProgramError("is not Python that can be parsed") from None


def _without_unused_imports(code: str) -> str:
    command = [*RUFF, "check", "--isolated", "--no-cache", "--fix-only", "--select=F401,I", "-q", "-"]
    result = subprocess.run(command, input=code.encode("utf-8"), capture_output=True, check=False)
    return code if result.returncode else result.stdout.decode("utf-8")
