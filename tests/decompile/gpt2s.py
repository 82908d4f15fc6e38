"""Small GPT-2s for tests: random ones, and one with an induction head built into its weights."""

import json

import numpy as np
import torch
from transformers import GPT2Config, GPT2LMHeadModel

from w2c.tasks.tokens.base import Alphabet, Example

VOCABULARY, POSITIONS, BOS = 14, 16, 13


def gpt2(seed=0, spread=0.02, **config):
    torch.manual_seed(seed)
    defaults = {"vocab_size": 5, "n_positions": 12, "n_embd": 8, "n_layer": 1, "n_head": 1}
    model = GPT2LMHeadModel(GPT2Config(**defaults | config, bos_token_id=None, eos_token_id=None))
    model.eval().requires_grad_(False)
    for name, weight in model.named_parameters():
        weight.normal_(1 if "ln_" in name and name.endswith("weight") else 0, spread)
    return model


def alphabet(model):
    return Alphabet(tuple(map(str, range(model.config.vocab_size))), (), model.config.n_positions)


def random_examples(model, count, seed=0):
    rng, examples = np.random.default_rng(seed), []
    for length in rng.integers(2, model.config.n_positions, size=count).tolist():
        ids = tuple(rng.integers(model.config.vocab_size, size=length).tolist())
        supervised = (*(rng.random(length - 1) < 0.6).tolist(), True)
        examples.append(Example(ids, int(rng.integers(model.config.n_positions - length + 1)), supervised, length))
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
