"""Attribution patching: an estimate, from two passes and their gradients, of what patching each head would change."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch

from w2c.models.pretrained.batches import chunks
from w2c.models.pretrained.model import LanguageModel
from w2c.models.pretrained.pairs import Ids, PromptPair
from w2c.models.pretrained.prompts import final_logits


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
    fetched: list[torch.Tensor] = []

    def keep(_: int, outputs: torch.Tensor) -> torch.Tensor:
        fetched.append(outputs.requires_grad_())
        return outputs

    with torch.enable_grad():
        logits = final_logits(model, sequences, edit_outputs=keep)
        differences = [
            row[list(pair.answers)].mean() - row[list(pair.rivals)].mean()
            for row, pair in zip(logits, pairs, strict=True)
        ]
        gradients = torch.autograd.grad(torch.stack(differences).sum(), fetched)
    return torch.cat(fetched, dim=1).detach().float(), torch.cat(gradients, dim=1).float()
