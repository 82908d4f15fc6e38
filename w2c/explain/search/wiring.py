"""Which line may read which. Without these limits a search reads a line for what it merely correlates with."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from scipy.optimize import nnls

from w2c.explain.circuit import READS_AT_QUERY, RELATIONS, Line, Path
from w2c.explain.search.evidence import Evidence
from w2c.explain.search.forward import Forward
from w2c.explain.trials import LAST, PROMPT, SWAPPED
from w2c.fit.rules.rules import Condition

_MOSTLY_EARLIER = 0.6  # Lines span layers, so one may read another that is earlier for this share of their heads.
_INFLUENTIAL = 0.07  # Of all that swapping other lines does to a line's attention.
_WRITES_EARLIER = 0.2  # A line is read at earlier positions only if this much of its effect lies there.
_SLIGHT = 0.025  # Of the effects of all recorded heads.
_LEADS_SOMEWHERE = 0.03  # A chain of two lines that finds less than this, on average, is not offered.


class Wiring:
    """Unless `composed`, no line reads another, and no output reads one line via another."""

    def __init__(self, lines: Mapping[int, Line], evidence: Evidence, composed: bool) -> None:
        self._lines, self._evidence = lines, evidence
        self._earlier = {
            number: [at for at in lines if composed and at < number and _is_earlier(lines[at], line)]
            for number, line in lines.items()
        }
        self._sources = {number: _sources(number, self._earlier[number], lines, evidence) for number in lines}

    def paths_from(self, number: int, forwards: Sequence[Forward]) -> list[Path]:
        """The line itself, and the line via each earlier one that has written something where it looks."""
        inner = [at for at in self._earlier[number] if self._writes_earlier(at) and at in forwards[0].attention]
        found = np.zeros(len(inner))
        for forward in forwards:
            where = forward.follow((number,), tokens=False, last=False)[:, PROMPT]
            at_keys = (where * forward.block.row_weights(self._lines[number].heads)[:, :, None]).sum(dim=1)
            found += [
                float((at_keys * forward.condition(Condition("key_has", (at,)), False)[:, PROMPT, 0]).sum())
                for at in inner
            ]
        least = _LEADS_SOMEWHERE * sum(forward.block.size for forward in forwards)
        return [(number,), *((number, at) for at, amount in zip(inner, found, strict=True) if amount >= least)]

    def relations(self, reader: int, paths: Sequence[Path]) -> list[Condition]:
        """The conditions by which `reader` may read `paths`. Swapping each line in them must move its attention."""
        return [
            Condition(name, path)
            for path in paths
            if self._sources[reader].issuperset(path)
            for name in (RELATIONS if len(path) == 1 and self._writes_earlier(path[0]) else READS_AT_QUERY)
        ]

    def may_feed_outputs(self, path: Path) -> bool:
        """An output's weight has no bound, so it could magnify a slight line into a stand-in for others."""
        effects = {head.head: abs(head.effect) for head in self._evidence.heads}
        least = _SLIGHT * sum(effects.values())
        return all(sum(effects[head] for head in self._lines[number].heads) >= least for number in path)

    def _writes_earlier(self, number: int) -> bool:
        return bool(1 - self._evidence.role_shares(self._lines[number].heads)[LAST] >= _WRITES_EARLIER)


def _is_earlier(source: Line, reader: Line) -> bool:
    """Whether most of `source`, by shares, lies in earlier layers than `reader`."""
    earlier = np.less.outer([head.layer for head in source.heads], [head.layer for head in reader.heads])
    return bool(source.shares @ earlier @ reader.shares >= _MOSTLY_EARLIER)


def _sources(reader: int, earlier: Sequence[int], lines: Mapping[int, Line], evidence: Evidence) -> set[int]:
    """Those of the `earlier` lines whose swaps move the reader's real attention, by a non-negative regression."""
    if not earlier:
        return set()
    moved, swapped = [], []
    for block in evidence.blocks:
        forward = Forward(block, evidence.slots)
        attention = block.real_attention(lines[reader].heads)
        change = (attention[:, SWAPPED] - attention[:, PROMPT]).abs().sum(dim=-1)
        moved.append((change * block.row_weights(lines[reader].heads)).sum(dim=1))
        swapped.append(
            torch.stack([forward.swapped_share(line, torch.tensor(line.shares)) for line in lines.values()], dim=1)
        )
    effects = dict(zip(lines, nnls(torch.cat(swapped).numpy(), torch.cat(moved).numpy())[0], strict=True))
    total = sum(effects[at] for at in earlier)
    return {at for at in earlier if effects[at] > _INFLUENTIAL * total}
