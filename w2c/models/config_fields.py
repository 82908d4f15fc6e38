"""Finds the fields of a model's config that change the usual forward pass, by their common names."""

import re
from collections.abc import Mapping
from typing import Any

_SWITCH = re.compile(
    r"soft_?cap|alibi|clip_qkv|logn_attn|dynamic_ntk|rope_scaling|qk_norm|attention_sinks|post_(embedding_)?(ln|norm)|"
    r"normalization_before_and_after|num_experts|rmsnorm_uses_offset|scale_embedding"
)
_FACTOR = re.compile(r"(embed\w*|residual|attention|attn|logits?|output)_(multiplier|mult)$|logits?_scal(e|ing)$")


def unusual_fields(config: Mapping[str, Any]) -> list[str]:
    """Return the fields of a config that switch on such a change, or that scale a part of the model."""
    return [
        field
        for field, value in config.items()
        if (_SWITCH.search(field) and is_on(value))
        or (_FACTOR.search(field) and isinstance(value, int | float) and value != 1)
    ]


def is_on(value: object) -> bool:
    """Return whether a field's value switches its feature on. Configs write 0, -1, false or nothing for off."""
    return value > 0 if isinstance(value, int | float) else isinstance(value, Mapping) and bool(value)
