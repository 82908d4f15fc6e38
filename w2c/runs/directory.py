"""Writing run directories: one job at a time, and never over a finished run unasked."""

import io
import os
import platform
import shutil
import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import datetime
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from filelock import FileLock, Timeout

from w2c.runs.atomic import strict_json, write_atomic
from w2c.runs.emitted import EMITTED, program_sources
from w2c.runs.errors import UserError
from w2c.runs.settings import to_config
from w2c.runs.store import CONFIG, FORMAT_VERSION, METRICS, Run, is_finished, load_config, load_run, resume_command

LOCK = ".lock"
MANIFEST = ".files"  # What the run wrote, so that `overwrite` removes nothing of the user's.
REPLACED = ".replaced"  # Holds the run that is being overwritten, until the new one has work of its own to keep.
RESERVED = (CONFIG, METRICS, "program.py", "programs", "model.safetensors", "report.html")
FREE_ON_RESUME = ("device", "checkpoint", "overwrite", "run_dir")
LIBRARIES = ("w2c", "torch", "transformers", "numpy", "scipy", "hydra-core")


class RunDirectory:
    """The folder of a job that is running."""

    def __init__(self, path: Path, command: str, seed: object, resumed: bool) -> None:
        self.path = path
        self.command = command
        self.resumed = resumed
        self._seed = seed
        self._started = (time.monotonic(), _cpu_seconds())

    def settle(self, key: str, value: object) -> None:
        """Store what a setting that was left to the job came to, so that resuming and `verify` find it."""
        config = load_config(self.path) | {key: to_config(value)}
        self.write_text(CONFIG, _as_yaml(config))

    def file(self, name: str) -> Path:
        """Where a file or folder of this run goes. Use it for whatever a library writes by itself."""
        top = Path(name).parts[0]
        if top != CONFIG:
            shutil.rmtree(self.path / REPLACED, ignore_errors=True)
        if top not in (written := _manifest(self.path)):
            write_atomic(self.path / MANIFEST, "\n".join([*written, top]) + "\n")
        return self.path / name

    def write_bytes(self, name: str, data: bytes) -> Path:
        write_atomic(path := self.file(name), data)
        return path

    def write_text(self, name: str, text: str) -> Path:
        return self.write_bytes(name, text.encode("utf-8"))

    def write_json(self, name: str, value: Any) -> Path:
        return self.write_text(name, strict_json(value))

    def write_arrays(self, name: str, arrays: Mapping[str, Any]) -> Path:
        buffer = io.BytesIO()
        np.savez_compressed(buffer, allow_pickle=False, **arrays)
        return self.write_bytes(name, buffer.getvalue())

    def finish(
        self,
        *,
        verdict: str,
        explanation: str,
        objective: float,
        headline: Mapping[str, Any],
        figures: Mapping[str, Any],
    ) -> Run:
        """Write `metrics.json`. `objective` is for sweepers, and `headline` holds the few figures that tables show."""
        common = {
            "format_version": FORMAT_VERSION,
            "command": self.command,
            "verdict": verdict,
            "explanation": explanation,
            "objective": objective,
            "seed": self._seed,
            "seconds": round(time.monotonic() - self._started[0], 2),
            "cpu_seconds": round(_cpu_seconds() - self._started[1], 2),
            "resumed": self.resumed,
            "versions": _versions(),
            "headline": headline,
        }
        self.write_json(EMITTED, program_sources(self.path))
        self.write_json(METRICS, common | dict(figures))
        return load_run(self.path)


@contextmanager
def open_run(
    command: str,
    config: Mapping[str, Any],
    *,
    run_dir: Path | None = None,
    checkpoint: Path | None = None,
    overwrite: bool = False,
    may_change: Collection[str] = (),
    fixed: Collection[str] = (),
) -> Iterator[RunDirectory]:
    """Claim a directory for a job: `checkpoint` itself if that run is unfinished, and else `run_dir` or a new one.

    A resumed run must have the config that it started with, but for the keys in `may_change`. The keys in `fixed`
    describe training, so they cannot change for a finished run either.
    """
    config = {"format_version": FORMAT_VERSION, "command": command, **to_config(config)}
    resumed = checkpoint is not None and not is_finished(checkpoint)
    if checkpoint is not None:
        _check_source(checkpoint, config, resumed, {"format_version", *FREE_ON_RESUME, *may_change}, fixed)
    path = checkpoint if checkpoint is not None and resumed else run_dir or _new_path(command)
    if checkpoint is not None and not resumed and path.resolve() == checkpoint.resolve():
        raise UserError(f"The run in {checkpoint} is finished. Extracting from it again needs another run directory.")
    with _locked(path):
        if not resumed:
            _make_room(path, overwrite)
        run = RunDirectory(path, command, config.get("seed"), resumed)
        try:
            run.write_text(CONFIG, _as_yaml(config))
            yield run
        except BaseException as error:
            did_nothing = not resumed and set(_manifest(path)) <= {CONFIG}
            if did_nothing and (isinstance(error, UserError) or (path / REPLACED).exists()):
                _withdraw(path)
            elif (path / CONFIG).is_file() and not is_finished(path):
                error.add_note(f"Finished work is kept. Go on with: {resume_command(command, path)}")
            raise


