import os
import sys
import time

import pytest

import w2c
from w2c.discrete import architecture_search
from w2c.discrete.command import train_discrete
from w2c.discrete.forks import Forks, process_count

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")


def test_upcoming_work_is_done_in_another_process():
    with Forks(lambda key: (key, os.getpid()), cores=2) as forks:
        assert forks.take(1, [2, 3]) is None
        key, process = forks.take(2, [])
        assert (key, process != os.getpid()) == (2, True)
        assert forks.take(3, []) is None


def test_work_that_fails_or_is_not_wanted_is_dropped(capfd):
    with Forks(lambda key: time.sleep(1 / key), cores=3) as forks:
        forks.take(5, [0, 1e-4])
        assert forks.take(0, [1e-4]) is None
    assert not capfd.readouterr().err


def test_a_job_keeps_to_its_share_of_the_cores(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert process_count() == 1


def test_the_networks_do_not_depend_on_the_number_of_cores(tmp_path, monkeypatch):
    rungs = [{"sub_mlps": 1}, {"offset_heads": 1, "sub_mlps": 1}]
    for cores in (1, 3):
        monkeypatch.setattr(architecture_search, "process_count", lambda cores=cores: cores)
        model = w2c.configure("model", "ladder", rungs=rungs, seeds=6, steps=20)
        train_discrete("xor", model=model, run_dir=tmp_path / str(cores))
    for name in ("population.safetensors", "program.py"):
        assert (tmp_path / "1" / name).read_bytes() == (tmp_path / "3" / name).read_bytes()
