"""How many cores this process may use."""

import os


def usable_cores() -> int:
    """Return how many cores the process is allowed on, or how many there are if the system does not tell."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
