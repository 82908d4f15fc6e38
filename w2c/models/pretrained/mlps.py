"""Finding a network's MLPs by watching a forward pass, and freezing their outputs."""

import copy
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import nn
from transformers.pytorch_utils import Conv1D

from w2c.models.pretrained.batches import Batch, padded
from w2c.models.pretrained.model import LanguageModel
from w2c.runs.errors import UserError


def find_mlps(model: LanguageModel) -> list[nn.Module]:
    """Return the modules by which the MLPs, or mixtures of experts, write to the residual stream.

    They are the parts of a block that have weight matrices and run after its attention. The choice is tested: freezing
    them must leave the heads' direct path to the output open, which fails if the residual stream passes through one.
    """
    batch, called = padded([model.tokenizer.encode("Anna gave Tom")], causal=model.causal), list[nn.Module]()
    with ExitStack() as hooks:
        for module in model.body.modules():
            hooks.enter_context(module.register_forward_hook(lambda module, *_: called.append(module)))
        model.hidden(batch)
    found = []
    for block, attention in zip(model.blocks, model.tap.layers, strict=True):
        after = set(called[called.index(attention) : called.index(block)])
        parts = [part for part in block.children() if attention not in part.modules() and _has_matrices(part)]
        # An MLP is one module, unless its linear layers lie loose in the block. Loose ones beside it are gates.
        ran = [part for part in parts if part in after]
        found += [part for part in ran if not _is_linear(part)] or ran
    for mlps in (found, [layer for part in found for layer in part.modules() if _is_linear(layer)]):
        if _heads_reach_output(model, batch, mlps):
            return mlps
    raise UserError(f"w2c cannot tell the MLPs of {model.name} from its residual stream, so it cannot explain it.")


@contextmanager
def holding(modules: Sequence[nn.Module]) -> Iterator[None]:
    """A block for two forward passes, in the second of which `modules` give the outputs that they gave in the first."""
    held: dict[nn.Module, Any] = {}

    def hold(module: nn.Module, _: Any, output: Any) -> Any:
        # Some blocks add to an MLP's output in place, so they get a copy.
        return copy.deepcopy(held.setdefault(module, output))

    with ExitStack() as hooks:
        for module in modules:
            hooks.enter_context(module.register_forward_hook(hold))
        yield


def _heads_reach_output(model: LanguageModel, batch: Batch, mlps: Sequence[nn.Module]) -> bool:
    """Whether a change to the heads' outputs, if it has any effect, still has one while `mlps` are frozen."""

    def changed() -> torch.Tensor:
        return model.hidden(batch, edit_outputs=lambda _, outputs: outputs + 1)

    with holding(mlps):
        plain, frozen = model.hidden(batch), changed()
    return not torch.equal(plain, frozen) or torch.equal(plain, changed())


def _has_matrices(module: nn.Module) -> bool:
    return any(weight.ndim > 1 for weight in module.parameters())


def _is_linear(module: nn.Module) -> bool:
    """Whether `module` is a bare linear layer. A router that subclasses one counts too."""
    return isinstance(module, nn.Linear | Conv1D)
