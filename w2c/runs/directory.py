"""Creates, locks and writes run directories. A finished run is replaced only with `overwrite=true`."""

import io
import os
import platform
import tempfile
import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from datetime import datetime
from importlib import metadata
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import yaml
from filelock import FileLock, Timeout

from w2c.runs.emitted import EMITTED, program_sources
from w2c.runs.errors import UserError
from w2c.runs.migrate import current_target, settled_keys
from w2c.runs.migrate.folders import SAVED_STATES
from w2c.runs.settings import build, to_config
from w2c.runs.store import (
    CONFIG,
    FORMAT_VERSION,
    METRICS,
    PAGE,
    REPORT_FILES,
    Run,
    is_finished,
    load_config,
    load_run,
    refuse_outside_links,
    resume_command,
    strict_json,
)
from w2c.runs.writing import OwnedFolder

T = TypeVar("T")

LOCK = ".lock"
PROGRESS = "progress/"  # Holds the journal, until the run finishes.
REPLACED = ".replaced/"  # Holds the run that is being overwritten, until the new one has work of its own to keep.
SWEEP_MARK = ".sweep-job.json"  # Tells a sweep that is repeated which of its jobs made the run.
MARK_OF_JOB: ContextVar[str | None] = ContextVar("mark of the job", default=None)  # What to write in that file.
COMMON_FILES = (CONFIG, METRICS, EMITTED, PAGE, f"{PROGRESS}*.json", f"{PROGRESS}*.npz")
FREE_ON_RESUME = ("device", "checkpoint", "overwrite", "run_dir")
LIBRARIES = ("w2c", "torch", "transformers", "numpy", "scipy", "hydra-core")
_INPUT_KEYS = ("path", "program", "programs", "questions_dir", "base")


class RunDirectory:
    """The folder of a job that is running."""

    def __init__(self, folder: OwnedFolder, command: str, seed: object, resumed: bool, atomic: bool = False) -> None:
        self.path = folder.path
        self.command = command
        self.resumed = resumed
        self.has_work = resumed  # Whether the folder holds anything that is worth resuming.
        self.is_provisional = atomic and not resumed  # Whether its files count only once it has finished.
        self.written: set[str] = set()
        self._folder = folder
        self._seed = seed
        self._started = (time.monotonic(), _cpu_seconds())

    def write_bytes(self, name: str, data: bytes) -> Path:
        """Write a file and return its path. The first file worth keeping discards any run that is being overwritten."""
        self.written.add(name)
        if name != CONFIG and not self.is_provisional:
            self._folder.remove(*self._folder.owned(REPLACED))
            self.has_work = True
        return self._folder.write(name, data)

    @contextmanager
    def staged(self, name: str) -> Iterator[Path]:
        """Yield a scratch folder for a library to save into. Its files then become the run's folder `name`."""
        with tempfile.TemporaryDirectory(prefix="w2c-") as scratch:
            yield Path(scratch)
            for path in sorted(filter(Path.is_file, Path(scratch).rglob("*"))):
                self.write_bytes(f"{name}/{path.relative_to(scratch).as_posix()}", path.read_bytes())

    def write_text(self, name: str, text: str) -> Path:
        return self.write_bytes(name, text.encode("utf-8"))

    def write_json(self, name: str, value: Any) -> Path:
        return self.write_text(name, strict_json(value))

    def write_arrays(self, name: str, arrays: Mapping[str, Any], *, compress: bool = True) -> Path:
        buffer = io.BytesIO()
        (np.savez_compressed if compress else np.savez)(buffer, allow_pickle=False, **arrays)
        return self.write_bytes(name, buffer.getvalue())

    def finish(self, metrics: Mapping[str, Any]) -> Run:
        """Write `metrics.json`, which marks the run as finished, and remove the journal."""
        common = {
            "format_version": FORMAT_VERSION,
            "command": self.command,
            "seed": self._seed,
            "seconds": round(time.monotonic() - self._started[0], 2),
            "cpu_seconds": round(_cpu_seconds() - self._started[1], 2),
            "resumed": self.resumed,
            "versions": _versions(),
        }
        self.is_provisional = False
        programs = {name: text for name, text in program_sources(self.path).items() if self._folder.owns(name)}
        self.write_json(EMITTED, programs)
        self.write_json(METRICS, common | dict(metrics))
        self._folder.remove(*self._folder.owned(PROGRESS))
        return load_run(self.path)


