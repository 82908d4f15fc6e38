"""A tiny GPT-2 with a planted induction circuit, and prompts for it. L0H1 looks back one token, and L1H2 reads that."""

import json
from functools import cache

import numpy as np
import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from tests.tiny_models import scratch
from w2c.explain.command import explain_behaviour
from w2c.explain.settings import PromptCounts
from w2c.models.pretrained.checkpoints import quiet
from w2c.models.pretrained.source import Pretrained
from w2c.tasks.prompts.file import PromptFile

WORDS = "ant bee cat cow dog eel elk fox hen jay owl pig ram rat yak cod".split()  # noqa: SIM905
HEADS = ["L0H1", "L1H2"]
COUNTS = PromptCounts(fit=40, choose=12, test=20)
SIZE, POSITIONS = len(WORDS) + 1, 10
HEAD_SIZE, WIDTH = 21, 63
TOKEN, PREVIOUS, OUTPUT, POSITION = 0, SIZE, 2 * SIZE, 3 * SIZE  # Where each lies in the residual stream.


def _tokenizer():
    backend = Tokenizer(models.WordLevel({"<s>": 0} | {f"▁{word}": at for at, word in enumerate(WORDS, 1)}, "<s>"))
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    return transformers.PreTrainedTokenizerFast(tokenizer_object=backend, bos_token="<s>")


def _writing(rows, start):
    """One-hot rows from `start` on. The last dimension keeps their mean at 0, which a norm then leaves alone."""
    matrix = torch.zeros(rows, WIDTH)
    matrix[:, start : start + rows], matrix[:, -1] = torch.eye(rows), -1
    return matrix


def _plant(attention, head, query, key, written):
    """`query` and `key` are (width, head size). The head copies the token that it finds to `written`."""
    own = slice(head * HEAD_SIZE, (head + 1) * HEAD_SIZE)
    value = torch.eye(WIDTH, HEAD_SIZE) * ((torch.arange(HEAD_SIZE) > 0) & (torch.arange(HEAD_SIZE) < SIZE))
    for part, matrix in zip(attention.c_attn.weight.split(WIDTH, dim=1), (query, key, value), strict=True):
        part[:, own] = matrix
    attention.c_proj.weight[own] = torch.cat([_writing(SIZE, written), torch.zeros(HEAD_SIZE - SIZE, WIDTH)])


def _reading(start, count, shift=0):
    matrix = torch.zeros(WIDTH, HEAD_SIZE)
    matrix[start : start + count, shift : shift + count] = torch.eye(count)
    return matrix


@torch.no_grad()
def _network():
    sizes = {"n_embd": WIDTH, "n_head": 3, "n_layer": 2, "n_inner": 2, "n_positions": POSITIONS, "vocab_size": SIZE}
    options = {"layer_norm_epsilon": 1e4, "scale_attn_weights": False, "tie_word_embeddings": False}
    network = transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes, **options, bos_token_id=0, eos_token_id=0))
    for module in network.modules():
        if isinstance(module, torch.nn.LayerNorm):
            module.weight.fill_(100)  # With so large an epsilon, the norm is then the identity.
    body = network.transformer
    body.wte.weight.copy_(_writing(SIZE, TOKEN))
    body.wpe.weight.copy_(_writing(POSITIONS, POSITION))
    _plant(body.h[0].attn, 1, 8 * _reading(POSITION, POSITIONS), _reading(POSITION, POSITIONS, 1), PREVIOUS)
    query, key = 8 * _reading(TOKEN, SIZE), _reading(PREVIOUS, SIZE)
    query[TOKEN : TOKEN + SIZE, -1], key[TOKEN, -1] = 4, 1  # With no match, the head rests on <s>.
    _plant(body.h[1].attn, 2, query, key, OUTPUT)
    network.lm_head.weight.copy_(6 * _reading(OUTPUT, SIZE)[:, :SIZE].T)
    return network


@cache
def model():
    with quiet(), torch.random.fork_rng():
        torch.manual_seed(0)
        _network().save_pretrained(scratch() / "planted")
        _tokenizer().save_pretrained(scratch() / "planted")
    return Pretrained(path=str(scratch() / "planted"))


def rows(count=120, seed=0):
    """A list of words, and one of them again. The counterfactual has that word and another change places."""
    random, made = np.random.default_rng(seed), []
    for _ in range(count):
        words = random.choice(WORDS, random.integers(5, 8), replace=False).tolist()
        cue, decoy = random.permutation([random.integers(2), random.integers(3, len(words) - 1)])
        other = [{cue: words[decoy], decoy: words[cue]}.get(at, word) for at, word in enumerate(words)]
        texts = [" ".join([*listed, words[cue]]) for listed in (words, other)]
        made.append(
            {
                "prompt": texts[0],
                "counterfactual": texts[1],
                "answer": f" {words[cue + 1]}",
                "wrong": f" {words[decoy + 1]}",
            }
        )
    return made


def shared_rows(texts, seed=0):
    """Three rows for each of `texts` prompts, with different counterfactuals and rivals."""
    random, made = np.random.default_rng(seed), []
    for _ in range(texts):
        words = random.choice(WORDS, 7, replace=False).tolist()
        for decoy in (3, 4, 5):
            other = [{0: words[decoy], decoy: words[0]}.get(at, word) for at, word in enumerate(words)]
            prompt, counterfactual = (" ".join([*listed, words[0]]) for listed in (words, other))
            answers = {"answer": f" {words[1]}", "wrong": f" {words[decoy + 1]}"}
            made.append({"prompt": prompt, "counterfactual": counterfactual, **answers})
    return made


def task(folder, made):
    (path := folder / "prompts.jsonl").write_text("".join(json.dumps(row) + "\n" for row in made), encoding="utf-8")
    return PromptFile(path=path)


@cache
def own_task():
    return task(scratch(), rows())


def explain(run_dir, **changes):
    defaults = {"model": model(), "task": own_task(), "prompts": COUNTS, "device": "cpu"}
    return explain_behaviour(**defaults | changes, run_dir=run_dir)


@cache
def run():
    return explain(scratch() / "planted-run")
