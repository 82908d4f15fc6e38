"""The tables of `decompile`: published checkpoints and toys, and models trained here."""

import csv
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from scripts.reproduce.jobs import Job, Results, Setup
from w2c.decompile.record import DecompileRecord
from w2c.report.table import Cell, Table
from w2c.runs.store import Run

QUICK = ("unique_copy-2l1h64d", "most_frequent-1l4h256d", "dyck2-1l1h16d", "aastar-1l2h16d", "tomita4-2l2h16d")
UNMOVED = ("tomita1-1l1h16d", "tomita2-1l1h16d")  # Swaps change too few predictions for an agreement.
SHORT_BUDGET = "max_minutes=2"  # For models that may have no short program, and would then use all of the default.
TOY_BUDGET = "max_minutes=1"
AMPLE_BUDGET = "max_minutes=240"  # For jobs that share the machine, so that its load does not decide their programs.
FURTHER_SEEDS = (1, 2)
TOYS = {
    "sorted_list": ["sorted_list_model.pt"],
    "first_unique": ["first_unique_char_model.pt", TOY_BUDGET],
    "cumsum": ["cumsum_model.pt"],
    "brackets": ["brackets_model_state_dict.pt", "model.causal=false", "model.pad_token=1", TOY_BUDGET],
    "modular_addition": ["mod113_addition.pth"],
    "pizza": ["mod59_pizza.pt"],
    "clock": ["mod59_clock.pt", TOY_BUDGET],
}
TOY_SEQUENCES = "decompile/toy-sequences"

_ONE_LAYER = ["model.layers=1", "model.width=16"]
_ROTARY_SHAPES = {
    "bin_majority": [*_ONE_LAYER, "task.max_length=50"],
    "dyck2": [*_ONE_LAYER, "task.max_length=50", "model.max_steps=1600"],
    "tomita4": [*_ONE_LAYER, "task.max_length=50", "model.max_steps=1600"],
    "unique_copy": ["task.max_length=20", "model.train_length=20", "model.max_steps=3000", TOY_BUDGET],
}
ROTARY = {
    f"{family}-{task}": ["model=small_llama", f"model.family={family}", f"task={task}", *_ROTARY_SHAPES[task]]
    for family, other in (("llama", "dyck2"), ("gpt_neox", "tomita4"))
    for task in ("bin_majority", "unique_copy", other)
}
DYCK3 = {
    f"decay{decay}-seed{seed}": [
        *("task=dyck3", *_ONE_LAYER, "model.dropout=0", f"model.weight_decay={decay}", f"seed={seed}", "max_minutes=4")
    ]
    for decay, seed in ((0.1, 0), (0.1, 1), (1.0, 0))
}


class Checkpoint(NamedTuple):
    """A row of the `index.csv` beside the published checkpoints. `long_accuracy` is on lengths 101 to 150."""

    name: str
    task: str
    paper_decompiled: bool
    long_accuracy: float


def _checkpoints(setup: Setup) -> list[Checkpoint]:
    if setup.models is None or not (setup.models / "index.csv").is_file():
        return []
    with (setup.models / "index.csv").open(encoding="utf-8", newline="") as file:
        rows = [row for row in csv.DictReader(file) if setup.full or row["name"] in QUICK]
    return [
        Checkpoint(row["name"], row["task"], row["paper_decompiled"] == "yes", float(row["acc_101_150"]))
        for row in rows
    ]


def _experiments(setup: Setup) -> dict[str, dict[str, list[str]]]:
    """For each group of jobs, the arguments of each by its name."""
    checkpoints = _checkpoints(setup)
    papers = [one for one in checkpoints if one.paper_decompiled]
    moved = [one for one in papers if one.name not in UNMOVED]
    hard_tasks = {one.task for one in checkpoints if not one.paper_decompiled}

    def published(chosen: Sequence[Checkpoint], *settings: str) -> dict[str, list[str]]:
        return {one.name: [f"task={one.task}", f"model.path={setup.models}/{one.name}", *settings] for one in chosen}

    groups = {"checkpoints": published(papers), "rotary": {name: ROTARY[name] for name in list(ROTARY)[:1]}}
    if setup.full:
        groups |= {
            "seeds": {
                f"{name}-seed{seed}": arguments
                for seed in FURTHER_SEEDS
                for name, arguments in published(papers, f"seed={seed}", AMPLE_BUDGET).items()
            },
            "swaps": published(moved, "min_swap_agreement=0.8", "max_minutes=4"),
            "short": published(
                [one for one in checkpoints if one.task in hard_tasks],
                *("task.max_length=50", "min_swap_agreement=0", SHORT_BUDGET),
            ),
            "gates": published([one for one in papers if one.name in QUICK], "backend=gates"),
            "rotary": ROTARY,
            "dyck3": DYCK3,
        }
    if setup.toys is not None:
        folder = setup.directory(TOY_SEQUENCES)
        groups["toys"] = {
            name: ["task=sequences", f"task.path={folder}/{name}.jsonl", f"model.path={setup.toys}/{file}", *settings]
            for name, (file, *settings) in TOYS.items()
            if setup.full or TOY_BUDGET not in settings
        }
    if setup.known is not None:
        groups["known"] = {
            folder.name: [
                *("task=sequences", f"task.path={folder}/sequences.jsonl"),
                *(f"model.path={folder}/model.safetensors", "model.causal=false"),
            ]
            for folder in sorted(path.parent for path in setup.known.glob("*/sequences.jsonl"))
        }
    return {group: members for group, members in groups.items() if members}


