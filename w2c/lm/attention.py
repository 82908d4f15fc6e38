"""Eager attention with a hook between the softmax and the values, registered with transformers."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.masking_utils import eager_mask

IMPLEMENTATION = "w2c"

# Takes a layer and its weights (batch, query heads, queries, keys), and returns the weights to use.
Edit = Callable[[int, torch.Tensor], torch.Tensor]
# Takes a layer and what its heads fetched (batch, query heads, queries, head size), and returns what to pass on.
OutputEdit = Callable[[int, torch.Tensor], torch.Tensor]


@dataclass
class Tap:
    """Where one model's attention modules look for the edits in force."""

    edit: Edit | None = None
    edit_outputs: OutputEdit | None = None


def _attend(
    module: Any,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: torch.Tensor | None,
    scaling: float | None = None,
    **_: Any,
) -> tuple[torch.Tensor, torch.Tensor]:
    if (group := query.shape[1] // key.shape[1]) > 1:
        key, value = key.repeat_interleave(group, dim=1), value.repeat_interleave(group, dim=1)
    scores = query @ key.transpose(-1, -2) * (query.shape[-1] ** -0.5 if scaling is None else scaling)
    if attention_mask is not None:
        scores = scores + attention_mask
    weights = scores.softmax(dim=-1, dtype=torch.float32)
    if module.w2c_tap.edit is not None:
        weights = module.w2c_tap.edit(module.w2c_layer, weights)
    outputs = weights.to(value.dtype) @ value
    if module.w2c_tap.edit_outputs is not None:
        outputs = module.w2c_tap.edit_outputs(module.w2c_layer, outputs)
    return outputs.transpose(1, 2).contiguous(), weights


AttentionInterface.register(IMPLEMENTATION, _attend)
# Without a mask function of the same name, transformers silently passes no causal mask.
AttentionMaskInterface.register(IMPLEMENTATION, eager_mask)
