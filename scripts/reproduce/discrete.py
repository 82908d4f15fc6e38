"""The Discrete Transformer's tables and figures."""

from collections import Counter
from collections.abc import Iterator, Sequence
from statistics import median
from typing import Any

import numpy as np

from scripts.discrete import backends, piecewise_rules
from scripts.discrete.new_rules import RULES
from scripts.reproduce import dynamics
from scripts.reproduce.jobs import Job, Results, Setup
from w2c.discrete.page import curves_of, draw_annealing, draw_success
from w2c.report.collect import collect
from w2c.report.plots import plotting, to_png
from w2c.report.sweep import group_by_setting
from w2c.report.table import Cell, Code, Table
from w2c.runs import catalog

FURTHER = ("max_last2", "min_last2", "ema", "free_fall", "damped_spring", "product_last2")
SUITE = tuple(
    name
    for name in catalog.names("task")
    if catalog.entry("task", name)["_target_"].endswith(".RuleTask") and name not in (*FURTHER, "xor")
)
QUICK = (
    "parity_last2",
    "sum_last5",
    "abs_diff",
    "max_seen",
    "add_mod3",
    "newton_spring",
    "div3",
    "base2_addition",
    *FURTHER,
)
SERIES = {
    "ema20": ("sp500_ema20.csv", "[close]"),
    "mom20": ("sp500_momentum20.csv", "[close]"),
    "roc20": ("sp500_momentum20.csv", "[close]"),
    "obv": ("sp500_obv.csv", "[close,volume]"),
    "atr14": ("sp500_atr14.csv", "[high,low,close]"),
}
NOISE = [(noise, seed) for noise in ("0.01", "0.1") for seed in "012"]
XOR_SEEDS = range(10)
EXPERIMENTS = ("hardening", "control", "schedules", "capacity")
LOW_LOSS, HARD_ENTROPY = 0.01, 0.1
LONGEST_FORMULA = 110


def jobs(setup: Setup) -> list[Job]:
    def job(name: str, command: str, *arguments: str, quick: bool, **more: Any) -> Job:
        command = command if command == "train-discrete" else f"scripts.discrete.{command}"
        reason = more.pop("not_run", None) or (None if quick or setup.full else "needs SCALE=full")
        return Job(f"discrete/{name}", command, arguments, not_run=reason, **more)

    listed = [
        job(f"suite/{task}", "train-discrete", f"task={task}", quick=task in QUICK) for task in (*FURTHER, *SUITE)
    ]
    listed += [job(f"new/{name}", "new_rule", name, quick=place < 4) for place, name in enumerate(RULES)]
    listed += [job(f"piecewise/{name}", "piecewise", name, quick=False) for name in piecewise_rules.RULES]
    for target, (file, inputs) in SERIES.items():
        arguments = [
            "task=table",
            f"task.path={setup.data}/series/{file}",
            f"task.target={target}",
            f"task.inputs={inputs}",
        ]
        missing = None if setup.data else "needs DATA"
        listed.append(job(f"series/{target}", "train-discrete", *arguments, quick=True, not_run=missing))
    listed += [job(f"noise/{n}-{seed}", "noisy_ema", n, seed, quick=(n, seed) == NOISE[0]) for n, seed in NOISE]
    listed += [job(f"xor/{seed}", "train-discrete", "task=xor", f"seed={seed}", quick=seed < 2) for seed in XOR_SEEDS]
    listed += [job(f"experiment/{name}", "experiment", name, quick=name != "capacity") for name in EXPERIMENTS]
    for task in (*FURTHER, *SUITE):
        run = f"discrete/suite/{task}"
        listed.append(
            job(f"operon/{task}", "operon_baseline", str(setup.directory(run)), quick=task in QUICK[:4], needs=[run])
        )
    for name in backends.BACKENDS:
        arguments, needs = (
            [name, str(setup.directory("discrete/suite"))],
            [f"discrete/suite/{t}" for t in backends.TASKS],
        )
        listed.append(
            job(f"backends/{name}", "backends", *arguments, quick=False, needs=needs, not_run=backends.why_not(name))
        )
    suite = [f"discrete/suite/{task}" for task in SUITE]
    listed.append(job("proofs", "proof_time", str(setup.directory("discrete/suite")), quick=False, needs=suite))
    for benchmark, method in dynamics.RUNS:
        missing = "needs DATA" if benchmark in dynamics.PEERS and not setup.data else None
        arguments = [benchmark, method, str(setup.data)]
        quick = benchmark in ("blind-maps", "blind-machines")
        listed.append(job(f"dynamics/{benchmark}-{method}", "dynamics", *arguments, quick=quick, not_run=missing))
    for setting in list(dynamics.SUITE_SETTINGS)[1:]:
        tasks = (*FURTHER, *SUITE) if setting in dynamics.PAPER else SUITE
        listed.append(job(f"ablation/{setting}", "ablation", setting, ",".join(tasks), quick=False))
    listed.append(job("suite-time", "suite_time", ",".join(SUITE), quick=False, alone=True))
    return [*listed, job("speed", "speed", quick=True, alone=True)]


