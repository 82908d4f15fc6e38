"""The table of `explain`: the built-in behaviours, circuit finders' files, and the project's own prompt files."""

import ast
from pathlib import Path

from scripts.reproduce import circuit_checks, circuit_seeds
from scripts.reproduce.circuit_seeds import run_of, seeds_of
from scripts.reproduce.heads import unavailable
from scripts.reproduce.jobs import Job, Results, Setup
from w2c.explain.record import ExplainRecord
from w2c.report.table import Cell, Table
from w2c.runs.store import Run

_OWN_FILES = Path("scripts/explain")
_QUICK = ("ioi",)


def _file(path: Path) -> list[str]:
    return ["task=prompts", f"task.path={path}"]


def _rows(setup: Setup) -> dict[str, tuple[str, str, list[str]]]:
    """For each job's name: its label, its model and its task."""
    rows = {
        "ioi": ("IOI", "gpt2", ["task=ioi"]),
        "ioi_file": ("IOI, from ioi_auto_circuit.json", "gpt2", []),
        "greater_than": ("greater-than", "gpt2", ["task=greater_than"]),
        "induction": ("induction", "gpt2", ["task=induction"]),
        "acronym": ("acronyms", "gpt2", ["task=acronym"]),
        "agreement": ("agreement.jsonl", "gpt2", circuit_checks.agreement_prompts(setup)),
        "ioi_smollm2": ("IOI on SmolLM2-135M", "smollm2_135m", ["task=ioi"]),
        "induction_pythia": ("induction on Pythia-70m", "pythia_70m", ["task=induction"]),
        **{
            name: (f"{name}.jsonl", "gpt2", _file(_OWN_FILES / f"{name}.jsonl"))
            for name in ("pronouns", "next_item", "languages", "past_tense", "owners")
        },
        "conjunctions": ("conjunctions.jsonl on Pythia-70m", "pythia_70m", _file(_OWN_FILES / "conjunctions.jsonl")),
    }
    if setup.data and (path := setup.data / "prompts" / "ioi_auto_circuit.json").is_file():
        # One prompt of this file comes twice, and the documented figures are for the split without its second row.
        rows["ioi_file"][2].extend([*_file(path), "task.first_pair_only=true"])
    return {name: row for name, row in rows.items() if row[2] and (setup.full or name in _QUICK)}


def jobs(setup: Setup) -> list[Job]:
    runs = [
        Job(run_of(name, seed), "explain", [f"model={model}", *task, f"seed={seed}"], not_run=unavailable(model))
        for name, (_, model, task) in _rows(setup).items()
        for seed in seeds_of(name, setup)
    ]
    return [*runs, *circuit_seeds.jobs(setup, list(_rows(setup))), *circuit_checks.jobs(setup, list(_rows(setup)))]


def tables(setup: Setup, results: Results) -> dict[str, Table | str]:
    outputs: dict[str, Table | str] = {"explain": _behaviours(setup, results)}
    if setup.full:
        outputs["explain-criteria"] = circuit_checks.criteria_table(setup, results)
        outputs["explain-eap-ig"] = circuit_checks.eap_ig_table(results)
        outputs |= circuit_seeds.tables(results)
    if (run := results.run("explain/ioi")) and (record := ExplainRecord.of(run)).program:
        source = (run.path / record.program.file).read_text(encoding="utf-8")
        circuit = next(node for node in ast.parse(source).body if isinstance(node, ast.FunctionDef))
        outputs["explain-ioi"] = f"```python\n{ast.get_source_segment(source, circuit)}\n```\n"
    return outputs


def _behaviours(setup: Setup, results: Results) -> Table:
    columns = [
        "behaviour",
        "seed",
        "verdict",
        "missed",
        "held out",
        *circuit_checks.CRITERIA,
        "patching without composition",
    ]
    columns += ["neuron patching", "with equal shares", "carried by neurons", "heads", "neurons", "rules", "CPU s"]
    rows: list[list[Cell]] = []
    for name, (label, _, _) in _rows(setup).items():
        for seed in seeds_of(name, setup):
            run = results.run(run_of(name, seed))
            row: list[Cell] = [label, seed, *(_cells(run) if run else [results.why_missing(run_of(name, seed))])]
            rows.append(row + [None] * (len(columns) - len(row)))
    note = "GPT-2 unless said. Default settings, one thread. ± is one standard error over test prompts."
    return Table("Behaviours explained", columns, rows, [note])


def _cells(run: Run) -> list[Cell]:
    record = ExplainRecord.of(run)
    criteria, neurons = {one.name: one for one in record.conclusion().criteria}, record.neurons
    cells: list[Cell] = [run.verdict, "; ".join(name for name, one in criteria.items() if one.missed)]
    if not (program := record.program):
        return cells
    shares = [record.uncomposed_swaps]
    shares += (
        [neurons.patching.correlation, neurons.equal_shares.correlation, neurons.carried] if neurons else [None] * 3
    )
    return [
        *cells,
        record.prompts.held_out,
        *(circuit_checks.with_error(criteria[name]) for name in circuit_checks.CRITERIA),
        *(None if share is None else f"{share:.2f}" for share in shares),
        *(len(program.heads), len(neurons.each) if neurons else 0, program.rules, round(run.metrics["cpu_seconds"])),
    ]
