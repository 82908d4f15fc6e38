"""Independent random streams, one for each purpose, all from the job's seed."""

import hashlib

import numpy as np


def stream(seed: int, purpose: str) -> np.random.Generator:
    """Return a generator that shares no draws with any other. Stored runs depend on the wording of `purpose`."""
    digest = hashlib.sha256(f"{seed}/{purpose}".encode()).digest()
    return np.random.default_rng(int.from_bytes(digest, "little"))
