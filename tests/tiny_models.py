"""Tiny random models of each family, with tokenizers made from the bundled text. Nothing is downloaded."""

import atexit
import shutil
import tempfile
from collections import Counter
from functools import cache
from pathlib import Path

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers

from w2c.models.pretrained.checkpoints import quiet
from w2c.models.pretrained.loading import load_model
from w2c.models.pretrained.source import Pretrained
from w2c.tasks.text import BundledText

FAMILIES = ("gpt2", "llama", "bert")
VOCABULARY = 500
POSITIONS = 64

PREVIOUS_TOKEN = """\
import numpy as np

def attend(tokens):
    matrix = np.eye(len(tokens), k=-1)
    matrix[0, 0] = 1
    return matrix
"""


@cache
def scratch() -> Path:
    folder = Path(tempfile.mkdtemp(prefix="w2c-tests-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder


def _word_piece_tokenizer(texts):
    """Single characters and the commonest words. The library's trainer gives another vocabulary on every call."""
    special = {f"{name}_token": f"[{name.upper()}]" for name in ("pad", "unk", "cls", "sep", "mask")}
    normalizer, splitter = normalizers.BertNormalizer(), pre_tokenizers.BertPreTokenizer()
    words = Counter(word for text in texts for word, _ in splitter.pre_tokenize_str(normalizer.normalize_str(text)))
    letters = sorted(set("".join(words)))
    common = [word for word, _ in words.most_common() if len(word) > 1]
    pieces = [*special.values(), *letters, *(f"##{letter}" for letter in letters), *common][:VOCABULARY]
    backend = Tokenizer(models.WordPiece({piece: index for index, piece in enumerate(pieces)}, unk_token="[UNK]"))
    backend.normalizer, backend.pre_tokenizer = normalizer, splitter
    return transformers.PreTrainedTokenizerFast(tokenizer_object=backend, **special)


def _tokenizer(family):
    texts, options = BundledText().sample(100, 0), {"vocab_size": VOCABULARY, "show_progress": False}
    if family == "bert":
        return _word_piece_tokenizer(texts)
    if family == "llama":
        special = {"unk_token": "<unk>", "bos_token": "<s>", "eos_token": "</s>"}
        backend = Tokenizer(models.BPE(unk_token="<unk>"))
        backend.pre_tokenizer, backend.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
        backend.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 1)])
        trainer = trainers.BpeTrainer(special_tokens=list(special.values()), **options)
    else:
        special = dict.fromkeys(("bos_token", "eos_token"), "<|endoftext|>")
        backend = Tokenizer(models.BPE())
        backend.pre_tokenizer, backend.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
        alphabet = pre_tokenizers.ByteLevel.alphabet()
        trainer = trainers.BpeTrainer(special_tokens=["<|endoftext|>"], initial_alphabet=alphabet, **options)
    backend.train_from_iterator(texts, trainer)
    return transformers.PreTrainedTokenizerFast(tokenizer_object=backend, **special)


def _network(family):
    sizes = {"vocab_size": VOCABULARY, "hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 4}
    sizes |= {"max_position_embeddings": POSITIONS, "initializer_range": 0.3}
    if family == "bert":
        return transformers.BertForMaskedLM(transformers.BertConfig(intermediate_size=32, **sizes))
    if family == "llama":
        config = transformers.LlamaConfig(intermediate_size=32, num_key_value_heads=2, **sizes)
        return transformers.LlamaForCausalLM(config)
    return transformers.GPT2LMHeadModel(transformers.GPT2Config(bos_token_id=0, eos_token_id=0, **sizes))


def save_model(family, seed, folder):
    with quiet(), torch.random.fork_rng():
        torch.manual_seed(seed)
        _network(family).save_pretrained(folder)
        _tokenizer(family).save_pretrained(folder)


def model_folder(family, seed=0) -> Path:
    """Written once, since runs and loaded models go on reading it."""
    folder = scratch() / f"tiny-{family}-{seed}"
    if not folder.exists():
        save_model(family, seed, folder)
    return folder


def save_architecture(kind, options):
    """Return a random network of any architecture, with large weights and eager attention, and where it is saved."""
    sizes = {"vocab_size": VOCABULARY, "hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 4}
    sizes |= {"max_position_embeddings": POSITIONS, "initializer_range": 0.4, "intermediate_size": 32}
    folder = Path(tempfile.mkdtemp(prefix=f"{kind}-", dir=scratch()))
    with quiet(), torch.random.fork_rng():
        torch.manual_seed(0)
        config = transformers.AutoConfig.for_model(kind, **sizes | options)
        encoder = type(config) in transformers.MODEL_FOR_MASKED_LM_MAPPING
        loader = transformers.AutoModelForMaskedLM if encoder else transformers.AutoModelForCausalLM
        network = loader.from_config(config, attn_implementation="eager")
        network.save_pretrained(folder)
    for path in model_folder("bert" if encoder else "gpt2").glob("tokenizer*"):
        shutil.copy(path, folder)
    return network.eval().requires_grad_(False), Pretrained(path=str(folder))


def source(family, seed=0):
    return Pretrained(path=str(model_folder(family, seed)))


@cache
def tiny_model(family):
    return load_model(source(family), "cpu")


@cache
def plain_network(family):
    """The same weights in transformers' own eager implementation."""
    loader = transformers.AutoModelForMaskedLM if family == "bert" else transformers.AutoModelForCausalLM
    with quiet():
        return loader.from_pretrained(model_folder(family), attn_implementation="eager").requires_grad_(False)


def sequences(family, lengths=(20, 7, 13)):
    texts = BundledText().sample(len(lengths), 1)
    return [tiny_model(family).tokenizer.encode(text, length) for text, length in zip(texts, lengths, strict=True)]


def synthesise(family, run_dir, **changes):
    from w2c.heads.synth.command import synth_heads
    from w2c.heads.synth.documents import DocumentCounts

    counts = DocumentCounts(fit=16, choose=4, test=6, long=2, long_tokens=40)
    defaults = {"model": source(family), "task": BundledText(max_tokens=16), "documents": counts, "device": "cpu"}
    return synth_heads(**defaults | changes, run_dir=run_dir)


def evaluate(programs, run_dir, **changes):
    from w2c.heads.replace.command import replace_eval
    from w2c.heads.replace.documents import DocumentCounts

    counts = DocumentCounts(test=6, baselines=4, calibration=6, damage_tokens=32)
    defaults = {"task": BundledText(max_tokens=16), "documents": counts, "device": "cpu"}
    return replace_eval(programs=programs, **defaults | changes, run_dir=run_dir)


@cache
def heads_run(family):
    return synthesise(family, scratch() / f"heads-{family}")


@cache
def replace_run(family):
    return evaluate(heads_run(family).path, scratch() / f"replace-{family}")
