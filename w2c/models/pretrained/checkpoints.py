"""The one loader of Hugging Face networks, from a folder or the Hub.

It returns transformers' own class with all of the user's weights in it, or refuses. It never runs a model's own code.
"""

import copy
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import safetensors.torch
import tokenizers
import torch
import transformers
from torch import Tensor

from w2c.models.config_fields import unusual_fields
from w2c.models.messages import cause, damaged_file, listed
from w2c.models.pretrained.locations import ADAPTER_CONFIG, find_base, find_file, read_model_config, read_settings
from w2c.models.pretrained.lora import PEFT_PREFIX, merge_adapter, settings_for_factors, split_factors
from w2c.models.pretrained.source import Pretrained
from w2c.runs.errors import UserError
from w2c.runs.progress import say

# Settings for every network's config. A saved config may ask for other outputs than w2c reads.
PLAIN_OUTPUTS: dict[str, Any] = {"output_attentions": False, "output_hidden_states": False, "return_dict": True}
COMPILED = "_orig_mod"  # The attribute in which torch.compile keeps the model, and so a part of each weight's name.
# Tensors that never reach the logits: buffers that older releases saved, and BERT's pooler and next-sentence head.
_INERT = re.compile(
    r"(^|\.)((attn|attention)\.(bias|masked_bias|causal_mask)|rotary_emb\.(inv_freq|cos_cached|sin_cached)"
    r"|embeddings\.(position|token_type)_ids|(pooler|pooler\.dense|cls\.seq_relationship)\.(weight|bias))$"
)


def read_network(
    source: Pretrained, *, masked: bool = False, changes: Mapping[str, Any] | None = None, pickles: bool = False
) -> tuple[Any, list[str]]:
    """Load the network in a folder or on the Hub onto the CPU, with its LoRA adapter merged if it has one.

    Args:
        source: Where the network is, and the dtype to load it in.
        masked: Whether it is a masked language model, rather than a causal one.
        changes: Entries that override those of its config.
        pickles: Whether `.bin` files may be read, as tensors only, where there are no safetensors.

    Returns:
        The network, and the names of the output layers' weights that the checkpoint lacks, which are left random.
    """
    path = str(source.path)
    with loading(path):
        base = find_base(source)
        _check_no_custom_code(base, allowed=source.ignore_custom_code)
        config = transformers.AutoConfig.from_pretrained(
            str(base.path), revision=base.revision, trust_remote_code=False
        )
        if not source.ignore_custom_code:
            _check_fields_are_read(base, config)
        config.update(PLAIN_OUTPUTS | dict(changes or {}))
        kinds: Any = transformers.MODEL_FOR_MASKED_LM_MAPPING if masked else transformers.MODEL_FOR_CAUSAL_LM_MAPPING
        kind = kinds[type(config)]
        tensors = _read_tensors(base, "model", pickles=pickles)
        tensors, factors = split_factors(_without_wrappers(tensors, kind.base_model_prefix))
        network, missing = _build(kind, config, tensors, source.dtype, str(base.path))
        if base is not source:
            say(f"{path} is an adapter. Merging it into its base model, {base.path}.")
        if factors:
            settings = read_settings(base, ADAPTER_CONFIG) or settings_for_factors(factors, source.lora_alpha, path)
            network = merge_adapter(network, settings, factors, path)
        for place in dict.fromkeys([base, source]):
            if (adapter := read_settings(place, ADAPTER_CONFIG)) and not (factors and place is base):
                weights = _read_tensors(place, "adapter_model", pickles=pickles)
                network = merge_adapter(network, adapter, weights, str(place.path))
            elif not adapter and (stray := next(Path(str(place.path)).glob("adapter_model.*"), None)):
                raise UserError(f"{stray} is an adapter without its {ADAPTER_CONFIG}. Add that, or move the adapter.")
        if generation := read_settings(base, "generation_config.json"):
            network.generation_config = transformers.GenerationConfig.from_dict(generation)
    return network.eval(), missing


def _check_no_custom_code(source: Pretrained, *, allowed: bool) -> None:
    """Refuse a config whose `auto_map` names its own code, which may compute anything from familiar weights."""
    config = read_model_config(source)
    own = [str(name) for role, name in (config.get("auto_map") or {}).items() if role.startswith("AutoModel")]
    if own and not allowed:
        raise UserError(
            f"{source.path} is defined by its own code (auto_map in its config.json names {own[0]}), which w2c never "
            f"runs. If transformers' {config.get('model_type')} computes the same, remove auto_map or, for a "
            "language model, give model.ignore_custom_code=true. Or pass the loaded model from Python, and w2c will "
            "compare the two."
        )


def _check_fields_are_read(source: Pretrained, config: Any) -> None:
    """Refuse a config field that changes the forward pass but that transformers would keep and ignore."""
    saved = read_model_config(source)
    if unread := [field for field in unusual_fields(saved) if not hasattr(type(config)(), field)]:
        raise UserError(
            f"The config.json of {source.path} has {unread[0]}={saved[unread[0]]}, which transformers' "
            f"{config.model_type} does not read, so it would be another model. If the field has no effect, remove it."
        )


