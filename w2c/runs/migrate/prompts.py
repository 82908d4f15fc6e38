"""The settings with which a run that was begun in format 2 keeps its prompts and their split when it goes on."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from w2c.runs.store import load_config


def with_stored_reading(task: Any, checkpoint: Path | None) -> Any:
    """Return `task`. If it is the prompts file of the run in `checkpoint`, it is set to be read as that run did.

    A run whose config lacks `first_pair_only` kept one pair for each prompt, and ignored every unread column.
    """
    if checkpoint is None or not hasattr(task, "first_pair_only"):
        return task
    stored = load_config(checkpoint).get("task")
    if isinstance(stored, dict) and stored.get("path") == str(task.path) and stored.get("first_pair_only", True):
        ignore_unread = task.ignore_unread or stored.get("ignore_unread", True)
        return replace(task, first_pair_only=True, ignore_unread=ignore_unread)
    return task


def with_stored_split(counts: Any, checkpoint: Path | None) -> Any:
    """Return `explain`'s `PromptCounts`, set to give the split of the run in `checkpoint` if it predates `hold_out`."""
    stored = load_config(checkpoint).get("prompts") if checkpoint else None
    if not isinstance(stored, dict) or stored.get("hold_out") is not None or counts.hold_out:
        return counts
    return replace(counts, hold_out=None, several_tokens=stored.get("several_tokens", False))
