"""Builds the command line and the environment that start a worker, under bubblewrap where that works."""

import functools
import json
import os
import shutil
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path

from w2c.runs.errors import UserError

_PACKAGE = Path(__file__).resolve().parents[1]
_SYSTEM_PATHS = ("/usr", "/lib", "/lib64", "/bin", "/etc/ld.so.cache", "/etc/alternatives", "/nix/store")
_PYTHON = (sys.executable, "-S", "-s", "-B")
_BOOTSTRAP = (
    "import json, sys; sys.path[:], arguments = json.loads(sys.argv[1]); "
    "from w2c.sandbox.worker import serve; serve(*arguments)"
)


def check_platform() -> None:
    """Refuse Windows, which lacks the resource limits, process groups and pipes that the sandbox is made of."""
    if sys.platform == "win32":
        raise UserError("w2c runs programs in a sandbox that needs Linux or macOS. On Windows, run it under WSL 2.")


def worker_command(arguments: list[object], scratch: Path, readable: Iterable[Path], *, isolate: bool) -> list[str]:
    """Return the command that runs `worker.serve(*arguments)`.

    An isolated worker sees only Python, the folders in `readable`, and `scratch`.
    """
    search_path = [*_library_paths(), str(_PACKAGE.parent)]
    command = [*_PYTHON, "-c", _BOOTSTRAP, json.dumps([search_path, arguments])]
    if not isolate:
        return command
    return [*_bubblewrap(readable), "--bind", str(scratch), str(scratch), "--chdir", str(scratch), *command]


def worker_environment(scratch: Path) -> dict[str, str]:
    """Return a fixed environment, so that no key or token of the user's reaches a program."""
    threads = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
    inherited = {name: os.environ[name] for name in ("LD_LIBRARY_PATH",) if name in os.environ}
    places = {"HOME": str(scratch), "TMPDIR": str(scratch), "NLTK_DATA": str(_nltk_data())}
    return {"PYTHONHASHSEED": "0", "PYTHONUTF8": "1", **threads, **inherited, **places}


@functools.cache
def bubblewrap_works() -> bool:
    """Return whether bubblewrap is installed and may create namespaces, which many containers forbid."""
    if shutil.which("bwrap") is None:
        return False
    try:
        probe = subprocess.run([*_bubblewrap(()), *_PYTHON, "-c", ""], capture_output=True, timeout=30, check=False)
    except (OSError, subprocess.TimeoutExpired):
        return False
    return probe.returncode == 0


def _bubblewrap(readable: Iterable[Path]) -> list[str]:
    python = (sys.prefix, sys.base_prefix, str(Path(sys.executable).resolve().parent))
    paths = {*_SYSTEM_PATHS, *python, *_library_paths(), str(_PACKAGE), str(_nltk_data()), *map(str, readable)}
    mounts = [word for path in sorted(paths) for word in ("--ro-bind-try", path, path)]
    flags = ["--unshare-all", "--die-with-parent", "--new-session", "--cap-drop", "ALL"]
    return [shutil.which("bwrap") or "bwrap", *flags, *mounts, "--dev", "/dev"]


def _library_paths() -> list[str]:
    """Return the entries of `sys.path` that hold the standard library and the installed packages."""
    roots = (sys.prefix, sys.base_prefix)
    return [path for path in sys.path if path.startswith(roots) or path.endswith(("site-packages", "dist-packages"))]


def _nltk_data() -> Path:
    return Path(os.environ.get("NLTK_DATA") or os.path.expanduser("~/nltk_data")).absolute()
