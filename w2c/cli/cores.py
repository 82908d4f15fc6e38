"""Sharing the machine's cores among the jobs of a sweep."""

from collections.abc import Mapping
from typing import Any

THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "RAYON_NUM_THREADS")


def threads_per_job(launcher: Mapping[str, Any], cores: int) -> int | None:
    """Return a job's share of the cores under a Hydra launcher's config, or None if jobs run one after another."""
    if "n_jobs" in launcher:  # joblib, for which -1 is one job for each core, and -2 one fewer.
        jobs = int(launcher["n_jobs"] or 1)
        return max(1, cores // max(1, jobs if jobs > 0 else cores + 1 + jobs))
    if "cpus_per_task" in launcher:  # submitit
        return int(launcher["cpus_per_task"] or 1)
    if "ray" in launcher:
        return max(1, int((launcher["ray"].get("remote") or {}).get("num_cpus") or 1))
    return None
