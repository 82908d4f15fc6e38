"""What is done with each seed's run of `explain`: compare the programs, try them on other wordings, and edit them."""

import ast
import re
from itertools import combinations

import numpy as np

from scripts.reproduce.jobs import Job, Results, Setup
from w2c.explain.record import PROGRAM, ExplainRecord
from w2c.report.table import Cell, Table
from w2c.runs.store import Run

SEEDS = (0, 1, 2)
_SEEDED = ("ioi", "greater_than", "induction", "acronym", "agreement")
_REWORDED = ("ioi", "agreement")
_EDITED = "agreement"
_WIKITEXT = "text/wikitext2_test_raw.txt"


def seeds_of(behaviour: str, setup: Setup) -> tuple[int, ...]:
    return SEEDS if setup.full and behaviour in _SEEDED else SEEDS[:1]


def run_of(behaviour: str, seed: int) -> str:
    """Return the name of the job that explains a behaviour with this seed."""
    return f"explain/{behaviour}" + f"_seed{seed}" * bool(seed)


def jobs(setup: Setup, behaviours: list[str]) -> list[Job]:
    def after(name: str, script: str, behaviour: str, seed: int, *arguments: str) -> Job:
        made = run_of(behaviour, seed)
        return Job(name, f"scripts.explain.{script}", [*arguments, str(setup.directory(made))], needs=[made])

    found = []
    for seed in SEEDS if setup.full else ():
        reworded = (one for one in _REWORDED if one in behaviours)
        found += [after(f"explain/transfer/{one}/{seed}", "transfer", one, seed, one) for one in reworded]
        if _EDITED in behaviours and setup.data:
            other = f"--other={setup.data / _WIKITEXT}"
            found.append(after(f"explain/edit/{seed}", "negate", _EDITED, seed, other))
    return found


def tables(results: Results) -> dict[str, Table]:
    return {"explain-seeds": _seeds(results), "explain-transfer": _transfer(results), "explain-edits": _edits(results)}


def _parts(run: Run) -> list[set[str]]:
    """Return a program's heads, its neurons, and each head's rules without their weights and their groups' names."""
    record, rules = ExplainRecord.of(run), set[str]()
    for node in ast.walk(ast.parse((run.path / PROGRAM).read_text(encoding="utf-8"))):
        match node:
            case ast.Call(ast.Attribute(_, "head"), [ast.Dict(heads), score]):
                unnamed = re.sub(r"\([a-z].*?\)+", "()", ast.unparse(score))
                terms = [term.partition(" * ")[2] for term in re.split(" [+-] ", unnamed)]
                rules |= {f"{ast.unparse(head)} {term}" for head in heads if head for term in terms}
    neurons = {one.name for one in record.neurons.each} if record.neurons else set()
    return [
        set(record.program.heads if record.program else ()),
        neurons,
        {one for one in rules if "first_tok" not in one},
    ]


def _seeds(results: Results) -> Table:
    rows: list[list[Cell]] = []
    for behaviour in _SEEDED:
        runs = [run for seed in SEEDS if (run := results.run(run_of(behaviour, seed)))]
        if len(runs) > 1:
            rows.append([behaviour, len(runs)])
            for sets in zip(*map(_parts, runs), strict=True):
                overlaps = [len(one & other) / len(one | other) for one, other in combinations(sets, 2) if one | other]
                rows[-1] += [len(set.intersection(*sets)), f"{np.mean(overlaps):.2f}" if overlaps else None]
    columns = [f"{part}{what}" for part in ("heads", "neurons", "rules") for what in (" in all seeds", ": overlap")]
    note = (
        "Overlap is intersection over union, averaged over pairs of seeds. A rule is a head with one term of its "
        "score, whatever the weight, and those on the first token are left out."
    )
    return Table("Agreement among the seeds", ["behaviour", "seeds", *columns], rows, [note])


def _transfer(results: Results) -> Table:
    rows: list[list[Cell]] = []
    for behaviour in _REWORDED:
        by_seed = [results.result(f"explain/transfer/{behaviour}/{seed}") for seed in SEEDS]
        for kinds in zip(*by_seed, strict=True) if all(by_seed) else ():
            accuracies = (kinds[0]["model"], *(one["program"] for one in kinds))
            rows.append([behaviour, kinds[0]["kind"], kinds[0]["prompts"], *(f"{one:.0%}" for one in accuracies)])
    columns = ["behaviour", "kind of prompt", "prompts", "GPT-2", *(f"program, seed {seed}" for seed in SEEDS)]
    note = "The prompts are model-written, in scripts/explain/transfer.py. The other noun has the opposite number."
    return Table("Accuracy on other prompts", columns, rows, [note])


def _edits(results: Results) -> Table:
    rows: list[list[Cell]] = []
    for seed in SEEDS:
        if found := results.result(f"explain/edit/{seed}"):
            change, cost = found["change"], found["added_perplexity"]
            rows.append([seed, found["verdict"], len(found["edit"]["writes"])])
            rows[-1] += [f"{found[side]['flipped']:.0%}" for side in ("real", "predicted")]
            rows[-1] += [f"{change['correlation']:.2f} ± {change['standard_error']:.2f}", f"{found['slope']:.2f}"]
            rows[-1] += [f"{cost['value']:.1%} ± {cost['standard_error']:.1%}", f"{found['added_elsewhere']:.1%}"]
            rows[-1].append(round(found["cpu_seconds"]))
    columns = ["seed", "verdict", "neurons", "verbs flipped", "predicted", "correlation", "slope"]
    note = (
        "GPT-2, with every neuron's write negated in the program for agreement.jsonl. A quarter of the bundled text "
        "tunes the edit, and the rest measures it. WikiText-2 plays no part in it, and 64 of its paragraphs are read."
    )
    return Table("Agreement negated", [*columns, "added perplexity", "on WikiText", "CPU s"], rows, [note])
