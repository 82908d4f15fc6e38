"""Checkpoints of nanoGPT and minGPT. Both are a GPT-2 with transposed matrices, so they run as Hugging Face's."""

import re
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from w2c.models.pretrained.checkpoints import quiet
from w2c.models.small.architecture import check_architecture, config_changes
from w2c.models.small.importers.checkpoint import unused_tensors
from w2c.models.small.importers.hugging_face import HuggingFaceNetwork, new_model
from w2c.models.small.network import Network

NANOGPT_KEY = re.compile(
    r"lm_head\.weight|transformer\.(wte\.weight|wpe\.weight|h\.\d+\.attn\.(masked_)?bias|"
    r"(ln_f|h\.\d+\.(ln_1|ln_2|attn\.c_attn|attn\.c_proj|mlp\.c_fc|mlp\.c_proj))\.(weight|bias))"
)
# The keys of minGPT's first version. Its later one has nanoGPT's.
MINGPT_KEY = re.compile(
    r"pos_emb|(tok_emb|head)\.weight|blocks\.\d+\.attn\.mask|"
    r"(ln_f|blocks\.\d+\.(ln[12]|attn\.(query|key|value|proj)|mlp\.[02]))\.(weight|bias)"
)
_MINGPT_NAMES = {
    r"^head": "lm_head",
    r"^tok_emb": "transformer.wte",
    r"^pos_emb": "transformer.wpe.weight",
    r"^ln_f": "transformer.ln_f",
    r"^blocks": "transformer.h",
    r"\.ln(\d)": r".ln_\1",
    r"attn\.proj": "attn.c_proj",
    r"mlp\.0": "mlp.c_fc",
    r"mlp\.2": "mlp.c_proj",
}
_TRANSPOSED = ("c_attn.weight", "c_proj.weight", "c_fc.weight")


def usual_gpt_options(weights: Mapping[str, Tensor]) -> dict[str, Any]:
    """Return the usual value of each option that these weights leave open."""
    usual = {"heads": None, "activation": "gelu", "attention_scale": None, "causal": True, "epsilon": 1e-5}
    return usual | ({"inverse_layer_scale": False} if any(".1." in key for key in weights) else {})


def mingpt_network(weights: Mapping[str, Tensor], options: Mapping[str, Any], name: str) -> Network:
    """Return the network of minGPT weights, which have one matrix each for queries, keys and values."""
    renamed = {}
    for key, weight in (dict(weights) | {"pos_emb": weights["pos_emb"].squeeze(0)}).items():
        for pattern, replacement in _MINGPT_NAMES.items():
            key = re.sub(pattern, replacement, key)
        renamed[key] = weight
    for key in [key for key in renamed if ".query." in key]:
        parts = [renamed.pop(key.replace("query", part)) for part in ("query", "key", "value")]
        renamed[key.replace("query", "c_attn")] = torch.cat(parts)
    return nanogpt_network(renamed, options, name)


@torch.no_grad()
def nanogpt_network(weights: Mapping[str, Tensor], options: Mapping[str, Any], name: str) -> Network:
    """Return the GPT-2 that equals these weights. A model that was trained with `bias=False` gets biases of 0."""
    # Tied embeddings may be saved under either of their names.
    embedding = weights["transformer.wte.weight" if "transformer.wte.weight" in weights else "lm_head.weight"]
    weights = {"lm_head.weight": embedding, "transformer.wte.weight": embedding, **weights}
    config = _gpt2_config(weights, options["heads"])
    config |= config_changes(options, config)
    check_architecture(config, name)
    with quiet(), torch.random.fork_rng(devices=[]):
        model = new_model(config)
    state = {
        key: weights.get(key, torch.zeros_like(own)) if key.endswith("bias") else weights[key]
        for key, own in model.named_parameters()
    }
    if unused := [key for key in weights if key not in state]:
        raise unused_tensors(name, unused)
    model.load_state_dict({key: tensor.T if key.endswith(_TRANSPOSED) else tensor for key, tensor in state.items()})
    return HuggingFaceNetwork(model.to(embedding.device))


def _gpt2_config(weights: Mapping[str, Tensor], heads: int) -> dict[str, Any]:
    """Return the config of the Hugging Face GPT-2 that has the shapes of these weights."""
    vocabulary, width = weights["transformer.wte.weight"].shape
    if weights["transformer.h.0.attn.c_attn.weight"].shape != (3 * width, width):
        raise ValueError(
            "its c_attn is not laid out as nanoGPT's. A Hugging Face model needs its folder, with config.json"
        )
    return {
        "model_type": "gpt2",
        "n_layer": sum(key.endswith("c_attn.weight") for key in weights),
        "n_head": heads,
        "n_embd": width,
        "n_inner": len(weights["transformer.h.0.mlp.c_fc.weight"]),
        "vocab_size": vocabulary,
        "n_positions": len(weights["transformer.wpe.weight"]),
        "tie_word_embeddings": False,
        "bos_token_id": None,
        "eos_token_id": None,
    }
