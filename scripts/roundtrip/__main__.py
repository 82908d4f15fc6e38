"""Draw random programs, compile them, hide their layout, decompile them, and say which were recovered."""

import argparse
import json
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from scripts.reproduce.jobs import RESULT
from scripts.roundtrip.draw import Drawn, draw_program, load
from scripts.roundtrip.hide import write_hidden_model
from scripts.roundtrip.inputs import scored, task_input
from scripts.roundtrip.judge import computes, judge
from w2c import UserError, configure, decompile_model
from w2c.runs.seeds import stream

SEQUENCES = 1500  # decompile takes a third each for fitting, validation and its test.


def prepare(seed: int, index: int, folder: Path) -> Drawn:
    """Write a random program as `source.py`, its hidden model as `model/`, and its inputs as `sequences.jsonl`."""
    drawn, rng = draw_program(seed, index), stream(seed, f"round trip inputs {index}")
    program = load(drawn.source)
    write_hidden_model(program, folder / "model", rng)
    (folder / "source.py").write_text(drawn.source, encoding="utf-8")
    inputs = (task_input(rng, drawn.letters) for _ in range(SEQUENCES))
    records = ({"input_ids": ids, "supervised": (1 * scored(program.run(ids))).tolist()} for ids in inputs)
    lines = [json.dumps(record) + "\n" for record in records if any(record["supervised"])]
    (folder / "sequences.jsonl").write_text("".join(lines), encoding="utf-8")
    return drawn


def round_trip(seed: int, index: int, folder: Path, max_minutes: float) -> dict[str, Any]:
    """Return what became of one program. decompile sees the model and the inputs, and no labels."""
    drawn = prepare(seed, index, folder)
    row: dict[str, Any] = {"program": index, "letters": drawn.letters, "depth": drawn.depth, "parts": drawn.parts}
    task = configure("task", "sequences", path=folder / "sequences.jsonl")
    model = configure("model", "small_gpt2", path=str(folder / "model"))
    try:
        run = decompile_model(task, model, max_minutes=max_minutes, run_dir=folder / "run", overwrite=True)
    except UserError as error:
        return row | {"verdict": "refused", "mechanism": None, "cpu_seconds": 0, "faults": [str(error)]}
    row |= {key: run.metrics.get(key) for key in ("verdict", "mechanism", "cpu_seconds")}
    if not (run.path / "program.py").is_file():
        return row | {"faults": ["no program"]}
    judgement = judge(drawn.source, run.path / "program.py", seed)
    miscompiled = bool(judgement.faults) and not computes(folder / "model", load(drawn.source), seed)
    return row | asdict(judgement) | {"faults": ["compiled wrongly"] * miscompiled + judgement.faults}


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m scripts.roundtrip", description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--first", type=int, default=0, help="the number of the first program")
    parser.add_argument("--count", type=int, default=40)
    parser.add_argument("--max-minutes", type=float, default=2, help="for decompiling each")
    parser.add_argument("--prepare", action="store_true", help="write the programs, models and inputs, and stop")
    parser.add_argument("--out", type=Path, default=Path("outputs/roundtrip"))
    options = parser.parse_args(argv)
    rows = []
    for index in range(options.first, options.first + options.count):
        if options.prepare:
            print(index, *prepare(options.seed, index, options.out / str(index)).parts, sep=", ")
            continue
        rows.append(row := round_trip(options.seed, index, options.out / str(index), options.max_minutes))
        outcome = ", ".join(row["faults"]) or "recovered"
        print(
            f"{index}: {outcome}; {row['verdict']}, mechanism {row['mechanism']}; {', '.join(row['parts'])}", flush=True
        )
    if rows:
        wrong = [row for row in rows if row["faults"]]
        kept = sum(row["mechanism"] == "kept" for row in wrong)
        print(f"{len(rows) - len(wrong)} of {len(rows)} were recovered. Of the others, {kept} have the mechanism kept.")
        (options.out / RESULT).write_text(json.dumps(rows, indent=1), encoding="utf-8")


if __name__ == "__main__":
    main()
