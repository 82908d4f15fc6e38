"""Tunes what is added to neurons' rows, so that prompts change as predicted and other text changes little.

Adam lowers the sum of three terms: the error of the predicted change in logits, on training and validation prompts and
their variations; the error of each neuron's own write under the mean Jacobian; and the KL from the unedited model, on
some documents and on text that the model samples. The last term shrinks the edit, which is then scaled back up as far
as the KL allows. A row may become several times as long as it was.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from itertools import cycle, islice
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import kl_div

from w2c.models.patching import Activations, hook_output, residual_below
from w2c.models.pretrained.batches import Batch, chunks, padded
from w2c.models.pretrained.checkpoints import quiet
from w2c.models.pretrained.model import LanguageModel
from w2c.models.pretrained.pairs import Ids
from w2c.models.sites import Site
from w2c.runs.progress import track
from w2c.runs.seeds import stream

_STEPS = 72  # Adam's steps.
_TOKENS_PER_BATCH = 256  # Each step takes one batch of prompts and one of text.
_LEARNING_RATE = 1.5  # Relative to the size of each neuron's first addition. It falls linearly to 0.
_BETAS = (0.8, 0.95)  # Adam's memory must be short beside so few steps.
_EACH_WRITE = 0.3  # The weight of each neuron's own write. Without it, one neuron would take over another's edit.
# The penalty on the KL levels off, so that an edit which has to be costly is not given up. It shrinks an edit by about
# an eighth at most, and that is at the KL at which it has half of its height.
_COST, _HALF_KL = 0.6, 0.05
# Afterwards the edit grows back, up to this KL on the documents that tuned it. New documents may cost twice as much,
# and should still stay well under the verdict's limit of 5% more perplexity.
_AFFORDABLE_KL, _MOST_REGROWTH = 0.017, 1.25
_CHECKED = 8  # The factor is found on this many batches of prompts, and of documents.
_LIKELY_TOKENS = 2048  # The KL is taken over so many of the likeliest next tokens of a batch.
# A few documents are soon overfitted, so the model continues their first tokens to make more.
_SAMPLES, _OPENING, _SAMPLED_TOKENS = 128, 4, 48


@dataclass(frozen=True)
class EditGoal:
    """What the additions to some neurons' rows should do to the centred logits of some next tokens.

    Attributes:
        neurons: The neurons.
        tokens: The ids of the next tokens.
        writes: The change of each neuron's write, (neurons, tokens).
        jacobians: For each neuron, the mean effect of its row on the logits, (tokens, width).
        prompts: Texts on which the program predicts the change.
        changes: What it predicts, (prompts, tokens).
    """

    neurons: Sequence[Site]
    tokens: Sequence[int]
    writes: Tensor
    jacobians: Sequence[Tensor]
    prompts: Sequence[Ids]
    changes: Tensor


class _Unedited(NamedTuple):
    """A batch, with the model's log-probabilities of the tokens `among` at some `places` (rows, columns) of it."""

    batch: Batch
    residuals: Activations  # What the layers below the edit give, if a pass can start from there.
    places: tuple[list[int], list[int]]
    among: Tensor
    before: Tensor


def tune(model: LanguageModel, additions: Tensor, goal: EditGoal, documents: Sequence[Ids], seed: int) -> Tensor:
    """Return better `additions` (neurons, width), which Adam finds. The model is left as it is."""
    more = [*documents, *_sampled(model, documents, seed)]
    more = [more[at] for at in stream(seed, "edit documents").permutation(len(more))]
    prompts = cycle((_unedited(model, goal, goal.prompts[part], True), part) for part in _parts(goal.prompts))
    texts = cycle(_unedited(model, goal, more[part], False) for part in _parts(more))
    sizes = additions.square().mean(dim=1, keepdim=True).sqrt()
    moves = torch.zeros_like(additions, requires_grad=True)
    optimiser = torch.optim.Adam([moves], _LEARNING_RATE, _BETAS)
    schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1, 0, _STEPS)
    with track("Tuning the neurons' rows", _STEPS) as bar, torch.enable_grad():
        for (asked, part), text in islice(zip(prompts, texts, strict=False), _STEPS):
            tried = additions + sizes * moves
            misfit = _relative(_change(model, goal, tried, asked) - goal.changes[part], goal.changes)
            own = zip(goal.jacobians, tried, goal.writes, strict=True)
            each = torch.stack([_relative(jacobian @ row - write, write) for jacobian, row, write in own]).mean()
            kl = _kl(model, goal, tried, text)
            optimiser.zero_grad()
            (misfit + _EACH_WRITE * each + _COST * kl / (kl + _HALF_KL)).backward()
            optimiser.step()
            schedule.step()
            bar.advance()
    tuned = additions + sizes * moves.detach()
    return tuned * _regrowth(model, goal, tuned, documents)


