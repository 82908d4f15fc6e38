"""Checks, when a model is loaded, that w2c's hooked forward pass gives what the network's own eager pass gives."""

import inspect
import itertools
from typing import Any

import torch

from w2c.models.pretrained.anatomy import UnsupportedError
from w2c.models.pretrained.attention import IMPLEMENTATION, AttentionCall, attend
from w2c.models.pretrained.batches import packed, padded
from w2c.models.pretrained.model import LanguageModel
from w2c.models.sites import Site

_TEXT = "Anna gave Tom the 12 red apples, and Tom gave Anna one."
_LENGTH = 16  # The test text has this many tokens, or as many as the longest window.
_PAST_WINDOW = 4  # It has this many more, so that every window hides some keys.
_LONGEST_WINDOW_TESTED = 256  # A longer one would make every load take seconds.
_SCORED_POSITIONS = 4  # Only the last few are scored: a window affects them, and the output layer is costly.
# What rounding may change in an attention weight and in a log-probability. A mild bias or cap would pass as rounding
# in bfloat16, so the attention function is also checked alone, in float32.
_TOLERANCES = {torch.float32: (1e-3, 1e-2), torch.bfloat16: (0.1, 1.0)}
_SINKS = "s_aux"  # The option by which transformers passes attention sinks.
_SPREAD = 3.0  # The standard deviation of the random queries and keys, which is enough for scores to reach a soft cap.


def check_fidelity(model: LanguageModel) -> None:
    """Raise UnsupportedError unless attention and logits are the network's own, on a text longer than its windows."""
    windows = [window for window in model.windows if window is not None and window <= _LONGEST_WINDOW_TESTED]
    ids = _probe(model, min(max([_LENGTH, *windows]) + _PAST_WINDOW, model.max_positions))
    own, sites = _own_pass(model.network, ids), [Site("attention", layer) for layer in range(len(model.blocks))]
    model.tap.calls = []
    (hidden,), recorded = model.run(padded([ids], causal=model.causal), record=sites)
    weights = [layer[0] for layer in recorded.values()]
    calls, model.tap.calls = model.tap.calls, None
    if not hidden.isfinite().all():
        raise UnsupportedError("its outputs are not finite numbers, so its weights may be damaged")
    for call in calls:
        _check_attention_function(call)
    if len(own.attentions or ()) != len(weights):
        raise UnsupportedError("it does not return the attention of each layer, so w2c cannot check its own")
    attention, (for_weights, for_logits) = torch.cat(own.attentions, dim=1)[0], _TOLERANCES[model.network.dtype]
    if bool(attention.triu(1).any()) == model.causal:
        raise UnsupportedError(f"it does not attend as {'a decoder' if model.causal else 'an encoder'} does")
    _compare("attention", torch.cat(weights), attention, for_weights)
    if model.predicts_tokens:
        expected = own.logits[0, -_SCORED_POSITIONS:].log_softmax(dim=-1, dtype=torch.float32)
        _compare("log-probabilities", model.log_probabilities(hidden[-_SCORED_POSITIONS:]), expected, for_logits)
    if model.causal and (any(map(_is_biased, calls)) or not _can_pack(model, ids)):
        model.widest_packing = 0


def _probe(model: LanguageModel, length: int) -> list[int]:
    return list(itertools.islice(itertools.cycle(model.tokenizer.encode(_TEXT)), length))


def _own_pass(network: Any, ids: list[int]) -> Any:
    network.set_attn_implementation("eager")
    try:
        return network(input_ids=torch.tensor([ids], device=network.device), output_attentions=True)
    finally:
        network.set_attn_implementation(IMPLEMENTATION)


def _check_attention_function(call: AttentionCall) -> None:
    """Compare w2c's attention function with the architecture's own, on random float32 inputs in place of a call's."""
    if call.options.get(_SINKS) is not None:
        raise UnsupportedError("it has attention sinks, so its heads' weights on the tokens do not sum to 1")
    if (eager := getattr(inspect.getmodule(call.module), "eager_attention_forward", None)) is None:
        return
    random, device = torch.Generator().manual_seed(0), next(call.module.parameters()).device
    query, key, value = ((_SPREAD * torch.randn(shape, generator=random)).to(device) for shape in call.shapes)
    mask = None if call.mask is None else call.mask.float()
    ours, own = (function(call.module, query, key, value, mask, **call.options) for function in (attend, eager))
    if not all(torch.allclose(*pair, atol=_TOLERANCES[torch.float32][0]) for pair in zip(ours, own, strict=True)):
        unused = [name for name, one in call.options.items() if torch.is_tensor(one) and one.is_floating_point()]
        raise UnsupportedError(
            "its attention is not a softmax of scaled, capped and masked scores"
            + (f": it also uses {' and '.join(unused)}" if unused else "")
        )


def _is_biased(call: AttentionCall) -> bool:
    """Return whether the mask biases the scores, as ALiBi does. That goes by column, so rows cannot be packed."""
    return call.mask is not None and bool(call.mask[call.mask > torch.finfo(call.mask.dtype).min / 2].any())


def _compare(what: str, ours: torch.Tensor, own: torch.Tensor, tolerance: float) -> None:
    if not (gap := float((ours - own).abs().max())) <= tolerance:
        raise UnsupportedError(f"w2c's pass differs from the model's own eager pass by {gap:.2g} in its {what}")


def _can_pack(model: LanguageModel, ids: list[int]) -> bool:
    """Return whether a sequence has the same hidden states before and after another one in its row.

    It does not if the network ignores `position_ids`, or also mixes tokens outside attention. Both rows have one
    shape and so round alike, which lets the tolerance of float32 serve for every dtype.
    """
    sequence, other = ids[:3], [ids[0]] * 3
    before, after = packed([sequence, other]), packed([other, sequence])
    if before.shape[1] > model.widest_packing:
        return False
    first, second = (model.hidden(row)[0, row.spans[at].columns].float() for at, row in enumerate((before, after)))
    return bool((first - second).norm() <= _TOLERANCES[torch.float32][0] * first[1:].norm())
