"""Loading a model from a folder, the Hub or memory: safetensors only, and never remote code."""

import copy
import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import tokenizers
import torch
import transformers
from huggingface_hub import hf_hub_download
from safetensors import safe_open
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES, MODEL_FOR_MASKED_LM_MAPPING_NAMES

from w2c.lm.anatomy import UnsupportedError
from w2c.lm.fidelity import check_fidelity
from w2c.lm.kernels import use_fast_kernels
from w2c.lm.memory import reuse_freed_memory
from w2c.lm.model import LanguageModel
from w2c.lm.source import InMemory, Pretrained
from w2c.lm.tokens import Tokenizer
from w2c.runs.devices import pick_device
from w2c.runs.errors import UserError

# Arguments for every `from_pretrained` of a network. A saved config may ask for other outputs than w2c reads.
PLAIN_OUTPUTS: dict[str, Any] = {"output_attentions": False, "output_hidden_states": False, "return_dict": True}
_MODEL_FILES = ("config", "generation_config", "model", "tokenizer", "vocab", "special_tokens", "added_tokens")
_COMPILED = "_orig_mod."  # What torch.compile puts before the name of each weight.
_LONGEST_CAUSE = 400  # Characters. Some of transformers' messages list every architecture.


def load_model(source: Pretrained, device: str) -> LanguageModel:
    """The model that `source` names, on `device`, ready to be read and edited. One that w2c cannot use is refused."""
    if source.path is None:
        raise UserError("Name the model, as in model=gpt2 or model.path=DIR_OR_HUB_ID.")
    target, path = pick_device(device), source.path
    if isinstance(source, InMemory):
        network, tokenizer = _copy_of(source.parts[0], source.dtype), source.parts[1]
        causal, name = _is_causal(network.config.to_dict(), path), path
        predicts_tokens = network.get_output_embeddings() is not None
    else:
        path = str(Path(path).expanduser()) if path.startswith("~") else path
        network, tokenizer, causal, predicts_tokens = _read(path, source)
        name = Path(path).resolve().name if Path(path).is_dir() else path
    vocabulary = network.get_input_embeddings().num_embeddings
    # transformers makes up an empty vocabulary where there is none.
    if len(tokenizer) <= len(tokenizer.all_special_ids) or not hasattr(tokenizer, "backend_tokenizer"):
        raise UserError(f"{path} has no usable tokenizer. Save one beside the weights, as tokenizer.json.")
    # A padding token is often added without a new row of weights. Only a text that holds it is refused.
    if tokenizer.backend_tokenizer.get_vocab_size(with_added_tokens=False) > vocabulary:
        raise UserError(f"{path}: the tokenizer has {len(tokenizer)} tokens, the model {vocabulary}.")
    network.to(target).eval().requires_grad_(False)
    use_fast_kernels(network)
    reuse_freed_memory()
    words = Tokenizer(tokenizer, causal=causal, bos=source.bos, vocabulary=vocabulary)
    try:
        with quiet():
            model = LanguageModel(name, network, words, causal=causal, predicts_tokens=predicts_tokens)
            check_fidelity(model)
    # An architecture that nobody foresaw fails in its own code, in any of these ways.
    except (UnsupportedError, TypeError, ValueError, AttributeError, IndexError, RuntimeError) as error:
        cause = str(error)[:_LONGEST_CAUSE].rstrip(".")
        raise UserError(f"w2c cannot reproduce {path}, a {network.config.model_type} model: {cause}.") from error
    return model


def _copy_of(network: Any, dtype: str) -> Any:
    """A network for w2c to hook into, so that the user's own stays as it is. The two share the weights' memory."""
    network = getattr(network, _COMPILED.rstrip("."), network)
    _check_hooks(network)
    shared = {id(weight): torch.nn.Parameter(weight.detach(), requires_grad=False) for weight in network.parameters()}
    copied = copy.deepcopy(network, shared)
    for weight in copied.parameters():  # Not the buffers: rotary frequencies must keep their precision.
        weight.data = weight.data.to(getattr(torch, dtype))
    for module in copied.modules():  # It may have been through w2c before.
        if hasattr(module, "w2c_tap"):
            vars(module).pop("forward", None)
    copied.config.update(PLAIN_OUTPUTS)
    return copied


def _check_hooks(network: Any) -> None:
    """A user's hook would change what is measured, unknown to the run's record, or overwrite what it had collected."""
    for name, module in network.named_modules():
        for hook in (*module._forward_hooks.values(), *module._forward_pre_hooks.values()):
            if not (getattr(hook, "__module__", None) or "").startswith(("transformers.", "torch.nn.utils.")):
                raise UserError(
                    f"The model has a forward hook on {name or 'itself'}. Remove it, or load the model again."
                )


def _read(path: str, source: Pretrained) -> tuple[Any, Any, bool, bool]:
    """The network and the tokenizer at `path`, whether it is a decoder, and whether it has its output layers."""
    where: dict[str, Any] = {"revision": source.revision, "trust_remote_code": False}
    with loading(path):
        causal = _is_causal(transformers.PretrainedConfig.get_config_dict(path, revision=source.revision)[0], path)
        tokenizer = transformers.AutoTokenizer.from_pretrained(path, **where)
        loader: Any = transformers.AutoModelForCausalLM if causal else transformers.AutoModelForMaskedLM
        read = partial(
            loader.from_pretrained,
            path,
            **where,
            **PLAIN_OUTPUTS,
            use_safetensors=True,
            dtype=getattr(torch, source.dtype),
            attn_implementation="eager",
            output_loading_info=True,
        )
        network, report = read()
        if any(key.startswith(_COMPILED) for key in report["unexpected_keys"]):
            network, report = read(key_mapping={f"^{re.escape(_COMPILED)}": ""})
    # transformers fills in what is missing with random weights.
    if missing := sorted(key for key in report["missing_keys"] if key.startswith(network.base_model_prefix)):
        raise UserError(f"{path} lacks {len(missing)} of its weights, such as {missing[0]}.")
    return network, tokenizer, causal, not report["missing_keys"]


def _is_causal(config: dict[str, Any], path: str) -> bool:
    """Whether `config` describes a decoder rather than an encoder. Anything else is refused."""
    if (kind := config.get("model_type")) is None:
        raise UserError(f"{path} has no config.json that names a model_type.")
    encoder, decoder = kind in MODEL_FOR_MASKED_LM_MAPPING_NAMES, kind in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
    if config.get("is_encoder_decoder") or not (encoder or decoder):
        raise UserError(
            f"{path} is a {kind} model. w2c takes language models that are a decoder alone or an encoder alone, and "
            f"whose code is in transformers ({transformers.__version__} here)."
        )
    if encoder and config.get("is_decoder"):
        raise UserError(f"{path} sets is_decoder. A {kind} model is supported as an encoder only.")
    return not encoder


def start_with_bos(model: LanguageModel, source: Pretrained) -> Pretrained:
    """For prompts, make `bos=auto` mean BOS wherever the tokenizer has one. Returns the settings now in force.

    Heads park their spare weight on the first token, which would otherwise be a word of the prompt.
    """
    backend = model.tokenizer.backend
    if source.bos != "auto" or backend.bos_token_id is None or not model.causal:
        return source
    model.tokenizer.opening = model.tokenizer.opening or [backend.bos_token_id]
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
