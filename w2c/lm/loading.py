"""Loading a model from a folder or the Hub: safetensors only, and never remote code."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors import SafetensorError

from w2c.lm.attention import IMPLEMENTATION
from w2c.lm.kernels import use_fast_kernels
from w2c.lm.model import FAMILIES, LanguageModel
from w2c.lm.source import Pretrained
from w2c.lm.tokens import Tokenizer
from w2c.runs.devices import pick_device
from w2c.runs.errors import UserError


def load_model(source: Pretrained, device: str) -> LanguageModel:
    if source.path is None:
        raise UserError("Name the model, as in model=gpt2 or model.path=DIR_OR_HUB_ID.")
    target = pick_device(device)
    path = str(Path(source.path).expanduser()) if source.path.startswith("~") else source.path
    where: dict[str, Any] = {"revision": source.revision, "trust_remote_code": False}
    with loading(path):
        config = transformers.PretrainedConfig.get_config_dict(path, revision=source.revision)[0]
        if (model_type := config.get("model_type")) is None:
            raise UserError(f"{path} has no config.json that names a model_type.")
        if model_type not in FAMILIES:
            raise UserError(f"{path} is a {model_type} model. The supported architectures are {', '.join(FAMILIES)}.")
        causal = FAMILIES[model_type].causal
        if config.get("is_decoder") and not causal:
            raise UserError(f"{path} sets is_decoder. A {model_type} model is supported as an encoder only.")
        tokenizer = transformers.AutoTokenizer.from_pretrained(path, **where)
        loader: Any = transformers.AutoModelForCausalLM if causal else transformers.AutoModelForMaskedLM
        network, report = loader.from_pretrained(
            path,
            **where,
            use_safetensors=True,
            dtype=getattr(torch, source.dtype),
            attn_implementation=IMPLEMENTATION,
            output_loading_info=True,
        )
    # transformers fills in what is missing with random weights or an empty vocabulary.
    if missing := sorted(key for key in report["missing_keys"] if key.startswith(network.base_model_prefix)):
        raise UserError(f"{path} lacks {len(missing)} of its weights, such as {missing[0]}.")
    if len(tokenizer) <= len(tokenizer.all_special_ids) or not hasattr(tokenizer, "backend_tokenizer"):
        raise UserError(f"{path} has no usable tokenizer. Save one beside the weights, as tokenizer.json.")
    if len(tokenizer) > network.config.vocab_size:
        raise UserError(f"{path}: the tokenizer has {len(tokenizer)} tokens, the model {network.config.vocab_size}.")
    network.to(target).eval().requires_grad_(False)
    use_fast_kernels(network)
    name = Path(path).resolve().name if Path(path).is_dir() else path
    words = Tokenizer(tokenizer, causal=causal, bos=source.bos)
    return LanguageModel(name, network, words, predicts_tokens=not report["missing_keys"])


@contextmanager
def loading(path: str) -> Iterator[None]:
    """Keep transformers quiet, and turn its failures to load `path` into one message."""
    if Path(path).is_file() or (path.startswith((".", "/")) and not Path(path).is_dir()):
        raise UserError(f"The model {path} is not a folder or a Hub id.")
    try:
        with quiet():
            yield
    except (KeyError, TypeError) as error:
        raise UserError(f"Cannot load the model {path}: one of its JSON files is damaged ({error!r:.200}).") from error
    except (OSError, ValueError, RuntimeError, SafetensorError) as error:
        raise UserError(f"Cannot load the model {path}: {' '.join(str(error).split())[:400]}") from error


@contextmanager
def quiet() -> Iterator[None]:
    logging = transformers.utils.logging
    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()
