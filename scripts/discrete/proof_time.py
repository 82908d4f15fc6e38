"""Proves the programs of finished runs again, and measures the CPU time of each proof alone."""

import os
from pathlib import Path
from typing import Any

from scripts.discrete.harness import main
from w2c.discrete.measure import LIMITS
from w2c.discrete.network.trained import from_safetensors
from w2c.discrete.proof.prover import prove_equal_to_network
from w2c.discrete.record import MODEL, PROGRAM
from w2c.discrete.stored import read_data
from w2c.sandbox import Sandbox


def _prove(run: Path) -> dict[str, Any]:
    network, data, started = from_safetensors(run / MODEL)[0].network, read_data(run), sum(os.times()[:4])
    with Sandbox(limits=LIMITS) as sandbox:
        proof = prove_equal_to_network(sandbox.load(run / PROGRAM), network, data).proof
    return proof.model_dump() | {"cpu_seconds": sum(os.times()[:4]) - started}


def measure(out: Path, runs: str) -> dict[str, Any]:
    """Return the proof of each run in the folder `runs`. Its time includes that of the sandbox."""
    return {path.parent.name: _prove(path.parent) for path in sorted(Path(runs).glob(f"*/{PROGRAM}"))}


if __name__ == "__main__":
    main(measure, __doc__, "runs")
