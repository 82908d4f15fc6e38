"""Ranks attention heads by attribution patching, and finds the positions at which each one matters."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from w2c.explain.experiment.variations import Variation
from w2c.explain.trials import ROLES, RankedHead, roles_of
from w2c.models.pretrained.attribution import attribute
from w2c.models.pretrained.model import LanguageModel

RANKED_HEADS = 20  # The heads to patch are drawn from this many, however few the program has.
_PAIRS = 64


def rank_heads(model: LanguageModel, variations: Sequence[Variation]) -> list[RankedHead]:
    """Return the heads with the largest mean attribution, largest first, measured on many different prompts."""
    first = {variation.pair.ids: variation for variation in reversed(variations)}
    chosen = list(dict.fromkeys([*reversed(first.values()), *variations]))[:_PAIRS]
    chosen.sort(key=lambda variation: len(variation.ids))
    pairs = [replace(variation.pair, counterfactual=variation.ids) for variation in chosen]
    by_role = np.zeros((len(model.heads), ROLES))
    for variation, effects in zip(chosen, attribute(model, pairs), strict=True):
        by_role += effects @ np.eye(ROLES)[roles_of(variation.pair.slots, len(variation.ids))] / len(chosen)
    totals = by_role.sum(axis=1)
    return [
        RankedHead(name=str(model.heads[at]), effect=totals[at], by_role=by_role[at].tolist())
        for at in np.argsort(-np.abs(totals), kind="stable")[:RANKED_HEADS]
    ]
