"""Small models for tests: random GPT-2s, and models with a known circuit built into their weights."""

import json

import numpy as np
import torch
from transformers import GPT2Config, GPT2LMHeadModel, LlamaConfig, LlamaForCausalLM

from w2c.tasks.tokens.base import Example

VOCABULARY, POSITIONS, BOS = 14, 16, 13


def gpt2(seed=0, spread=0.02, **config):
    torch.manual_seed(seed)
    defaults = {"vocab_size": 5, "n_positions": 12, "n_embd": 8, "n_layer": 1, "n_head": 1}
    model = GPT2LMHeadModel(GPT2Config(**defaults | config, bos_token_id=None, eos_token_id=None))
    model.eval().requires_grad_(False)
    for name, weight in model.named_parameters():
        weight.normal_(1 if "ln_" in name and name.endswith("weight") else 0, spread)
    return model


def random_examples(alphabet, count, seed=0):
    rng, examples = np.random.default_rng(seed), []
    for length in rng.integers(2, alphabet.positions, size=count).tolist():
        ids = tuple(rng.integers(len(alphabet.tokens), size=length).tolist())
        supervised = (*(rng.random(length - 1) < 0.6).tolist(), True)
        examples.append(Example(ids, int(rng.integers(alphabet.positions - length + 1)), supervised, length))
    return examples


def planted_induction(shift=1):
    """Layer 0 copies the token `shift` places back; layer 1 fetches the token whose copy equals the current one."""
    width, ballast = 64, 40.0
    sizes = {"vocab_size": VOCABULARY, "n_positions": POSITIONS, "n_embd": width, "n_layer": 2}
    model = gpt2(spread=0.002, tie_word_embeddings=False, **sizes)
    token, earlier, fetched, pos = torch.eye(width)[:58].split([VOCABULARY] * 3 + [POSITIONS])
    body = model.transformer
    body.wte.weight += token
    # Two large constant coordinates make every LayerNorm divide by nearly the same number.
    body.wpe.weight += pos + ballast * (torch.eye(width)[-1] - torch.eye(width)[-2])
    for norm in (body.h[0].ln_1, body.h[1].ln_1, body.ln_f):
        norm.weight.fill_(ballast * (2 / width) ** 0.5)
        norm.weight[-2:] = 0
    heads = [(pos[shift:], pos[:-shift], earlier), (token, earlier, fetched)]
    for block, (query, key, written) in zip(body.h, heads, strict=True):
        slots = torch.eye(width)[: len(query)]
        block.attn.c_attn.weight += torch.cat([12 * query.T @ slots, 12 * key.T @ slots, token.T @ token], dim=1)
        block.attn.c_proj.weight += token.T @ written
    model.lm_head.weight += 12 * fetched
    return model


