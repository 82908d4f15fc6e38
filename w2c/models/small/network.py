"""The untouched model, which programs are measured against. Its forward pass shares nothing with the translation."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor

from w2c.models.small.batching import TokenBatch
from w2c.models.small.description import Transformer


class Network(ABC):
    """A frozen model in single precision. `config` and `weights` are all that it takes to load it again."""

    def __init__(self, config: Mapping[str, Any], weights: Mapping[str, Tensor]) -> None:
        self.config, self.weights = config, weights
        self.device = next(iter(weights.values())).device
        self._hooks_in_use = threading.RLock()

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

        def replace_heads(layer: int, outputs: Tensor) -> None:
            for name, values in (patch or {}).items():
                if (place := self.description.heads[name])[0] == layer:
                    outputs[:, :, place[1]] = values

        stream = self._run(tokens, replace_heads)
        return self._unembed(stream[torch.arange(len(rows), device=self.device)[:, None], rows])

    @torch.no_grad()
    def head_outputs(self, tokens: TokenBatch) -> dict[str, Tensor]:
        """Return each head's output before the output projection, with the shape (sequences, tokens, head size)."""
        layers: dict[int, Tensor] = {}
        self._run(tokens, layers.__setitem__)
        return {name: layers[layer][:, :, head] for name, (layer, head) in self.description.heads.items()}

    def _run(self, tokens: TokenBatch, visit: Callable[[int, Tensor], None]) -> Tensor:
        """Run the model. `visit` may edit each layer's head outputs in place: (sequences, tokens, heads, size)."""

        def hook(layer: int, _: torch.nn.Module, inputs: tuple[Tensor]) -> tuple[Tensor]:
            heads = len(self.description.blocks[layer].attention.query.matrix)
            visit(layer, (outputs := inputs[0].clone()).unflatten(-1, (heads, -1)))
            return (outputs,)

        with self._hooks_in_use, ExitStack() as hooks:
            for layer, module in enumerate(self._head_readers()):
                hooks.enter_context(module.register_forward_pre_hook(partial(hook, layer)))
            return self._final_stream(tokens)

    @abstractmethod
    def _describe(self) -> Transformer: ...

    @abstractmethod
    def _final_stream(self, tokens: TokenBatch) -> Tensor:
        """Return the residual stream after the final norm, with the shape (sequences, tokens, width)."""

    @abstractmethod
    def _unembed(self, stream: Tensor) -> Tensor: ...

    @abstractmethod
    def _head_readers(self) -> Sequence[torch.nn.Module]:
        """Return, for each layer, the module whose input is the concatenated outputs of its heads."""
