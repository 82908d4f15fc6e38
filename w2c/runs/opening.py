"""Opening a finished run of any command, without trusting that its files are whole."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from w2c.runs.commands import COMMANDS
from w2c.runs.emitted import EMITTED
from w2c.runs.record import Record, Summary
from w2c.runs.store import CONFIG, METRICS, Run, damaged, read_arrays, refuse_outside_links


class _Entries(dict[str, Any]):
    source: Path

    def __missing__(self, key: str) -> Any:
        raise damaged(self.source, f"it has no {key}.")


def record_of(run: Run) -> Record:
    """Return the run's metrics, as the type that its command gives them."""
    kind: type[Record] = COMMANDS[run.command].module("record").RECORD
    return kind.of(run)


def guarded(run: Run) -> Run:
    """Return the run, once it is known to be of a command of w2c's. A key that its config lacks counts as damage."""
    if run.command not in COMMANDS:
        raise damaged(run.path / METRICS, f"{run.command!r} is not a command of this w2c.")
    if run.config["command"] != run.command:
        raise damaged(run.path / METRICS, f"it is from another command than {CONFIG}.")
    refuse_outside_links(run.path, (EMITTED, *COMMANDS[run.command].module("record").FILES))
    Summary.of(run)  # Refuses shared keys of the wrong type.
    return replace(run, config=_guard(run.config, run.path / CONFIG))


def guarded_arrays(path: Path) -> Any:
    """Return the arrays of a file by name. One that it lacks is reported as damage to the file."""
    return _guard(read_arrays(path), path)


def _guard(value: Any, source: Path) -> Any:
    """Return a copy of `value` in whose mappings a missing key is reported as damage to the file `source`."""
    if isinstance(value, list):
        return [_guard(item, source) for item in value]
    if not isinstance(value, dict):
        return value
    entries = _Entries({key: _guard(item, source) for key, item in value.items()})
    entries.source = source
    return entries


def shown_program(run: Run) -> str:
    """Return the text of the run's program, or of the one that it names among many; empty if it has none."""
    path = (run.path / (Summary.of(run).shown_program or "program.py")).resolve()
    if not path.is_file() or not path.is_relative_to(run.path.resolve()):
        return ""
    return path.read_text(encoding="utf-8", errors="replace")
