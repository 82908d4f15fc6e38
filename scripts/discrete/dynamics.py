"""One benchmark of flows, maps or machines, by w2c with some settings or by its peer. Finished cases are kept."""

import resource
from functools import partial
from pathlib import Path
from typing import Any

import w2c
from scripts.discrete.cases import BENCHMARKS, Case
from scripts.discrete.harness import kept, main, write_table
from scripts.discrete.settings import model_for
from w2c.discrete.command import train_discrete

PROCESSES = (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)


def _by_w2c(case: Case, folder: Path, setting: str) -> dict[str, Any]:
    task = w2c.configure("task", "table", path=write_table(folder / "table.csv", case.columns), **case.task)
    run = train_discrete(task, model=model_for(setting), run_dir=folder / "run", overwrite=True)
    program = run.metrics["program"]
    return (case.judge(run) if program else {"solved": False}) | {
        "verdict": run.verdict,
        "proof": run.metrics["proof"] and run.metrics["proof"]["status"],
        "formula": program and program["formula"],
        "agreement": run.metrics["tests"][0]["task"]["agreement"] if program else None,
        "wiring": run.metrics["network"]["wiring"],
        "cpu_seconds": run.metrics["cpu_seconds"],
        "seconds": run.metrics["seconds"],
        # Of this process or any that it started, so far. Linux counts kB.
        "peak_megabytes": max(resource.getrusage(who).ru_maxrss for who in PROCESSES) / 1024,
    }


def measure(out: Path, benchmark: str, method: str, data: str) -> dict[str, Any]:
    """Run a benchmark by `method`: "peer" or one of SETTINGS. The folder `data` holds `dynamics/` and `machines/`."""
    results = {}
    for case in BENCHMARKS[benchmark](Path(data)):
        solve = case.peer if method == "peer" and case.peer else partial(_by_w2c, case, out / case.name, method)
        results[case.name] = kept(out / case.name, solve)
    return results


if __name__ == "__main__":
    main(measure, __doc__, "benchmark", "method", "data")
