"""The rows of weights by which a model's heads and neurons write, and how an edit changes them."""

import hashlib
from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack
from functools import partial

import numpy as np
import torch
from torch import nn
from transformers.pytorch_utils import Conv1D

from w2c.compile.edit.record import Edit
from w2c.models.patching import hook_input, hook_output
from w2c.models.pretrained.batches import padded
from w2c.models.pretrained.model import LanguageModel
from w2c.models.pretrained.pairs import Ids, PromptPair
from w2c.models.sites import NAME, Site, parse_head, parse_neuron
from w2c.runs.errors import UserError

_TOKENS_OF_TEXT = 400  # The Jacobians are taken on training prompts with about this many tokens in all,
_FEWEST_TEXTS = 8  # but on no fewer prompts than this.
_MOST_TARGETS = 400  # Each next token takes one backward pass.
_RIDGE = 0.03  # Relative to the strongest direction. Weaker ones would need large weights, which cost perplexity.
_HELD = 3.0  # How much more it matters that the later neurons of the program see no change.


def rows_of(model: LanguageModel, name: str) -> torch.Tensor:
    """Return a view of the weights (rows, width) by which a head or a neuron writes to the residual stream."""
    if not NAME.fullmatch(name):
        site = parse_neuron(name)
        return _by_input(model.neurons[site.whole])[site.index][None]
    head = parse_head(name)
    return _by_input(_output_projection(model, head.layer)).unflatten(0, (model.heads_per_layer, -1))[head.number]


def write_edit(
    model: LanguageModel, edit: Edit, neurons: Collection[str], training: Sequence[PromptPair]
) -> dict[str, np.ndarray]:
    """Change the model's weights, and return the rows as they were, by the name of their head or neuron.

    Args:
        model: The model, which is changed in place.
        edit: The scales and writes.
        neurons: All neurons of the program, edited or not.
        training: Prompts of the behaviour, on which the neurons' effects are measured.
    """
    rows = {name: rows_of(model, name) for name in (*edit.scales, *edit.writes)}
    original = {name: own.float().cpu().numpy().copy() for name, own in rows.items()}
    additions = _solve(model, edit.writes, neurons, training) if edit.writes else {}
    for name, factor in edit.scales.items():
        rows[name].mul_(factor)
    for name, addition in additions.items():
        rows[name].add_(addition.to(rows[name]))
    return original


