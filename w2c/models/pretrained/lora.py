"""Merging LoRA adapters into a network's weights with peft, so that all later code sees a plain model."""

import copy
import re
import warnings
from typing import Any

import torch
from torch import Tensor

from w2c.runs.errors import UserError
from w2c.runs.extras import require
from w2c.runs.progress import say

PEFT_PREFIX = "base_model.model."  # What peft puts before the name of each tensor.
# The two factors, as loralib (`q.lora_A`) and peft (`q.lora_A.default.weight`) name them in a whole model's weights.
_FACTOR = re.compile(r"(?P<layer>.+)\.lora_(?P<factor>[AB])(\.\w+)?(\.weight)?")


def split_factors(tensors: dict[str, Tensor]) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """Separate a checkpoint into the base model's tensors and the LoRA factors, the latter under peft's names."""
    base, factors = {}, {}
    for key, tensor in tensors.items():
        match = _FACTOR.fullmatch(key)
        name = match and f"{PEFT_PREFIX}{match['layer']}.lora_{match['factor']}.weight"
        if name and name not in factors:
            factors[name] = tensor
        else:  # The factors of a second adapter stay here, and so are refused as unused.
            base[key.replace(".base_layer.", ".")] = tensor
    return base, factors


def settings_for_factors(factors: dict[str, Tensor], alpha: float | None, path: str) -> dict[str, Any]:
    """Return the adapter config for LoRA factors that were saved without one. Only `alpha` cannot be read off them."""
    layers = {key: key.removeprefix(PEFT_PREFIX).rsplit(".lora_", 1)[0] for key in factors}
    ranks = {layer: len(factors[key]) for key, layer in layers.items() if key.endswith("A.weight")}
    rank = max(ranks.values(), default=1)
    if alpha is None:
        raise UserError(
            f"{path} holds LoRA weights of rank {rank}, such as {min(layers.values())}.lora_A, but does not say their "
            f"scale, alpha / rank. Give the alpha that they were trained with, as in model.lora_alpha={rank}, or "
            "model.lora_alpha=0 if the other weights already include them (loralib merges them on eval())."
        )
    say(f"Merging the LoRA weights of {path} with the scale alpha / rank = {alpha:g} / {rank}.")
    return {"peft_type": "LORA", "r": rank, "rank_pattern": ranks, "lora_alpha": alpha, "target_modules": list(ranks)}


def merge_adapter(network: Any, settings: dict[str, Any], tensors: dict[str, Tensor], path: str) -> Any:
    """Return `network` with an adapter merged into it. Refuses an adapter with a missing or an unused tensor."""
    peft = require("peft", "lora")
    with warnings.catch_warnings(action="ignore"), torch.random.fork_rng(devices=[]):
        adapted = peft.get_peft_model(network, peft.PeftConfig.from_peft_type(**settings | {"task_type": None}))
        needed = peft.get_peft_model_state_dict(adapted, save_embedding_layers=False)
        if missing := sorted(needed.keys() - tensors.keys()):
            raise UserError(f"The adapter in {path} lacks {len(missing)} of its weights, such as {missing[0]}.")
        report: Any = peft.set_peft_model_state_dict(adapted, dict(tensors))
        if unused := sorted(report.unexpected_keys):
            raise UserError(f"The adapter in {path} has weights that fit no layer of its base, such as {unused[0]}.")
        return _merge(adapted, path)


def without_adapter(model: Any) -> Any:
    """Return a copy of a model in memory with its active adapters merged, or the model itself if it has none."""
    if not getattr(model, "peft_config", None):
        return model
    with warnings.catch_warnings(action="ignore"):
        return _merge(copy.deepcopy(model), "The model")


def _merge(adapted: Any, path: str) -> Any:
    """Merge in place. `adapted` is a PeftModel, or a transformers model into which adapter layers were injected."""
    from peft.tuners.tuners_utils import BaseTunerLayer
    from peft.utils import AuxiliaryTrainingWrapper

    for config in adapted.peft_config.values():
        if config.is_prompt_learning or config.is_adaption_prompt or getattr(config, "alora_invocation_tokens", None):
            raise UserError(f"{path} has a {config.peft_type.value} adapter of a kind that weights cannot express.")
    network = adapted.get_base_model() if hasattr(adapted, "get_base_model") else adapted
    tables = [network.get_input_embeddings(), network.get_output_embeddings()]
    if any(isinstance(table, BaseTunerLayer | AuxiliaryTrainingWrapper) for table in tables):
        # An update to one of two tied matrices must not reach the other, so give the output layer its own.
        for layer in tables[1].modules() if tables[1] is not None else ():
            if isinstance(layer, torch.nn.Linear):
                layer.weight = torch.nn.Parameter(layer.weight.detach().clone())
        network.config.tie_word_embeddings = False
    if network is not adapted:
        return adapted.merge_and_unload()
    for name, layer in list(network.named_modules()):
        if isinstance(layer, BaseTunerLayer):
            layer.merge()
            network.set_submodule(name, layer.get_base_layer())
    return network
