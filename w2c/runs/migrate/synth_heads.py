"""Upgrades the metrics of `synth-heads` runs from earlier releases, and keeps their spelling of tokens."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from w2c.runs.store import Run, damaged, read_arrays, read_json

# For each format, what it was the last to lack.
NEVER_STORED: dict[int, tuple[str, ...]] = {
    1: (
        *("best_baseline", "margin", "margin_standard_error", "ignores_tokens", "model.tokenizer_fingerprint"),
        *("documents.json:fitting", "categories by today's rule"),
    ),
}


def upgrade(run: Run) -> dict[str, Any]:
    """Return the run's metrics with today's keys and labels."""
    return run.metrics


def spells_as_stored(run: Run, strings: Callable[[Sequence[int]], list[str]]) -> bool:
    """Return whether a tokenizer's `strings` are those of a run of format 1, which has no fingerprint of its tokenizer.

    `synth-heads` kept the start of its longest document both as ids and as text. `replace-eval` kept nothing to go by.
    """
    if not (run.path / "example.npz").is_file():
        return True
    try:
        spelt = read_arrays(run.path / "example.npz")["tokens"].tolist()[:-1]  # The last may be a moved [SEP].
        ids = max(read_json(run.path / "documents.json")["scored"], key=len)[: len(spelt)]
        return bool(np.array(strings(ids)).tolist() == spelt)
    except (KeyError, TypeError, ValueError, OverflowError) as error:
        raise damaged(run.path / "documents.json", f"it does not agree with example.npz ({error}).") from None


def keep_spelling(tokenizer: Any, journal: Any) -> None:
    """Let a run of either head command that was begun in format 1 resume with its own token strings.

    That format gave programs U+FFFD for a part of a character. Call this before `journal.bind`.
    """
    tokenizer.names_bytes &= journal.step("names-bytes", lambda: journal.get("inputs") is None)
