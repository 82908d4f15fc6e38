"""Time and memory: `xor` from start to finish, tables of growing length, and the population against a loop."""

import os
import subprocess
import sys
import time
from pathlib import Path
from statistics import median
from typing import Any

import torch

import w2c
from scripts.discrete.harness import ema, main, write_table
from w2c.discrete.architecture_search import one_thread
from w2c.discrete.schedules import Geometric
from w2c.discrete.train.anneal import Annealing
from w2c.discrete.train.space import MOST_TRAINING_STEPS, first_steps, search_space
from w2c.runs.seeds import stream

TABLE_ROWS = (2_000, 20_000, 200_000, 2_000_000)
SEEDS = 16
REPEATS = 4


def _command(folder: Path, *arguments: str) -> dict[str, Any]:
    """Time the whole command in a new process, imports and page included."""
    line = [sys.executable, "-m", "w2c", "train-discrete", *arguments, f"hydra.run.dir={folder}", "overwrite=true"]
    process = subprocess.Popen(line, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    usage = os.wait4(process.pid, 0)[2]
    return {
        "cpu_seconds": usage.ru_utime + usage.ru_stime,
        "megabytes": usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10),
        "verdict": w2c.load_run(folder).verdict,
    }


def _import_seconds() -> float:
    usage = os.wait4(subprocess.Popen([sys.executable, "-c", "import torch"]).pid, 0)[2]
    return usage.ru_utime + usage.ru_stime


def _annealing_seconds(seeds: int, populations: int) -> float:
    model = w2c.configure("model", "single", seeds=seeds)
    space = search_space(
        first_steps(w2c.configure("task", "xor").load(0).train, MOST_TRAINING_STEPS), model.sizes[0], model
    )
    assert space is not None
    started = time.process_time()
    for seed in range(populations):
        annealing = Annealing(space, Geometric(), seed, torch.device("cpu"))
        while annealing.step < annealing.steps:
            annealing.advance()
    return time.process_time() - started


def measure(out: Path) -> dict[str, Any]:
    turns = [(_import_seconds(), _command(out / "xor", "task=xor")) for _ in range(REPEATS)]
    xor = turns[-1][1] | {"cpu_seconds": median(run["cpu_seconds"] for _, run in turns)}
    result: dict[str, Any] = {"import torch": median(seconds for seconds, _ in turns), "xor": xor, "tables": {}}
    for rows in TABLE_ROWS:
        x = stream(0, "table length").uniform(-1, 1, rows)
        path = write_table(out / f"{rows}.csv", {"x": x, "y": ema(x)})
        result["tables"][rows] = _command(out / str(rows), "task=table", f"task.path={path}", "task.target=y")
    with one_thread():
        for name, shape in {"population": (SEEDS, 1), "loop": (1, SEEDS)}.items():
            result[name] = min(_annealing_seconds(*shape) for _ in range(REPEATS))
    return result


if __name__ == "__main__":
    main(measure, __doc__)
