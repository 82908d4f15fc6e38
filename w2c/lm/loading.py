"""Loading a model from a folder or the Hub: safetensors only, and never remote code."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import tokenizers
import torch
import transformers
from huggingface_hub import hf_hub_download
from safetensors import safe_open

from w2c.lm.attention import IMPLEMENTATION
from w2c.lm.kernels import use_fast_kernels
from w2c.lm.model import FAMILIES, LanguageModel
from w2c.lm.source import Pretrained
from w2c.lm.tokens import Tokenizer
from w2c.runs.devices import pick_device
from w2c.runs.errors import UserError

# Arguments for every `from_pretrained` of a network. A saved config may ask for other outputs than w2c reads.
PLAIN_OUTPUTS: dict[str, Any] = {"output_attentions": False, "output_hidden_states": False, "return_dict": True}
_MODEL_FILES = ("config", "generation_config", "model", "tokenizer", "vocab", "special_tokens", "added_tokens")
_LONGEST_CAUSE = 400  # Characters. Some of transformers' messages list every architecture.


def load_model(source: Pretrained, device: str) -> LanguageModel:
    """The model that `source` names, on `device`, ready to be read and edited. One that w2c cannot use is refused."""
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
            **PLAIN_OUTPUTS,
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


def start_with_bos(model: LanguageModel, source: Pretrained) -> Pretrained:
    """For prompts, make `bos=auto` mean BOS wherever the tokenizer has one. Returns the settings now in force.

    Heads park their spare weight on the first token, which would otherwise be a word of the prompt.
    """
    backend = model.tokenizer.backend
    if source.bos != "auto" or backend.bos_token_id is None or not model.causal:
        return source
    model.tokenizer = Tokenizer(backend, causal=True, bos="always")
    return replace(source, bos="always")


@contextmanager
def loading(path: str) -> Iterator[None]:
    """A block that loads `path` with transformers: quietly, asking for no conversion, and failing with one message."""
    if Path(path).is_file() or (path.startswith((".", "/")) and not Path(path).is_dir()):
        raise UserError(f"The model {path} is not a folder or a Hub id.")
    # Otherwise, for a Hub repository without safetensors, transformers has a service open a pull request on it.
    os.environ["DISABLE_SAFETENSORS_CONVERSION"] = "1"
    try:
        with quiet():
            yield
    except (UserError, MemoryError):
        raise
    except Exception as error:  # The tokenizers library raises plain Exceptions, and config checks a subclass of it.
        raise UserError(f"Cannot load the model {path}: {_cause(path, error)}") from error


def _cause(path: str, error: Exception) -> str:
    """Why loading failed. The libraries seldom name the file that they could not read, so look for it."""
    folder = Path(path)
    if not folder.is_dir():
        with suppress(OSError, ValueError):
            folder = Path(hf_hub_download(path, "config.json", local_files_only=True)).parent
    for file in sorted([*folder.glob("*.json"), *folder.glob("*.safetensors")]):
        if file.name.startswith(_MODEL_FILES) and (fault := _fault(file)):
            return f"{file} is damaged or cut short ({fault}). Copy or download that file again."
    message = repr(error) if isinstance(error, KeyError) else " ".join(str(error).split())
    return message[:_LONGEST_CAUSE]


def _fault(file: Path) -> str | None:
    """What keeps this file of a model from being read, if anything."""
    try:
        if file.suffix == ".safetensors":
            safe_open(file, "pt")
        elif file.name == "tokenizer.json":
            tokenizers.Tokenizer.from_file(str(file))
        else:
            json.loads(file.read_bytes())
    except Exception as error:
        return str(error)[:_LONGEST_CAUSE]
    return None


@contextmanager
def quiet() -> Iterator[None]:
    """A block in which transformers shows no warnings and no progress bars."""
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
