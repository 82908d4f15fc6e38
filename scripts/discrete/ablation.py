"""Built-in tasks, separated by commas, under one of the settings in `settings`. Finished tasks are kept."""

from functools import partial
from pathlib import Path
from typing import Any

from scripts.discrete.harness import kept, main
from scripts.discrete.settings import model_for
from w2c.discrete.command import train_discrete


def _solve(task: str, setting: str, folder: Path) -> dict[str, Any]:
    return train_discrete(task, model=model_for(setting), run_dir=folder / "run", overwrite=True).metrics


def measure(out: Path, setting: str, tasks: str) -> dict[str, Any]:
    return {task: kept(out / task, partial(_solve, task, setting, out / task)) for task in tasks.split(",")}


if __name__ == "__main__":
    main(measure, __doc__, "setting", "tasks")
