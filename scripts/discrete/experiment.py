"""Runs an `experiment=` preset as a user would, into a folder of its own."""

import subprocess
import sys
from pathlib import Path

from scripts.discrete.harness import main


def measure(out: Path, name: str) -> dict[str, str]:
    places = [f"hydra.run.dir={out / 'runs' / '0'}", f"hydra.sweep.dir={out / 'runs'}", "overwrite=true"]
    subprocess.run([sys.executable, "-m", "w2c", "train-discrete", f"experiment={name}", *places], check=True)
    return {"experiment": name}


if __name__ == "__main__":
    main(measure, __doc__, "name")