def _regrowth(model: LanguageModel, goal: EditGoal, additions: Tensor, documents: Sequence[Ids]) -> float:
    """Return the factor that brings the change back up to its predicted size, as far as the KL allows."""
    asked = (_unedited(model, goal, goal.prompts[part], True) for part in islice(_parts(goal.prompts), _CHECKED))
    real = torch.cat([_change(model, goal, additions, one) for one in asked])
    wanted = goal.changes[: len(real)]
    if (shared := float((real * wanted).sum())) <= 0:
        return 1
    texts = (_unedited(model, goal, documents[part], False) for part in islice(_parts(documents), _CHECKED))
    kl = torch.stack([_kl(model, goal, additions, text) for text in texts]).mean().clamp(min=1e-9)
    return max(1, min(float(wanted.square().sum()) / shared, float(_AFFORDABLE_KL / kl) ** 0.5, _MOST_REGROWTH))


def _change(model: LanguageModel, goal: EditGoal, additions: Tensor, asked: _Unedited) -> Tensor:
    """Return the change of the centred logits, (prompts, tokens)."""
    change = _after(model, goal, additions, asked) - asked.before
    return change - change.mean(dim=1, keepdim=True)


def _kl(model: LanguageModel, goal: EditGoal, additions: Tensor, text: _Unedited) -> Tensor:
    return kl_div(_after(model, goal, additions, text), text.before, reduction="batchmean", log_target=True)


def _relative(errors: Tensor, wanted: Tensor) -> Tensor:
    """Return the mean squared error, as a share of that of no change at all. If none is wanted, it is unscaled."""
    return errors.square().mean() / (float(wanted.square().mean()) or 1)


def _parts(texts: Sequence[Ids]) -> Iterator[slice]:
    return chunks(texts, _TOKENS_PER_BATCH)


def _sampled(model: LanguageModel, documents: Sequence[Ids], seed: int) -> list[Ids]:
    """Return texts that the model writes after the first tokens of the documents."""
    opening = min(_OPENING, *map(len, documents))
    starts = torch.tensor([ids[:opening] for ids in islice(cycle(documents), _SAMPLES)], device=model.device)
    if (new := min(_SAMPLED_TOKENS, model.max_positions) - opening) < 1:
        return []
    plain = {"do_sample": True, "temperature": 1.0, "top_k": 0, "top_p": 1.0, "num_beams": 1, "num_return_sequences": 1}
    length = {"min_new_tokens": new, "max_new_tokens": new, "pad_token_id": 0}
    with quiet(), torch.random.fork_rng():
        torch.manual_seed(int(stream(seed, "edit samples").integers(2**31)))
        texts = model.network.generate(
            starts, attention_mask=torch.ones_like(starts), use_cache=True, **plain, **length
        )
    return list(map(tuple, texts.tolist()))


def _unedited(model: LanguageModel, goal: EditGoal, texts: Sequence[Ids], are_prompts: bool) -> _Unedited:
    """Run the model as it is. Of prompts, only the last position and the goal's tokens count."""
    batch, below = padded(texts, causal=True), residual_below(goal.neurons)
    hidden, residuals = model.run(batch, record={below}.intersection(model.reusable_sites))
    cells = [(row, at) for row, ids in enumerate(texts) for at in range((len(ids) - 1) * are_prompts, len(ids))]
    places = [row for row, _ in cells], [at for _, at in cells]
    among = torch.tensor(goal.tokens, device=model.device)
    if not are_prompts:
        mass = model.log_probabilities(hidden[places]).exp().sum(dim=0)
        among = torch.cat([among, mass.topk(min(_LIKELY_TOKENS, len(mass))).indices]).unique()
    return _Unedited(batch, residuals, places, among, model.log_probabilities(hidden[places], among))


def _after(model: LanguageModel, goal: EditGoal, additions: Tensor, unedited: _Unedited) -> Tensor:
    """Return what `unedited.before` would be with `additions` in the neurons' rows."""
    written: dict[Site, Tensor] = {}

    def write(layer: Site, activations: Tensor) -> Tensor:
        own = {at: site.index for at, site in enumerate(goal.neurons) if site.whole == layer}
        written[layer] = activations[..., list(own.values())].float() @ additions[list(own)]
        return activations

    def add(layer: Site, output: Tensor) -> Tensor:
        return output + written[layer].reshape(output.shape).to(output)

    patch = {site.whole: partial(write, site.whole) for site in goal.neurons}
    with ExitStack() as hooks:
        for layer in patch:
            hooks.enter_context(hook_output(model.neurons[layer], partial(add, layer)))
        hidden = model.run(unedited.batch, patch, reuse=unedited.residuals).output
    return model.log_probabilities(hidden[unedited.places], unedited.among)
