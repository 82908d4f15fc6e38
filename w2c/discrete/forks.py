"""Runs upcoming jobs on spare cores. The tensors are too small for threads, so whole jobs go to forked processes."""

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
    """Return how many processes to keep busy.

    A sweep gives each job its share of the cores in OMP_NUM_THREADS. Only Linux forks safely, so other systems get one.
    """
    if sys.platform != "linux" or multiprocessing.current_process().daemon:
        return 1
    share = os.environ.get("OMP_NUM_THREADS", "")
    return max(min(usable_cores(), int(share) if share.isdecimal() else MOST_CORES, MOST_CORES), 1)


class Forks(Generic[Key, Result]):
    """Computes `work(key)` in forked processes, for keys that may be wanted later.

    `work` must neither print nor write files, and must give the same result in any process.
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
        """Start work on the first few of `upcoming`, and wait for the result for `key`.

        Returns None if no fork was working on `key`, or if that fork failed. The caller then does the work itself,
        which raises any error again.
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
    """Exit when the parent does. A fork also holds the run directory's lock, so it must not outlive a killed parent."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)
