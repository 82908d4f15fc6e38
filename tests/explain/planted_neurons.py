"""A tiny GPT-2 that prefers larger numbers. L0H0 fetches the number, and each neuron holds back those below its own."""

from functools import cache

import numpy as np
import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from tests.explain import planted
from tests.tiny_models import scratch
from w2c.explain.settings import PromptCounts
from w2c.models.pretrained.checkpoints import quiet
from w2c.models.pretrained.source import Pretrained

NUMBERS, STEP = 36, 6  # Neuron k fires on the k-th STEP numbers. Those from the seventh on are idle.
TOKENS = ["<s>", *planted.WORDS[:3], *map(str, range(NUMBERS))]
SIZE, FIRST = len(TOKENS), len(TOKENS) - NUMBERS
FETCHED, OUTPUT, WIDTH = SIZE, 2 * SIZE, 3 * SIZE + 2
COUNTS = PromptCounts(fit=40, choose=16, test=16)

TERMS = "".join(
    f'\n        + neuron("L0N{k}", between(number, {k * STEP}, {k * STEP + STEP - 1}, soft=0.1), '
    f"-3.0 * numbers(0, {k * STEP + 2}, soft=0.1, space=True))"
    for k in range(NUMBERS // STEP)
)
PROGRAM = f"""\
from w2c.circuitlib import *


def circuit(t):
    number = t.head({{"L0H0": 1}}, 12 * t.key_is("number"))
    neurons = (
        0 * copy(number){TERMS}
    )
    scores = 1.0 * copy(number) + neurons
    return locals()


def run(tokens, swap=None):
    return run_circuit(circuit, tokens, swap)


def trace(tokens, swap=None):
    return trace_circuit(circuit, tokens, swap)


HEADS = heads_of(circuit)
NEURONS = neurons_of(circuit)
"""


@torch.no_grad()
def _network():
    sizes = {"n_embd": WIDTH, "n_head": 2, "n_layer": 1, "n_inner": 12, "n_positions": 64, "vocab_size": SIZE}
    options = {"layer_norm_epsilon": 1e4, "scale_attn_weights": False, "activation_function": "relu"}
    config = transformers.GPT2Config(**sizes, **options, tie_word_embeddings=False, bos_token_id=0, eos_token_id=0)
    network = transformers.GPT2LMHeadModel(config)
    for name, weight in network.named_parameters():
        weight.fill_(100 if "ln_" in name and name.endswith("weight") else 0)  # The norms are then the identity.
    block, unit = network.transformer.h[0], torch.eye(SIZE)
    network.transformer.wte.weight[:, :SIZE] = unit
    block.attn.c_attn.bias[0], block.attn.c_attn.weight[FIRST:SIZE, WIDTH] = 12, 1
    block.attn.c_attn.weight[:SIZE, 2 * WIDTH : 2 * WIDTH + SIZE] = unit
    block.attn.c_proj.weight[:SIZE, FETCHED:OUTPUT] = unit
    for k in range(NUMBERS // STEP):
        block.mlp.c_fc.weight[FETCHED + FIRST + k * STEP :][:STEP, k] = 1
        block.mlp.c_proj.weight[k, OUTPUT + FIRST :][: k * STEP + 3] = -3
    for weight in (network.transformer.wte.weight, block.attn.c_proj.weight, block.mlp.c_proj.weight):
        weight[:, -1] = -weight.sum(dim=1)  # This keeps the mean at 0, which a norm then leaves alone.
    network.lm_head.weight[:, FETCHED:OUTPUT] = network.lm_head.weight[:, OUTPUT : OUTPUT + SIZE] = unit
    return network


@cache
def model():
    backend = Tokenizer(models.WordLevel({"▁" * bool(at) + text: at for at, text in enumerate(TOKENS)}, "▁ant"))
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    with quiet():
        _network().save_pretrained(folder := scratch() / "planted-neurons")
        transformers.PreTrainedTokenizerFast(tokenizer_object=backend, bos_token="<s>").save_pretrained(folder)
    return Pretrained(path=str(folder))


@cache
def task():
    random, rows = np.random.default_rng(0), []
    for number in random.integers(1, NUMBERS - 1, 150).tolist():
        words = random.choice(TOKENS[1:FIRST], 4).tolist()
        other = 0 if number >= STEP else NUMBERS - 1
        prompt, counterfactual = (" ".join([*words[:2], str(one), *words[2:]]) for one in (number, other))
        answer, wrong = ([f" {one}" for one in own] for own in (range(number + 1, NUMBERS), range(number + 1)))
        rows.append({"prompt": prompt, "counterfactual": counterfactual, "answer": answer, "wrong": wrong})
    (folder := scratch() / "planted-numbers").mkdir()
    return planted.task(folder, rows)


def explain(name, **changes):
    return planted.explain(scratch() / name, model=model(), task=task(), prompts=COUNTS, **changes)


def edited(name, changes, source=PROGRAM):
    """Return the path of a copy of `source` with these replacements, which are made in order."""
    for old, new in changes.items():
        assert old in source
        source = source.replace(old, new)
    (path := scratch() / f"neurons {name}.py").write_text(source)
    return path


@cache
def run():
    """The run of the true program."""
    return explain("planted-neurons-run", program=edited("true", {}))
