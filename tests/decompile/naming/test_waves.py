import itertools
import json
import re
import subprocess
import sys

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tests.decompile.planted import planted_adder
from w2c.decompile.command import decompile_model
from w2c.drasp import pair_sum
from w2c.runs.catalog import configure


def test_planted_modular_addition_comes_back_as_its_cosines(tmp_path):
    pairs = itertools.product(range(17), repeat=2)
    records = [{"input_ids": [a, b, 17], "target": [None, None, (a + b) % 17]} for a, b in pairs]
    (tmp_path / "data.json").write_text(json.dumps(records))
    task = configure("task", "sequences", path=tmp_path / "data.json")
    run = decompile_model(task, planted_adder(17, [2, 5]), min_swap_agreement=0, run_dir=tmp_path / "run")
    assert (run.verdict, run.metrics["match"], run.metrics["model_accuracy"]) == ("symbolic", 1, 1)
    code = (run.path / "program.py").read_text()
    assert sorted(re.findall(r"cos\(2 \* pi \* (\d+) \* \(out - v\) / 17\)", code)) == ["2", "5"]
    command = [sys.executable, "-m", "ruff", "check", "--select=F,I", "--isolated", "--no-cache", "program.py"]
    assert subprocess.run(command, cwd=run.path, check=False).returncode == 0


@given(st.integers(0, 13), st.integers(0, 13))
def test_a_pair_is_summed_whether_it_comes_mixed_or_apart(a, b):
    one_hot, add = np.eye(15), pair_sum(14)
    for inputs in ([one_hot[a], one_hot[b]], [one_hot[[a, b, 14]].mean(0)]):
        np.testing.assert_allclose(add(*inputs), np.eye(14)[(a + b) % 14], atol=1e-9)