def jobs(setup: Setup) -> list[Job]:
    script = "scripts.decompile.toy_sequences"
    sequences = [Job(TOY_SEQUENCES, script, [f"{setup.toys}/brackets_data.json"])] if setup.toys else []
    return sequences + [
        Job(
            f"decompile/{group}/{name}",
            "decompile",
            arguments,
            needs=[TOY_SEQUENCES] if group == "toys" else (),
            alone=group == "checkpoints",
        )
        for group, members in _experiments(setup).items()
        for name, arguments in members.items()
    ]


def _percent(share: float | None) -> float | None:
    return None if share is None else round(100 * share, 1)


def _two_places(value: float | None) -> str | None:
    return None if value is None else f"{value:.2f}"


def _verdict(run: Run, record: DecompileRecord) -> str:
    verdict = f"failed in {record.failed_stage}" if record.failed_stage else str(run.verdict)
    return verdict + ", out of time" * bool(record.out_of_time)


COLUMNS: dict[str, Callable[[Run, DecompileRecord], Cell]] = {
    "verdict": _verdict,
    "lines": lambda _, record: record.program.lines if record.program else None,
    "match %": lambda _, record: _percent(record.match),
    "swap agreement": lambda _, record: _two_places(record.swap_agreement),
    "mechanism": lambda _, record: record.mechanism,
    "logit R²": lambda _, record: _two_places(record.logit_r2),
    "smallest error of the model": lambda _, record: min(
        (one.length for one in record.counterexamples or () if one.wrong in ("network", "both")), default=None
    ),
    "program equals model": lambda _, record: record.proof.status if record.proof else None,
    "model right %": lambda _, record: _percent(record.model_accuracy),
    "program right %": lambda _, record: _percent(record.program_accuracy),
    "fewest lines at 90%": lambda _, record: next((one.lines for one in record.front if one.match >= 0.9), None),
    "norm variation": lambda _, record: _two_places(max(filter(None, record.linearity.norm_variation.values()))),
    "CPU s": lambda run, _: round(run.metrics["cpu_seconds"]),
}
OUTCOME = ("verdict", "lines", "match %", "swap agreement")
MECHANISM, ACCURACY = ("mechanism", "logit R²"), ("program right %", "model right %")
# For each group of jobs: its title, and the columns that it has beside the outcome.
TABLES = {
    "checkpoints": (
        "The checkpoints that the paper decompiled",
        (*MECHANISM, *ACCURACY, "smallest error of the model", "program equals model", "CPU s"),
    ),
    "seeds": ("The same with further seeds", (*MECHANISM, "CPU s")),
    "known": ("Transformers that tracr compiled", (*MECHANISM, *ACCURACY, "CPU s")),
    "swaps": ("The same with min_swap_agreement=0.8", ()),
    "short": ("Models that generalise or not, on lengths up to 50", ("fewest lines at 90%",)),
    "gates": ("The same with backend=gates", ()),
    "toys": ("Published toy transformers", (*MECHANISM, "model right %")),
    "rotary": ("Rotary models trained by w2c", ("model right %",)),
    "dyck3": ("One-layer dyck3 models", ("model right %", "norm variation")),
}


def tables(setup: Setup, results: Results) -> dict[str, Table | bytes]:
    long_accuracy = {one.name: one.long_accuracy for one in _checkpoints(setup)}
    return {
        f"decompile-{group}": _table(group, list(members), results, long_accuracy if group == "short" else {})
        for group, members in _experiments(setup).items()
    }


def _table(group: str, names: Sequence[str], results: Results, long_accuracy: Mapping[str, float]) -> Table:
    title, more = TABLES[group]
    columns, rows = [*OUTCOME, *more], []
    for name in names:
        cells: list[Cell] = [results.why_missing(f"decompile/{group}/{name}"), *[None] * (len(columns) - 1)]
        if run := results.run(f"decompile/{group}/{name}"):
            cells = [COLUMNS[column](run, DecompileRecord.of(run)) for column in columns]
        rows.append([name, *([_percent(long_accuracy[name])] if long_accuracy else []), *cells])
    return Table(title, ["model", *(["right on 101-150 %"] if long_accuracy else []), *columns], rows)
