"""Compares stored metrics with those that were measured again. Every command's checks use this one comparison."""

import math
from collections.abc import Collection, Iterator, Mapping
from fnmatch import fnmatchcase
from typing import Any

from pydantic import BaseModel

from w2c.check.result import Check

DIFFERENCES_SHOWN = 3
_MISSING = object()


def compare(
    name: str,
    stored: Any,
    measured: Any,
    *,
    tolerance: float,
    absolute: float | None = None,
    ignoring: Collection[str] = (),
) -> Check:
    """Return a check that passes if two metrics, or two trees of them, are the same but for rounding.

    A null matches only an undefined or infinite value, and a key that one side lacks is a difference.

    Args:
        name: The name of the check.
        stored: What the run has: numbers, text, or lists, mappings and records of them.
        measured: What was measured again, in the same shape.
        tolerance: The share of its size by which a real number may differ.
        absolute: By how much a real number may differ whatever its size. By default it is `tolerance`.
        ignoring: Dotted keys to leave out, at any depth. A * stands for any text.
    """
    floor = tolerance if absolute is None else absolute
    pairs = list(_leaves("", stored, measured, ignoring))
    found = [_difference(key, old, new) for key, old, new in pairs if not _agree(old, new, tolerance, floor)]
    more = [f"{len(found) - DIFFERENCES_SHOWN} more differ"] if len(found) > DIFFERENCES_SHOWN else []
    return Check(name, not found, "; ".join(found[:DIFFERENCES_SHOWN] + more) or "as in the run")


def _leaves(path: str, stored: Any, measured: Any, ignoring: Collection[str]) -> Iterator[tuple[str, Any, Any]]:
    if any(fnmatchcase(path, f"*.{pattern}") for pattern in ignoring):
        return
    old, new = _branches(stored), _branches(measured)
    if old is None or new is None:
        yield path.removeprefix(".") or "it", stored, measured
        return
    for key in {**new, **old}:
        yield from _leaves(f"{path}.{key}", old.get(key, _MISSING), new.get(key, _MISSING), ignoring)


def _branches(value: Any) -> dict[str, Any] | None:
    if isinstance(value, BaseModel):
        value = value.model_dump(by_alias=True)
    if isinstance(value, list | tuple):
        value = dict(enumerate(value))
    return {str(key): item for key, item in value.items()} if isinstance(value, Mapping) else None


def _agree(stored: Any, measured: Any, relative: float, absolute: float) -> bool:
    if isinstance(measured, float) and not math.isfinite(measured):  # JSON has only null for these.
        return stored is None or (isinstance(stored, float) and not math.isfinite(stored))
    if isinstance(stored, int | float) and isinstance(measured, float):
        return math.isclose(stored, measured, rel_tol=relative, abs_tol=absolute)
    return bool(stored == measured)


def _difference(key: str, stored: Any, measured: Any) -> str:
    """Describe a difference, with as many digits as it takes to show it."""
    old, new = _shown(stored), _shown(measured)
    if old == new:
        old, new = repr(stored), repr(measured)
    return f"{key} is {new}, and the run has {old}"


def _shown(value: Any) -> str:
    if value is _MISSING:
        return "absent"
    return f"{value:.6g}" if isinstance(value, float) else f"{value!r:.80}"
