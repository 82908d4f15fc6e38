"""Working ahead on spare cores. The tensors are too small for threads, so whole jobs go to forked processes."""

import multiprocessing
import os
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import Generic, Self, TypeVar

from w2c.runs.cores import usable_cores

MOST_CORES = 4  # Work further ahead than this is seldom needed.

Key = TypeVar("Key", bound=Hashable)
Result = TypeVar("Result")


def process_count() -> int:
    """How many processes to keep busy. A sweep gives each job its share in OMP_NUM_THREADS. Only Linux forks safely."""
    if sys.platform != "linux" or multiprocessing.current_process().daemon:
        return 1
    share = os.environ.get("OMP_NUM_THREADS", "")
    return max(min(usable_cores(), int(share) if share.isdecimal() else MOST_CORES, MOST_CORES), 1)


class Forks(Generic[Key, Result]):
    """Computes `work(key)` for keys that may be wanted later. `work` must neither print nor write, and must give the
    same result in any process.
    """

    def __init__(self, work: Callable[[Key], Result], cores: int) -> None:
        self._work, self._cores = work, cores
        self._running: dict[Key, tuple[BaseProcess, Connection]] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        for key in list(self._running):
            self._stop(key)

    def take(self, key: Key, upcoming: Sequence[Key]) -> Result | None:
        """Start on the first of `upcoming`, and wait for `key`. None if the caller must compute that one itself.

        So it is also if the fork failed: any error is then raised again by the caller's own attempt.
        """
        wanted = upcoming[: self._cores - 1]
        for other in [other for other in self._running if other != key and other not in wanted]:
            self._stop(other)
        for other in (other for other in wanted if other not in self._running):
            self._start(other)
        result: Result | None = None
        if key in self._running:
            with suppress(EOFError, OSError):
                result = self._running[key][1].recv()
            self._stop(key)
        return result

    def _start(self, key: Key) -> None:
        context = multiprocessing.get_context("fork")
        receiver, sender = context.Pipe(duplex=False)
        process = context.Process(target=self._serve, args=(key, sender), daemon=True)
        # Python warns of forking beside the progress bar's thread, whose locks the work never takes.
        with sender, suppress(OSError), warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            process.start()
            self._running[key] = process, receiver

    def _serve(self, key: Key, sender: Connection) -> None:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        threading.Thread(target=_end_with_parent, daemon=True).start()
        try:
            sender.send(self._work(key))
        finally:
            os._exit(0)

    def _stop(self, key: Key) -> None:
        process, receiver = self._running.pop(key)
        process.kill()
        process.join()
        receiver.close()


def _end_with_parent() -> None:
    """A fork holds the run directory's lock too, so it must not outlive a parent that is killed."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)
