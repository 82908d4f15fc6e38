"""Heads that do one job: they push the same way, matter at the same positions, and look at the same keys there."""

from itertools import combinations

import numpy as np
import torch

from w2c.explain.circuit import Line
from w2c.explain.search.evidence import Evidence

_ALIKE = 0.75  # The least likeness at which two groups of heads become one line.
_WEAK = 0.06  # A group with less than this share of all effects joins another more readily,
_WEAK_BONUS = 0.3  # by up to this much likeness.
_MOST_LINES = 12


def group_heads(evidence: Evidence, likeness: np.ndarray, most_heads: int) -> dict[int, Line]:
    """Lines without rules for the `most_heads` strongest heads, in the order of their layers."""
    heads = evidence.heads[:most_heads]
    strength = np.array([abs(head.effect) for head in heads]) + 1e-9

    def closeness(pair: tuple[list[int], list[int]]) -> float:
        mean = np.average(likeness[np.ix_(*pair)], weights=np.outer(strength[pair[0]], strength[pair[1]]))
        weaker = min(strength[group].sum() for group in pair) / strength.sum()
        return float(mean + _WEAK_BONUS * max(1 - weaker / _WEAK, 0))

    groups = [[at] for at in range(len(heads))]
    while len(groups) > 1:
        closest = max(combinations(groups, 2), key=closeness)
        if closeness(closest) < _ALIKE and len(groups) <= _MOST_LINES:
            break
        groups = [group for group in groups if group not in closest] + [sorted(closest[0] + closest[1])]
    lines = [Line(tuple(heads[at].head for at in own), tuple(strength[own] / strength[own].sum())) for own in groups]
    return dict(enumerate(sorted(lines, key=lambda line: np.dot([head.layer for head in line.heads], line.shares))))


def likeness_of(evidence: Evidence) -> np.ndarray:
    """The cosine of two heads' attention, without the first token, with each row weighted by how much it matters.

    It is negative for heads whose effects have opposite signs.
    """
    products = torch.zeros(len(evidence.heads), len(evidence.heads))
    for block in evidence.blocks:
        weights = torch.stack([block.row_weights((head.head,)) for head in evidence.heads], dim=1)
        looks = block.attention[:, -1].float() * block.ordinary * weights[..., None].sqrt()
        flat = looks.transpose(0, 1).flatten(1)
        products += flat @ flat.T
    lengths, signs = products.diagonal().sqrt() + 1e-9, np.sign([head.effect for head in evidence.heads])
    return np.asarray((products / lengths.outer(lengths)).numpy() * np.outer(signs, signs))
