import os
import subprocess
import sys
from pathlib import Path

import pytest

SETUP = Path(__file__).parents[2] / "scripts" / "setup.sh"


@pytest.mark.parametrize(("folder", "remedy"), [("old", "Delete it"), ("new", "PYTHON=")])
def test_an_unsupported_python_is_refused_before_anything_is_made(tmp_path, folder, remedy):
    (python := tmp_path / "old/bin/python").parent.mkdir(parents=True)
    python.write_text("#!/bin/sh\nexit 1\n")
    python.chmod(0o755)
    environment = os.environ | {"PYTHON": str(python)}
    done = subprocess.run([SETUP, tmp_path / folder], env=environment, capture_output=True, text=True, check=False)
    assert (done.returncode, remedy in done.stderr, (tmp_path / "new").exists()) == (2, True, False)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has a CPU build to choose")
@pytest.mark.parametrize("has_torch", [True, False])
def test_the_cpu_build_is_chosen_only_where_there_is_no_torch(tmp_path, has_torch):
    (tmp_path / "bin").mkdir()
    python = f'case "$*" in *find_spec*) exit {int(not has_torch)};; *pip*) echo "$*";; esac'
    for name, script in {"python": python, "nvidia-smi": "exit 1"}.items():
        (tmp_path / "bin" / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "bin" / name).chmod(0o755)
    environment = os.environ | {"PATH": f"{tmp_path / 'bin'}:{os.environ['PATH']}"}
    installs = subprocess.run([SETUP, tmp_path], env=environment, capture_output=True, text=True, check=True).stdout
    assert ("--editable" in installs, "+cpu" in installs) == (True, not has_torch)
