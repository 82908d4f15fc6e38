"""Changes neurons' rows of weights, so that they have other writes, at a low cost on other text."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from functools import partial

import numpy as np
import torch

from w2c.circuitlib.neurons import number_of
from w2c.compile.edit.reading import OpenCircuit
from w2c.compile.edit.record import Edit
from w2c.compile.edit.tuning import EditGoal, tune
from w2c.compile.edit.weights import rows_of
from w2c.models.patching import hook_output
from w2c.models.pretrained.batches import padded
from w2c.models.pretrained.model import LanguageModel
from w2c.models.pretrained.pairs import Ids, PromptPair
from w2c.models.sites import Site, parse_neuron
from w2c.runs.errors import UserError

_TOKENS_OF_PROMPTS = 600  # The Jacobians are taken on prompts with about this many tokens in all,
_FEWEST_PROMPTS = 8  # but on no fewer prompts than this.
_MOST_TARGETS = 400  # Each next token takes one backward pass.
_RIDGE = 0.03  # Relative to the strongest direction. Weaker ones would need large weights.


def write_neurons(
    model: LanguageModel,
    edit: Edit,
    base: OpenCircuit,
    pairs: Sequence[PromptPair],
    prompts: Sequence[Ids],
    documents: Sequence[Ids],
    seed: int,
) -> None:
    """Add to each edited neuron's row, so that its total effect on the centred logits changes as the edit says.

    The additions start as ridge least-squares solutions under the mean Jacobian, and are then tuned together.

    Args:
        model: The model, in which the edit's heads are already scaled.
        edit: The edit.
        base: The program before the edit, which says how strongly each neuron fires on a prompt.
        pairs: Training prompts, whose candidates are the next tokens that count.
        prompts: The texts on which the change must be the predicted one, in a random order.
        documents: Other text, on which the model should change little.
        seed: Seeds the sampling of more such text.
    """
    tokens, sites = _target_tokens(model, edit.writes, pairs), list(map(parse_neuron, edit.writes))
    spelt = model.tokenizer.strings(tokens)
    writes = torch.tensor([[write.get(text, 0.0) for text in spelt] for write in edit.writes.values()])
    writes = (writes - writes.mean(dim=1, keepdim=True)).to(model.device)
    parts = base.parts(list(map(model.tokenizer.strings, prompts)), edit.scales)
    fired = np.array([[part["activations"].get(name, 0) for name in edit.writes] for part in parts])
    few = prompts[: max(_FEWEST_PROMPTS, _TOKENS_OF_PROMPTS // max(map(len, prompts)))]
    by_layer = _jacobians(model, few, sorted({site.layer for site in sites}), tokens)
    jacobians = [_finite(by_layer[site.layer], model) for site in sites]
    additions = torch.stack(list(map(_ridge, jacobians, writes)))
    goal = EditGoal(sites, tokens, writes, jacobians, prompts, torch.from_numpy(fired).to(writes) @ writes)
    for name, addition in zip(edit.writes, _finite(tune(model, additions, goal, documents, seed), model), strict=True):
        (row := rows_of(model, name)).add_(addition.to(row))


def _finite(values: torch.Tensor, model: LanguageModel) -> torch.Tensor:
    if not values.isfinite().all():
        raise UserError(
            f"The gradients of {model.name} in {model.network.dtype} are not finite, so no write can be fitted."
        )
    return values


def _target_tokens(
    model: LanguageModel, writes: Mapping[str, Mapping[str, float]], training: Sequence[PromptPair]
) -> list[int]:
    """Return the ids of the prompts' candidates, and of the other tokens that the edit writes to."""
    written = {text for write in writes.values() for text in write}
    ids = {token for pair in training for token in pair.candidates}
    spell, missing = model.tokenizer.strings, written.difference(model.tokenizer.strings(sorted(ids)))
    if missing:
        every = range(min(model.vocabulary_size, len(model.tokenizer.backend)))
        ids |= {token for token, text in zip(every, spell(every), strict=True) if text in missing}
    known = set(spell(sorted(ids)))
    for name, write in writes.items():
        # An interval may reach past the numbers that have tokens, so numbers are wrong only if nothing is left.
        unknown = [text for text in write if text not in known]
        if wrong := unknown if len(unknown) == len(write) else [text for text in unknown if number_of(text) is None]:
            raise UserError(
                f"The edit has {name} write to {wrong[0]!r}, which is no token of {model.name}. Check its spaces."
            )
    if len(ids) > _MOST_TARGETS:
        raise UserError(f"The edit and the prompts name {len(ids)} next tokens, and the limit is {_MOST_TARGETS}.")
    return sorted(ids)


def _jacobians(
    model: LanguageModel, texts: Sequence[Ids], layers: Sequence[int], tokens: Sequence[int]
) -> dict[int, torch.Tensor]:
    """Return, by layer, how its MLP's output at the last position moves the centred logits: (tokens, width).

    It is the mean over the texts.
    """
    last = list(range(len(texts))), [len(ids) - 1 for ids in texts]
    added: dict[int, torch.Tensor] = {}

    def add_zeros(layer: int, output: torch.Tensor) -> torch.Tensor:
        added[layer] = torch.zeros_like(output, requires_grad=True)
        return output + added[layer]

    found: dict[int, list[torch.Tensor]] = {layer: [] for layer in layers}
    with torch.enable_grad(), ExitStack() as hooks:
        for layer in layers:
            hooks.enter_context(hook_output(model.neurons[Site("neuron", layer)], partial(add_zeros, layer)))
        hidden = model.run(padded(texts, causal=True)).output
        logits = model.log_probabilities(hidden[last], torch.tensor(tokens, device=model.device)).mean(dim=0)
        for logit in logits - logits.mean():
            gradients = torch.autograd.grad(logit, list(added.values()), retain_graph=True, materialize_grads=True)
            for layer, gradient in zip(added, gradients, strict=True):
                found[layer].append(gradient.reshape(*hidden.shape[:2], -1)[last].float().sum(dim=0))
    return {layer: torch.stack(rows) for layer, rows in found.items()}


def _ridge(jacobian: torch.Tensor, write: torch.Tensor) -> torch.Tensor:
    """Return a short vector that `jacobian` maps to about `write`."""
    system = jacobian.cpu().double()
    ridge = (_RIDGE * torch.linalg.matrix_norm(system, 2)) ** 2 + 1e-12
    gram = system @ system.T + ridge * torch.eye(len(system))
    return (system.T @ torch.linalg.solve(gram, write.cpu().double())).to(write)
