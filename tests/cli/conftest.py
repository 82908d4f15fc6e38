import numpy as np
import pytest

import w2c


@pytest.fixture(scope="session")
def small_run(tmp_path_factory):
    """A finished run on a table. Extracting from it again is a real job that needs no training."""
    folder = tmp_path_factory.mktemp("small")
    x = np.random.default_rng(0).integers(0, 50, 200)
    (folder / "table.csv").write_text("x,y\n" + "".join(f"{value},{2 * value + 1}\n" for value in x))
    task = w2c.configure("task", "table", path=folder / "table.csv", target="y")
    model = w2c.configure("model", "single", seeds=1, steps=10, sub_mlps=0, offset_heads=1)
    return w2c.train_discrete(task, model=model, run_dir=folder / "run").path
