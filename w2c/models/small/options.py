"""The names of a small model's files, and the options that say how to read them. This module does not import torch."""

import json
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat

from w2c.drasp.learnt import NormKind
from w2c.runs.settings import settings

MODEL_CONFIG, WEIGHTS = "config.json", "model.safetensors"
FILE_ENDINGS = (".pt", ".pth", ".ckpt", ".safetensors")
LOADER_KEYS = ("revision", "lora_alpha")  # These choose a Hugging Face model's weights, and leave its config alone.
Count = Annotated[int, Field(ge=1)]


@settings
class ModelOptions:
    """What a file of weights may not say about the forward pass. None leaves it to the file, or to the usual value.

    `conf/model/small_gpt2.yaml` explains the keys.
    """

    heads: Count | None = None
    activation: str | None = None
    causal: bool | None = None
    pad_token: NonNegativeInt | None = None
    norm: NormKind | None = None
    final_norm: NormKind | None = None
    epsilon: NonNegativeFloat | None = None
    parallel: bool | None = None
    attention_scale: PositiveFloat | None = None
    inverse_layer_scale: bool | None = None
    window: NonNegativeInt | list[NonNegativeInt] | None = None
    positions: Literal["learnt", "rotary", "shortformer", "alibi"] | None = None
    rotary_base: PositiveFloat | None = None
    rotary_dim: Annotated[int, Field(ge=2, multiple_of=2)] | None = None
    rotary_pairs: Literal["neighbours", "halves"] | None = None


def as_keys(options: Mapping[str, Any]) -> str:
    """Return model options as they are typed on the command line."""
    meanings = {("attention_scale", "null"): " (the root of the head size)", ("window", "0"): " (none)"}
    typed = [(key, json.dumps(value, separators=(",", ":")).strip('"')) for key, value in options.items()]
    return " ".join(f"model.{key}={value}{meanings.get((key, value), '')}" for key, value in typed)