def planted_rotary(layers):
    """A Llama whose layer 0 copies the previous token. With one layer it predicts that; a second does induction."""
    width, size, ballast = 48, 32, 40.0
    torch.manual_seed(0)
    sizes = {
        "vocab_size": VOCABULARY,
        "hidden_size": width,
        "intermediate_size": 4,
        "max_position_embeddings": POSITIONS,
    }
    heads = {"num_attention_heads": 1, "head_dim": size, "rope_parameters": {"rope_type": "default", "rope_theta": 1e8}}
    model = LlamaForCausalLM(
        LlamaConfig(num_hidden_layers=layers, bos_token_id=None, eos_token_id=None, **sizes, **heads)
    )
    for name, weight in model.eval().requires_grad_(False).named_parameters():
        weight.normal_(ballast / width**0.5 if "norm" in name else 0, 0.0005)
    token, earlier, fetched = torch.eye(width)[:42].split(VOCABULARY)
    model.model.embed_tokens.weight += token + ballast * torch.eye(width)[-1]
    first, *rest = (layer.self_attn for layer in model.model.layers)
    # In the three fastest pairs, the constant key lies where the constant query points after one step.
    angles = model.model.rotary_emb.inv_freq[:3]
    first.q_proj.weight[:3, -1] += 12 / ballast
    first.k_proj.weight[:3, -1] += 12 / ballast * angles.cos()
    first.k_proj.weight[size // 2 :][:3, -1] += 12 / ballast * angles.sin()
    slow = torch.eye(size)[[*range(9, 16), *range(25, 32)]]
    for attention in rest:
        attention.q_proj.weight += 10 * slow.T @ token
        attention.k_proj.weight += 10 * slow.T @ earlier
    for attention, written in zip([first, *rest], (earlier, fetched), strict=False):
        attention.v_proj.weight += slow.T @ token
        attention.o_proj.weight += written.T @ slow
    model.lm_head.weight += 12 * (fetched if rest else earlier)
    return model


def planted_twins():
    """Three heads that copy the previous token. One is enough for the outputs, and one is outvoted by the other two."""
    token, pos = torch.eye(48)[: VOCABULARY + POSITIONS].split([VOCABULARY, POSITIONS])
    slots, earlier = torch.eye(16), torch.eye(48)[-VOCABULARY:]
    one_head = {
        "W_Q": 8 * pos[1:].T @ slots[:-1],
        "W_K": 8 * pos[:-1].T @ slots[:-1],
        "W_V": token.T @ slots[:VOCABULARY],
    }
    weights = {f"blocks.0.attn.{name}": torch.stack([matrix] * 3) for name, matrix in one_head.items()}
    weights["blocks.0.attn.W_O"] = torch.stack(
        [strength * slots[:VOCABULARY].T @ earlier for strength in (1.0, 0.8, 0.6)]
    )
    return weights | {"embed.W_E": token, "pos_embed.W_pos": pos, "unembed.W_U": 12 * earlier.T}


def write_repeats(path, count=360):
    """Sequences `<bos> x x` of distinct tokens, scored where the second `x` has three tokens or more to come."""
    rng, lines = np.random.default_rng(0), []
    for length in rng.integers(4, 8, size=count).tolist():
        word = rng.permutation(BOS)[:length].tolist()
        target = [None] * (1 + length) + word[1:-1] + [None] * 2
        offset = int(rng.integers(POSITIONS - 2 * length))
        lines.append(json.dumps({"input_ids": [BOS, *word, *word], "position_offset": offset, "target": target}))
    path.write_text("\n".join(lines))
    return path


def planted_adder(period, turns):
    """`a b =` to their sum, as a grokked network has it: ReLUs of each frequency's waves, at evenly spread phases."""
    angles = 2 * torch.pi / period * torch.arange(period)[:, None] * torch.tensor(turns)  # tokens × frequencies
    phases, count = 2 * torch.pi / 16 * torch.arange(16), 2 * len(turns)
    embedded, fetched, written = torch.eye(3 * count).split(count)
    waves = torch.stack([angles.cos(), angles.sin()], -1).flatten(1)

    def by_phase(multiple):
        return torch.block_diag(*[torch.stack([(multiple * phases).cos(), (multiple * phases).sin()])] * len(turns))

    block = {
        **dict.fromkeys(("attn.W_Q", "attn.W_K"), 0 * embedded.T[None]),
        **{"attn.W_V": embedded.T[None], "attn.W_O": fetched[None]},
        **{"mlp.W_in": fetched.T @ by_phase(1), "mlp.b_in": torch.zeros(8 * count)},
        **{"mlp.W_out": by_phase(2).T @ written, "mlp.b_out": torch.zeros(3 * count)},
    }
    return {f"blocks.0.{name}": weight for name, weight in block.items()} | {
        "embed.W_E": torch.cat([waves, torch.zeros(1, count)]) @ embedded,
        "pos_embed.W_pos": torch.zeros(3, 3 * count),
        "unembed.W_U": 30 * written.T @ waves.T,
    }
