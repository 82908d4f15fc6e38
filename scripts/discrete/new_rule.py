"""One of the new rules, given to `train-discrete` as a table. Its program is then judged like a built-in task's."""

from pathlib import Path
from typing import Any

import numpy as np

import w2c
from scripts.discrete.harness import main, write_table
from scripts.discrete.new_rules import RULES, Rule
from w2c.discrete.evaluate.scores import Comparison, score
from w2c.runs.seeds import stream
from w2c.sandbox import ProgramError, Sandbox

SEQUENCES, LENGTH = 400, 12
TESTS = ((10_000, LENGTH), (1_000, 5 * LENGTH))


def measure(out: Path, name: str) -> dict[str, Any]:
    rule, rng = RULES[name], stream(0, f"new rule {name}")
    drawn = [rule.draw(rng, LENGTH) for _ in range(SEQUENCES)]
    columns = {column: np.ravel([inputs[i] for inputs in drawn]) for i, column in enumerate(rule.inputs)}
    outputs = np.ravel([rule.apply(inputs) for inputs in drawn])
    path = write_table(out / "table.csv", {"series": np.repeat(np.arange(SEQUENCES), LENGTH), **columns, "y": outputs})
    task = w2c.configure("task", "table", path=path, target="y", sequence="series")
    run = w2c.train_discrete(task, run_dir=out / "run", overwrite=True)
    return judged(run, rule, rng, whole=bool(np.all(outputs % 1 == 0)))


def judged(run: w2c.Run, rule: Rule, rng: np.random.Generator, *, whole: bool) -> dict[str, Any]:
    """Return the run's metrics, with whether its program follows `rule` on fresh inputs."""
    solved = []
    with Sandbox() as sandbox:
        for count, length in TESTS:
            fresh = [rule.draw(rng, length) for _ in range(count)]
            expected = np.array([rule.apply(inputs) for inputs in fresh], dtype=float)
            try:
                given = np.array(sandbox.load(run.path / "program.py").map("run", fresh), dtype=float)
            except (ProgramError, OverflowError):
                given = expected + np.inf
            solved.append(score(given[..., None], expected[..., None], Comparison((whole,))).exact)
    return run.metrics | {"solved": all(solved), "solved_at_training_length": solved[0]}


if __name__ == "__main__":
    main(measure, __doc__, "name")
