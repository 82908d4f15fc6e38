"""Two checks of `explain`: its verdicts on sound and on wrong programs, and its heads beside those of EAP-IG."""

from itertools import product
from pathlib import Path

from scripts.reproduce.circuit_seeds import SEEDS, run_of
from scripts.reproduce.jobs import ROOT, Job, Results, Setup
from w2c.explain import verdict
from w2c.explain.record import ExplainRecord
from w2c.report.table import Cell, Table
from w2c.runs.record import Criterion

_SOUND = ("ioi_readme", "agreement_sound")
_OWN = Path("scripts/explain/wrong")
_COMPARED = ("ioi", "agreement")  # These are jobs of the table of behaviours.
CRITERIA = (
    *("response correlation", verdict.CONSTRUCTION, verdict.RECOVERED, verdict.PATCHING),
    *(verdict.GROUPS, verdict.SOURCE, verdict.DISTRACTORS, verdict.ORDER, verdict.WORKING),
)


def agreement_prompts(setup: Setup) -> list[str]:
    """Return the settings for the prompts of subject-verb agreement, or none if the data folder lacks them."""
    path = setup.data / "prompts" / "agreement.jsonl" if setup.data else None
    return ["task=prompts", f"task.path={path}"] if path and path.is_file() else []


def _programs(setup: Setup) -> list[Path]:
    """Return the programs in `cases/circuits` beside the data folder, if there are any, and the project's own."""
    beside = sorted((setup.data.parent / "cases" / "circuits").glob("*.py")) if setup.data else []
    found = [*beside, *(path.relative_to(ROOT) for path in sorted((ROOT / _OWN).glob("*.py")))]
    return sorted(found, key=lambda path: path.stem not in _SOUND) if setup.full else []


def _behaviour_of(program: Path) -> str:
    return "ioi" if program.stem.startswith("ioi") else "agreement"


def jobs(setup: Setup, behaviours: list[str]) -> list[Job]:
    """Return the jobs that follow the runs of `behaviours`: scoring the programs on each seed's, and EAP-IG."""
    found = []
    for behaviour, seed in product(behaviours, SEEDS):
        if programs := [str(path) for path in _programs(setup) if _behaviour_of(path) == behaviour]:
            made = run_of(behaviour, seed)
            arguments = [str(setup.directory(made)), *programs]
            found.append(Job(f"explain/criteria/{behaviour}/{seed}", "scripts.explain.score", arguments, needs=[made]))
    return found + [
        Job(f"explain/eap_ig/{name}", "scripts.explain.eap_ig", [str(setup.directory(made))], needs=[made])
        for name in _COMPARED
        if setup.full and name in behaviours
        for made in [f"explain/{name}"]
    ]


def with_error(criterion: Criterion) -> str | None:
    error = "" if criterion.standard_error is None else f" ± {criterion.standard_error:.2f}"
    return None if criterion.value is None else f"{criterion.value:.2f}{error}"


def criteria_table(setup: Setup, results: Results) -> Table:
    rows: list[list[Cell]] = []
    for path in _programs(setup):
        for seed in SEEDS:
            job = f"explain/criteria/{_behaviour_of(path)}/{seed}"
            row: list[Cell] = [path.name, "sound" if path.stem in _SOUND else "wrong", seed]
            if score := (results.result(job) or {}).get(path.name):
                found = {one["name"]: Criterion.model_validate(one) for one in score["criteria"]}
                row += [score["verdict"], "; ".join(name for name, one in found.items() if one.missed)]
                row += [with_error(found[name]) for name in CRITERIA]
            else:
                row += [results.why_missing(job), None, *[None] * len(CRITERIA)]
            rows.append(row)
    note = "GPT-2. The programs are model-written. ± is one standard error over the test prompts of that seed."
    return Table("Sound and wrong programs", ["program", "kind", "seed", "verdict", "missed", *CRITERIA], rows, [note])


def eap_ig_table(results: Results) -> Table:
    rows: list[list[Cell]] = []
    for name in _COMPARED:
        if (run := results.run(f"explain/{name}")) and (peer := results.result(f"explain/eap_ig/{name}")):
            record = ExplainRecord.of(run)
            assert record.program and record.pathways
            shared = len(set(peer["heads"]).intersection(record.program.heads))
            recovered = (round(share, 2) for share in (record.pathways.carried or 0, peer["recovered"]))
            rows.append(
                [
                    name,
                    len(peer["heads"]),
                    shared,
                    *recovered,
                    *(round(one["cpu_seconds"]) for one in (run.metrics, peer)),
                ]
            )
    columns = ["behaviour", "heads", "in both", "recovered: w2c", "recovered: EAP-IG", "CPU s: w2c", "CPU s: EAP-IG"]
    note = (
        "GPT-2, seed 0. EAP-IG is scripts/explain/eap_ig.py, not the library: 5 steps on 64 of the run's training "
        "prompts, and the heads with the largest absolute scores. Its time is for those scores; w2c's is a whole run."
    )
    return Table("Logit difference recovered by as many heads", columns, rows, [note])
