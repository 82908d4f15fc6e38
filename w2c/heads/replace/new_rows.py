"""For generation: the rows of the new tokens alone, from programs that are plain lists of rules."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch

from w2c.fit.rules.rules import Rule, attention_of
from w2c.headlib import Text
from w2c.heads.replace.replacements import StandIns
from w2c.models.pretrained.batches import Batch
from w2c.models.pretrained.model import LanguageModel
from w2c.models.sites import Head


def new_rows(model: LanguageModel, rules: Mapping[Head, Sequence[Rule]], batch: Batch, queries: int) -> StandIns:
    """For each head of a decoder, its weights (rows, queries, columns) from the last `queries` columns of `batch`."""
    (rows, columns), heads = batch.shape, list(rules)
    laid_out, first = np.zeros((len(heads), rows, queries, columns), np.float32), columns - queries
    for span in batch.spans:
        new = np.flatnonzero(span.columns >= first)  # Padding has no place in a span.
        if heads and new.size:
            text = Text(model.tokenizer.strings(span.ids), new)
            weights = model.confine(np.array([attention_of(rules[head], text, causal=True) for head in heads]), heads)
            laid_out[:, span.row][:, span.columns[new, None] - first, span.columns] = weights
    return dict(zip(heads, torch.from_numpy(laid_out).to(model.device), strict=True))
