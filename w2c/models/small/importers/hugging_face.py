"""Importing Hugging Face decoders, which run through transformers' code and are described from their modules."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
import transformers
from torch import Tensor

from w2c.models.pretrained.checkpoints import read_network
from w2c.models.pretrained.source import Pretrained
from w2c.models.small.architecture import ACTIVATIONS, CAUSAL, LIMITS, MASKED_TOKEN
from w2c.models.small.batching import TokenBatch
from w2c.models.small.description import Affine, Attention, Block, FeedForward, Norm, Transformer
from w2c.models.small.network import Network
from w2c.runs.errors import UserError


class HuggingFaceNetwork(Network):
    """A model of one of the families in `_DESCRIBERS`."""

    def __init__(self, model: Any) -> None:
        _check_options(model.config)
        self._model = model.eval().requires_grad_(False)
        super().__init__(json.loads(model.config.to_json_string()), dict(model.named_parameters()))
        self._causal, self._padding = self.config.get(CAUSAL, True), self.config.get(MASKED_TOKEN)
        endings = (".attn.c_proj", ".attention.out_proj", ".attention.dense", ".self_attn.o_proj")
        self._head_readers = [module for name, module in model.named_modules() if name.endswith(endings)]

    def _describe(self) -> Transformer:
        body = self._model.base_model
        blocks, final_norm = _DESCRIBERS[self.config["model_type"]](body, self._model.config)
        positions = body.wpe.weight.detach() if hasattr(body, "wpe") else None
        embedding, unembedding = body.get_input_embeddings().weight.detach(), self._model.get_output_embeddings()
        return Transformer(
            embedding, positions, blocks, _norm(final_norm), _linear(unembedding), self._causal, self._padding
        )

    def hidden(self, tokens: TokenBatch, /) -> Tensor:
        return final_stream(self._model, tokens, self._visible(tokens))

    def _visible(self, tokens: TokenBatch) -> Tensor | None:
        if self._padding is not None:
            return tokens.real & (tokens.ids != self._padding)
        return None if self._causal else tokens.real

    def _attention_weights(self, tokens: TokenBatch) -> Sequence[Tensor]:
        usual = self._model.config._attn_implementation
        self._model.set_attn_implementation("eager")  # The faster kinds never form the weights.
        try:
            return _forward(self._model, tokens, self._visible(tokens), output_attentions=True).attentions
        finally:
            self._model.set_attn_implementation(usual)

    def _unembed(self, stream: Tensor) -> Tensor:
        return self._model.get_output_embeddings()(stream)


def _check_options(config: Any) -> None:
    """Refuse the options of a config that change the forward pass in a way that a description cannot hold."""
    rope = getattr(config, "rope_parameters", None) or {}
    if config.model_type not in _DESCRIBERS:  # transformers turns a Mistral with `layer_types` into a Ministral.
        option = f"layer_types, and so has the architecture {config.model_type}"
    elif rope.get("rope_type") == "longrope" and rope["original_max_position_embeddings"] < min(
        config.max_position_embeddings, LIMITS["positions"]
    ):
        option = "the rope_type longrope, whose frequencies depend on the length of the input"
    elif config.model_type == "gpt_neo" and not getattr(config, CAUSAL, True):
        option = f"{CAUSAL}=false, which transformers' GPT-Neo ignores"
    else:
        return
    raise UserError(f"The model cannot be decompiled: its config sets {option}.")


def final_stream(model: Any, tokens: TokenBatch, visible: Tensor | None = None) -> Tensor:
    """Return the stream after the final norm, (sequences, tokens, width). Only `visible` keys are seen, or else all."""
    return _forward(model, tokens, visible).last_hidden_state


def _forward(model: Any, tokens: TokenBatch, visible: Tensor | None, **options: bool) -> Any:
    # Without a mask, transformers takes the padding's restarting positions for several packed sequences.
    mask = torch.ones_like(tokens.ids) if visible is None else visible.long()
    return model.base_model(
        input_ids=tokens.ids, position_ids=tokens.positions, attention_mask=mask, use_cache=False, **options
    )


def load_pretrained(source: Pretrained, changes: Mapping[str, Any], device: torch.device) -> HuggingFaceNetwork:
    """Load the model in a folder or on the Hub, with `changes` to its config. A `.bin` is read as tensors only."""
    model, missing = read_network(source, changes=changes, pickles=True)
    if missing:
        raise UserError(f"{source.path} lacks {len(missing)} of its weights, such as {missing[0]}.")
    return HuggingFaceNetwork(model.to(device))


def new_model(config: Mapping[str, Any]) -> Any:
    """Return a model of this config, with random weights."""
    return transformers.AutoModelForCausalLM.from_config(transformers.AutoConfig.for_model(**config))


def _gpt2(body: Any, config: Any) -> tuple[list[Block], Any]:
    blocks = []
    for layer, block in enumerate(body.h):
        attn, heads = block.attn, config.n_head
        matrices, biases = attn.c_attn.weight.chunk(3, -1), attn.c_attn.bias.chunk(3)
        query, key, value = (_by_head(Affine.of(*pair), heads) for pair in zip(matrices, biases, strict=True))
        temperature = (config.n_embd // heads) ** 0.5 if config.scale_attn_weights else 1
        temperature *= layer + 1 if config.scale_attn_by_inverse_layer_idx else 1
        attention = Attention(_norm(block.ln_1), query, key, value, _linear(attn.c_proj), temperature)
        blocks.append(Block(attention, _mlp(block.ln_2, block.mlp.c_fc, block.mlp.c_proj, config.activation_function)))
    return blocks, body.ln_f


def _gpt_neo(body: Any, config: Any) -> tuple[list[Block], Any]:
    blocks = []
    for block in body.h:
        attn = block.attn.attention
        query, key, value = (
            _by_head(_linear(projection), config.num_heads) for projection in (attn.q_proj, attn.k_proj, attn.v_proj)
        )
        window = config.window_size if block.attn.attention_type == "local" else None
        attention = Attention(_norm(block.ln_1), query, key, value, _linear(attn.out_proj), 1.0, window=window)
        blocks.append(Block(attention, _mlp(block.ln_2, block.mlp.c_fc, block.mlp.c_proj, config.activation_function)))
    return blocks, body.ln_f


def _gpt_neox(body: Any, config: Any) -> tuple[list[Block], Any]:
    blocks = []
    for block in body.layers:
        joint = _by_head(_linear(block.attention.query_key_value), config.num_attention_heads)
        query, key, value = map(Affine, joint.matrix.chunk(3, -1), joint.bias.chunk(3, -1))
        output, temperature = _linear(block.attention.dense), 1 / block.attention.scaling
        attention = Attention(_norm(block.input_layernorm), query, key, value, output, temperature)
        mlp = _mlp(block.post_attention_layernorm, block.mlp.dense_h_to_4h, block.mlp.dense_4h_to_h, config.hidden_act)
        blocks.append(Block(_rotary(attention, body.rotary_emb), mlp, config.use_parallel_residual))
    return blocks, body.final_layer_norm


def _llama(body: Any, config: Any) -> tuple[list[Block], Any]:
    """Describe a Llama, or a Mistral or Qwen, which add a window, biases, or a norm on each query and key."""
    blocks, heads = [], config.num_attention_heads
    for block in body.layers:
        attn, mlp = block.self_attn, block.mlp
        query = _by_head(_linear(attn.q_proj), heads)
        key, value = (
            _by_head(_linear(projection), heads, attn.num_key_value_groups) for projection in (attn.k_proj, attn.v_proj)
        )
        window = config.sliding_window if config.model_type == "mistral" else getattr(attn, "sliding_window", None)
        if window is not None and not getattr(config, CAUSAL, True):
            window += 1  # transformers' two-sided window includes the keys at exactly that distance.
        attention = Attention(
            _norm(block.input_layernorm),
            query,
            key,
            value,
            _linear(attn.o_proj),
            1 / attn.scaling,
            window=window,
            query_norm=_norm(attn.q_norm) if hasattr(attn, "q_norm") else None,
            key_norm=_norm(attn.k_norm) if hasattr(attn, "k_norm") else None,
        )
        plain = _mlp(block.post_attention_layernorm, mlp.up_proj, mlp.down_proj, config.hidden_act)
        blocks.append(Block(_rotary(attention, body.rotary_emb), replace(plain, gate=_linear(mlp.gate_proj))))
    return blocks, body.norm


_DESCRIBERS = {"gpt2": _gpt2, "gpt_neo": _gpt_neo, "gpt_neox": _gpt_neox} | dict.fromkeys(
    ("llama", "mistral", "qwen2", "qwen3"), _llama
)


def _linear(module: Any) -> Affine:
    """Return a layer's map with inputs as rows. GPT-2's layers store it that way, and torch's the other way round."""
    return Affine.of(module.weight.T if isinstance(module, torch.nn.Linear) else module.weight, module.bias)


