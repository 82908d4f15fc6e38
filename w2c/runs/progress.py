"""Progress on standard error: a bar on a terminal, and plain lines elsewhere."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

SECONDS_BETWEEN_LINES = 10.0  # A log file shows that the job is alive, and stays short.

console = Console(stderr=True, highlight=False, markup=False, emoji=False)


def say(text: str) -> None:
    """Print a line on standard error, above any progress bar."""
    console.print(text, soft_wrap=True)


class Tracker:
    """Counts the steps of one piece of work."""

    def __init__(self, show: Callable[[int, str], None]) -> None:
        self._show = show
        self._done = 0

    def advance(self, steps: int = 1, note: str = "") -> None:
        self._done += steps
        self._show(self._done, note)


@contextmanager
def track(description: str, total: int) -> Iterator[Tracker]:
    """Show the progress of `total` steps, which the block counts with the tracker that it is given."""
    if not console.is_terminal:
        say(description)
        yield Tracker(_line_printer(description, total))
        return
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
        TextColumn("{task.fields[note]}", markup=False),
    )
    with Progress(*columns, console=console, transient=True) as bar:
        task = bar.add_task(description, total=total, note="")
        yield Tracker(lambda done, note: bar.update(task, completed=done, note=note))


def _line_printer(description: str, total: int) -> Callable[[int, str], None]:
    last = time.monotonic()

    def show(done: int, note: str) -> None:
        nonlocal last
        if time.monotonic() - last >= SECONDS_BETWEEN_LINES:
            last = time.monotonic()
            say(f"{description}: {done}/{total} {note}".rstrip())

    return show
