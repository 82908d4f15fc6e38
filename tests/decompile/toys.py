"""Small random models of every family that can be imported."""

import torch
import transformers

from w2c.models.small.architecture import check_architecture
from w2c.models.small.importers.in_memory import from_memory
from w2c.tasks.tokens.base import Alphabet

CPU = torch.device("cpu")
SIZES = {"vocab_size": 11, "bos_token_id": None, "eos_token_id": None, "pad_token_id": None}


def hugging_face(family, seed=0, layers=1, heads=2, **config):
    torch.manual_seed(seed)
    shape = {"hidden_size": 8, "num_hidden_layers": layers, "num_attention_heads": heads, "max_position_embeddings": 12}
    if family == "gpt2":
        shape = {"n_embd": 8, "n_layer": layers, "n_head": heads, "n_positions": 12}
    elif family == "gpt_neo":
        shape = {"hidden_size": 8, "num_layers": layers, "num_heads": heads, "max_position_embeddings": 12}
        shape["attention_types"] = [[["local", "global"][:layers], 1]]
    else:
        shape["intermediate_size"] = 12
        shape |= {} if family == "gpt_neox" else {"num_key_value_heads": heads, "head_dim": 6}
    model = transformers.AutoModelForCausalLM.from_config(
        transformers.AutoConfig.for_model(family, **SIZES | shape | config)
    )
    for name, weight in model.eval().requires_grad_(False).named_parameters():
        weight.normal_(1 if weight.ndim == 1 and name.endswith("weight") else 0, 0.3)
    return model


def lens_weights(seed=0, layers=1, heads=2, norm="wb", mlp=True, gated=False, outputs=11, rotary=None, shared=False):
    """A TransformerLens state dict. `norm` lists the weights that each norm has."""
    shapes = {"embed.W_E": (11, 8), "unembed.W_U": (8, outputs), "unembed.b_U": (outputs,)}
    shapes |= {f"ln_final.{part}": (8,) for part in norm} | ({} if rotary else {"pos_embed.W_pos": (12, 8)})
    for layer in range(layers):
        block = {f"ln{index}.{part}": (8,) for index in (1, 2)[: 1 + mlp] for part in norm}
        for part in "QKV":
            mark, count = ("_", 1) if shared and part != "Q" else ("", heads)
            block |= {f"attn.{mark}W_{part}": (count, 8, 6), f"attn.{mark}b_{part}": (count, 6)}
        block |= {"attn.W_O": (heads, 6, 8), "attn.b_O": (8,)}
        if mlp:
            block |= {"mlp.W_in": (8, 5), "mlp.b_in": (5,), "mlp.W_out": (5, 8), "mlp.b_out": (8,)}
            block |= {"mlp.W_gate": (8, 5)} if gated else {}
        shapes |= {f"blocks.{layer}.{name}": shape for name, shape in block.items()}
    torch.manual_seed(seed)
    weights = {name: 0.3 * torch.randn(shape) + name.endswith(".w") for name, shape in shapes.items()}
    for layer in range(layers) if rotary else ():
        angles = torch.arange(12)[:, None] * torch.tensor(
            [1, 1, 0.1, 0.1] if rotary == "neighbours" else [1, 0.1, 1, 0.1]
        )
        weights |= {f"blocks.{layer}.attn.rotary_sin": angles.sin(), f"blocks.{layer}.attn.rotary_cos": angles.cos()}
    return weights


def network(model):
    return from_memory(model, CPU)


def alphabet(imported):
    shape = check_architecture(imported.config, "The model")
    outputs = None if shape.outputs == shape.vocabulary else shape.outputs
    return Alphabet(tuple(map(str, range(shape.vocabulary))), (), shape.positions, outputs)
