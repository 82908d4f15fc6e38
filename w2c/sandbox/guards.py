"""The guards inside the worker, which limit what a program may import and touch.

These guards stop careless code. Determined code can get round anything done inside Python: that is bubblewrap's job.
"""

import ast
import builtins
import contextlib
import os
import resource
import sys
from collections.abc import Sequence
from typing import Any

STANDARD_MODULES = (
    *("__future__", "abc", "array", "bisect", "cmath", "collections", "copy", "dataclasses", "decimal", "difflib"),
    *("enum", "fractions", "functools", "heapq", "itertools", "json", "math", "numbers", "operator", "pathlib"),
    *("random", "re", "statistics", "string", "textwrap", "types", "typing", "unicodedata", "warnings"),
)
_MAX_FILE_BYTES = 64 * 2**20
_REFUSED_EVENTS = frozenset(
    {"socket.bind", "socket.connect", "socket.getaddrinfo", "socket.gethostbyname", "socket.sendmsg", "socket.sendto"}
    | {"os.exec", "os.fork", "os.forkpty", "os.kill", "os.killpg", "os.posix_spawn", "os.system", "subprocess.Popen"}
)
# These audit events change files. Each maps to how many of its first arguments are paths.
_CHANGED_PATHS = {"os.link": 2, "os.rename": 2, "os.symlink": 2} | dict.fromkeys(
    ("os.chmod", "os.chown", "os.mkdir", "os.remove", "os.rmdir", "os.truncate", "shutil.rmtree"), 1
)


class ForbiddenImportError(ImportError):
    """The program asked for a module outside the allow-list."""


class ImportPolicy:
    """Allows imports of the harmless part of the standard library, and of the named modules and their submodules."""

    def __init__(self, extra: Sequence[str]) -> None:
        self._extra = tuple(extra)
        self._prefixes = tuple(f"{module}." for module in (*STANDARD_MODULES, *extra))

    def check_source(self, tree: ast.AST) -> None:
        """Refuse a forbidden import statement, even in a branch that never runs."""
        for node in ast.walk(tree):
            if isinstance(node, ast.Import):
                for alias in node.names:
                    self._check(alias.name, ())
            elif isinstance(node, ast.ImportFrom):
                self._check("." * node.level + (node.module or ""), [alias.name for alias in node.names])

    def builtins(self) -> dict[str, Any]:
        """Return the built-in names for a program, with an `__import__` that applies this policy."""

        def guarded(name: str, scope: Any = None, local: Any = None, fromlist: Any = (), level: int = 0) -> Any:
            # C code that imports on the program's behalf, as numpy does to warn, passes an empty list.
            if fromlist != []:
                self._check(name, fromlist or ())
            return builtins.__import__(name, scope, local, fromlist, level)

        return {**vars(builtins), "__import__": guarded}

    def _check(self, module: str, names: Sequence[str]) -> None:
        for wanted in [f"{module}.{name}." for name in names] or [f"{module}."]:
            if not wanted.startswith(self._prefixes):
                allowed = ", ".join((*self._extra, "harmless standard modules such as math and re"))
                raise ForbiddenImportError(f"imports {module}, which is not allowed (allowed: {allowed})")


def limit_resources(memory_mb: int) -> None:
    """Cap this process's address space and the size of its files."""
    limits = {resource.RLIMIT_AS: memory_mb * 2**20, resource.RLIMIT_FSIZE: _MAX_FILE_BYTES, resource.RLIMIT_CORE: 0}
    for kind, value in limits.items():
        with contextlib.suppress(ValueError, OSError):  # The limit is lower already, or macOS has no such limit.
            resource.setrlimit(kind, (value, value))


def confine_to(scratch: str) -> None:
    """From now on, refuse the network, new processes, and changes to files outside `scratch`."""
    inside = os.path.realpath(scratch) + os.sep

    def audit(event: str, args: tuple[Any, ...]) -> None:
        if event in _REFUSED_EVENTS:
            raise PermissionError(f"{event} is not allowed in the sandbox")
        writes = event == "open" and args[2] & (os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC)
        for path in args[: 1 if writes else _CHANGED_PATHS.get(event, 0)]:
            if isinstance(path, int) or path == os.devnull:
                continue
            if not os.path.realpath(os.fsdecode(path)).startswith(inside):
                raise PermissionError(f"changing {os.fsdecode(path)} is not allowed in the sandbox")

    sys.addaudithook(audit)