@contextmanager
def open_run(
    command: str,
    config: Mapping[str, Any],
    files: Collection[str] = (),
    *,
    run_dir: Path | None = None,
    checkpoint: Path | None = None,
    overwrite: bool = False,
    may_change: Collection[str] = (),
    fixed: Collection[str] = (),
    atomic: bool = False,
) -> Iterator[RunDirectory]:
    """Claim a directory for a job, and yield it to write to.

    Args:
        command: The name of the command.
        config: The job's settings, which go into `config.yaml`.
        files: Patterns for what it may write besides `COMMON_FILES`. A user's file of such a name is an error.
        run_dir: Where a new run goes. By default, a new folder under `outputs/`.
        checkpoint: An unfinished run, which resumes in its own folder, or a finished one to extract from again.
        overwrite: Whether a run in `run_dir` may be replaced.
        may_change: The keys in which a resumed run may differ from the config that it started with.
        fixed: The keys that describe training, which cannot change for a finished `checkpoint` either.
        atomic: Whether the job has nothing worth resuming, so that an error takes back all that it wrote.
    """
    config = {"format_version": FORMAT_VERSION, "command": command, **to_config(config)}
    resumed = checkpoint is not None and not is_finished(checkpoint)
    if checkpoint is not None:
        _check_source(checkpoint, config, resumed, {"format_version", *FREE_ON_RESUME, *may_change}, fixed)
        refuse_outside_links(checkpoint, () if resumed else files)  # In a run that is resumed, any link is a clash.
    path = checkpoint if checkpoint is not None and resumed else run_dir or _new_path(command)
    if checkpoint is not None and not resumed and path.resolve() == checkpoint.resolve():
        raise UserError(f"The run in {checkpoint} is finished. Extracting from it again needs another run directory.")
    with _locked(path), OwnedFolder(path) as folder:
        if resumed:
            _prepare_to_resume(folder, files)
        else:
            _make_room(folder, files, config, overwrite)
        run = RunDirectory(folder, command, config.get("seed"), resumed, atomic)
        try:
            if not resumed and (mark := MARK_OF_JOB.get()):
                folder.write(SWEEP_MARK, mark)
            run.write_text(CONFIG, yaml.safe_dump(dict(config), sort_keys=False, allow_unicode=True))
            yield run
        except BaseException as error:
            if not run.has_work and (isinstance(error, Exception if atomic else UserError) or folder.owned(REPLACED)):
                _withdraw(folder, run.written)
            elif (path / CONFIG).is_file() and not is_finished(path):
                error.add_note(f"Finished work is kept. Go on with: {resume_command(command, path)}")
            raise


def default_or_stored(kind: type[T], key: str, checkpoint: Path | None, command: str) -> T:
    """Return the default `kind()` of the setting `key`. An unfinished `checkpoint` of `command` keeps its own."""
    stored = {} if checkpoint is None or is_finished(checkpoint) else load_config(checkpoint)
    kept = build(stored[key], key, stored=True) if stored.get("command") == command else None
    return kept if isinstance(kept, kind) else kind()


def _check_source(
    checkpoint: Path, config: Mapping[str, Any], resumed: bool, free: Collection[str], fixed: Collection[str]
) -> None:
    """Refuse a checkpoint of another command, or settings that differ from its own where they may not."""
    stored = load_config(checkpoint)
    if stored["command"] != config["command"]:
        raise UserError(f"{checkpoint} is a run of {stored['command']}, not of {config['command']}.")
    changed = [key for key, value in stored.items() if key not in free and not agrees(value, config.get(key))]
    if changed := [key for key in changed if resumed or key in fixed]:
        raise UserError(
            f"The run in {checkpoint} was started with another {' and '.join(changed)}. "
            "Leave that out to go on with the stored value, or start a new run without checkpoint=."
        )


