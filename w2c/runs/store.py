"""Reading run directories, and the strict JSON in which they are stored."""

import html
import json
import math
import shlex
import zipfile
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Any

import numpy as np
import yaml

from w2c.runs.errors import UserError

FORMAT_VERSION = 3  # The format that new runs are written in. `migrate/` reads the earlier ones.
CONFIG = "config.yaml"
METRICS = "metrics.json"
PAGE = "report.html"
REPORT_FILES = (PAGE, "report.csv", "report.md", "report.tex")


@dataclass(frozen=True)
class Run:
    """A finished run: where it lies, its `metrics.json` and its `config.yaml`."""

    path: Path
    metrics: dict[str, Any]
    config: dict[str, Any]

    def __repr__(self) -> str:
        return f"<{self.command} run in {self.path}: {self.verdict}>"

    def __fspath__(self) -> str:
        return str(self.path)

    def _repr_html_(self) -> str | None:
        """Show the run's page in a notebook, in a frame that keeps its scripts and styles from the notebook's."""
        if not (self.path / PAGE).is_file():
            return None
        page = html.escape((self.path / PAGE).read_text(encoding="utf-8", errors="replace"))
        return (
            f'<iframe sandbox="allow-scripts" srcdoc="{page}" style="width: 100%; height: 640px; border: 0"></iframe>'
        )

    @property
    def command(self) -> str:
        return str(self.metrics["command"])

    @property
    def verdict(self) -> str:
        return str(self.metrics["verdict"])


def is_finished(path: Path) -> bool:
    """Return whether the folder has `metrics.json`, which a run writes last."""
    return (path / METRICS).is_file()


def load_run(path: Path | str | Run) -> Run:
    """Open a finished run directory."""
    path = Path(path).expanduser()
    config = load_config(path)
    if not is_finished(path):
        raise UserError(f"The run in {path} did not finish. Go on with: {resume_command(config['command'], path)}")
    metrics = _versioned(path / METRICS, read_json(path / METRICS), ("command", "verdict"))
    if metrics["format_version"] != config["format_version"]:
        raise damaged(path / METRICS, f"it has another format_version than {CONFIG}.")
    return Run(path, metrics, config)


def resume_command(command: str, path: Path) -> str:
    """Return the command that resumes a run, quoted so that it can be pasted into a shell."""
    return f"w2c {command} checkpoint={shlex.quote(str(path))}"


def load_config(path: Path) -> dict[str, Any]:
    """Return the config of a run, finished or not."""
    if not (path / CONFIG).is_file():
        cause = f"it has no {CONFIG}" if path.is_dir() else "there is no such folder"
        raise UserError(f"{path} is not a run directory: {cause}.")
    refuse_outside_links(path, (CONFIG, METRICS, PAGE))
    try:
        config = yaml.safe_load((path / CONFIG).read_text(encoding="utf-8"))
    except (yaml.YAMLError, UnicodeDecodeError) as error:
        raise damaged(path / CONFIG, error) from None
    return _versioned(path / CONFIG, config, ("command",))


def refuse_outside_links(folder: Path, patterns: Iterable[str]) -> None:
    """Refuse a run in which one of these files is a link that leads out of it. w2c would read and show the target."""
    for path in (path for pattern in patterns for path in folder.glob(pattern)):
        if not path.resolve().is_relative_to(folder.resolve()):
            raise UserError(f"{path} links to a file outside the run. If you know that file, put a copy in its place.")


def strict_json(value: Any) -> str:
    """Return JSON that every parser reads: NaN and infinities become null."""
    return json.dumps(_plain(value), indent=2, ensure_ascii=False, allow_nan=False) + "\n"


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return str(value) if isinstance(value, PurePath) else value


def read_json(path: Path) -> Any:
    """Return the content of a run's JSON file, or raise a UserError if it is missing or damaged."""
    try:
        return json.loads(path.read_text(encoding="utf-8"))
    except (OSError, ValueError) as error:
        raise damaged(path, error) from None


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    """Return the arrays of a run's .npz file by name, or raise a UserError if it is missing or damaged."""
    try:
        with np.load(path, allow_pickle=False) as arrays:
            return dict(arrays)
    except (OSError, ValueError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        raise damaged(path, error) from None


def damaged(path: Path, cause: object) -> UserError:
    """Return the error to raise for a run's file that is missing, or that is damaged as `cause` says."""
    if not path.exists():
        return UserError(f"The run directory is incomplete: {path} is missing.")
    return UserError(f"{path} is damaged: {' '.join(str(cause).split())}")


def _versioned(path: Path, content: Any, required: tuple[str, ...]) -> dict[str, Any]:
    """Return a file's content, or refuse it if its format is unknown or newer, or if it lacks a `required` key."""
    if not isinstance(content, dict) or not isinstance(content.get("format_version"), int):
        raise damaged(path, "it has no format_version.")
    if content["format_version"] > FORMAT_VERSION:
        raise UserError(
            f"{path} has format {content['format_version']}, and this w2c reads formats up to {FORMAT_VERSION}. "
            "Upgrade w2c to open it."
        )
    if missing := [key for key in required if key not in content]:
        raise damaged(path, f"it has no {missing[0]}.")
    return content
