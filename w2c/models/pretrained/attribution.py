"""Attribution patching: an estimate, from two passes and their gradients, of what patching each head would change."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import torch

from w2c.models.patching import ForwardResult
from w2c.models.pretrained.batches import chunks
from w2c.models.pretrained.model import LanguageModel
from w2c.models.pretrained.pairs import Ids, PromptPair
from w2c.models.pretrained.prompts import run_prompts
from w2c.models.sites import Head, Site

_TOKENS_PER_BATCH = 256  # Two passes keep their graphs at once.
_FLOOR = 1e-4  # Added to attention under a logarithm, so that keys which get next to none do not count.


def attribute(model: LanguageModel, pairs: Sequence[PromptPair]) -> Iterator[np.ndarray]:
    """Yield, for each pair, the change in logit difference that is attributed to each head at each position.

    That is (output on the prompt - output on the counterfactual) · gradient, with the gradient averaged over both
    ends. The shape is (heads, tokens), with the heads in the order of `model.heads`.
    """
    for chunk in chunks([pair.ids for pair in pairs], _TOKENS_PER_BATCH):
        batch = pairs[chunk]
        with torch.enable_grad():
            runs = _both_runs(model, batch, ())
            differences = [
                row[list(pair.answers)].mean() - row[list(pair.rivals)].mean()
                for run in runs
                for row, pair in zip(run.output, batch, strict=True)
            ]
            total = torch.stack(differences).sum()
        yield from _attributions(model, batch, runs, total)


def attribute_attention(
    model: LanguageModel, pairs: Sequence[PromptPair], readers: Sequence[Mapping[Head, np.ndarray]]
) -> tuple[list[np.ndarray], float]:
    """Attribute the change in some heads' attention, from prompt to counterfactual, to the heads before them.

    The change is the symmetric KL divergence. It is linear in the attention scores, so unlike the logit difference it
    keeps its gradient where a softmax is saturated.

    Args:
        model: The model to run.
        pairs: The texts to compare.
        readers: For each pair, the heads whose attention counts, each with a weight for each query (tokens,).

    Returns:
        For each pair the attributions (heads, tokens), and the whole change, which they are parts of.
    """
    found, whole = list[np.ndarray](), 0.0
    for chunk in chunks([pair.ids for pair in pairs], _TOKENS_PER_BATCH):
        terms = []
        with torch.enable_grad():
            runs = _both_runs(model, pairs[chunk], [head.attention for head in readers[0]])
            for row, weights in enumerate(readers[chunk]):
                for head, rows in weights.items():
                    both = torch.stack([run.activations[head.attention][row, : len(rows)] for run in runs])
                    moved = (both[0] - both[1]).detach() * torch.as_tensor(rows[:, None]).to(both)
                    terms.append((moved * (both + _FLOOR).log()).sum(dim=(1, 2)))
            ends = torch.stack(terms).sum(dim=0)
            found += _attributions(model, pairs[chunk], runs, ends.sum())
        whole += float(ends.detach()[0] - ends.detach()[1])
    return found, whole


def _head_sites(model: LanguageModel) -> list[Site]:
    return [Site("head", layer) for layer in range(len(model.blocks))]


def _both_runs(model: LanguageModel, pairs: Sequence[PromptPair], watched: Sequence[Site]) -> list[ForwardResult]:
    """Run the prompts and their counterfactuals, so that gradients can be taken in all head outputs."""
    sites = _head_sites(model)
    sides: list[list[Ids]] = [[pair.ids for pair in pairs], [pair.counterfactual for pair in pairs]]
    tracked = dict.fromkeys(sites, torch.Tensor.requires_grad_)
    return [run_prompts(model, sequences, tracked, [*sites, *watched]) for sequences in sides]


def _attributions(
    model: LanguageModel, pairs: Sequence[PromptPair], runs: Sequence[ForwardResult], total: torch.Tensor
) -> list[np.ndarray]:
    """Return the attributions (heads, tokens) for each pair, given the sum of a quantity over both `runs`."""
    sites = _head_sites(model)
    outputs = [run.activations[site] for run in runs for site in sites]
    if not total.requires_grad:  # The attention of the first layer depends on no head.
        return [np.zeros((len(model.heads), len(pair.ids))) for pair in pairs]
    gradients = torch.autograd.grad(total, outputs, materialize_grads=True)
    (own, other), slopes = (torch.cat(parts, dim=1).detach().float().chunk(2, dim=1) for parts in (outputs, gradients))
    effects = ((own - other) * (slopes[0] + slopes[1])).sum(dim=-1).cpu().numpy() / 2
    return [effect[:, : len(pair.ids)] for pair, effect in zip(pairs, effects, strict=True)]
