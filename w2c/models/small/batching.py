"""Sequences in padded batches of similar length."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from w2c.tasks.tokens.base import Example

# A batch holds about this many supervised positions, within these numbers of sequences.
POSITIONS_PER_BATCH = 512
BATCH_SIZES = (4, 32)


def groups(examples: Sequence[Example]) -> Iterator[list[Example]]:
    """Yield the examples in batches of similar length, shortest first."""
    group: list[Example] = []
    for example in sorted(examples, key=lambda example: len(example.input_ids)):
        group.append(example)
        full = len(group) * sum(example.supervised) >= POSITIONS_PER_BATCH
        if len(group) == BATCH_SIZES[1] or (full and len(group) >= BATCH_SIZES[0]):
            yield group
            group = []
    if group:
        yield group


def padded(rows: Sequence[Sequence[int]], device: torch.device) -> tuple[Tensor, Tensor]:
    """Return the rows padded on the right with zeros, and a mask that is false on the padding, both (rows, longest)."""
    lengths = torch.tensor([len(row) for row in rows], device=device)
    width = int(lengths.max())
    values = torch.tensor([[*row, *[0] * (width - len(row))] for row in rows], device=device)
    return values, torch.arange(width, device=device) < lengths[:, None]


class TokenBatch(NamedTuple):
    """A batch of inputs, padded on the right. Each tensor has the shape (sequences, tokens)."""

    ids: Tensor
    positions: Tensor
    real: Tensor  # This mask is false on the padding.


def encode(examples: Sequence[Example], device: torch.device) -> TokenBatch:
    """Return the examples' token ids and positions as one padded batch."""
    ids, real = padded([example.input_ids for example in examples], device)
    offsets = torch.tensor([example.position_offset for example in examples], device=device)
    return TokenBatch(ids, (offsets[:, None] + torch.arange(ids.shape[1], device=device)) * real, real)
