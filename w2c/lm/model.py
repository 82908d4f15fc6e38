"""A loaded model, seen the same way whatever its family."""

import hashlib
import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch

from w2c.lm.attention import Edit, OutputEdit, Tap
from w2c.lm.batches import Batch, chunks, padded
from w2c.lm.names import Head
from w2c.lm.tokens import Tokenizer
from w2c.runs.errors import UserError

MAX_ATTENTION_WEIGHTS = 2**28  # Of one sequence, over the chosen heads: 1 GB.
_HASHED_VALUES_PER_TENSOR = 4096


@dataclass(frozen=True)
class Family:
    """Where a family keeps its blocks (within the base model), a block's attention, and the output layers."""

    causal: bool
    blocks: str
    attention: str
    output: str


FAMILIES = {
    "gpt2": Family(causal=True, blocks="h", attention="attn", output="lm_head"),
    "llama": Family(causal=True, blocks="layers", attention="self_attn", output="lm_head"),
    "bert": Family(causal=False, blocks="encoder.layer", attention="attention.self", output="cls"),
}


class LanguageModel:
    """A transformers network and its tokenizer, with every head's attention open to reading and editing."""

    def __init__(self, name: str, network: Any, tokenizer: Tokenizer, *, predicts_tokens: bool) -> None:
        self.name = name
        self.network = network
        self.tokenizer = tokenizer
        self.predicts_tokens = predicts_tokens  # False for, say, a classifier saved without the output layers.
        self._family = FAMILIES[network.config.model_type]
        self.causal = self._family.causal
        self.blocks = list(network.base_model.get_submodule(self._family.blocks))
        self.heads_per_layer: int = network.config.num_attention_heads
        self.max_positions: int = network.config.max_position_embeddings
        self.heads = [Head(layer, number) for layer, number in np.ndindex(len(self.blocks), self.heads_per_layer)]
        self.tap = Tap()
        for layer, block in enumerate(self.blocks):
            attention = block.get_submodule(self._family.attention)
            attention.w2c_layer, attention.w2c_tap = layer, self.tap

    @property
    def device(self) -> torch.device:
        return torch.device(self.network.device)

    @cached_property
    def fingerprint(self) -> str:
        """A hash of evenly spaced weights from every tensor. File layout, device and `dtype` do not change it."""
        digest = hashlib.sha256()
        for _, weight in sorted(self.network.base_model.named_parameters()):
            values = weight.detach().reshape(-1)[:: weight.numel() // _HASHED_VALUES_PER_TENSOR + 1]
            digest.update(values.to("cpu", torch.bfloat16).float().contiguous().numpy().tobytes())
        return digest.hexdigest()[:32]

    def longest_text(self, heads: int) -> int:
        """The most tokens that the model takes, and for which this many heads' matrices fit in memory."""
        return min(self.max_positions, math.isqrt(MAX_ATTENTION_WEIGHTS // heads))

    def check_heads(self, heads: Sequence[Head], tokens: int) -> None:
        """Refuse heads that the model lacks, and sequences that are too long for it or for memory."""
        if missing := [head for head in heads if head not in self.heads]:
            raise UserError(f"{self.name} has no head {missing[0]}. Its heads run from L0H0 to {self.heads[-1]}.")
        if tokens > self.max_positions:
            raise UserError(f"{self.name} has {self.max_positions} positions. Set task.max_tokens to at most that.")
        if tokens > (most := self.longest_text(len(heads))):
            raise UserError(f"With {len(heads)} heads the limit is {most} tokens, not {tokens}. Use fewer of either.")

    def hidden(self, batch: Batch, edit: Edit | None = None, edit_outputs: OutputEdit | None = None) -> torch.Tensor:
        """The last hidden states (rows, columns, width), with every layer's attention and head outputs edited."""
        ids, positions, visible = (torch.from_numpy(array).to(self.device) for array in batch.arrays())
        dtype = self.network.dtype
        mask = torch.zeros(visible.shape, dtype=dtype, device=self.device).masked_fill(~visible, torch.finfo(dtype).min)
        self.tap.edit, self.tap.edit_outputs = edit, edit_outputs
        try:
            inputs = {"input_ids": ids, "position_ids": positions, "attention_mask": mask[:, None]}
            hidden: torch.Tensor = self.network.base_model(**inputs, use_cache=False).last_hidden_state
        finally:
            self.tap.edit = self.tap.edit_outputs = None
        return hidden

    def log_probabilities(self, hidden: torch.Tensor) -> torch.Tensor:
        """Of every token of the vocabulary, from last hidden states (..., width)."""
        logits: torch.Tensor = self.network.get_submodule(self._family.output)(hidden)
        return logits.log_softmax(dim=-1, dtype=torch.float32)

    def attention(self, sequences: Sequence[Sequence[int]], heads: Sequence[Head]) -> Iterator[np.ndarray]:
        """For each sequence, the attention (heads, n, n) of `heads`. One batch is in memory at a time."""
        for chunk in chunks(sequences):
            yield from self._capture(padded(sequences[chunk], causal=self.causal), heads)

    def _capture(self, batch: Batch, heads: Sequence[Head]) -> Iterable[np.ndarray]:
        rows, columns = batch.shape
        captured = np.empty((rows, len(heads), columns, columns), np.float32)
        last_layer = max(head.layer for head in heads)

        def record(layer: int, weights: torch.Tensor) -> torch.Tensor:
            slots = [slot for slot, head in enumerate(heads) if head.layer == layer]
            captured[:, slots] = weights[:, [heads[slot].number for slot in slots]].cpu().numpy()
            if layer == last_layer:
                raise _CapturedError
            return weights

        with suppress(_CapturedError):
            self.hidden(batch, record)
        return [captured[span.row, :, : len(span.ids), : len(span.ids)] for span in batch.spans]


class _CapturedError(Exception):
    """Ends a forward pass early, once the last layer of interest has been seen."""
