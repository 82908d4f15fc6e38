"""Loads the `LanguageModel` that the settings name, and checks its forward pass against the network's own."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES, MODEL_FOR_MASKED_LM_MAPPING_NAMES

from w2c.models.memory import reuse_freed_memory
from w2c.models.messages import cause
from w2c.models.pretrained.anatomy import UnsupportedError
from w2c.models.pretrained.checkpoints import loading, quiet, read_network, read_tokenizer
from w2c.models.pretrained.copying import copy_network
from w2c.models.pretrained.fidelity import check_fidelity
from w2c.models.pretrained.kernels import use_fast_kernels
from w2c.models.pretrained.locations import read_model_config
from w2c.models.pretrained.model import LanguageModel
from w2c.models.pretrained.source import InMemory, Pretrained
from w2c.models.pretrained.tokens import Tokenizer
from w2c.runs.devices import pick_device
from w2c.runs.errors import UserError


def load_model(source: Pretrained, device: str) -> LanguageModel:
    """Load the model that `source` names onto `device`, ready to be read and edited, or refuse it with the reason."""
    if source.path is None:
        raise UserError("Name the model, as in model=gpt2 or model.path=DIR_OR_HUB_ID.")
    target, path = pick_device(device), source.path
    if isinstance(source, InMemory):
        network, tokenizer = _copy_of(source.parts[0], source.dtype), source.parts[1]
        causal, name = _is_causal(network.config.to_dict(), path), path
        predicts_tokens = network.get_output_embeddings() is not None
    else:
        path = str(Path(path).expanduser()) if path.startswith("~") else path
        source = replace(source, path=path)
        with loading(path):
            causal = _is_causal(read_model_config(source), path)
        network, missing = read_network(source, masked=not causal)
        tokenizer, predicts_tokens = read_tokenizer(source, network.config), not missing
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
        kind = network.config.model_type
        raise UserError(f"w2c cannot reproduce {path}, a {kind} model: {cause(error)}.") from error
    return model


def _copy_of(network: Any, dtype: str) -> Any:
    """Return a network for w2c to hook into, so that the user's own stays as it is."""
    _check_hooks(network)
    copied = copy_network(network)
    for weight in copied.parameters():  # The buffers are left out: rotary frequencies must keep their precision.
        weight.data = weight.data.to(getattr(torch, dtype))
    return copied


def _check_hooks(network: Any) -> None:
    """Refuse a user's hooks. A run could not record what they do, and its passes would overwrite what they collect."""
    for name, module in network.named_modules():
        for hook in (*module._forward_hooks.values(), *module._forward_pre_hooks.values()):
            if not (getattr(hook, "__module__", None) or "").startswith(("transformers.", "peft.", "torch.nn.utils.")):
                raise UserError(
                    f"The model has a forward hook on {name or 'itself'}. Remove it, or load the model again."
                )


def _is_causal(config: dict[str, Any], path: str) -> bool:
    """Return whether `config` describes a decoder rather than an encoder. Anything else is refused."""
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
