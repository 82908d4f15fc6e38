"""The wall time of built-in tasks, separated by commas, as one sweep that runs them one after another."""

import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import w2c
from scripts.discrete.harness import main


def measure(out: Path, tasks: str) -> dict[str, Any]:
    places = [f"hydra.sweep.dir={out / 'runs'}", "hydra.sweep.subdir=${task.name}", "overwrite=true"]
    started = time.perf_counter()
    subprocess.run([sys.executable, "-m", "w2c", "train-discrete", "-m", f"task={tasks}", *places], check=True)
    seconds = time.perf_counter() - started
    return {"seconds": seconds, "solved": [w2c.load_run(out / "runs" / t).metrics["solved"] for t in tasks.split(",")]}


if __name__ == "__main__":
    main(measure, __doc__, "tasks")