def exchange_rows(model: LanguageModel, rows: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Put `rows` into the model, and return those that were there. Doing it twice changes nothing."""
    replaced = {}
    for name, values in rows.items():
        own = rows_of(model, name)
        replaced[name] = own.float().cpu().numpy().copy()
        own.copy_(torch.from_numpy(values).reshape(own.shape))
    return replaced


def weights_hash(model: LanguageModel) -> str:
    """Return a hash of every weight. The model's own fingerprint samples them, and could miss a row."""
    digest = hashlib.sha256()
    for _, weight in sorted(model.network.named_parameters()):
        digest.update(weight.detach().float().cpu().contiguous().numpy().data)
    return digest.hexdigest()


def _solve(
    model: LanguageModel,
    writes: Mapping[str, Mapping[str, float]],
    neurons: Collection[str],
    training: Sequence[PromptPair],
) -> dict[str, torch.Tensor]:
    """Return what to add to each neuron's row, so that its total effect on the centred logits changes as wanted.

    It is the ridge least-squares solution under the model's Jacobians. The program's later neurons are kept from seeing
    the change, since they would undo it.
    """
    tokens = _target_tokens(model, {text for write in writes.values() for text in write}, training)
    texts = list(dict.fromkeys(ids for pair in training for ids in (pair.ids, pair.counterfactual)))
    texts = texts[: max(_FEWEST_TEXTS, _TOKENS_OF_TEXT // max(map(len, texts)))]
    layers = sorted({parse_neuron(name).layer for name in writes})
    later = [site for site in map(parse_neuron, sorted(neurons)) if site.layer > layers[0]]
    jacobians, spelt, additions = _jacobians(model, texts, layers, tokens, later), model.tokenizer.strings(tokens), {}
    for name, write in writes.items():
        to_logits, to_neurons = jacobians[parse_neuron(name).layer].mean(dim=1).split([len(tokens), len(later)])
        wanted = torch.tensor([write.get(text, 0.0) for text in spelt])
        strongest = torch.linalg.matrix_norm(to_logits, 2)
        system = torch.cat([to_logits, _HELD * strongest * nn.functional.normalize(to_neurons)])
        targets = nn.functional.pad(wanted - wanted.mean(), (0, len(later))).double()
        ridge = (_RIDGE * strongest) ** 2 + 1e-12
        additions[name] = system.T @ torch.linalg.solve(system @ system.T + ridge * torch.eye(len(system)), targets)
    return additions


def _target_tokens(model: LanguageModel, written: Collection[str], training: Sequence[PromptPair]) -> list[int]:
    """Return the ids of the prompts' candidates, and of the other tokens that the edit writes to."""
    ids = {token for pair in training for token in pair.candidates}
    spell, missing = model.tokenizer.strings, set(written).difference(model.tokenizer.strings(sorted(ids)))
    if missing:
        every = range(min(model.vocabulary_size, len(model.tokenizer.backend)))
        ids |= {token for token, text in zip(every, spell(every), strict=True) if text in missing}
    if set(written).isdisjoint(spell(sorted(ids))):
        raise UserError(f"The edit writes to {min(written)!r}, which is no token of {model.name}. Check its spaces.")
    if len(ids) > _MOST_TARGETS:
        raise UserError(f"The edit and the prompts name {len(ids)} next tokens, and the limit is {_MOST_TARGETS}.")
    return sorted(ids)


def _jacobians(
    model: LanguageModel, texts: Sequence[Ids], layers: Sequence[int], tokens: Sequence[int], neurons: Sequence[Site]
) -> dict[int, torch.Tensor]:
    """Return, by layer, how its MLP's output moves the logits and then the neurons: (targets, texts, width).

    All of them are taken at the last position.
    """
    last, written = (list(range(len(texts))), [len(ids) - 1 for ids in texts]), {}

    def keep(layer: int, output: torch.Tensor) -> torch.Tensor:
        written[layer] = torch.zeros_like(output, requires_grad=True)
        return output + written[layer]

    with torch.enable_grad(), ExitStack() as hooks:
        for layer in layers:
            hooks.enter_context(hook_output(model.neurons[Site("neuron", layer)], partial(keep, layer)))
        hidden, recorded = model.run(padded(texts, causal=True), record=neurons)
        logits = model.log_probabilities(hidden[last], torch.tensor(tokens, device=model.device))
        centred = (logits - logits.mean(dim=1, keepdim=True)).sum(dim=0)
        targets = [*centred, *(recorded[site][last].sum() for site in neurons)]
    found: dict[int, list[torch.Tensor]] = {layer: [] for layer in layers}
    for target in targets:
        gradients = torch.autograd.grad(target, list(written.values()), retain_graph=True, materialize_grads=True)
        for layer, gradient in zip(written, gradients, strict=True):
            found[layer].append(gradient.reshape(*hidden.shape[:2], -1)[last].double().cpu())
    return {layer: torch.stack(rows) for layer, rows in found.items()}


def _by_input(layer: nn.Module) -> torch.Tensor:
    """Return a view of a linear layer's weights with a row for each input."""
    assert isinstance(layer, nn.Linear | Conv1D)
    return layer.weight.data if isinstance(layer, Conv1D) else layer.weight.data.T


def _output_projection(model: LanguageModel, layer: int) -> nn.Module:
    """Return the linear layer that reads the outputs of a layer's heads, side by side."""
    site, batch = Site("head", layer), padded([model.tokenizer.encode("Anna gave Tom")], causal=True)
    inputs: list[torch.Tensor] = []

    def keep(values: torch.Tensor) -> torch.Tensor:
        inputs.append(values)
        return values

    for module in model.blocks[layer].modules():
        if isinstance(module, nn.Linear | Conv1D):
            inputs.clear()
            with hook_input(module, keep):
                heads = model.run(batch, record=[site]).activations[site].transpose(1, 2).flatten(2)
            if inputs and inputs[0].shape == heads.shape and inputs[0].equal(heads):
                return module
    raise UserError(f"No linear layer of {model.name} reads its heads' outputs directly, so they cannot be scaled.")
