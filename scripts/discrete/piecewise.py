"""A piecewise-linear recurrence, given to `train-discrete` as one series. Its program is then run on fresh inputs."""

from pathlib import Path
from typing import Any

import w2c
from scripts.discrete.harness import main, write_table
from scripts.discrete.new_rule import judged
from scripts.discrete.piecewise_rules import RULES
from w2c.runs.seeds import stream

ROWS = 600


def measure(out: Path, name: str) -> dict[str, Any]:
    rule, rng = RULES[name], stream(0, f"piecewise rule {name}")
    inputs = rule.draw(rng, ROWS)
    path = write_table(out / "table.csv", {**dict(zip(rule.inputs, inputs, strict=True)), "y": rule.apply(inputs)})
    run = w2c.train_discrete(w2c.configure("task", "table", path=path, target="y"), run_dir=out / "run", overwrite=True)
    return judged(run, rule, rng, whole=False)


if __name__ == "__main__":
    main(measure, __doc__, "name")
