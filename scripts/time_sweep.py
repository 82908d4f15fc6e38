"""How much faster eight equal jobs finish with joblib on two cores than on one. Needs Linux and an idle machine."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence


def seconds(cores: Sequence[int], overrides: Sequence[str]) -> float:
    os.sched_setaffinity(0, cores)
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "w2c", "train-discrete", "-m", *overrides, "seed=range(8)"]
        command += ["hydra/launcher=joblib", f"hydra.launcher.n_jobs={len(cores)}", f"hydra.sweep.dir={folder}"]
        started = time.monotonic()
        subprocess.run(command, check=True, capture_output=True)
        return time.monotonic() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("overrides", nargs="*", default=["task=xor"])
    overrides, cores = parser.parse_args().overrides, sorted(os.sched_getaffinity(0))[:2]
    if len(cores) < 2:
        parser.error("this process may use only one core")
    one, two = seconds(cores[:1], overrides), seconds(cores, overrides)
    jobs = f"Eight jobs of `{' '.join(overrides)}`"
    print(f"{jobs} take {one:.0f} s on one core and {two:.0f} s on two, which is {one / two:.2f} times as fast.")


if __name__ == "__main__":
    main()
