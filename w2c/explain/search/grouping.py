"""Clusters attention heads into head groups, by average linkage.

Heads belong together if their effects have the same sign, and they attend to the same keys in the rows that matter.
"""

from itertools import combinations

import numpy as np
import torch

from w2c.explain.circuit import HeadGroup
from w2c.explain.search.trial_data import TrialData
from w2c.explain.trials import VARIATION

_ALIKE = 0.75  # The least likeness at which two clusters merge.
_WEAK = 0.06  # A cluster with less than this share of all effects merges more readily.
_WEAK_BONUS = 0.3  # The most likeness that such a weak cluster gains.
_MAX_GROUPS = 12  # With more groups than this, the closest two are merged even if they are unlike.


def group_heads(data: TrialData, most_heads: int) -> list[HeadGroup]:
    """Return head groups, as yet without rules, for the `most_heads` strongest heads, in the order of their layers."""
    heads, likeness = data.heads[:most_heads], likeness_of(data)
    strength = np.array([abs(head.effect) for head in heads]) + 1e-9

    def closeness(pair: tuple[list[int], list[int]]) -> float:
        mean = np.average(likeness[np.ix_(*pair)], weights=np.outer(strength[pair[0]], strength[pair[1]]))
        weaker = min(strength[cluster].sum() for cluster in pair) / strength.sum()
        return float(mean + _WEAK_BONUS * max(1 - weaker / _WEAK, 0))

    clusters = [[at] for at in range(len(heads))]
    while len(clusters) > 1:
        closest = max(combinations(clusters, 2), key=closeness)
        if closeness(closest) < _ALIKE and len(clusters) <= _MAX_GROUPS:
            break
        clusters = [cluster for cluster in clusters if cluster not in closest] + [sorted(closest[0] + closest[1])]
    groups = [
        HeadGroup(tuple(heads[at].head for at in cluster), tuple(strength[cluster] / strength[cluster].sum()))
        for cluster in clusters
    ]
    return sorted(groups, key=lambda group: np.dot([head.layer for head in group.heads], group.shares))


def likeness_of(data: TrialData) -> np.ndarray:
    """Return the cosine similarity of the heads' attention (heads, heads), negated where their effects differ in sign.

    The first-token attention sink is left out, and each row is weighted by how much it matters.
    """
    products = torch.zeros(len(data.heads), len(data.heads))
    for batch in data.batches:
        weights = torch.stack([batch.row_weights((head.head,)) for head in data.heads], dim=1)
        looks = batch.attention[:, VARIATION].float() * batch.ordinary * weights[..., None].sqrt()
        flat = looks.transpose(0, 1).flatten(1)
        products += flat @ flat.T
    lengths, signs = products.diagonal().sqrt() + 1e-9, np.sign([head.effect for head in data.heads])
    return np.asarray((products / lengths.outer(lengths)).numpy() * np.outer(signs, signs))
