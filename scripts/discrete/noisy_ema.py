"""`ema` in a table with three irrelevant columns, and Gaussian noise of a given share of the output's spread."""

from pathlib import Path
from typing import Any

import numpy as np

import w2c
from scripts.discrete.harness import ema, main, write_table
from w2c.runs.seeds import stream
from w2c.sandbox import Sandbox

ROWS = 2000


def measure(out: Path, noise: str, seed: str) -> dict[str, Any]:
    rng = stream(int(seed), "noisy ema")
    clean = ema(x := rng.uniform(-1, 1, ROWS))
    irrelevant = {"u": rng.normal(size=ROWS), "v": rng.normal(size=ROWS).cumsum(), "w": rng.integers(0, 10, ROWS)}
    y = clean + float(noise) * clean.std() * rng.normal(size=ROWS)
    task = w2c.configure(
        "task", "table", path=write_table(out / "table.csv", {"x": x, **irrelevant, "y": y}), target="y"
    )
    run = w2c.train_discrete(task, seed=int(seed), run_dir=out / "run", overwrite=True)

    # The constants are read off the emitted file, by its answers to one input and to one earlier output.
    with Sandbox() as sandbox:
        program = sandbox.load(run.path / "program.py")
        rest = program.call("run", [0], [0], [0], [0])[0]
        weights = [program.call("run", [1], [0], [0], [0])[0], program.call("run", [0], [0], [0], [0], history=[1])[0]]
        others = program.call("run", x[:50].tolist(), *(column[:50].tolist() for column in irrelevant.values()))
    gain, decay = (weight - rest for weight in weights)
    expected = [gain * sum(decay ** (t - s) * x[s] for s in range(t + 1)) for t in range(50)]
    return {
        "metrics": run.metrics,
        "right_terms": bool(np.allclose(others, expected, atol=1e-12)),
        "worst_constant": max(abs(gain / 0.2 - 1), abs(decay / 0.8 - 1)),
    }


if __name__ == "__main__":
    main(measure, __doc__, "noise", "seed")
