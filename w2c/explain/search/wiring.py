"""Decides which head group may read which, from layer order and activation patching.

Without these limits, the search would let a group read another that merely correlates with its real source.
"""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from scipy.optimize import nnls

from w2c.circuitlib.relations import RELATIONS
from w2c.explain.circuit import GroupPath, HeadGroup
from w2c.explain.search.forward import CircuitPass
from w2c.explain.search.trial_data import TrialData
from w2c.explain.trials import LAST, PATCHED, PROMPT, VARIATION
from w2c.fit.rules.rules import Condition

MOSTLY_EARLIER = 0.6  # Groups span layers, so a source need be earlier for only this share of the pairs of heads.
_INFLUENTIAL = 0.07  # A source must cause this share of all the change that patching makes in a group's attention.
_LEAST_MOVED = 0.025  # It must also move this much attention. Below that, path patching seldom confirms the edge.
_WRITES_EARLIER = 0.2  # A group is read at keys only if this share of its effect lies before the last position.
_SLIGHT = 0.025  # A group with less than this share of all recorded heads' effects may feed no output.
_LEADS_SOMEWHERE = 0.03  # A chain of two groups is offered only if this much of its attention avoids the sink.


class AllowedEdges:
    """The edges that a circuit may have. Unless `composed`, no group or output reads one group through another."""

    def __init__(self, groups: Mapping[int, HeadGroup], data: TrialData, composed: bool) -> None:
        self._groups, self._data = groups, data
        self._earlier = {
            number: [
                at for at in groups if composed and at < number and groups[at].share_before(group) >= MOSTLY_EARLIER
            ]
            for number, group in groups.items()
        }
        self._sources = {number: _sources(number, self._earlier[number], groups, data) for number in groups}

    def paths_from(self, number: int, forwards: Sequence[CircuitPass]) -> list[GroupPath]:
        """Return the group's own path, and its paths via each earlier group that writes where it looks."""
        inner = [at for at in self._earlier[number] if self._writes_earlier(at) and at in forwards[0].attention]
        found = np.zeros(len(inner))
        for forward in forwards:
            where = forward.follow((number,), tokens=False, last=False)[:, PROMPT]
            at_keys = (where * forward.batch.row_weights(self._groups[number].heads)[:, :, None]).sum(dim=1)
            found += [
                float((at_keys * forward.condition(Condition("key_has", (at,)), False)[:, PROMPT, 0]).sum())
                for at in inner
            ]
        least = _LEADS_SOMEWHERE * sum(forward.batch.size for forward in forwards)
        return [(number,), *((number, at) for at, amount in zip(inner, found, strict=True) if amount >= least)]

    def relations(self, reader: int, paths: Sequence[GroupPath]) -> list[Condition]:
        """Return the conditions by which `reader` may read `paths`. Patching a source must move its attention."""
        return [
            Condition(name, path)
            for path in paths
            if self._sources[reader].issuperset(path)
            for name, relation in RELATIONS.items()
            if not relation.reads_at_key or (len(path) == 1 and self._writes_earlier(path[0]))
        ]

    def may_feed_outputs(self, path: GroupPath) -> bool:
        """Return whether `path` has enough effect. Otherwise a large weight could make it mimic other heads."""
        effects = {head.head: abs(head.effect) for head in self._data.heads}
        least = _SLIGHT * sum(effects.values())
        return all(sum(effects[head] for head in self._groups[number].heads) >= least for number in path if number >= 0)

    def _writes_earlier(self, number: int) -> bool:
        return bool(1 - self._data.role_shares(self._groups[number].heads)[LAST] >= _WRITES_EARLIER)


def _sources(reader: int, earlier: Sequence[int], groups: Mapping[int, HeadGroup], data: TrialData) -> set[int]:
    """Return the `earlier` groups whose patching moves the reader's real attention, by non-negative regression."""
    if not earlier:
        return set()
    moved, patched = [], []
    for batch in data.batches:
        attention, weights = batch.real_attention(groups[reader].heads), batch.row_weights(groups[reader].heads)
        change = (attention[:, PATCHED:] - attention[:, :VARIATION]).abs().sum(dim=-1)
        moved.append((change * weights[:, None]).sum(dim=2).flatten())
        shares = [CircuitPass(batch).patched_share(group, torch.tensor([group.shares])) for group in groups.values()]
        patched.append(torch.stack(shares, dim=2).flatten(0, 1))
    effects = dict(zip(groups, nnls(torch.cat(patched).numpy(), torch.cat(moved).numpy())[0], strict=True))
    total = sum(effects[at] for at in earlier)
    return {at for at in earlier if effects[at] > max(_INFLUENTIAL * total, _LEAST_MOVED)}
