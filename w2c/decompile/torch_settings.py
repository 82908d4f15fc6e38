"""The settings that make torch fast and repeatable during a run."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from w2c.models.memory import reuse_freed_memory
from w2c.runs.devices import pick_device


@contextmanager
def torch_settings(device: str) -> Iterator[None]:
    """Make torch fast and repeatable for one run, and give the caller its random state and settings back."""
    reuse_freed_memory()
    torch.set_flush_denormal(True)  # Sharp attention is full of denormal numbers, which are slow.
    # On CUDA, `scatter_add`, `index_add_` and the gradient of `gather` otherwise add in a different order each time.
    make_deterministic = pick_device(device).type == "cuda" and not torch.are_deterministic_algorithms_enabled()
    if make_deterministic:
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # cuBLAS repeats only with a fixed workspace.
        torch.use_deterministic_algorithms(True, warn_only=True)
    try:
        with torch.random.fork_rng(devices=[]), torch.enable_grad():
            yield
    finally:
        torch.set_flush_denormal(False)
        if make_deterministic:
            torch.use_deterministic_algorithms(False)
