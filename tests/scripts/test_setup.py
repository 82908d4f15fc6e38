import os
import subprocess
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
