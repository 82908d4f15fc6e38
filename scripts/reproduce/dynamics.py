"""The Discrete Transformer's tables on flows, maps and machines, and on what each stage of training contributes."""

import json
from collections.abc import Mapping, Sequence
from statistics import median
from typing import Any

from scripts.reproduce.jobs import Results
from w2c.report.table import Cell, Code, Table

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
PAPER = {"paper": "model=paper", "paper-no-annealing": "model=paper model.anneal=false"}
SUITE_SETTINGS = STAGES | PAPER | {"no-feedback": "model.feedback=false"}
WIRINGS = {"annealing": "wired by annealing", "polishing": "rewired by polishing", "none": "least squares alone"}
RUNS = [
    *((benchmark, "default") for benchmark in TITLES),
    *((benchmark, "peer") for benchmark in PEERS),
    *((benchmark, setting) for benchmark in ABLATED for setting in list(STAGES)[1:]),
]


def _cases(results: Results, job: str) -> dict[str, Any]:
    """The finished cases of a job, which need not be finished itself."""
    paths = sorted(results.setup.directory(f"discrete/{job}").glob("*/case.json"))
    return {path.parent.name: json.loads(path.read_text(encoding="utf-8")) for path in paths}


def _count(cases: Sequence[Any], key: str = "solved") -> str:
    return f"{sum(bool(case.get(key)) for case in cases)} of {len(cases)}" if cases else "not run"


def dynamics_table(results: Results) -> Table:
    rows: list[list[Cell]] = []
    peak = 0.0
    for benchmark, title in TITLES.items():
        for method, name in {"default": "w2c", "peer": PEERS.get(benchmark)}.items():
            if name and (cases := list(_cases(results, f"dynamics/{benchmark}-{method}").values())):
                counts = [
                    _count(cases, key) if any(key in case for case in cases) else None
                    for key in ("solved", "right terms", "equivalent")
                ]
                exact = [case for case in cases if case.get("verdict") == "exact"]
                wrong = sum(not case.get("equivalent", case["solved"]) for case in exact)
                verdicts = [len(exact), wrong] if name == "w2c" else [None, None]
                seconds = [case["cpu_seconds"] for case in cases]
                rows.append([title, name, *counts, *verdicts, round(median(seconds), 1), round(max(seconds), 1)])
                peak = max(peak, *(case.get("peak_megabytes", 0) for case in cases))
    note = (
        "An exact result is wrong if it is not recovered or, for a machine, not equivalent. "
        f"No process took more than {peak:.0f} MB. On a free core, wall time is no more than CPU time."
    )
    columns = ["benchmark", "method", "recovered", "right terms", "equivalent", "exact", "exact but wrong"]
    columns += ["median CPU s", "most CPU s"]
    return Table("Flows, maps and machines", columns, rows, [note])


def stages_table(results: Results, suite: Mapping[str, Any]) -> Table:
    """`suite` has the metrics of each task under the default settings."""

    def columns(setting: str) -> list[tuple[dict[str, Any], str]]:
        ran = suite if setting == "default" else _cases(results, f"ablation/{setting}")
        tasks = {task: ran[task] for task in suite if ran.get(task)}
        flows, machines = (_cases(results, f"dynamics/{benchmark}-{setting}") for benchmark in ABLATED)
        return [(tasks, "solved"), (flows, "solved"), (flows, "right terms"), (machines, "solved")]

    def cell(cases: Mapping[str, Any], key: str, base: str, whole: Mapping[str, Any]) -> str:
        if not cases or len(cases) >= len(whole):
            return _count(list(cases.values()), key)
        return f"{_count(list(cases.values()), key)} ({base}: {sum(whole[name][key] for name in cases)})"

    rows: list[list[Cell]] = []
    defaults = columns("default")
    for setting, label in SUITE_SETTINGS.items():
        base = "paper" if setting == "paper-no-annealing" else "default"
        cells = [cell(*own, base, whole) for own, (whole, _) in zip(columns(setting), columns(base), strict=True)]
        rows.append([label, *cells] if setting in STAGES else [label, cells[0], None, None, None])
        for wiring, origin in WIRINGS.items() if setting == "default" else ():
            counts = (
                sum(c[key] and c.get("network", c)["wiring"] == wiring for c in cs.values()) for cs, key in defaults
            )
            rows.append([f"of those, {origin}", *map(str, counts)])
    names = ["settings", "MIPS suite", "ODEBench, recovered", "ODEBench, right terms", "machines"]
    note = "Where only some cases were run, the unchanged model's score on those same cases is in brackets."
    return Table("What annealing and polishing contribute", names, rows, [note])


def paper_table(results: Results) -> Table:
    """Every built-in task under `model=paper`, beside whether it is solved with the wiring left to chance."""
    annealed, by_chance = (_cases(results, f"ablation/{setting}") for setting in PAPER)
    rows: list[list[Cell]] = []
    for task, run in annealed.items():
        found: list[Cell] = [run["network"]["size"], Code(run["program"]["formula"])] if run["solved"] else [None, None]
        seeds = f"{run['seeds']['succeeded']}/{run['seeds']['total']}"
        solved = [run["solved"], by_chance.get(task, {}).get("solved")]
        rows.append([task, *solved, seeds, round(run["cpu_seconds"]), *found, run["failed_stage"]])
    columns = ["task", "solved", "without annealing", "seeds", "CPU s", "architecture", "formula", "stage that failed"]
    return Table("Every built-in task with model=paper", columns, rows)
