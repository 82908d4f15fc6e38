"""nanoGPT's checkpoints. Its model is a GPT-2 with transposed matrices, so it runs as Hugging Face's."""

import re
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from w2c.decompile.model.importers.hugging_face import HuggingFaceNetwork, new_model
from w2c.decompile.model.network import Network
from w2c.lm.loading import quiet

_TRANSPOSED = ("c_attn.weight", "c_proj.weight", "c_fc.weight")
_KEY = re.compile(
    r"lm_head\.weight|transformer\.(wte\.weight|wpe\.weight|h\.\d+\.attn\.bias|"
    r"(ln_f|h\.\d+\.(ln_1|ln_2|attn\.c_attn|attn\.c_proj|mlp\.c_fc|mlp\.c_proj))\.(weight|bias))"
)


def understands_nanogpt(key: str) -> bool:
    """Whether a state dict of nanoGPT's can have this key."""
    return bool(_KEY.fullmatch(key))


def nanogpt_config(weights: Mapping[str, Tensor], heads: int) -> dict[str, Any]:
    """The config of the equal GPT-2. The shapes give all but the number of heads."""
    vocabulary, width = weights["transformer.wte.weight"].shape
    if weights["transformer.h.0.attn.c_attn.weight"].shape != (3 * width, width):
        raise ValueError(
            "its c_attn is not laid out as nanoGPT's. A Hugging Face model needs its folder, with config.json"
        )
    return {
        "model_type": "gpt2",
        "activation_function": "gelu",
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


@torch.no_grad()
def nanogpt_network(weights: Mapping[str, Tensor], config: Mapping[str, Any], device: torch.device) -> Network:
    """A checkpoint that was trained with `bias=False` gets biases of 0."""
    with quiet(), torch.random.fork_rng(devices=[]):
        model = new_model(config)
    weights = {"lm_head.weight": weights["transformer.wte.weight"], **weights}
    state = {
        name: weights.get(name, torch.zeros_like(own)) if name.endswith("bias") else weights[name]
        for name, own in model.named_parameters()
    }
    model.load_state_dict({name: one.T if name.endswith(_TRANSPOSED) else one for name, one in state.items()})
    return HuggingFaceNetwork(model.to(device))
