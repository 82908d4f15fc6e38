"""Finding a network's MLPs and their neurons by watching a forward pass, and testing the choice by freezing them."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager, ExitStack
from typing import Any

from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from w2c.models.patching import Edit, Subject, hook_input, hook_output
from w2c.models.pretrained.anatomy import Anatomy, watching
from w2c.models.pretrained.batches import Batch
from w2c.models.sites import Site

Modules = dict[Site, nn.Module]


class MlpFinder:
    """Looks for the MLPs of `model` in its forward pass on the short `batch`."""

    def __init__(self, model: Subject[Batch], anatomy: Anatomy, batch: Batch) -> None:
        self._model, self._anatomy, self._batch = model, anatomy, batch
        with watching(anatomy.body) as calls:
            model.hidden(batch)
        self._called = [module for module, _ in calls]

    def outputs(self) -> Modules | None:
        """Return the modules by which the MLPs, or mixtures of experts, write to the residual stream, or None.

        They are the parts of a block that have weight matrices and run after its attention. Freezing them must leave
        the heads' direct path to the output open, which fails if the residual stream passes through one.
        """
        by_layer = list(map(self._parts, self._anatomy.blocks, self._anatomy.tap.layers))
        for found in (by_layer, list(map(_linear_layers, by_layer))):
            mlps = {
                Site("mlp", layer, number if len(parts) > 1 else None): part
                for layer, parts in enumerate(found)
                for number, part in enumerate(parts)
            }
            if self._effect(mlps).any() or not self._effect({}).any():
                return mlps
        return None

    def neuron_readers(self, mlps: Modules) -> Modules | None:
        """Return each MLP's last linear layer, whose inputs are its neurons, or None.

        Freezing the neurons must be the same as freezing the MLPs, which it is not in a mixture of experts.
        """
        layer_of = {one: site.layer for site, part in mlps.items() for one in _linear_layers([part])}
        readers = {Site("neuron", layer_of[module]): module for module in self._called if module in layer_of}
        return readers if self._effect(readers, hook_input).equal(self._effect(mlps)) else None

    def _parts(self, block: nn.Module, attention: nn.Module) -> list[nn.Module]:
        after = set(self._called[self._called.index(attention) : self._called.index(block)])
        ran = [part for part in block.children() if part in after and attention not in part.modules()]
        parts = [part for part in ran if any(weight.ndim > 1 for weight in part.parameters())]
        # An MLP is one module, unless its linear layers lie loose in the block. Loose ones beside it are gates.
        return [part for part in parts if not isinstance(part, nn.Linear | Conv1D)] or parts

    def _effect(
        self,
        frozen: Mapping[Site, nn.Module],
        hook: Callable[[nn.Module, Edit], AbstractContextManager[Any]] = hook_output,
    ) -> Tensor:
        """Return the hidden states' change when all heads' outputs are shifted, while `frozen` keep their values."""

        def holding() -> Edit:
            held: dict[str, Tensor] = {}
            return lambda value: held.setdefault("first", value).clone()

        shift = {Site("head", layer): (lambda outputs: outputs + 1) for layer in range(len(self._anatomy.blocks))}
        with ExitStack() as hooks:
            for module in frozen.values():
                hooks.enter_context(hook(module, holding()))
            plain = self._model.hidden(self._batch)
            return self._model.run(self._batch, shift).output - plain


def _linear_layers(parts: Iterable[nn.Module]) -> list[nn.Module]:
    """Return the linear layers within `parts`. A router that subclasses one counts too."""
    return [layer for part in parts for layer in part.modules() if isinstance(layer, nn.Linear | Conv1D)]