def _by_head(linear: Affine, heads: int, sharing: int = 1) -> Affine:
    """Split a map's columns by head. With grouped queries, each of the `sharing` heads of a group gets a copy."""
    matrix = linear.matrix.unflatten(1, (heads // sharing, -1)).transpose(0, 1)
    bias = linear.bias.unflatten(0, (heads // sharing, -1))
    return Affine(matrix.repeat_interleave(sharing, 0), bias.repeat_interleave(sharing, 0))


def _norm(module: Any) -> Norm:
    gain = module.weight.detach()
    if isinstance(module, torch.nn.LayerNorm):
        return Norm("layer", gain, module.bias.detach(), module.eps)
    return Norm("rms", gain, torch.zeros_like(gain), module.variance_epsilon)


def _mlp(norm: Any, up: Any, down: Any, activation: str) -> FeedForward:
    return FeedForward(_norm(norm), _linear(up), _linear(down), ACTIVATIONS[activation])


def _rotary(attention: Attention, rotary: Any) -> Attention:
    """Add rotary positions. Some kinds, such as YaRN, also scale the coordinates that they rotate."""
    frequencies, scaling, query = rotary.inv_freq.detach().float(), rotary.attention_scaling**2, attention.query
    rotated = torch.arange(query.bias.shape[-1], device=query.bias.device) < 2 * len(frequencies)
    # The temperature scales every coordinate, so the query undoes that for those that are not rotated.
    undo = torch.where(rotated, 1.0, 1 / scaling)
    query = Affine(query.matrix * undo, query.bias * undo)
    return replace(attention, query=query, frequencies=frequencies, temperature=attention.temperature / scaling)
