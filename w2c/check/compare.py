"""Stored figures against those that were measured again, as trees of mappings and lists."""

import math
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from w2c.check.result import Check

FAULTS_SHOWN = 3


def figures_check(name: str, stored: Any, again: Any, *, tolerance: float, ignoring: Collection[str] = ()) -> Check:
    """Compare two trees of figures, but for the keys in `ignoring`.

    Real numbers may differ by `tolerance`, or by that share of their size, as a perplexity would.
    """
    pairs = list(_leaves("", stored, again, ignoring))
    faults = [
        f"{key} is {_shown(due)}, and the run has {_shown(has)}"
        for key, has, due in pairs
        if not _agree(has, due, tolerance)
    ]
    more = [f"{len(faults) - FAULTS_SHOWN} more differ"] * (len(faults) > FAULTS_SHOWN)
    return Check(
        name, not faults, "; ".join(faults[:FAULTS_SHOWN] + more) or f"{len(pairs)} of {len(pairs)} as in the run"
    )


def _leaves(path: str, stored: Any, again: Any, ignoring: Collection[str]) -> Iterator[tuple[str, Any, Any]]:
    if isinstance(stored, list) and isinstance(again, list):
        stored, again = dict(enumerate(stored)), dict(enumerate(again))
    if isinstance(stored, Mapping) and isinstance(again, Mapping):
        for key in {**again, **stored}:
            if key not in ignoring:
                yield from _leaves(f"{path}.{key}", stored.get(key), again.get(key), ignoring)
    else:
        yield path.removeprefix(".") or "it", stored, again


def _agree(stored: Any, again: Any, tolerance: float) -> bool:
    if isinstance(again, float) and not math.isfinite(again):  # It was stored as null.
        return stored is None or stored == math.inf
    if isinstance(stored, float) and isinstance(again, float):
        return math.isclose(stored, again, rel_tol=tolerance, abs_tol=tolerance)
    return bool(stored == again)


def _shown(value: Any) -> str:
    return f"{value:.6g}" if isinstance(value, float) else f"{value!r:.80}"
