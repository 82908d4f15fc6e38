"""The check at load: does w2c's forward pass give what the network's own eager pass gives?"""

import itertools
from typing import Any

import torch

from w2c.lm.anatomy import UnsupportedError
from w2c.lm.attention import IMPLEMENTATION
from w2c.lm.batches import packed, padded
from w2c.lm.model import LanguageModel

_TEXT = "Anna gave Tom the 12 red apples, and Tom gave Anna one."
_LENGTH = 16
_PAST_WINDOW = 4
_LONGEST_WINDOW_TESTED = 256  # A longer one would make every load take seconds.
_SCORED_POSITIONS = 4  # The last ones, which a window affects. The output layer is a large part of the cost.
# For attention weights and for log-probabilities. The first is rounding; a dropped window or cap is off by tenths.
_TOLERANCES = {torch.float32: (1e-3, 1e-2), torch.bfloat16: (0.1, 1.0)}


def check_fidelity(model: LanguageModel) -> None:
    """Raise UnsupportedError unless attention and logits are the network's own, on a text longer than its windows."""
    windows = [window for window in model.windows if window is not None and window <= _LONGEST_WINDOW_TESTED]
    ids = _probe(model, min(max([_LENGTH, *windows]) + _PAST_WINDOW, model.max_positions))
    own, weights = _own_pass(model.network, ids), []

    def keep(_: int, layer_weights: torch.Tensor) -> torch.Tensor:
        weights.append(layer_weights[0])
        return layer_weights

    hidden = model.hidden(padded([ids], causal=model.causal), keep)[0]
    if not hidden.isfinite().all():
        raise UnsupportedError("its outputs are not finite numbers, so its weights may be damaged")
    if len(own.attentions or ()) != len(weights):
        raise UnsupportedError("it does not return the attention of each layer, so w2c cannot check its own")
    attention, (for_weights, for_logits) = torch.cat(own.attentions, dim=1)[0], _TOLERANCES[model.network.dtype]
    if bool(attention.triu(1).any()) == model.causal:
        raise UnsupportedError(f"it does not attend as {'a decoder' if model.causal else 'an encoder'} does")
    _compare("attention", torch.cat(weights), attention, for_weights)
    if model.predicts_tokens:
        expected = own.logits[0, -_SCORED_POSITIONS:].log_softmax(dim=-1, dtype=torch.float32)
        _compare("log-probabilities", model.log_probabilities(hidden[-_SCORED_POSITIONS:]), expected, for_logits)
    if model.causal and not _can_pack(model, ids, hidden):
        model.widest_packing = 0


def _probe(model: LanguageModel, length: int) -> list[int]:
    return list(itertools.islice(itertools.cycle(model.tokenizer.encode(_TEXT)), length))


def _own_pass(network: Any, ids: list[int]) -> Any:
    network.set_attn_implementation("eager")
    try:
        return network(input_ids=torch.tensor([ids], device=network.device), output_attentions=True)
    finally:
        network.set_attn_implementation(IMPLEMENTATION)


def _compare(what: str, ours: torch.Tensor, own: torch.Tensor, tolerance: float) -> None:
    if not (gap := float((ours - own).abs().max())) <= tolerance:
        raise UnsupportedError(f"w2c's pass differs from the model's own eager pass by {gap:.2g} in its {what}")


def _can_pack(model: LanguageModel, ids: list[int], hidden: torch.Tensor) -> bool:
    """Whether a sequence gives the same states when another lies in its row. Some networks ignore `position_ids`."""
    batch = packed([[ids[0], ids[0], ids[0]], ids[:3]])
    if batch.shape[1] > model.widest_packing:
        return False
    beside = model.hidden(batch)[0, batch.spans[1].columns]
    return bool((beside - hidden[:3]).norm() <= _TOLERANCES[model.network.dtype][0] * hidden[1:3].norm())
