"""Ranks attention heads by attribution patching, and finds the positions at which each one matters."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from w2c.explain.experiment.variations import Variation
from w2c.explain.trials import ROLES, RankedHead, roles_of
from w2c.models.pretrained.attribution import attribute, attribute_attention
from w2c.models.pretrained.model import LanguageModel
from w2c.models.pretrained.pairs import PromptPair

RANKED_HEADS = 20  # The heads to patch are drawn from this many, however few the program has.
_PAIRS = 64  # The most pairs of prompt and variation on which heads are ranked.
_UPSTREAM_PAIRS = 24  # The most pairs on which upstream heads are sought.
_MOST_UPSTREAM = 2  # The most upstream heads that join the ranking.
_STEERS = 0.08  # An upstream head is kept if it causes this share of the change in the ranked heads' attention.


def rank_heads(model: LanguageModel, variations: Sequence[Variation]) -> list[RankedHead]:
    """Return the heads with the largest mean attribution, largest first, measured on many different prompts.

    Upstream heads, which steer where those look, take the last places.
    """
    first = {variation.pair.ids: variation for variation in reversed(variations)}
    chosen = list(dict.fromkeys([*reversed(first.values()), *variations]))[:_PAIRS]
    chosen.sort(key=lambda variation: len(variation.ids))
    by_role = np.zeros((len(model.heads), ROLES))
    for variation, effects in zip(chosen, attribute(model, _as_pairs(chosen)), strict=True):
        by_role += effects @ np.eye(ROLES)[roles_of(variation.pair.slots, len(variation.ids))] / len(chosen)
    totals = by_role.sum(axis=1)
    every = [
        RankedHead(name=str(model.heads[at]), effect=totals[at], by_role=by_role[at].tolist())
        for at in np.argsort(-np.abs(totals), kind="stable")
    ]
    shares = _steering(model, variations, every[:RANKED_HEADS])
    missed = sorted(
        (head for head in every[RANKED_HEADS:] if shares[head.name] >= _STEERS), key=lambda x: -shares[x.name]
    )
    upstream = [head.model_copy(update={"steers": shares[head.name]}) for head in missed[:_MOST_UPSTREAM]]
    return [*every[: RANKED_HEADS - len(upstream)], *upstream]


def _steering(model: LanguageModel, variations: Sequence[Variation], ranked: Sequence[RankedHead]) -> dict[str, float]:
    """Return the share that each head has in changing the attention of the `ranked` heads.

    Only queries whose own token is the same in both texts count. Such a change must have come from another position.
    """
    readers = {varied: {entry.head: _unchanged_queries(varied, entry) for entry in ranked} for varied in variations}
    half = sum(np.abs(head.by_role).sum() for head in ranked) / 2
    useful = [reader for reader in readers if np.sum(list(readers[reader].values())) > half][:_UPSTREAM_PAIRS]
    useful.sort(key=lambda variation: len(variation.ids))
    found, whole = attribute_attention(model, _as_pairs(useful), [readers[index] for index in useful])
    totals = sum((effects.sum(axis=1) for effects in found), np.zeros(len(model.heads)))
    return dict(zip(map(str, model.heads), (totals / max(whole, 1e-9)).tolist(), strict=True))


def _unchanged_queries(variation: Variation, head: RankedHead) -> np.ndarray:
    """Return how much the head matters at each position (tokens,), or 0 where the variation changes the token."""
    roles = roles_of(variation.pair.slots, len(variation.ids))
    return np.asarray(
        np.abs(head.by_role)[roles] / np.bincount(roles)[roles] * np.equal(variation.pair.ids, variation.ids)
    )


def _as_pairs(variations: Sequence[Variation]) -> list[PromptPair]:
    return [replace(variation.pair, counterfactual=variation.ids) for variation in variations]
