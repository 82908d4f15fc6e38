"""Source attention: the keys from which a head takes what matters, as opposed to those that it merely attends to."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch

from w2c.explain.trials import Trial
from w2c.models.pretrained.batches import chunks
from w2c.models.pretrained.model import LanguageModel
from w2c.models.pretrained.prompts import run_prompts
from w2c.models.sites import Head, Site

_TOKENS_PER_BATCH = 256  # Two passes keep their graphs at once.


def record_sources(model: LanguageModel, trials: Sequence[Trial], heads: Sequence[Head]) -> list[np.ndarray]:
    """Return attention × change in value × gradient for each trial, as (heads, queries, keys), with 0 at the first key.

    The attention and the gradient are those on the prompt, and the change is that to the variation. The gradient is
    of the candidates' logits, along the direction in which the variation moves them. A trial's `group` plays no part.
    """
    batches = chunks([trial.prompt for trial in trials], _TOKENS_PER_BATCH)
    return [sources for chunk in batches for sources in _sources(model, trials[chunk], heads)]


def _sources(model: LanguageModel, trials: Sequence[Trial], heads: Sequence[Head]) -> Iterator[np.ndarray]:
    """Yield the source attention of one batch of trials, as `record_sources` defines it."""
    layers = sorted({head.layer for head in heads})
    weights, outputs = ([Site(kind, layer) for layer in layers] for kind in ("attention", "head"))
    tracked = dict.fromkeys(weights, torch.Tensor.requires_grad_)
    with torch.enable_grad():
        (logits, own), (other_logits, other) = (
            run_prompts(model, sequences, tracked, [*weights, *outputs])
            for sequences in ([trial.prompt for trial in trials], [trial.variation for trial in trials])
        )
        directions = torch.zeros_like(logits)
        for direction, change, trial in zip(directions, (other_logits - logits).detach(), trials, strict=True):
            moved = change[list(trial.candidates)]
            direction[list(trial.candidates)] = torch.nn.functional.normalize(moved - moved.mean(), dim=0)
        gradients = torch.autograd.grad(logits, [own[site] for site in outputs], directions, retain_graph=True)
    by_layer = {}
    for weight, output, gradient in zip(weights, outputs, gradients, strict=True):
        # A head's output is weights @ values, so carrying the gradient one step back gives gradient · value.
        before, after = (torch.autograd.grad(run[output], run[weight], gradient)[0] for run in (own, other))
        by_layer[weight.layer] = (own[weight].detach() * (after - before)).float().cpu().numpy()
    found = np.stack([by_layer[head.layer][:, head.number] for head in heads], axis=1)
    found[..., 0] = 0
    for row, trial in zip(found, trials, strict=True):
        yield row[:, : len(trial.prompt), : len(trial.prompt)]
