"""Eager attention with a hook between the softmax and the values, and the two ways to put it into a network."""

from collections import defaultdict
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import torch
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.masking_utils import eager_mask

from w2c.models.sites import Site
from w2c.runs.errors import UserError

IMPLEMENTATION = "w2c"


class AttentionCall(NamedTuple):
    """What a module passed to the attention function. `shapes` are those of its query, key and value."""

    module: torch.nn.Module
    shapes: tuple[torch.Size, ...]
    mask: torch.Tensor | None
    options: dict[str, Any]


@dataclass
class Tap:
    """What all attention modules of one model share. Their weights and outputs pass through its `points`."""

    # The module of each attention or head site does nothing, and is there to take hooks.
    points: dict[Site, torch.nn.Module] = field(default_factory=lambda: defaultdict(torch.nn.Identity))
    fetches: list[tuple[int, int]] | None = None  # While this is a list, each fetch adds its layer and its head count.
    calls: list[AttentionCall] | None = None  # While this is a list, every call of `attend` is added to it.
    # This mask is applied on top of the model's own, to keep the sequences of a batch apart.
    mask: torch.Tensor | None = None
    # The attention modules in the order of their first call, each with its layer's number and window.
    layers: dict[torch.nn.Module, int] = field(default_factory=dict)
    windows: list[int | None] = field(default_factory=list)

    def fetch(self, module: torch.nn.Module, weights: torch.Tensor, value: torch.Tensor, window: int | None) -> Any:
        """Return the head outputs of `module` and its attention weights, after any hooks on their sites."""
        if module not in self.layers:
            self.layers[module] = len(self.layers)
            self.windows.append(window)
        layer = self.layers[module]
        if self.fetches is not None:
            self.fetches.append((layer, weights.shape[1]))
        weights = self.points[Site("attention", layer)](weights)
        return self.points[Site("head", layer)](weights.to(value.dtype) @ value), weights


def attach_tap(network: Any) -> Tap:
    """Send all attention of `network` through a new tap. A module that fits neither way is never seen by it."""
    tap = Tap()
    for module in network.modules():
        module.w2c_tap = tap
        if hasattr(type(module), "_attn"):
            module._attn = partial(_attend_with_own_code, module)
    network.set_attn_implementation(IMPLEMENTATION)
    return tap


def attend(
    module: Any,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: torch.Tensor | None,
    **options: Any,
) -> tuple[torch.Tensor, torch.Tensor]:
    """Compute eager attention through the module's tap, as a function of transformers' attention interface.

    The model's own `attention_mask` already holds its window, and any bias on the scores, such as ALiBi.
    """
    tap: Tap = module.w2c_tap
    if tap.calls is not None:
        tap.calls.append(AttentionCall(module, (query.shape, key.shape, value.shape), attention_mask, options))
    scaling, softcap, sliding_window = map(options.get, ("scaling", "softcap", "sliding_window"))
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
    """Refuse a mask that hides other keys from the last query than `window` does, since programs would see them.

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
    """Tap the method `_attn` of GPT-Neo and its kin, which keep a local layer's mask in the buffer `bias`."""
    tap: Tap = module.w2c_tap
    _, weights = type(module)._attn(module, query, key, value, _joined(attention_mask, tap.mask))
    window = None
    if module not in tap.layers and hasattr(module, "bias") and not (last_row := module.bias[0, 0, -1]).all():
        window = int(last_row.sum())
    return tap.fetch(module, weights.float(), value, window)


def _joined(own: torch.Tensor | None, added: torch.Tensor | None) -> torch.Tensor | None:
    """Hide what `added` hides, and keep the model's own mask elsewhere, since that may hold a bias."""
    return own if added is None else added if own is None else torch.where(added < 0, added, own)


AttentionInterface.register(IMPLEMENTATION, attend)
# Without a mask function of the same name, transformers silently passes no causal mask.
AttentionMaskInterface.register(IMPLEMENTATION, eager_mask)