def tables(setup: Setup, results: Results) -> dict[str, Table | bytes]:
    def metrics(job: str) -> Any:
        run = results.run(f"discrete/{job}")
        return run and run.metrics

    tasks = {task: metrics(f"suite/{task}") for task in (*SUITE, *FURTHER)}
    new = {name: results.result(f"discrete/new/{name}") for name in RULES}
    piecewise = {name: results.result(f"discrete/piecewise/{name}") for name in piecewise_rules.RULES}
    operon = {task: results.result(f"discrete/operon/{task}") for task in tasks}
    made: dict[str, Table | bytes] = {
        "discrete-summary": _summary(tasks, new, operon, [metrics(f"xor/{seed}") for seed in XOR_SEEDS]),
        "discrete-tasks": _per_task("Every built-in task", tasks, operon if any(operon.values()) else None),
        "discrete-new-rules": _per_task("New rules, given as tables", new),
        "discrete-series": _per_task("Real series", {target: metrics(f"series/{target}") for target in SERIES}),
        "discrete-piecewise": _per_task("Piecewise-linear recurrences, each given as one series", piecewise),
        "discrete-backends": _backends(results),
        "discrete-noise": _noise(results),
        "discrete-dynamics": dynamics.dynamics_table(results),
        "discrete-stages": dynamics.stages_table(results, {task: tasks[task] for task in SUITE}),
        "discrete-paper": dynamics.paper_table(results),
    }
    if proofs := results.result("discrete/proofs"):
        made["discrete-proofs"] = _proofs({task: proofs[task] for task in SUITE if task in proofs})
    if speed := results.result("discrete/speed"):
        made["discrete-speed"] = _speed(speed, results.result("discrete/suite-time"))
    return made | dict(_experiments(setup, results))


def _count(results: Sequence[Any], key: str = "solved") -> str:
    done = [result for result in results if result]
    left_out = f" ({len(results) - len(done)} not run)" if len(done) < len(results) else ""
    return f"{sum(result[key] for result in done)} of {len(done)}{left_out}" if done else "not run"


def _summary(tasks: dict[str, Any], new: dict[str, Any], operon: dict[str, Any], xor: list[Any]) -> Table:
    def row(label: str, results: Sequence[Any]) -> list[Cell]:
        done = [result for result in results if result]
        lines = [result["program"]["lines"] for result in done if result["solved"] and "program" in result]
        minutes = round(sum(result["cpu_seconds"] for result in done) / 60, 1)
        return [
            label,
            _count(results),
            _count(results, "solved_at_training_length"),
            median(lines) if lines else None,
            minutes,
        ]

    rows: list[list[Cell]] = [
        row("MIPS suite: w2c", [tasks[task] for task in SUITE]),
        row("MIPS suite: pyoperon on lags", [operon[task] for task in SUITE]),
        ["MIPS suite: MIPS, as published", None, "32 of 62", None, None],
        ["MIPS suite: GPT-4, as published", None, "30 of 62", None, None],
        row("further tasks: w2c", [tasks[task] for task in FURTHER]),
        row("further tasks: pyoperon on lags", [operon[task] for task in FURTHER]),
        row("new rules as tables: w2c", list(new.values())),
        row("xor with seed=0 to 9: w2c", xor),
    ]
    rows = [cells for cells in rows if cells[1] != "not run"]
    note = (
        "The published counts are those of Michaud et al. (arXiv 2402.05110), on their own data and by their own test; "
        "they stand in the column of the weaker test here. MIPS reads recurrent networks, which are not shown "
        "earlier outputs."
    )
    return Table(
        "Tasks solved", ["", "at both lengths", "at the training length", "median lines", "CPU minutes"], rows, [note]
    )


def _per_task(title: str, results: dict[str, Any], operon: dict[str, Any] | None = None) -> Table:
    rows: list[list[Cell]] = []
    for name, result in results.items():
        baseline = [] if operon is None else [operon[name] and operon[name]["solved"]]
        if result:
            formula = result["program"]["formula"] if result["program"] else ""
            stage = None if result["solved"] else result["failed_stage"] or "generalisation"
            seeds = f"{result['seeds']['succeeded']}/{result['seeds']['total']}"
            shown = Code(formula if len(formula) <= LONGEST_FORMULA else f"{formula[: LONGEST_FORMULA - 1]}…")
            solved = [result["solved"], result["solved_at_training_length"]]
            rows.append([name, *solved, seeds, round(result["cpu_seconds"]), shown, stage, *baseline])
    columns = ["task", "solved", "at the training length", "seeds", "CPU s", "formula", "stage that failed"]
    left_out = [name for name, result in results.items() if not result]
    notes = [f"Not run: {', '.join(left_out)}."] if left_out else []
    return Table(title, columns + ["pyoperon"] * (operon is not None), rows, notes)


