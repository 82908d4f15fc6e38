"""The untouched model, which programs are measured against. Its forward pass shares nothing with the translation."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from w2c.models.patching import Edit, Subject, hook_input
from w2c.models.sites import Site
from w2c.models.small.batching import TokenBatch
from w2c.models.small.description import Transformer


class Network(Subject[TokenBatch]):
    """A frozen model in single precision. `config` and `weights` are all that it takes to load it again."""

    _head_readers: Sequence[torch.nn.Module]  # For each layer, the module whose input is its heads' joined outputs.

    def __init__(self, config: Mapping[str, Any], weights: Mapping[str, Tensor]) -> None:
        super().__init__()
        self.config, self.weights = config, weights
        self.device = next(iter(weights.values())).device

    @cached_property
    def description(self) -> Transformer:
        """The model's weights in the family-neutral form that translation reads."""
        return self._describe()

    @torch.no_grad()
    def logits(self, tokens: TokenBatch, rows: Tensor, patch: Mapping[str, Tensor] | None = None) -> Tensor:
        """Return the logits at some positions, with the shape (sequences, rows, outputs).

        Args:
            tokens: The inputs.
            rows: The indices of the tokens to read in each sequence, (sequences, rows).
            patch: Outputs that replace those of the named heads, each (sequences, tokens, head size).
        """
        stream, _ = self.run(tokens, {self.description.heads[name].output: new for name, new in (patch or {}).items()})
        return self._unembed(stream[torch.arange(len(rows), device=self.device)[:, None], rows])

    @torch.no_grad()
    def head_outputs(self, tokens: TokenBatch) -> dict[str, Tensor]:
        """Return each head's output before the output projection, with the shape (sequences, tokens, head size)."""
        _, layers = self.run(tokens, record=[Site("head", layer) for layer in range(len(self.description.blocks))])
        return {name: layers[head.output.whole][:, head.number] for name, head in self.description.heads.items()}

    @torch.no_grad()
    def attention(self, tokens: TokenBatch) -> dict[str, Tensor]:
        """Return each head's attention weights, with the shape (sequences, queries, keys)."""
        with self._hooks_in_use:
            layers = self._attention_weights(tokens)
        return {name: layers[head.layer][:, head.number] for name, head in self.description.heads.items()}

    def _hook(self, site: Site, edit: Edit) -> AbstractContextManager[Any]:
        if site.kind != "head":
            raise ValueError(f"A small model has only head sites, and so not {site}.")
        heads = len(self.description.blocks[site.layer].attention.query.matrix)

        def by_head(joined: Tensor) -> Tensor:
            return edit(joined.unflatten(-1, (heads, -1)).transpose(1, 2)).transpose(1, 2).flatten(2)

        return hook_input(self._head_readers[site.layer], by_head)

    @abstractmethod
    def _describe(self) -> Transformer: ...

    @abstractmethod
    def _attention_weights(self, tokens: TokenBatch) -> Sequence[Tensor]:
        """Return each layer's attention weights, with the shape (sequences, heads, queries, keys)."""

    @abstractmethod
    def _unembed(self, stream: Tensor) -> Tensor: ...
