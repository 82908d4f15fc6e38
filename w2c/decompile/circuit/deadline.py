"""The time limit of a search, which another thread can also cancel."""

import math
import threading
import time
from dataclasses import dataclass, field, replace


class OutOfTimeError(Exception):
    """The deadline has passed. Whoever catches this goes on with the best that was found before."""


@dataclass(frozen=True)
class Deadline:
    """A time on the monotonic clock, after which `check` raises `OutOfTimeError`."""

    end: float = math.inf
    _cancelled: threading.Event = field(default_factory=threading.Event)

    @property
    def cancelled(self) -> bool:
        """Whether `cancel` has been called, so that the result is not needed."""
        return self._cancelled.is_set()

    @property
    def passed(self) -> bool:
        return self.cancelled or time.monotonic() > self.end

    def check(self) -> None:
        """Raise `OutOfTimeError` if the deadline has passed."""
        if self.passed:
            raise OutOfTimeError

    def cancel(self) -> None:
        """Stop the work that watches this deadline, or a share of it, from another thread."""
        self._cancelled.set()

    def share(self, fraction: float) -> "Deadline":
        """Return the deadline for a part of the work that may take this fraction of the remaining time."""
        now = time.monotonic()
        return replace(self, end=now + fraction * (self.end - now))
