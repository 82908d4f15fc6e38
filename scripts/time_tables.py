"""CPU time and memory for reading tables of growing length: a date and three columns of numbers."""

import argparse
import resource
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from w2c.runs.errors import UserError
from w2c.tasks.table.task import TableTask


def write_table(path: Path, rows: int) -> None:
    frame = pd.DataFrame(np.random.default_rng(0).uniform(0, 100, (rows, 3)).round(2), columns=["a", "b", "y"])
    frame.insert(0, "date", np.datetime_as_string(np.datetime64("2000-01-01T00:00") + np.arange(rows)))
    frame.to_csv(path, index=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", type=int, nargs="*", default=[10_000, 100_000, 1_000_000])
    with tempfile.TemporaryDirectory() as folder:
        for rows in parser.parse_args().rows:
            write_table(path := Path(folder) / "table.csv", rows)
            started = time.process_time()
            try:
                TableTask(path=path, target="y").load(0)
            except UserError as error:
                print(error)
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024  # Linux counts kB.
            print(f"{rows:>10,} rows: {time.process_time() - started:6.2f} CPU seconds, {peak:,.0f} MB at the peak")


if __name__ == "__main__":
    main()