def agrees(stored: Any, given: Any) -> bool:
    """Return whether settings are the stored ones, apart from keys and final list entries that were added since."""
    if isinstance(stored, dict) and isinstance(given, dict):
        return all(agrees(stored[key], given.get(key)) for key in settled_keys(stored))
    if isinstance(stored, list) and isinstance(given, list) and stored and isinstance(stored[0], dict):
        return len(stored) <= len(given) and all(map(agrees, stored, given))
    if isinstance(stored, str):
        return given in (stored, current_target(stored), os.path.expanduser(stored))
    return bool(given == stored)


def _new_path(command: str) -> Path:
    return Path("outputs") / command / datetime.now().strftime("%Y%m%d-%H%M%S-%f")


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    """Open a block in which no other job can claim the folder, which is made if need be."""
    if path.exists() and not path.is_dir():
        raise UserError(f"The run directory {path} is a file.")
    if (path / LOCK).is_symlink() or ((path / LOCK).exists() and (path / LOCK).stat().st_size):
        OwnedFolder(path).refuse_clashes([LOCK])  # A lock of w2c's is empty.
    is_new = not path.exists()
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
            if is_new:
                path.rmdir()  # Succeeds only for a job that was refused before it wrote anything.


def _prepare_to_resume(folder: OwnedFolder, files: Collection[str]) -> None:
    """Check that no file of the user's is in the way, and move an earlier format's saved states into the journal."""
    folder.refuse_clashes(name for name in (*COMMON_FILES, *files) if name != CONFIG)
    folder.adopt(CONFIG)  # An edit to it is not lost: the job has just taken its settings from there.
    for name in folder.owned():
        if "/" not in name and any(map(Path(name).match, SAVED_STATES)):
            folder.move(name, PROGRESS + name)


def _make_room(folder: OwnedFolder, files: Collection[str], config: Mapping[str, Any], overwrite: bool) -> None:
    """Refuse a folder in which the job would destroy something, and set aside the run that it is to overwrite."""
    path = folder.path
    earlier = [name for name in folder.owned() if not name.startswith(REPLACED)]
    holds_run = bool(set(earlier) - {*REPORT_FILES, SWEEP_MARK})
    if holds_run and not overwrite:
        holds = "a finished run" if is_finished(path) else f"an unfinished run (go on with checkpoint={path})"
        raise UserError(f"{path} already holds {holds}. Choose another directory, or add overwrite=true.")
    folder.refuse_clashes([*COMMON_FILES, *files])
    if not holds_run:
        folder.remove(SWEEP_MARK)
        return
    for source in _inputs(config):
        place = Path(source).expanduser().resolve()
        if place.is_relative_to(path.resolve()) and any((path.resolve() / n).is_relative_to(place) for n in earlier):
            raise UserError(f"The job reads {source}, which overwrite=true would remove. Choose another run directory.")
    folder.refuse_clashes(REPLACED + name for name in earlier)
    folder.remove(*folder.owned(REPLACED))
    for name in sorted(earlier, key=lambda name: name != METRICS):  # The run is never finished but incomplete.
        folder.move(name, REPLACED + name)


def _inputs(config: Mapping[str, Any]) -> Iterator[str]:
    """Yield the files and folders that a config names for the job to read."""
    for key, value in config.items():
        if isinstance(value, Mapping):
            yield from _inputs(value)
        elif key in _INPUT_KEYS:
            yield from (path for path in (value if isinstance(value, list) else [value]) if isinstance(path, str))


def _withdraw(folder: OwnedFolder, written: Collection[str]) -> None:
    """Take back the files of a job that has no work to keep, and restore the run that it was to overwrite."""
    folder.remove(*written, SWEEP_MARK)
    for name in sorted(folder.owned(REPLACED), key=lambda name: name == REPLACED + METRICS):
        folder.move(name, name.removeprefix(REPLACED))


def _cpu_seconds() -> float:
    return sum(os.times()[:4])  # With the child processes that have ended.


def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for library in LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            versions[library] = metadata.version(library)
    return versions
