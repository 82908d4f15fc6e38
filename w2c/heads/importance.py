"""Which rows of each head's attention matter for the answer to a prompt."""

from collections.abc import Sequence

import numpy as np

from w2c.lm.attribution import attribute
from w2c.lm.model import LanguageModel
from w2c.lm.names import Head
from w2c.lm.pairs import Ids, PromptPair
from w2c.runs.progress import track

# Attribution sees only what differs between a prompt and its counterfactual, and the other rows must still work.
EVEN_SHARE = 0.2


def row_importance(model: LanguageModel, heads: Sequence[Head], pairs: Sequence[PromptPair]) -> dict[Ids, np.ndarray]:
    """For each prompt, weights (heads, tokens) with a mean of 1 for each head.

    Most of the weight follows the size of the row's attribution, and the rest is spread evenly.
    """
    slots, importance = [model.heads.index(head) for head in heads], {}
    with track("Finding the rows that matter", len(pairs)) as progress:
        for pair, effects in zip(pairs, attribute(model, pairs), strict=True):
            sizes = np.abs(effects[slots])
            means = sizes.mean(axis=1, keepdims=True)
            shares = np.divide(sizes, means, out=np.ones_like(sizes), where=means > 0)
            importance[pair.ids] = EVEN_SHARE + (1 - EVEN_SHARE) * shares
            progress.advance()
    return importance
