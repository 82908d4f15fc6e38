"""A function of each position alone, computed in two halves so that a spare core can take one.

The halves are the same with or without that core, and so is the rounding.
"""

from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor

_HELPER: ContextVar[Executor | None] = ContextVar("helper", default=None)


@contextmanager
def helped_by(helper: Executor | None) -> Iterator[None]:
    """Within the block, this thread leaves the second halves to `helper`."""
    token = _HELPER.set(helper)
    try:
        yield
    finally:
        _HELPER.reset(token)


def in_halves(function: Callable[[Tensor], Tensor], inputs: Tensor) -> Tensor:
    """`function(inputs)`, where it treats the entries of the first axis apart and has no parameters to train."""
    outputs: Tensor = _InHalves.apply(function, inputs, torch.is_grad_enabled() and inputs.requires_grad)
    return outputs


def _both(work: Callable[[int], Tensor]) -> list[Tensor]:
    if (helper := _HELPER.get()) is None:
        return [work(0), work(1)]
    second = helper.submit(work, 1)
    return [work(0), second.result()]


class _InHalves(torch.autograd.Function):
    """Autograd would go back through both halves in one thread, so each keeps a graph of its own."""

    @staticmethod
    def forward(context: Any, function: Callable[[Tensor], Tensor], inputs: Tensor, with_graph: bool) -> Tensor:
        context.inputs = [half.requires_grad_(with_graph) for half in inputs.detach().tensor_split(2)]

        def run(half: int) -> Tensor:
            with torch.set_grad_enabled(with_graph):
                return function(context.inputs[half])

        context.outputs = _both(run)
        return torch.cat(context.outputs)

    @staticmethod
    def backward(context: Any, *slopes: Tensor) -> tuple[None, Tensor, None]:
        halves = slopes[0].tensor_split(2)
        found = _both(lambda half: torch.autograd.grad(context.outputs[half], context.inputs[half], halves[half])[0])
        return None, torch.cat(found), None
