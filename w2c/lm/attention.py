"""Eager attention with a hook between the softmax and the values, and the two ways to put it into a network."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.masking_utils import eager_mask

from w2c.runs.errors import UserError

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
    # Added to the scores, beside the model's own mask: it keeps the sequences of a batch apart.
    mask: torch.Tensor | None = None
    # The attention modules in the order of their first call, each with its layer's number and window.
    layers: dict[torch.nn.Module, int] = field(default_factory=dict)
    windows: list[int | None] = field(default_factory=list)

    def fetch(self, module: torch.nn.Module, weights: torch.Tensor, value: torch.Tensor, window: int | None) -> Any:
        """What the heads of `module` fetch with their edited `weights`, edited in turn; and those weights."""
        if module not in self.layers:
            self.layers[module] = len(self.layers)
            self.windows.append(window)
        if self.edit is not None:
            weights = self.edit(self.layers[module], weights)
        outputs = weights.to(value.dtype) @ value
        return outputs if self.edit_outputs is None else self.edit_outputs(self.layers[module], outputs), weights


def attach_tap(network: Any) -> Tap:
    """Send all attention of `network` through a new tap. A module that fits neither way is never seen by it."""
    tap = Tap()
    for module in network.modules():
        module.w2c_tap = tap
        if hasattr(type(module), "_attn"):
            module._attn = partial(_attend_with_own_code, module)
    network.set_attn_implementation(IMPLEMENTATION)
    return tap


def _attend(
    module: Any,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: torch.Tensor | None,
    scaling: float | None = None,
    softcap: float | None = None,
    sliding_window: int | None = None,
    **_: Any,
) -> tuple[torch.Tensor, torch.Tensor]:
    """For transformers' attention interface. The model's own `attention_mask` already holds its window."""
    tap: Tap = module.w2c_tap
    if (group := query.shape[1] // key.shape[1]) > 1:
        key, value = key.repeat_interleave(group, dim=1), value.repeat_interleave(group, dim=1)
    scores = query @ key.transpose(-1, -2) * (query.shape[-1] ** -0.5 if scaling is None else scaling)
    if softcap is not None:
        scores = torch.tanh(scores / softcap) * softcap
    if attention_mask is not None and tap.mask is not None:
        _check_window(attention_mask, sliding_window)
    if (mask := _joined(attention_mask, tap.mask)) is not None:
        scores = scores + mask
    outputs, weights = tap.fetch(module, scores.softmax(dim=-1, dtype=torch.float32), value, sliding_window)
    return outputs.transpose(1, 2).contiguous(), weights


def _check_window(mask: torch.Tensor, window: int | None) -> None:
    """Refuse a mask that hides other keys from the last query than `window` does, since stand-ins would see them.

    Every pass is checked, as a real window is longer than the text that is tried at load.
    """
    keys, seen = mask.shape[-1], int((mask[0, 0, -1] > torch.finfo(mask.dtype).min / 2).sum())
    if seen != min(keys, window or keys):
        raise UserError(
            f"This model's mask lets a token see {seen} of {keys} keys, by a window or chunks that it does not declare "
            f"to its attention, so w2c cannot keep programs to them. It works on texts that are too short for that."
        )


def _attend_with_own_code(
    module: Any, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, attention_mask: torch.Tensor | None = None
) -> Any:
    """For GPT-Neo and its kin, which have a method `_attn`, and keep a local layer's mask in the buffer `bias`."""
    tap: Tap = module.w2c_tap
    _, weights = type(module)._attn(module, query, key, value, _joined(attention_mask, tap.mask))
    window = None
    if module not in tap.layers and hasattr(module, "bias") and not (last_row := module.bias[0, 0, -1]).all():
        window = int(last_row.sum())
    return tap.fetch(module, weights.float(), value, window)


def _joined(first: torch.Tensor | None, second: torch.Tensor | None) -> torch.Tensor | None:
    return first if second is None else second if first is None else torch.minimum(first, second)


AttentionInterface.register(IMPLEMENTATION, _attend)
# Without a mask function of the same name, transformers silently passes no causal mask.
AttentionMaskInterface.register(IMPLEMENTATION, eager_mask)