def _read_tensors(source: Pretrained, stem: str, *, pickles: bool) -> dict[str, Tensor]:
    """Read every tensor of the model or the adapter, from one file or from the shards that an index lists."""
    names = [f"{stem}.safetensors", *(["pytorch_model.bin" if stem == "model" else f"{stem}.bin"] if pickles else [])]
    if stem == "model" and (named := read_model_config(source).get("transformers_weights")):
        names = [named.removesuffix(".index.json")]
    for name in names:
        if find_file(source, name):
            shards = [name]
        elif index := read_settings(source, f"{name}.index.json"):
            shards = sorted(set(index["weight_map"].values()))
        else:
            continue
        return {key: tensor for shard in shards for key, tensor in _read_file(source, shard, pickles).items()}
    raise UserError(f"{source.path} has no {' or '.join(names)}. Save the model again with save_pretrained.")


def _read_file(source: Pretrained, name: str, pickles: bool) -> Mapping[str, Tensor]:
    if (file := find_file(source, name)) is None:
        raise UserError(f"{source.path} lacks {name}, which holds some of its weights.")
    if pickles and name.endswith(".bin"):
        return dict(torch.load(file, weights_only=True, map_location="cpu"))
    try:
        return safetensors.torch.load_file(file)
    except safetensors.SafetensorError as error:
        raise damaged_file(file, error) from error


def _without_wrappers(tensors: dict[str, Tensor], body: str) -> dict[str, Tensor]:
    """Drop what torch.compile, DataParallel, peft or a training framework put before every name."""
    names = [key.replace(f"{COMPILED}.", "").replace(PEFT_PREFIX, "", 1) for key in tensors]
    while len(firsts := {name.partition(".")[0] for name in names}) == 1 and all("." in name for name in names):
        if firsts == {body} and not any(name.startswith(f"{body}.{body}.") for name in names):
            break
        names = [name.partition(".")[2] for name in names]
    return dict(zip(names, tensors.values(), strict=True))


def _build(kind: Any, config: Any, tensors: dict[str, Tensor], dtype: str, path: str) -> tuple[Any, list[str]]:
    """Put `tensors` into a network of the class `kind`. transformers would drop extra ones and make up missing ones."""
    text_only = kind.config_class is config.sub_configs.get("text_config")
    network, report = kind.from_pretrained(
        None,
        config=config.get_text_config() if text_only else config,
        state_dict=dict(tensors),
        dtype=getattr(torch, dtype),
        output_loading_info=True,
    )
    network.name_or_path = network.config.name_or_path = path
    vars(network.config).pop("auto_map", None)  # A run's copy of the model is transformers' own.
    # transformers leaves names out of its report by loose patterns: "attn.bias" also hides a learnt `attn.bias_table`.
    loose = [pattern for pattern in network._keys_to_ignore_on_load_unexpected or () if pattern.endswith("bias")]
    own = {key.removeprefix(f"{network.base_model_prefix}.") for key in network.state_dict()}
    hidden = {key for key in tensors if any(re.search(pattern, key) for pattern in loose)}
    extra = {key for key in hidden if key.removeprefix(f"{network.base_model_prefix}.") not in own}
    if unused := sorted(key for key in extra | set(report["unexpected_keys"]) if not _INERT.search(key)):
        others = _other_heads(config) - {name for name, _ in network.named_children()}
        unused = [key for key in unused if key.partition(".")[0] not in others]
    if unused:
        raise UserError(
            f"{path} has weights for which transformers' {kind.__name__} has no place: {listed(unused)}. Without them "
            "it would be another model. Check that config.json belongs to these weights, or save the model without "
            "them if they do not affect its logits."
        )
    missing = sorted(report["missing_keys"])
    if in_body := [key for key in missing if key.startswith(network.base_model_prefix)]:
        raise UserError(f"{path} lacks {len(in_body)} of its weights, such as {in_body[0]}.")
    return network, missing


def _other_heads(config: Any) -> set[str]:
    """Return the top-level modules of the transformers class that saved a checkpoint, such as its classifier."""
    saved_as = getattr(transformers, (config.architectures or [""])[0], None)
    if saved_as is None:
        return set()
    with torch.device("meta"):
        return {name for name, _ in saved_as(copy.deepcopy(config)).named_children()}


@contextmanager
def loading(path: str) -> Iterator[None]:
    """Open a block in which transformers loads `path` quietly, asks for no conversion, and fails with one message."""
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
        reason = cause(repr(error) if isinstance(error, KeyError) else error)
        raise UserError(f"Cannot load the model {path}: {reason}") from error


def read_tokenizer(source: Pretrained, config: Any) -> Any:
    """Load the model's tokenizer. An adapter that was saved without one uses that of its base model."""
    with loading(str(source.path)):
        has_own = read_settings(source, "tokenizer_config.json") or find_file(source, "tokenizer.json")
        place = source if has_own else find_base(source)
        try:
            return transformers.AutoTokenizer.from_pretrained(
                place.path, revision=place.revision, config=config, trust_remote_code=False
            )
        except Exception:  # The libraries seldom name the file that they could not read, so look for it.
            for name in ("vocab.json", "special_tokens_map.json", "added_tokens.json"):
                read_settings(place, name)
            if file := find_file(place, "tokenizer.json"):
                try:
                    tokenizers.Tokenizer.from_file(str(file))
                except Exception as error:
                    raise damaged_file(file, error) from error
            raise


@contextmanager
def quiet() -> Iterator[None]:
    """Open a block in which transformers shows no warnings and no progress bars."""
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
