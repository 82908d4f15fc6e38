"""Helpers for the error messages about models that cannot be read."""

from collections.abc import Sequence
from pathlib import Path

from w2c.runs.errors import UserError

_LONGEST_CAUSE = 400  # Characters. Some of transformers' messages list every architecture.
_SHOWN_KEYS = 8


def cause(error: object) -> str:
    """Return a library's error as one line of bounded length."""
    return " ".join(str(error).split())[:_LONGEST_CAUSE].rstrip(".")


def listed(keys: Sequence[str]) -> str:
    """Return the first few keys, with a count of the rest."""
    return ", ".join(keys[:_SHOWN_KEYS]) + (f" and {len(keys) - _SHOWN_KEYS} more" if len(keys) > _SHOWN_KEYS else "")


def damaged_file(file: Path, error: Exception) -> UserError:
    """Return the refusal of one of a model's files."""
    return UserError(f"{file} is damaged or cut short ({cause(error)}). Copy or download that file again.")
