"""Attribution patching: an estimate, from two passes and their gradients, of what patching each head would change."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch

from w2c.models.pretrained.batches import chunks
from w2c.models.pretrained.model import LanguageModel
from w2c.models.pretrained.pairs import Ids, PromptPair
from w2c.models.pretrained.prompts import run_prompts
from w2c.models.sites import Site


def attribute(model: LanguageModel, pairs: Sequence[PromptPair]) -> Iterator[np.ndarray]:
    """Yield, for each pair, the change in logit difference that is attributed to each head at each position.

    That is (output on the prompt - output on the counterfactual) · gradient, with the gradient averaged over both
    ends. The shape is (heads, tokens), with the heads in the order of `model.heads`.
    """
    for chunk in chunks([pair.ids for pair in pairs]):
        batch = pairs[chunk]
        own, own_gradient = _outputs_and_gradients(model, [pair.ids for pair in batch], batch)
        other, other_gradient = _outputs_and_gradients(model, [pair.counterfactual for pair in batch], batch)
        effects = ((own - other) * (own_gradient + other_gradient)).sum(dim=-1) / 2
        for pair, effect in zip(batch, effects.cpu().numpy(), strict=True):
            yield effect[:, : len(pair.ids)]


def _outputs_and_gradients(
    model: LanguageModel, sequences: Sequence[Ids], pairs: Sequence[PromptPair]
) -> tuple[torch.Tensor, torch.Tensor]:
    """Return all head outputs and the logit difference's gradient in them, both (sequences, heads, tokens, size)."""
    sites = [Site("head", layer) for layer in range(len(model.blocks))]
    with torch.enable_grad():
        logits, recorded = run_prompts(model, sequences, dict.fromkeys(sites, torch.Tensor.requires_grad_), sites)
        outputs = list(recorded.values())
        differences = [
            row[list(pair.answers)].mean() - row[list(pair.rivals)].mean()
            for row, pair in zip(logits, pairs, strict=True)
        ]
        gradients = torch.autograd.grad(torch.stack(differences).sum(), outputs)
    return torch.cat(outputs, dim=1).detach().float(), torch.cat(gradients, dim=1).float()
