"""The table of `explain`: the built-in behaviours, circuit finders' files, and the project's own prompt files."""

import ast
from pathlib import Path

from scripts.reproduce import circuit_checks
from scripts.reproduce.heads import unavailable
from scripts.reproduce.jobs import Job, Results, Setup
from w2c.explain.record import ExplainRecord
from w2c.report.table import Cell, Table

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
            for name in ("pronouns", "next_item", "languages")
        },
    }
    if setup.data and (path := setup.data / "prompts" / "ioi_auto_circuit.json").is_file():
        # One prompt of this file comes twice, and the documented figures are for the split without its second row.
        rows["ioi_file"][2].extend([*_file(path), "task.first_pair_only=true"])
    return {name: row for name, row in rows.items() if row[2] and (setup.full or name in _QUICK)}


def jobs(setup: Setup) -> list[Job]:
    return [
        Job(f"explain/{name}", "explain", [f"model={model}", *task], not_run=unavailable(model))
        for name, (_, model, task) in _rows(setup).items()
    ] + circuit_checks.jobs(setup, list(_rows(setup)))


def tables(setup: Setup, results: Results) -> dict[str, Table | str]:
    outputs: dict[str, Table | str] = {"explain": _behaviours(setup, results)}
    if setup.full:
        outputs["explain-criteria"] = circuit_checks.criteria_table(setup, results)
        outputs["explain-eap-ig"] = circuit_checks.eap_ig_table(results)
    if (run := results.run("explain/ioi")) and (record := ExplainRecord.of(run)).program:
        source = (run.path / record.program.file).read_text(encoding="utf-8")
        circuit = next(node for node in ast.parse(source).body if isinstance(node, ast.FunctionDef))
        outputs["explain-ioi"] = f"```python\n{ast.get_source_segment(source, circuit)}\n```\n"
    return outputs


def _behaviours(setup: Setup, results: Results) -> Table:
    columns = ["behaviour", "held out", "verdict", "response", "swaps", "swaps without composition", "R² of swaps"]
    columns += ["top-1", "carried", "heads", "lines", "rules", "kB", "CPU s"]
    rows: list[list[Cell]] = []
    for name, (label, _, _) in _rows(setup).items():
        row: list[Cell] = [label, None, results.why_missing(f"explain/{name}")]
        if run := results.run(f"explain/{name}"):
            record = ExplainRecord.of(run)
            row[1:] = [record.prompts.held_out, run.verdict]
            if (program := record.program) and record.pathways:
                shares = [
                    record.uncomposed_swaps,
                    program.swaps.r2,
                    program.top1,
                    record.pathways.carried,
                ]
                row += [
                    f"{program.response.correlation:.2f}",
                    f"{program.swaps.correlation:.2f} ± {program.swaps.standard_error:.2f}",
                ]
                row += [None if share is None else f"{share:.2f}" for share in shares]
                row += [
                    len(program.heads),
                    program.lines,
                    program.rules,
                    round((run.path / program.file).stat().st_size / 1000, 1),
                ]
                row.append(round(run.metrics["cpu_seconds"]))
        rows.append(row + [None] * (len(columns) - len(row)))
    note = "GPT-2 unless said. Default settings, seed 0, one thread. ± is one standard error over test prompts."
    return Table("Behaviours explained", columns, rows, [note])
