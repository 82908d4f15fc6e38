"""Tunes glibc's allocator for work on large arrays. This module does not import torch."""

import ctypes
import platform

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4  # From glibc's malloc.h.
_KEPT_BYTES = 2**30  # About what one batch frees.


def reuse_freed_memory() -> None:
    """Have glibc keep freed blocks. It maps each large tensor afresh, and page faults take a third of a pass."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, _KEPT_BYTES)
