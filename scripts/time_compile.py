"""Compile the program of each given run, in a process of its own, and note its agreement, time and memory."""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from scripts.reproduce.jobs import RESULT
from w2c.runs.store import load_run


def compile_run(source: Path, folder: Path) -> dict[str, Any]:
    """Return the figures of `w2c compile program=source`, or its message if it refuses."""
    arguments = [f"program={source}", f"hydra.run.dir={folder}", "overwrite=true"]
    started = time.monotonic()
    command = [sys.executable, "-m", "w2c", "compile", *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        assert process.stdout is not None
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    row = {
        "model": source.name,
        "decompiled": load_run(source).verdict,
        "seconds": round(time.monotonic() - started, 1),
        "cpu_seconds": round(usage.ru_utime + usage.ru_stime, 1),
        "megabytes": round(usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)),
    }
    if status:
        return row | {"verdict": output.strip().splitlines()[-1]}
    metrics = load_run(folder).metrics
    sizes = {key: metrics["model"][key] for key in ("dtype", "layers", "width")}
    return row | sizes | {key: metrics[key] for key in ("verdict", "agreement", "sequences", "logit_error")}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m scripts.time_compile", description=__doc__)
    parser.add_argument("runs", nargs="+", type=Path, help="runs of decompile")
    parser.add_argument("--out", type=Path, default=Path("outputs/time-compile"))
    options = parser.parse_args()
    rows = []
    for source in options.runs:
        rows.append(compile_run(source, options.out / source.name))
        print(rows[-1], flush=True)
    options.out.mkdir(parents=True, exist_ok=True)
    (options.out / RESULT).write_text(json.dumps(rows, indent=1), encoding="utf-8")


if __name__ == "__main__":
    main()
