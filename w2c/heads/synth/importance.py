"""Finds which rows of each head's attention matter for the answer to a prompt, by attribution patching."""

from collections.abc import Sequence

import numpy as np

from w2c.models.pretrained.attribution import attribute
from w2c.models.pretrained.model import LanguageModel
from w2c.models.pretrained.pairs import Ids, PromptPair
from w2c.models.sites import Head
from w2c.runs.progress import track

# This share of the weight is spread evenly, since attribution sees only rows that the counterfactual changes.
_EVEN_SHARE = 0.2


def row_importance(model: LanguageModel, heads: Sequence[Head], pairs: Sequence[PromptPair]) -> dict[Ids, np.ndarray]:
    """Return row weights (heads, tokens) for each prompt, by its token ids. Each head's weights have a mean of 1.

    Most of the weight follows the size of the row's attribution, and the rest is spread evenly.
    """
    slots, importance = [model.heads.index(head) for head in heads], {}
    with track("Finding the rows that matter", len(pairs)) as progress:
        for pair, effects in zip(pairs, attribute(model, pairs), strict=True):
            sizes = np.abs(effects[slots])
            means = sizes.mean(axis=1, keepdims=True)
            shares = np.divide(sizes, means, out=np.ones_like(sizes), where=means > 0)
            importance[pair.ids] = _EVEN_SHARE + (1 - _EVEN_SHARE) * shares
            progress.advance()
    return importance
