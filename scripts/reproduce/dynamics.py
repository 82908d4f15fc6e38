"""The Discrete Transformer's tables on flows, maps and machines, and on what each stage of training contributes."""

from collections.abc import Mapping, Sequence
from statistics import median
from typing import Any

from scripts.reproduce.jobs import Results
from w2c.report.table import Cell, Table

PEERS = {"odebench": "PySINDy", "odebench-noisy": "PySINDy's weak form", "machines": "AALpy"}
TITLES = {
    "odebench": "ODEBench",
    "odebench-noisy": "ODEBench with 1% noise",
    "machines": "machines",
    "blind-flows": "new flows, no longer blind",
    "blind-maps": "new maps, no longer blind",
    "blind-machines": "new machines",
    "row-formulas": "formulas along trajectories",
}
ABLATED = ("odebench", "machines")
STAGES = {"default": "default", "no-polishing": "model.polish=false", "no-annealing": "model.anneal=false"}
SUITE_SETTINGS = STAGES | {"paper": "model=paper", "no-feedback": "model.feedback=false"}
WIRINGS = {"annealing": "wired by annealing", "polishing": "rewired by polishing", "none": "least squares alone"}
RUNS = [
    *((benchmark, "default") for benchmark in TITLES),
    *((benchmark, "peer") for benchmark in PEERS),
    *((benchmark, setting) for benchmark in ABLATED for setting in list(STAGES)[1:]),
]


def _cases(results: Results, benchmark: str, method: str) -> list[Any]:
    return list((results.result(f"discrete/dynamics/{benchmark}-{method}") or {}).values())


def _count(cases: Sequence[Any], key: str = "solved") -> str:
    return f"{sum(bool(case.get(key)) for case in cases)} of {len(cases)}" if cases else "not run"


def dynamics_table(results: Results) -> Table:
    rows: list[list[Cell]] = []
    peak = slowest = 0.0
    for benchmark, title in TITLES.items():
        for method, name in {"default": "w2c", "peer": PEERS.get(benchmark)}.items():
            if name and (cases := _cases(results, benchmark, method)):
                terms = _count(cases, "right terms") if any("right terms" in case for case in cases) else None
                flattered = sum(c["verdict"] == "exact" and not c["solved"] for c in cases) if name == "w2c" else None
                seconds = [case["cpu_seconds"] for case in cases]
                rows.append(
                    [title, name, _count(cases), terms, flattered, round(median(seconds), 1), round(max(seconds), 1)]
                )
                peak = max(peak, *(case.get("peak_megabytes", 0) for case in cases))
                slowest = max(slowest, *(case.get("seconds", 0) for case in cases))
    note = f"No case took w2c more than {slowest:.0f} s of wall time, and no process more than {peak:.0f} MB."
    columns = ["benchmark", "method", "recovered", "right terms", "exact, not recovered", "median CPU s", "most CPU s"]
    return Table("Flows, maps and machines", columns, rows, [note])


def stages_table(results: Results, suite: Mapping[str, Any]) -> Table:
    """`suite` has the metrics of each task under the default settings."""
    rows: list[list[Cell]] = []
    for setting, label in SUITE_SETTINGS.items():
        own = suite if setting == "default" else results.result(f"discrete/ablation/{setting}") or {}
        tasks = [task | {"wiring": task["network"]["wiring"]} for task in own.values() if task]
        flows, machines = (_cases(results, benchmark, setting) if setting in STAGES else None for benchmark in ABLATED)
        columns = [(tasks, "solved"), (flows, "solved"), (flows, "right terms"), (machines, "solved")]
        rows.append([label, *(None if cases is None else _count(cases, key) for cases, key in columns)])
        if setting == "default":
            for wiring, origin in WIRINGS.items():
                counts = (sum(c[key] and c["wiring"] == wiring for c in cases or []) for cases, key in columns)
                rows.append([f"of those, {origin}", *map(str, counts)])
    names = ["settings", "MIPS suite", "ODEBench, recovered", "ODEBench, right terms", "machines"]
    return Table("What annealing and polishing contribute", names, rows)
