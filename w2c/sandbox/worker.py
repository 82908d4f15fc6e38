"""The process that runs programs: it reads a list of calls, and answers each one as soon as it returns."""

import __future__

import ast
import math
import os
import signal
import sys
import types
from typing import Any

from w2c.sandbox import guards, wire

_MAX_REASON_CHARS = 400
_ORPHAN_GRACE_SECONDS = 10  # This long after a call's time limit, the worker ends itself.


class _MissingFunctionError(Exception):
    pass


def serve(imports: list[str], seconds: float, memory_mb: int) -> None:
    """Answer requests on standard input until it closes."""
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    silence = os.open(os.devnull, os.O_RDWR)
    for descriptor in (0, 1, 2):  # A program's print() and input() must not reach the channel.
        os.dup2(silence, descriptor)
    guards.limit_resources(memory_mb)
    guards.confine_to(os.getcwd())
    policy = guards.ImportPolicy(imports)
    modules: dict[int, types.ModuleType] = {}

    def read(size: int) -> bytearray:
        data = bytearray(size)
        if requests.readinto(data) < size:
            sys.exit()
        return data

    while True:
        request = wire.decode(read)
        sources = {key: (path, source) for key, path, source in request["sources"]}
        for key, function, args, kwargs in request["calls"]:
            signal.alarm(math.ceil(seconds) + _ORPHAN_GRACE_SECONDS)  # This ends a loop even if the parent was killed.
            try:
                if key not in modules:
                    modules[key] = _load(key, *sources[key], policy)
                reply = wire.encode({"value": _call(modules[key], function, args, kwargs)})
            except BaseException as error:  # A program's sys.exit() is its own failure, and the worker goes on.
                reply = wire.encode({"reason": _explain(error, key, memory_mb)[:_MAX_REASON_CHARS]})
            signal.alarm(0)
            replies.write(reply)
            replies.flush()


def _module_name(key: int) -> str:
    return f"w2c_program_{key}"


def _load(key: int, path: str, source: str, policy: guards.ImportPolicy) -> types.ModuleType:
    tree = ast.parse(source, path)
    policy.check_source(tree)
    module = sys.modules[_module_name(key)] = types.ModuleType(_module_name(key))
    vars(module).update(__file__=path, __builtins__=policy.builtins())
    # Annotations stay unevaluated, since a plain program may name a class there that it must not get hold of.
    exec(compile(tree, path, "exec", __future__.annotations.compiler_flag), vars(module))
    return module


def _call(module: types.ModuleType, function: str | None, args: list[Any], kwargs: dict[str, Any]) -> Any:
    if function is None:
        return None
    if not callable(getattr(module, function, None)):
        raise _MissingFunctionError(f"defines no function {function}()")
    return getattr(module, function)(*args, **kwargs)


def _explain(error: BaseException, key: int, memory_mb: int) -> str:
    """Return how a program failed, in words that complete the sentence "The program ..."."""
    if isinstance(error, guards.ForbiddenImportError | _MissingFunctionError):
        return str(error)
    if isinstance(error, MemoryError):
        return f"ran out of memory (the limit is {memory_mb} MB)"
    if isinstance(error, SyntaxError):
        return f"has a syntax error on line {error.lineno}: {error.msg}"
    place, frame = "", error.__traceback__
    while frame is not None:
        if frame.tb_frame.f_globals.get("__name__") == _module_name(key):
            place = f" on line {frame.tb_lineno}"
        frame = frame.tb_next
    return f"raised {type(error).__name__}{place}: {error}"
