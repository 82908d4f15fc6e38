"""The parent's side of the sandbox. It loads programs, sends calls, and replaces a worker that hangs or dies."""

import contextlib
import os
import selectors
import signal
import subprocess
import tempfile
import time
import tokenize
from collections.abc import Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from w2c.sandbox import launch, trust, wire

_MAX_SOURCE_BYTES = 16 * 2**20


class ProgramError(Exception):
    """A program failed. `reason` completes the sentence "The program ..."."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = reason


@dataclass(frozen=True)
class Limits:
    """A sandbox's limits: wall-clock seconds for each call, and megabytes of address space for the worker."""

    seconds: float = 60.0
    memory_mb: int = 2048


@dataclass(frozen=True, eq=False)
class LoadedProgram:
    """A program that has been loaded into a sandbox, and whose functions can be called."""

    path: Path
    source: str = field(repr=False)
    sandbox: "Sandbox" = field(repr=False)
    key: int = field(repr=False)

    def call(self, function: str, /, *args: Any, **kwargs: Any) -> Any:
        """Return `function(*args, **kwargs)`, or raise ProgramError."""
        return self.map(function, [args], [kwargs])[0]

    def map(
        self, function: str, arguments: Sequence[Sequence[Any]], kwargs: Sequence[Mapping[str, Any]] | None = None
    ) -> list[Any]:
        """Call `function` on each tuple of arguments, in one round trip. The first failure raises ProgramError."""
        keywords = [{}] * len(arguments) if kwargs is None else kwargs
        results = self.sandbox.run([Request(self, function, *pair) for pair in zip(arguments, keywords, strict=True)])
        for result in results:
            if isinstance(result, ProgramError):
                raise result
        return results


@dataclass(frozen=True)
class Request:
    """One call of a program's function. With no function, the program is only imported."""

    program: LoadedProgram
    function: str | None
    args: Sequence[Any] = ()
    kwargs: Mapping[str, Any] = field(default_factory=dict)


class Sandbox:
    """A worker process that programs are loaded into. It starts on first use, and again after a failure.

    Programs in one sandbox share a process: give a sandbox of its own to one that must not disturb the others.
    """

    def __init__(self, imports: Sequence[str] = (), limits: Limits | None = None, *, bubblewrap: bool = True) -> None:
        launch.check_platform()
        self.imports = tuple(imports)
        self.limits = limits or Limits()
        self.isolated = bubblewrap and launch.bubblewrap_works()
        self._stored_code = None if self.isolated else trust.in_force()
        self._worker: _Worker | None = None
        self._folders: set[Path] = set()
        self._programs = 0

    def __enter__(self) -> "Sandbox":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Stop the worker and delete its scratch directory."""
        if self._worker is not None:
            self._worker.stop()
            self._worker = None

    def load(self, path: Path | str) -> LoadedProgram:
        """Import a file, which may read the files beside it. Raises ProgramError if that fails."""
        path = Path(path).resolve()
        try:
            if path.stat().st_size > _MAX_SOURCE_BYTES:
                raise ProgramError(f"is larger than {_MAX_SOURCE_BYTES // 2**20} MB")
            with tokenize.open(path) as file:
                source = file.read()
        except (OSError, SyntaxError, UnicodeError) as error:
            raise ProgramError(f"cannot be read: {error}") from error
        if self.isolated and path.parent not in self._folders:
            self._folders.add(path.parent)
            self.close()  # A worker's mounts are fixed when it starts.
        return self.load_source(source, path)

    def load_source(self, source: str, path: Path = Path("program.py")) -> LoadedProgram:
        """Import a program from its text. Every program passes through here.

        Raises ProgramError if the import fails, and UserError for a stored run's code that may not run here.
        """
        if self._stored_code is not None:
            try:
                self._stored_code.check(source)
            except SyntaxError as error:
                raise ProgramError(f"has a syntax error on line {error.lineno}: {error.msg}") from None
            except (ValueError, RecursionError, MemoryError):
                raise ProgramError("is not Python that can be parsed") from None
        self._programs += 1
        program = LoadedProgram(path, source, self, self._programs)
        (result,) = self.run([Request(program, None)])
        if isinstance(result, ProgramError):
            raise result
        return program

    def run(self, calls: Sequence[Request]) -> list[Any]:
        """Make the calls in order, and return for each its value or its ProgramError.

        After a failure, that program's remaining calls get the same error and are not made. Other programs go on.
        """
        return list(self.stream(calls))

    def stream(self, calls: Sequence[Request]) -> Generator[Any, None, None]:
        """Yield the results of `run` as they arrive. Finish or close the stream before the sandbox's next call."""
        failed: dict[LoadedProgram, ProgramError] = {}
        answered = 0
        try:
            while answered < len(calls):
                for result in self._exchange(calls[answered:], failed):
                    answered += 1
                    yield result
        finally:
            if answered < len(calls):  # After Ctrl-C, unread replies would pass for the answers to later calls.
                self.close()

    def _exchange(self, calls: Sequence[Request], failed: dict[LoadedProgram, ProgramError]) -> Iterator[Any]:
        """Yield the results up to the first new failure, which also ends the worker and whatever state it had."""
        if self._worker is None:
            self._worker = _Worker(self.imports, self.limits, self._folders, isolate=self.isolated)
        self._worker.send([call for call in calls if call.program not in failed])
        for call in calls:
            try:
                yield failed[call.program] if call.program in failed else self._worker.receive(call)
            except ProgramError as error:
                failed[call.program] = error
                self.close()
                yield error
                return


