"""One benchmark of flows, maps or machines, by w2c with some settings or by its peer. Finished cases are kept."""

import json
import resource
from pathlib import Path
from typing import Any

import w2c
from scripts.discrete.cases import BENCHMARKS, Case
from scripts.discrete.harness import main, write_table
from w2c.discrete.pipeline import train_discrete
from w2c.runs.atomic import strict_json, write_atomic

SETTINGS: dict[str, dict[str, bool]] = {
    "default": {},
    "no-polishing": {"polish": False},
    "no-annealing": {"anneal": False},
}


def _by_w2c(case: Case, folder: Path, setting: str) -> dict[str, Any]:
    task = w2c.configure("task", "table", path=write_table(folder / "table.csv", case.columns), **case.task)
    model = w2c.configure("model", "ladder", **SETTINGS[setting])
    run = train_discrete(task, model=model, run_dir=folder / "run", overwrite=True)
    program = run.metrics["program"]
    return (case.judge(run) if program else {"solved": False}) | {
        "verdict": run.verdict,
        "formula": program and program["formula"],
        "wiring": run.metrics["network"]["wiring"],
        "cpu_seconds": run.metrics["cpu_seconds"],
        "peak_megabytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,  # So far. Linux counts kB.
    }


def measure(out: Path, benchmark: str, method: str, data: str) -> dict[str, Any]:
    """`method` is "peer" or one of SETTINGS, and `data` the folder that holds `dynamics/` and `machines/`."""
    results = {}
    for case in BENCHMARKS[benchmark](Path(data)):
        if not (path := out / case.name / "case.json").exists():
            path.parent.mkdir(exist_ok=True)
            result = case.peer() if method == "peer" and case.peer else _by_w2c(case, path.parent, method)
            write_atomic(path, strict_json(result))
        results[case.name] = json.loads(path.read_text(encoding="utf-8"))
    return results


if __name__ == "__main__":
    main(measure, __doc__, "benchmark", "method", "data")
