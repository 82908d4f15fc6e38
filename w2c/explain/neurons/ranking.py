"""Attributes the model's response to the neurons at the last position, by integrated gradients."""

from collections.abc import Sequence

import numpy as np
import torch

from w2c.explain.experiment.last_position import Patcher
from w2c.explain.trials import Trial
from w2c.models.pretrained.batches import chunks, padded
from w2c.models.sites import Site

_STEPS = 4  # The path from prompt to variation has this many points. The trials take turns, since only sums are used.
_TOKENS_PER_BATCH = 192  # A backward pass keeps every activation in memory.
_EMBEDDING = Site("embedding", 0)


def attribute(patcher: Patcher, trials: Sequence[Trial]) -> np.ndarray:
    """Return the share of the response to the variations that passes each neuron, as (layers, neurons).

    The path runs through the token embeddings, as in EAP-IG (Hanna et al., 2024). `patcher` must record every layer
    of neurons. Layers that are narrower than others are padded with 0.
    """
    patcher.record(trials)
    responses = patcher.centred(trials, np.array(list(map(patcher.response, trials))))
    steps = (np.arange(len(trials)) % _STEPS + 0.5) / _STEPS
    batches = [
        _attribute_batch(patcher, trials[chunk], responses[chunk], steps[chunk])
        for chunk in chunks([trial.prompt for trial in trials], _TOKENS_PER_BATCH)
    ]
    return np.asarray(np.sum(batches, axis=0) / max(np.square(responses).sum(), 1e-9))


def _attribute_batch(patcher: Patcher, trials: Sequence[Trial], responses: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """Return the batch's summed attributions (layers, neurons). `steps` places each trial on the integration path."""
    model, sites, ends = patcher.model, list(patcher.model.neurons), dict[Site, torch.Tensor]()
    last = list(range(len(trials))), [len(trial.prompt) - 1 for trial in trials]
    model.read(padded([trial.variation for trial in trials], causal=True), [_EMBEDDING], ends.__setitem__)

    def on_the_path(own: torch.Tensor) -> torch.Tensor:
        return own.detach().lerp(ends[_EMBEDDING], own.new_tensor(steps)[:, None, None]).requires_grad_()

    with torch.enable_grad():
        batch = padded([trial.prompt for trial in trials], causal=True)
        hidden, recorded = model.run(batch, {_EMBEDDING: on_the_path}, sites)
        logits = model.log_probabilities(hidden[last], torch.tensor(patcher.tokens, device=model.device))
        gradients = torch.autograd.grad(logits, [recorded[site] for site in sites], logits.new_tensor(responses))
    shares = np.zeros((len(model.blocks), max(gradient.shape[-1] for gradient in gradients)))
    for site, gradient in zip(sites, gradients, strict=True):
        changes = [patcher.plain[trial.variation].at(site) - patcher.plain[trial.prompt].at(site) for trial in trials]
        shares[site.layer, : gradient.shape[-1]] = (torch.stack(changes) * gradient[last]).float().sum(dim=0).cpu()
    return shares
