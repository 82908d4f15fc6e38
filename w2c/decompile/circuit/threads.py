"""Shares work with a spare core. One thread computes each result, so results do not depend on having that core."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

import torch

_HELPER: ContextVar[Executor | None] = ContextVar("helper", default=None)

Item = TypeVar("Item")
Result = TypeVar("Result")


def helper_threads(count: int) -> ThreadPoolExecutor:
    """Return a pool of threads that flush denormal numbers as the main thread does, so that all round alike."""
    return ThreadPoolExecutor(count, initializer=torch.set_flush_denormal, initargs=(True,))


@contextmanager
def helped_by(helper: Executor | None) -> Iterator[None]:
    """Within the block, `in_pairs` in this thread leaves every second item to `helper`."""
    token = _HELPER.set(helper)
    try:
        yield
    finally:
        _HELPER.reset(token)


def in_pairs(work: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
    """Map `work` over `items`, two at a time if there is a helper. `work` must set torch's gradient mode itself."""
    if (helper := _HELPER.get()) is None:
        yield from map(work, items)
        return
    for start in range(0, len(items), 2):
        ahead = [helper.submit(work, item) for item in items[start + 1 : start + 2]]
        yield from [work(items[start]), *(future.result() for future in ahead)]
