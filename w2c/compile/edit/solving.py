"""Changes a neuron's row of weights, so that it has another write, at the least cost in loss on other text."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial

import torch
from torch.nn.functional import normalize, pad

from w2c.circuitlib.neurons import number_of
from w2c.compile.edit.weights import rows_of
from w2c.models.patching import hook_output
from w2c.models.pretrained.batches import chunks, padded
from w2c.models.pretrained.model import LanguageModel
from w2c.models.pretrained.pairs import Ids, PromptPair
from w2c.models.sites import Site, parse_neuron
from w2c.runs.errors import UserError

_TOKENS_OF_PROMPTS = 600  # The Jacobians are taken on training prompts with about this many tokens in all,
_FEWEST_PROMPTS = 8  # but on no fewer prompts than this.
_MOST_TARGETS = 400  # Each next token takes one backward pass.
_TOKENS_PER_BATCH = 256  # A backward pass keeps every activation in memory.
_RIDGE = 0.03  # Relative to the strongest direction. Weaker ones would need large weights.
_HELD = 3.0  # How much more it matters that the later neurons of the program see no change.
_SAMPLES = 6  # How many next tokens are drawn at each position of the documents, for the Fisher information.
_POOLED = 0.5  # The share of a neuron's Fisher information that comes from all tokens, since it fires on few.
_SHRINKAGE = 0.3  # The weight of the identity beside it. With less, the rows grow and the loss hardly falls.


def write_neurons(
    model: LanguageModel,
    writes: Mapping[str, Mapping[str, float]],
    neurons: Collection[str],
    prompts: Sequence[PromptPair],
    documents: Sequence[Ids],
) -> None:
    """Add to each neuron's row, so that its total effect on the centred logits changes by its `writes`.

    The addition is the ridge least-squares solution under the mean Jacobian on `prompts`, where its size is measured by
    the Fisher information on `documents`. The later ones of the program's `neurons` are kept from seeing it, since they
    would undo it.
    """
    tokens = _target_tokens(model, writes, prompts)
    texts = list(dict.fromkeys(ids for pair in prompts for ids in (pair.ids, pair.counterfactual)))
    texts = texts[: max(_FEWEST_PROMPTS, _TOKENS_OF_PROMPTS // max(map(len, texts)))]
    sites, spelt = list(map(parse_neuron, writes)), model.tokenizer.strings(tokens)
    layers = sorted({site.layer for site in sites})
    later = [site for site in map(parse_neuron, sorted(neurons)) if site.layer > layers[0]]
    jacobians = _jacobians(model, texts, layers, tokens, later)
    for name, site, whitening in zip(writes, sites, _whitening(model, documents, sites), strict=True):
        to_logits, to_neurons = (jacobians[site.layer] @ whitening).split([len(tokens), len(later)])
        strongest = torch.linalg.matrix_norm(to_logits, 2)
        system = torch.cat([to_logits, _HELD * strongest * normalize(to_neurons)])
        wanted = torch.tensor([writes[name].get(text, 0.0) for text in spelt], dtype=torch.float64)
        gram = system @ system.T + ((_RIDGE * strongest) ** 2 + 1e-12) * torch.eye(len(system))
        addition = whitening @ system.T @ torch.linalg.solve(gram, pad(wanted - wanted.mean(), (0, len(later))))
        (row := rows_of(model, name)).add_(addition.to(row))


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


@contextmanager
def _tracking(model: LanguageModel, layers: Collection[int]) -> Iterator[dict[int, torch.Tensor]]:
    """A block that gives, by layer, a tensor whose gradient is that of the MLP's output in the last pass."""
    added: dict[int, torch.Tensor] = {}

    def add_zeros(layer: int, output: torch.Tensor) -> torch.Tensor:
        added[layer] = torch.zeros_like(output, requires_grad=True)
        return output + added[layer]

    with torch.enable_grad(), ExitStack() as hooks:
        for layer in layers:
            hooks.enter_context(hook_output(model.neurons[Site("neuron", layer)], partial(add_zeros, layer)))
        yield added


def _jacobians(
    model: LanguageModel, texts: Sequence[Ids], layers: Sequence[int], tokens: Sequence[int], neurons: Sequence[Site]
) -> dict[int, torch.Tensor]:
    """Return, by layer, how its MLP's output moves the centred logits and then the neurons: (targets, width).

    All of them are taken at the last position, and averaged over the texts.
    """
    last = list(range(len(texts))), [len(ids) - 1 for ids in texts]
    found: dict[int, list[torch.Tensor]] = {layer: [] for layer in layers}
    with _tracking(model, layers) as outputs:
        hidden, recorded = model.run(padded(texts, causal=True), record=neurons)
        logits = model.log_probabilities(hidden[last], torch.tensor(tokens, device=model.device)).mean(dim=0)
        for target in (*(logits - logits.mean()), *(recorded[site][last].mean() for site in neurons)):
            for layer, gradient in _gradients(target, outputs, hidden).items():
                found[layer].append(gradient[last].double().sum(dim=0))
    return {layer: torch.stack(rows) for layer, rows in found.items()}


def _gradients(value: torch.Tensor, outputs: Mapping[int, torch.Tensor], like: torch.Tensor) -> dict[int, torch.Tensor]:
    """Return the gradient of `value` in each layer's tracked output, in the shape of the hidden states `like`."""
    found = torch.autograd.grad(value, list(outputs.values()), retain_graph=True, materialize_grads=True)
    return {layer: one.float().cpu().reshape(*like.shape[:2], -1) for layer, one in zip(outputs, found, strict=True)}


def _whitening(model: LanguageModel, documents: Sequence[Ids], sites: Sequence[Site]) -> torch.Tensor:
    """Return matrices W (neurons, width, width), such that adding W v to a row costs a KL of about |v|² / 2 a token."""
    width, random = rows_of(model, f"L{sites[0].layer}N0").shape[1], torch.Generator().manual_seed(0)
    fisher = torch.zeros(len(sites), width, width)
    for batch in (documents[chunk] for chunk in chunks(documents, _TOKENS_PER_BATCH)):
        with _tracking(model, {site.layer for site in sites}) as outputs:
            hidden, recorded = model.run(padded(batch, causal=True), record=sites)
            logits = model.log_probabilities(
                torch.cat([own[: len(ids)] for own, ids in zip(hidden, batch, strict=True)])
            )
            for drawn in torch.multinomial(logits.detach().exp().cpu(), _SAMPLES, True, generator=random).T:
                slopes = _gradients(logits.gather(1, drawn.to(model.device)[:, None]).sum(), outputs, hidden)
                for own, site in zip(fisher, sites, strict=True):
                    fired, slope = recorded[site].detach().float().cpu()[..., None], slopes[site.layer]
                    weights = (1 - _POOLED) * fired.square() + _POOLED * fired.square().mean()
                    own += (weights * slope).flatten(0, 1).T @ slope.flatten(0, 1)
    fisher = fisher.double() / (_SAMPLES * sum(map(len, documents)))
    floor = _SHRINKAGE * fisher.diagonal(dim1=1, dim2=2).mean(dim=1) + 1e-12
    return torch.linalg.inv(torch.linalg.cholesky(fisher + floor[:, None, None] * torch.eye(width))).mT
