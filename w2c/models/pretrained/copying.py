"""Copies a Hugging Face network that is in memory, and checks the copy against the original's own forward pass."""

import copy
import math
from functools import reduce
from typing import Any

import torch
import transformers
from torch import Tensor

from w2c.models.messages import cause
from w2c.models.pretrained.checkpoints import COMPILED, PLAIN_OUTPUTS, quiet
from w2c.models.pretrained.lora import without_adapter
from w2c.runs.errors import UserError

# A small model is probed on every token and position. A large one gets as many as these budgets allow.
_FEWEST_TOKENS, _MOST_TOKENS, _MOST_PARAMETER_USES, _MOST_LOGITS = 32, 4096, 4 * 10**9, 25 * 10**6
# How far the logits of a model in memory may be from those of its copy, as a share of the largest. Both do the same
# arithmetic, so they agree exactly, in any dtype, unless an adapter was merged: that rounds the weights.
TOLERANCE, _MERGED_TOLERANCE_IN_EPSILONS = 1e-3, 8


def unwrapped(model: Any) -> Any:
    """Return the transformers model inside the wrappers of torch.compile and peft, or else `model` itself."""
    model = getattr(model, COMPILED, model)
    return model.get_base_model() if hasattr(model, "get_base_model") else model


def copy_network(model: Any) -> Any:
    """Rebuild a model in memory as transformers' own class, and refuse it unless the two give the same outputs.

    A run stores and reloads only a config and weights, so an overridden `forward` or a hook would be lost. The copy
    shares the memory of the weights, and `model` is left as it was.
    """
    model = getattr(model, COMPILED, model)
    with quiet(), torch.no_grad():
        merged = without_adapter(model)
        try:
            network = _rebuild(unwrapped(merged))
            ids = _probe(network)
            gap = relative_gap(_output(model, ids), _output(network, ids))
        except (AttributeError, TypeError, ValueError, RuntimeError, IndexError) as error:
            raise UserError(
                f"The model cannot be rebuilt from its config and weights, or run: {cause(error)}"
            ) from error
    rounding = 0 if merged is model else _MERGED_TOLERANCE_IN_EPSILONS * torch.finfo(network.dtype).eps
    if not gap <= max(TOLERANCE, rounding):  # It may be NaN.
        raise UserError(
            f"The model's own logits differ from those of transformers' {type(network).__name__} with the same config "
            "and weights, so it has a forward method, a hook or a layer of its own. w2c would study another model."
        )
    return network


def _probe(network: Any) -> Tensor:
    """Return rows of token ids that begin with the tokens which code most often treats apart, such as padding."""
    vocabulary, config = network.get_input_embeddings().num_embeddings, network.config
    budget = min(_MOST_TOKENS, _MOST_PARAMETER_USES // network.num_parameters(), _MOST_LOGITS // vocabulary)
    budget = max(budget, _FEWEST_TOKENS)
    # RoBERTa's positions start after the id of its padding token.
    offset = 1 + (getattr(getattr(network.base_model, "embeddings", None), "padding_idx", None) or -1)
    length = min(budget, (getattr(config, "max_position_embeddings", None) or budget) - offset)
    named = (getattr(config, f"{role}_token_id", None) for role in ("pad", "bos", "eos"))
    special = [0, vocabulary - 1, *(token for token in named if isinstance(token, int) and 0 <= token < vocabulary)]
    shuffled = torch.randperm(vocabulary, generator=torch.Generator().manual_seed(0))
    ids = torch.cat([shuffled[:1], torch.tensor(special), shuffled])
    rows = min(budget // length, math.ceil(len(ids) / length))
    return ids[torch.arange(rows * length) % len(ids)].reshape(rows, length).to(network.device)


def relative_gap(logits: Tensor, reference: Tensor) -> float:
    """Return the largest difference between two sets of logits, as a share of the largest in `reference`."""
    return float((logits - reference).abs().max() / (1 + reference.abs().max()))


def _rebuild(model: Any) -> Any:
    """Return a network of transformers' own class that shares the weights of `model`."""
    # A class from a model's own code often has the name of the one that transformers later adopted.
    named = (getattr(transformers, base.__name__, None) for base in type(model).__mro__)
    kind: Any = next(match for match in named if match is not None)
    own = isinstance(model.config, kind.config_class)
    config = copy.deepcopy(model.config) if own else kind.config_class.from_dict(model.config.to_dict())
    config.update(PLAIN_OUTPUTS)
    vars(config).pop("auto_map", None)
    if config._attn_implementation != "sdpa":
        config._attn_implementation = "eager"
    with torch.device("meta"):
        network = kind(config)
    shared: dict[int, tuple[Tensor, Tensor]] = {}  # Weights that are tied in the model stay tied in the copy.
    for name, empty in [*network.named_parameters(remove_duplicate=False), *network.named_buffers()]:
        tensor: Any = reduce(getattr, name.split("."), model)
        if tensor.shape != empty.shape:
            raise ValueError(f"{name} has the shape {list(tensor.shape)}, and the config says {list(empty.shape)}.")
        is_weight = isinstance(empty, torch.nn.Parameter)
        same = torch.nn.Parameter(tensor.detach(), requires_grad=False) if is_weight else tensor.clone()
        owner, _, attribute = name.rpartition(".")
        setattr(network.get_submodule(owner), attribute, shared.setdefault(id(tensor), (tensor, same))[1])
    if hasattr(model, "generation_config"):
        network.generation_config = copy.deepcopy(model.generation_config)
    return network.eval()


def _output(model: Any, ids: Tensor) -> Tensor:
    """Return the logits, or a bare body's hidden states, without dropout. Each module then gets its mode back."""
    modes = [(module, module.training) for module in model.modules()]
    try:
        output = model.eval()(input_ids=ids)
    finally:
        for module, training in modes:
            module.training = training
    first: Tensor = output if isinstance(output, Tensor) else getattr(output, "logits", None)  # type: ignore[assignment]
    return (output[0] if first is None else first).float()
