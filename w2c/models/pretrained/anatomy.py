"""The parts of a transformers network, found by watching one forward pass instead of by their names."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from w2c.models.pretrained.attention import Tap, attach_tap

_POSITIONS_IF_UNSTATED = 2048


class UnsupportedError(Exception):
    """Raised, with the reason, when w2c cannot read or edit the attention of a network."""


@dataclass(frozen=True)
class Anatomy:
    """The parts of a network. `body` maps tokens to final hidden states, which it returns in a `body_output`."""

    tap: Tap
    body: Any
    body_output: type
    blocks: list[Any]
    blocks_return_tuples: bool
    heads_per_layer: int
    max_positions: int


def dissect(network: Any) -> Anatomy:
    """Attach a tap to `network`, and find its parts. Raises UnsupportedError unless each layer attends just once."""
    tap = attach_tap(network)
    tap.fetches = []
    with watching(network) as calls:
        network(input_ids=torch.zeros((1, 2), dtype=torch.long, device=network.device))
    fetches, tap.fetches = tap.fetches, None
    bodies = [(module, output) for module, output in calls if getattr(output, "last_hidden_state", None) is not None]
    if not (fetches and bodies):
        raise UnsupportedError("it has no attention that goes through transformers' attention interface")
    if fetches != [(layer, fetches[0][1]) for layer in range(len(fetches))]:
        raise UnsupportedError("its layers share their attention, or differ in their number of heads")
    body, output = bodies[-1]  # The outermost one ends last.
    blocks = _blocks(body, list(tap.layers))
    tuples = isinstance(dict(calls).get(blocks[0]), tuple)
    return Anatomy(tap, body, type(output), blocks, tuples, fetches[0][1], _max_positions(network))


@contextmanager
def watching(network: nn.Module) -> Iterator[list[tuple[nn.Module, Any]]]:
    """Open a block that lists each module of `network` with its output, in the order in which their calls end."""
    calls: list[tuple[nn.Module, Any]] = []
    with ExitStack() as hooks:
        for module in network.modules():
            hooks.enter_context(module.register_forward_hook(lambda module, _, output: calls.append((module, output))))
        yield calls


def _blocks(body: nn.Module, attentions: list[nn.Module]) -> list[nn.Module]:
    stacks = (
        module for module in body.modules() if isinstance(module, nn.ModuleList) and len(module) == len(attentions)
    )
    for stack in stacks:
        if all(attention in block.modules() for block, attention in zip(stack, attentions, strict=True)):
            return list(stack)
    raise UnsupportedError("it is not a stack of layers that each have one attention module")


def _max_positions(network: Any) -> int:
    """Return the length of the longest input. RoBERTa and its kin reserve their first positions for padding."""
    positions = getattr(network.config.get_text_config(), "max_position_embeddings", _POSITIONS_IF_UNSTATED)
    tables = (module for name, module in network.named_modules() if name.endswith("position_embeddings"))
    padding = next((getattr(table, "padding_idx", None) for table in tables), None)
    return int(positions if padding is None else positions - padding - 1)
