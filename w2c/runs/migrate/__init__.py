"""All that w2c knows about the formats of earlier releases. No other module asks which format a run has.

Nothing is converted on disk. A run is read into today's shape, and `never_stored` says what it cannot hold.
"""

from typing import Any

from w2c.runs.migrate import decompile, discrete, explain, replace_eval, synth_heads
from w2c.runs.store import FORMAT_VERSION, Run

_BY_COMMAND = {
    "train-discrete": discrete,
    "decompile": decompile,
    "synth-heads": synth_heads,
    "replace-eval": replace_eval,
    "explain": explain,
}
_SUITED_COUNTS = "w2c.replace.workload.SuitedCounts"
_MOVED_CLASSES = {
    "w2c.lm.source.Pretrained": "w2c.models.pretrained.source.Pretrained",
    "w2c.heads.documents.DocumentCounts": "w2c.heads.synth.documents.DocumentCounts",
    "w2c.replace.documents.DocumentCounts": "w2c.heads.replace.documents.DocumentCounts",
    _SUITED_COUNTS: "w2c.heads.replace.documents.DocumentCounts",
}


def current_target(target: str) -> str:
    """Return today's import path of a class that a config names as `_target_`."""
    return _MOVED_CLASSES.get(target, target)


def settled_keys(stored: dict[str, Any]) -> list[str]:
    """Return the keys of stored settings, apart from counts that format 2 left to a job which stopped too early."""
    leaves_open = stored.get("_target_") == _SUITED_COUNTS
    return [key for key, value in stored.items() if not (leaves_open and value is None)]


def is_from_earlier_release(run: Run) -> bool:
    """Return whether the run may have been judged by another rule than today's."""
    return bool(run.metrics["format_version"] < FORMAT_VERSION)


def upgraded_metrics(run: Run) -> dict[str, Any]:
    """Return the run's `metrics.json` with today's keys and labels, as far as its files tell them."""
    return _BY_COMMAND[run.command].upgrade(run) if is_from_earlier_release(run) else run.metrics


def never_stored(run: Run) -> tuple[str, ...]:
    """Return what the run's format did not store, and so cannot be held against it.

    An entry is a dotted key of `metrics.json`, in which * stands for any text, or the name of a file or of a part of
    one. It is empty for a run in the current format.
    """
    if not is_from_earlier_release(run):
        return ()
    by_last_format = _BY_COMMAND[run.command].NEVER_STORED
    names = (name for last, names in by_last_format.items() if run.metrics["format_version"] <= last for name in names)
    return ("criteria", "cautions", *names)