def _backends(results: Results) -> Table:
    rows: list[list[Cell]] = []
    for name in backends.BACKENDS:
        if not (result := results.result(job := f"discrete/backends/{name}")):
            rows.append([name, "all", results.why_missing(job), None, None, None])
            continue
        tasks = result["tasks"]
        rows.append([name, "all", _count(list(tasks.values())), round(result["cpu_seconds"]), None, None])
        rows += [
            [name, task, own["solved"], None, Code(own["formula"]), Code(own["untidied"]) if own["untidied"] else None]
            for task, own in tasks.items()
        ]
    note = (
        "Each back end extracts from the same networks. A task counts if it is exact and the program's network "
        "has a sub-MLP whose formula the back end gave. `none` has only the linear fit that the others start from. "
        "PySR's time includes Julia's start, and its own formula is the most accurate of its first search."
    )
    columns = ["back end", "task", "exact", "CPU s", "formula", "PySR's own formula"]
    return Table("Symbolic regression on the same networks", columns, rows, [note])


def _proofs(proofs: dict[str, Any]) -> Table:
    rows: list[list[Cell]] = [
        [task, proof["status"], proof["method"], round(proof["cpu_seconds"], 2), proof["covers"]]
        for task, proof in proofs.items()
    ]
    counts = Counter(proof["status"] for proof in proofs.values())
    note = ", ".join(f"{count} {status}" for status, count in counts.most_common())
    return Table(
        "The MIPS programs against their networks", ["task", "proof", "method", "CPU s", "covers"], rows, [f"{note}."]
    )


def _noise(results: Results) -> Table:
    rows: list[list[Cell]] = []
    for noise, seed in NOISE:
        if result := results.result(f"discrete/noise/{noise}-{seed}"):
            run = result["metrics"]
            error = f"{result['worst_constant']:.2%}"
            rows.append(
                [
                    f"{float(noise):.0%}",
                    int(seed),
                    run["verdict"],
                    Code(run["program"]["formula"]),
                    result["right_terms"],
                    error,
                ]
            )
    return Table(
        "ema with noise", ["noise", "seed", "verdict", "formula", "right terms", "worst constant is off by"], rows
    )


def _speed(speed: dict[str, Any], suite: dict[str, Any] | None) -> Table:
    commands = {"task=xor": speed["xor"]} | {f"an ema table of {int(n):,} rows": v for n, v in speed["tables"].items()}
    rows = [
        [name, run["verdict"], round(run["cpu_seconds"], 1), run["megabytes"] and round(run["megabytes"])]
        for name, run in commands.items()
    ]
    note = (
        f"Annealing 16 seeds on xor takes {speed['population']:.2f} CPU s as one population and "
        f"{speed['loop']:.2f} in a loop: {speed['loop'] / speed['population']:.1f} times faster."
    )
    ratio = speed["xor"]["cpu_seconds"] / speed["import torch"]
    note += f" xor takes {ratio:.1f} times the CPU time of importing torch (medians of 4 runs)."
    if suite:
        note += f" The MIPS suite, as one sweep with one task after another, takes {suite['seconds'] / 60:.1f} minutes."
    return Table("Speed", ["whole command", "verdict", "CPU s", "peak MB"], rows, [note])


def _experiments(setup: Setup, results: Results) -> Iterator[tuple[str, Table | bytes]]:
    for name in (name for name in EXPERIMENTS if results.result(f"discrete/experiment/{name}")):
        runs = collect(setup.directory(f"discrete/experiment/{name}") / "runs")[0]
        groups = group_by_setting(runs)
        if name == "control":
            rows = [
                [
                    run.config["model"]["sub_mlps"],
                    Code(", ".join(run.config["model"]["forbid"]) or "nothing"),
                    Code(
                        "; ".join(
                            f"{p['formula']} ({p['seeds']})" for p in run.metrics["seeds"]["programs"] if p["exact"]
                        )
                        or "none"
                    ),
                ]
                for run in runs
            ]
            yield (
                "discrete-control",
                Table("Control over the algorithm", ["sub-MLPs", "forbidden", "exact programs (seeds of 16)"], rows),
            )
        elif name == "hardening":
            curves = curves_of(runs[0])
            marks = {
                f"soft loss is below {LOW_LOSS}": ("soft_loss", LOW_LOSS),
                f"hard loss is below {LOW_LOSS}": ("hard_loss", LOW_LOSS),
            }
            marks[f"entropy is below {HARD_ENTROPY} nats"] = ("entropy", HARD_ENTROPY)
            firsts = {
                label: curves["step"][np.median(curves[key], axis=1) < bar] for label, (key, bar) in marks.items()
            }
            steps: list[list[Cell]] = [
                [label, int(first[0]) if len(first) else None] for label, first in firsts.items()
            ]
            yield "discrete-hardening-steps", Table("Hardening", ["the median seed's", "first at step"], steps)
            with plotting(8, 2.8) as figure:
                draw_annealing(figure, curves)
                yield "discrete-hardening", to_png(figure)
        else:
            with plotting(8, 0.9 + 0.22 * len(groups)) as figure:
                draw_success(figure, groups)
                yield f"discrete-{name}", to_png(figure)
