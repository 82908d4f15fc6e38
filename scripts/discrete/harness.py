"""What the benchmarks share: their command line, their result file and their tables."""

import argparse
import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from w2c.runs.store import strict_json
from w2c.runs.writing import write_atomic


def main(measure: Callable[..., Any], description: str | None, *names: str) -> None:
    """Call `measure(out, *arguments)`, and print and store what it returns."""
    parser = argparse.ArgumentParser(description=description)
    for name in names:
        parser.add_argument(name)
    parser.add_argument("--out", type=Path, required=True, help="a folder for the runs and for result.json")
    given = parser.parse_args()
    given.out.mkdir(parents=True, exist_ok=True)
    result = strict_json(measure(given.out, *(getattr(given, name) for name in names)))
    write_atomic(given.out / "result.json", result)
    print(result)


def kept(folder: Path, measure: Callable[[], Any]) -> Any:
    """Return what `measure` gives for one case, and store it in `folder` so that a benchmark can resume."""
    if not (path := folder / "case.json").exists():
        folder.mkdir(exist_ok=True)
        write_atomic(path, strict_json(measure()))
    return json.loads(path.read_text(encoding="utf-8"))


def write_table(path: Path, columns: Mapping[str, Any]) -> Path:
    pd.DataFrame(columns).to_csv(path, index=False)
    return path


def ema(inputs: np.ndarray) -> np.ndarray:
    return np.asarray(pd.Series([0.0, *inputs]).ewm(alpha=0.2, adjust=False).mean())[1:]
