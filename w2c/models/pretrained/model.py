"""`LanguageModel`, one interface to a loaded Hugging Face model of any architecture, for recording and patching."""

import hashlib
import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from transformers.pytorch_utils import Conv1D

from w2c.models.patching import Edit, Subject, hook_input, hook_output, replacing_forward
from w2c.models.pretrained.anatomy import dissect
from w2c.models.pretrained.batches import Batch, chunks, packed, padded
from w2c.models.pretrained.mlps import MlpFinder, Modules
from w2c.models.pretrained.tokens import Tokenizer
from w2c.models.sites import Head, Site
from w2c.runs.errors import UserError

MAX_ATTENTION_WEIGHTS = 2**28  # The chosen heads' attention on one sequence may take 1 GB.
_HASHED_VALUES_PER_TENSOR = 4096


class LanguageModel(Subject[Batch]):
    """A transformers network and its tokenizer, with every kind of `Site` open to recording and patching."""

    def __init__(self, name: str, network: Any, tokenizer: Tokenizer, *, causal: bool, predicts_tokens: bool) -> None:
        super().__init__()
        self.name = name
        self.network = network
        self.tokenizer = tokenizer
        self.causal = causal
        self.predicts_tokens = predicts_tokens  # A classifier, for one, has no output layer for tokens.
        self._anatomy = anatomy = dissect(network)
        self.tap, self.body, self.blocks = anatomy.tap, anatomy.body, anatomy.blocks
        self.heads_per_layer, self.max_positions = anatomy.heads_per_layer, anatomy.max_positions
        self.heads = [Head(layer, number) for layer, number in np.ndindex(len(self.blocks), self.heads_per_layer)]
        self.vocabulary_size: int = network.get_input_embeddings().num_embeddings
        self.windows = self.tap.windows  # Each layer's sliding window in tokens, or None if it has none.
        # The network counts its windows and its causal mask in columns, so a packed row must not reach their ends.
        self.widest_packing = min([self.max_positions, *filter(None, self.windows)])

    @property
    def device(self) -> torch.device:
        return torch.device(self.network.device)

    @property
    def cores(self) -> int:
        """The number of CPU cores that the run may use. A sweep gives each job its share."""
        return torch.get_num_threads()

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the weights of the network's body, with any adapter merged into them."""
        return _hash_of(self.network.base_model.named_parameters())

    @cached_property
    def output_fingerprint(self) -> str | None:
        """A hash of the output embeddings, which an adapter may change on their own. None if the model has none."""
        return _hash_of(self.network.get_output_embeddings().named_parameters()) if self.predicts_tokens else None

    @cached_property
    def mlps(self) -> Modules:
        """The `mlp` sites with their modules. A model in which they cannot be found is refused."""
        if (found := MlpFinder(self, self._anatomy, self._probe).outputs()) is None:
            raise UserError(
                f"w2c cannot tell the MLPs of {self.name} from its residual stream, so it cannot explain it."
            )
        return found

    @cached_property
    def neurons(self) -> Modules:
        """Each layer's `neuron` site, with the linear layer that reads it. A mixture of experts is refused."""
        if (found := MlpFinder(self, self._anatomy, self._probe).neuron_readers(self.mlps)) is None:
            raise UserError(f"The MLPs of {self.name} do not each have one layer of neurons, which w2c could patch.")
        return found

    @cached_property
    def neuron_counts(self) -> dict[int, int]:
        """The number of neurons in each layer that has an MLP."""
        recorded = self.run(self._probe, record=self.neurons).activations
        return {site.layer: values.shape[-1] for site, values in recorded.items()}

    def output_projection(self, layer: int) -> torch.nn.Module:
        """Return the linear layer that reads the outputs of a layer's heads, side by side."""
        if layer not in self._output_projections:
            raise UserError(f"No linear layer of {self.name} reads its heads' outputs directly, so none can be scaled.")
        return self._output_projections[layer]

    @cached_property
    def _output_projections(self) -> dict[int, torch.nn.Module]:
        """Each layer's attention output projection, found as the linear layer whose input is the heads' outputs."""
        inputs: dict[torch.nn.Module, torch.Tensor] = {}
        with ExitStack() as hooks:
            for module in self.body.modules():
                if isinstance(module, torch.nn.Linear | Conv1D):
                    hooks.enter_context(
                        module.register_forward_pre_hook(lambda own, read: inputs.update({own: read[0]}))
                    )
            heads = self.run(self._probe, record=[Site("head", layer) for layer in range(len(self.blocks))]).activations
        return {
            site.layer: module
            for site, outputs in heads.items()
            for module in self.blocks[site.layer].modules()
            if module in inputs and inputs[module].equal(outputs.transpose(1, 2).flatten(2))
        }

    @cached_property
    def reusable_sites(self) -> list[Site]:
        """The residual sites to record, so that a patched run can `reuse` them and skip the layers below its patch.

        There are none if a later layer reads keys and values that an earlier one left, as in Gemma 4, or if the
        residual stream has more axes, as in Gemma 3n. Trying it on one sequence tells.
        """
        sites, batch = [Site("residual", layer) for layer in range(len(self.blocks) - 1)], self._probe
        try:
            expected, residuals = self.run(batch, record=sites)
            for site in {*sites[:1], *sites[-1:]}:
                with self._skipping(site, residuals[site]):
                    if residuals[site].shape[:-1] != batch.shape or not self.hidden(batch).allclose(expected):
                        return []
        except (
            KeyError,
            IndexError,
            AttributeError,
            TypeError,
            ValueError,
            RuntimeError,
        ):  # From the model's code.
            return []
        return sites

    @property
    def _probe(self) -> Batch:
        return padded([self.tokenizer.encode("Anna gave Tom", self.max_positions)], causal=self.causal)

    def _hook(self, site: Site, edit: Edit) -> AbstractContextManager[Any]:
        if site.layer not in range(len(self.blocks)):
            raise ValueError(f"{self.name} has no layer {site.layer}.")

        def by_row(values: torch.Tensor) -> torch.Tensor:
            """Some MLPs work on the tokens of all rows as one list. Some blocks add to their output in place."""
            mask = self.tap.mask
            is_flat = mask is not None and values.shape[:-1] == (len(mask) * mask.shape[-1],)
            shaped = values.unflatten(0, (len(mask), -1)) if is_flat and mask is not None else values
            return edit(shaped).reshape(values.shape).clone()

        if site.kind == "embedding":
            return hook_output(self.network.get_input_embeddings(), by_row)
        if site.kind == "neuron":
            return hook_input(self.neurons[site], by_row)
        if site.kind == "mlp":
            return hook_output(self.mlps[site], by_row)
        return hook_output(self.blocks[site.layer] if site.kind == "residual" else self.tap.points[site], edit)

    def _skipping(self, site: Site, residual: torch.Tensor) -> AbstractContextManager[Any]:
        output = (residual, None) if self._anatomy.blocks_return_tuples else residual
        return replacing_forward(self.blocks[: site.layer + 1], lambda *_, **__: output)

    def longest_text(self, heads: int) -> int:
        """Return the most tokens that the model takes and for which this many heads' attention fits in memory."""
        return min(self.max_positions, math.isqrt(MAX_ATTENTION_WEIGHTS // heads))

    def check_heads(self, heads: Sequence[Head], tokens: int) -> None:
        """Refuse heads that the model lacks, and sequences that are too long for it or for memory."""
        if missing := [head for head in heads if head not in self.heads]:
            raise UserError(f"{self.name} has no head {missing[0]}. Its heads run from L0H0 to {self.heads[-1]}.")
        if tokens > self.max_positions:
            raise UserError(f"{self.name} has {self.max_positions} positions. Set task.max_tokens to at most that.")
        if tokens > (most := self.longest_text(len(heads))):
            raise UserError(f"With {len(heads)} heads the limit is {most} tokens, not {tokens}. Use fewer of either.")

    def confine(self, matrices: np.ndarray, heads: Sequence[Head]) -> np.ndarray:
        """Return replacement attention matrices without the weight that lies outside each head's window.

        Rows are scaled to sum to 1 again. One that has no weight left stays empty, so the head outputs 0 there.

        Args:
            matrices: The last rows of each head's matrix, (heads, rows, n), or of one matrix for all heads.
            heads: The heads whose attention they replace.
        """
        queries, size = matrices.shape[-2:]
        reach = np.array([self.windows[head.layer] or size for head in heads])
        if (reach >= size).all():
            return matrices
        kept = matrices * (np.abs(np.arange(size - queries, size)[:, None] - np.arange(size)) < reach[:, None, None])
        totals = kept.sum(axis=-1, keepdims=True)
        return np.asarray(np.divide(kept, totals, out=kept, where=totals > 0))

    def sharing_prefixes(self, sequences: Sequence[Sequence[int]]) -> Batch:
        """Pack the sequences into one row, or pad them if this decoder would read such a row wrongly."""
        batch = packed(sequences)
        return batch if batch.shape[1] <= self.widest_packing else padded(sequences, causal=True)

    def hidden(self, batch: Batch, /) -> torch.Tensor:
        """Return the final hidden states, (rows, columns, width)."""
        ids, positions, visible = (torch.from_numpy(array).to(self.device) for array in batch.arrays())
        # The network makes its own mask and, unless sequences share a row, counts the positions in its own way.
        inputs: dict[str, Any] = {"input_ids": ids, "attention_mask": torch.ones_like(ids), "use_cache": False}
        if len(batch.spans) > batch.shape[0]:
            if batch.shape[1] > self.widest_packing:
                raise ValueError(f"{self.name} cannot read a packed row this wide. Use sharing_prefixes.")
            inputs["position_ids"] = positions
        dtype = self.network.dtype
        mask = torch.zeros(visible.shape, dtype=dtype, device=self.device).masked_fill(~visible, torch.finfo(dtype).min)
        self.tap.mask = mask[:, None]
        try:
            hidden: torch.Tensor = self.body(**inputs).last_hidden_state
        finally:
            self.tap.mask = None
        return hidden

    def log_probabilities(self, hidden: torch.Tensor, among: torch.Tensor | None = None) -> torch.Tensor:
        """Return token log-probabilities, (..., tokens).

        The network's own forward pass runs with its body skipped, so that any cap or scale of its logits applies.

        Args:
            hidden: Final hidden states, (..., width).
            among: Token ids to normalise over, for decoders. None means the whole vocabulary.
        """
        output = self._anatomy.body_output(last_hidden_state=hidden.reshape(1, -1, hidden.shape[-1]))
        with ExitStack() as changes:
            changes.enter_context(replacing_forward([self.body], lambda *_, **__: output))
            if among is not None:
                layer = self.network.get_output_embeddings()
                bias = None if layer.bias is None else layer.bias[among]
                few = partial(torch.nn.functional.linear, weight=layer.weight[among], bias=bias)
                changes.enter_context(replacing_forward([layer], few))
            logits = self.network(input_ids=torch.zeros((1, 1), dtype=torch.long, device=self.device)).logits
        scores: torch.Tensor = logits.reshape(*hidden.shape[:-1], logits.shape[-1])
        return scores.log_softmax(dim=-1, dtype=torch.float32)

    def attention(self, sequences: Sequence[Sequence[int]], heads: Sequence[Head]) -> Iterator[np.ndarray]:
        """Yield the attention of distinct `heads` on each sequence, (heads, n, n). One batch is in memory at a time."""
        for chunk in chunks(sequences):
            yield from self._capture(padded(sequences[chunk], causal=self.causal), heads)

    def _capture(self, batch: Batch, heads: Sequence[Head]) -> Iterable[np.ndarray]:
        rows, columns = batch.shape
        captured = np.empty((rows, len(heads), columns, columns), np.float32)
        slots = {head.attention: slot for slot, head in enumerate(heads)}
        self.read(batch, list(slots), lambda site, weights: np.copyto(captured[:, slots[site]], weights.cpu().numpy()))
        return [captured[span.row, :, : len(span.ids), : len(span.ids)] for span in batch.spans]


def _hash_of(weights: Iterable[tuple[str, torch.Tensor]]) -> str:
    """Hash evenly spaced values from every tensor. File layout, device and `dtype` do not change the result."""
    digest = hashlib.sha256()
    for _, weight in sorted(weights):
        values = weight.detach().reshape(-1)[:: weight.numel() // _HASHED_VALUES_PER_TENSOR + 1]
        digest.update(values.to("cpu", torch.bfloat16).float().contiguous().numpy().tobytes())
    return digest.hexdigest()[:32]