class _Worker:
    """The parent's handle on one worker process, with its pipes and its scratch directory."""

    def __init__(self, imports: Sequence[str], limits: Limits, readable: set[Path], *, isolate: bool) -> None:
        self._limits = limits
        self._loaded: set[LoadedProgram] = set()
        self._scratch = tempfile.TemporaryDirectory(prefix="w2c-sandbox-", ignore_cleanup_errors=True)
        scratch = Path(self._scratch.name).resolve()
        self._process = subprocess.Popen(
            launch.worker_command([imports, limits.seconds, limits.memory_mb], scratch, readable, isolate=isolate),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            cwd=scratch,
            env=launch.worker_environment(scratch),
            start_new_session=True,
        )
        assert self._process.stdin is not None
        assert self._process.stdout is not None
        self._requests, self._replies = self._process.stdin, self._process.stdout
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._replies, selectors.EVENT_READ)

    def send(self, calls: Sequence[Request]) -> None:
        new = {call.program for call in calls} - self._loaded
        request = {
            "sources": [(program.key, str(program.path), program.source) for program in new],
            "calls": [(call.program.key, call.function, list(call.args), dict(call.kwargs)) for call in calls],
        }
        with contextlib.suppress(BrokenPipeError):  # `receive` reports a dead worker.
            self._requests.write(wire.encode(request))
            self._requests.flush()

    def receive(self, call: Request) -> Any:
        deadline = time.monotonic() + self._limits.seconds
        try:
            reply = wire.decode(lambda size: self._read(size, deadline), self._limits.memory_mb * 2**20)
            if "reason" in reply:
                raise ProgramError("".join(char if char.isprintable() else " " for char in str(reply["reason"])))
            self._loaded.add(call.program)
            return reply["value"]
        except (ValueError, TypeError, KeyError, RecursionError) as error:
            raise ProgramError(f"returned something unreadable: {error}") from error

    def stop(self) -> None:
        if self._process.poll() is None:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        self._selector.close()
        self._replies.close()
        with contextlib.suppress(BrokenPipeError):
            self._requests.close()
        self._scratch.cleanup()

    def _read(self, size: int, deadline: float) -> bytearray:
        data = bytearray(size)
        unfilled = memoryview(data)
        while unfilled:
            if not self._selector.select(max(deadline - time.monotonic(), 0)):
                raise ProgramError(f"ran for more than {self._limits.seconds:g} s")
            count = os.readv(self._replies.fileno(), [unfilled])
            if count == 0:
                raise ProgramError("crashed its process")
            unfilled = unfilled[count:]
        return data