def _as_yaml(config: Mapping[str, Any]) -> str:
    return yaml.safe_dump(dict(config), sort_keys=False, allow_unicode=True)


def _check_source(
    checkpoint: Path, config: Mapping[str, Any], resumed: bool, free: Collection[str], fixed: Collection[str]
) -> None:
    stored = load_config(checkpoint)
    if stored["command"] != config["command"]:
        raise UserError(f"{checkpoint} is a run of {stored['command']}, not of {config['command']}.")
    changed = [key for key, value in stored.items() if key not in free and not _agrees(value, config.get(key))]
    if changed := [key for key in changed if resumed or key in fixed]:
        raise UserError(
            f"The run in {checkpoint} was started with another {' and '.join(changed)}. "
            "Leave that out to go on with the stored value, or start a new run without checkpoint=."
        )


def _agrees(stored: Any, given: Any) -> bool:
    """Keys that a later release has added, and entries at the end of a list of settings, do not count as changes."""
    if isinstance(stored, dict) and isinstance(given, dict):
        return all(_agrees(value, given.get(key)) for key, value in stored.items())
    if isinstance(stored, list) and isinstance(given, list) and stored and isinstance(stored[0], dict):
        return len(stored) <= len(given) and all(map(_agrees, stored, given))
    return bool(stored == given)


def _new_path(command: str) -> Path:
    return Path("outputs") / command / datetime.now().strftime("%Y%m%d-%H%M%S-%f")


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    if path.exists() and not path.is_dir():
        raise UserError(f"The run directory {path} is a file.")
    path.mkdir(parents=True, exist_ok=True)
    lock = FileLock(path / LOCK, timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise UserError(f"Another job is running in {path}.") from None
    try:
        yield
    finally:
        lock.release()
        with suppress(OSError):
            (path / LOCK).unlink(missing_ok=True)
            path.rmdir()  # Succeeds only for a job that was refused before it wrote anything.


def _make_room(path: Path, overwrite: bool) -> None:
    taken = [name for name in RESERVED if (path / name).exists()]
    if taken and not overwrite:
        if is_finished(path):
            holds = "a finished run"
        else:
            holds = f"an unfinished run (go on with checkpoint={path})" if _manifest(path) else taken[0]
        raise UserError(f"{path} already holds {holds}. Choose another directory, or add overwrite=true.")
    if taken:
        shutil.rmtree(path / REPLACED, ignore_errors=True)
        (path / REPLACED).mkdir()
        for name in (METRICS, *_manifest(path), "report.html", MANIFEST):
            with suppress(FileNotFoundError):
                (path / name).rename(path / REPLACED / name)


def _withdraw(path: Path) -> None:
    """Take back a job that has written only its config, and restore the run that it was to overwrite."""
    for name in (CONFIG, MANIFEST):
        (path / name).unlink(missing_ok=True)
    if (path / REPLACED).exists():
        for entry in sorted((path / REPLACED).iterdir(), key=lambda entry: entry.name == METRICS):
            entry.rename(path / entry.name)
        (path / REPLACED).rmdir()


def _manifest(path: Path) -> list[str]:
    if not (path / MANIFEST).is_file():
        return []
    present = {entry.name for entry in path.iterdir()} - {REPLACED, LOCK}
    return [name for name in (path / MANIFEST).read_text(encoding="utf-8").splitlines() if name in present]


def _cpu_seconds() -> float:
    return sum(os.times()[:4])  # With the child processes that have ended.


def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for library in LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            versions[library] = metadata.version(library)
    return versions
