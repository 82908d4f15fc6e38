"""Defines the Discrete Transformer (arXiv 2601.05770) in torch, while its choices are still soft.

All seeds train at once, as a population along the first axis of each tensor. Columns are standardised, and a step
before the start holds the standardised value of a raw zero.

In shapes, P counts seeds, N rows, C columns of the stream, H heads or sub-MLPs, and W offsets.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from w2c.discrete.sizes import Kind, Size, Training

MASKED = -1e9  # Added to the logit of an option that is not allowed.
KNOTS = torch.linspace(-2.0, 2.0, 7)  # The bin edges of the piecewise-linear encoding, in standard deviations.
DEEP_REACH = 9  # The longest lag of a head in a later layer.
RIDGE = 1e-3  # Keeps the head solvable while soft heads still give nearly the same column.
# From this many layers on, products of products swamp the other columns, and small steps add up along a path. So the
# sub-MLPs' columns are standardised in each batch, and weights learn more slowly.
MANY_LAYERS = 3
LEAST_VARIANCE = 1e-6  # Standardising adds this to a column's variance, since a sub-MLP can be constant.


@dataclass
class Sampler:
    """Turns logits into weights: Gumbel-softmax at a temperature, or the argmax if there is none."""

    temperature: float | None
    generator: torch.Generator | None = None
    entropies: list[Tensor] | None = field(default=None)  # If a list, it collects [P, choices] for each draw.

    def choose(self, logits: Tensor) -> Tensor:
        """Return weights over the last axis of `logits`, with Gumbel noise if there is a generator."""
        if self.entropies is not None and self.temperature is not None:
            spread = torch.special.entr((logits.detach() / self.temperature).softmax(-1))
            self.entropies.append(spread.sum(-1).flatten(1))
        if self.temperature is not None and self.generator is not None:
            uniform = torch.rand(logits.shape, generator=self.generator).clamp_min_(1e-12).to(logits.device)
            logits = logits - uniform.log_().neg_().log_()
        return self.attend(logits)

    def attend(self, scores: Tensor) -> Tensor:
        """Return weights over the last axis of `scores`, without noise."""
        if self.temperature is None:
            return torch.zeros_like(scores).scatter_(-1, scores.argmax(-1, keepdim=True), 1.0)
        return (scores / self.temperature).softmax(-1)


class AnnealedChoice(nn.Module):
    """A learnt discrete choice: logits over options, of which a mask allows some."""

    mask: Tensor

    def __init__(self, shape: Sequence[int], allowed: Sequence[bool], prior: Tensor | float = 0.0) -> None:
        super().__init__()
        self.logits = nn.Parameter(torch.randn(*shape, len(allowed)) + prior)
        self.register_buffer("mask", torch.where(torch.tensor(allowed), 0.0, MASKED), persistent=False)
        self.masked = not all(allowed)

    def forward(self, sampler: Sampler) -> Tensor:
        """Return a sampled weight for each option."""
        return sampler.choose(self.logits + self.mask if self.masked else self.logits)

    def chosen(self, seed: int) -> list[int]:
        """Return the option with the largest logit, for each of one seed's choices."""
        return list((self.logits[seed] + self.mask).argmax(-1).flatten().tolist())


class PickingHeads(nn.Module):
    """Heads of one kind, each of which picks one of the precomputed candidate columns."""

    def __init__(self, seeds: int, count: int, kind: Kind, prior: Tensor) -> None:
        super().__init__()
        self.kind, self.count = kind, count
        self.choice = AnnealedChoice((seeds, count), [True] * len(prior), prior)

    def forward(self, candidates: Tensor, sampler: Sampler) -> Tensor:
        """Return the heads' columns [P, H, N], given the candidates [N, options] or [P, N, options]."""
        return torch.matmul(self.choice(sampler), candidates.transpose(-1, -2))


def encode(column: Tensor) -> Tensor:
    """Return the piecewise-linear encoding: how far a value has crossed each bin. The outer bins are unbounded."""
    knots = KNOTS.to(column.device)
    low, high = torch.zeros_like(knots[1:]), torch.ones_like(knots[1:])
    low[0], high[-1] = -torch.inf, torch.inf
    return ((column[..., None] - knots[:-1]) / (knots[1] - knots[0])).clamp(low, high)


class ContentHeads(nn.Module):
    """Attention heads that score earlier steps by their key and their offset, and copy the value at the best one."""

    def __init__(self, seeds: int, count: int, columns: int, width: int, queries: bool) -> None:
        super().__init__()
        self.count, self.queries = count, queries
        self.choice = AnnealedChoice((seeds, count, 2 + queries), [True] * columns)  # Key, value and query.
        self.slopes = nn.Parameter(torch.randn(seeds, count, 3, 1).repeat(1, 1, 1, len(KNOTS) - 1))
        self.bias = nn.Parameter(torch.zeros(seeds, count, width + 2))  # By offset, then start and null.

    def forward(self, past: Tensor, before_start: Tensor, zeros: Tensor, sampler: Sampler) -> Tensor:
        """Return the heads' columns, [P, H, N].

        Args:
            past: The routable columns at each offset, [P, N, C, W].
            before_start: Whether an offset reaches before the start of the sequence, [N, W].
            zeros: The standardised value of a raw zero in each column, [C].
            sampler: Turns logits and scores into weights.
        """
        picks = self.choice(sampler)
        if picks.shape[-1] == 1:  # With one column there is nothing to learn, and the encoding's gradient is costly.
            picks = picks.detach()
        picked = torch.einsum("phrc,pncw->rphnw", picks, past)
        keys = encode(picked[0])
        scores = torch.einsum("phnwe,phe->phnw", keys, self.slopes[:, :, 0])
        if self.queries:
            query = torch.einsum("phne,phe->phn", encode(picked[2, ..., 0]), self.slopes[:, :, 1])
            scores = scores + query[..., None] * torch.einsum("phnwe,phe->phnw", keys, self.slopes[:, :, 2])
        bias = self.bias[:, :, None]
        scores = scores + bias[..., :-2] + bias[..., -2:-1] * before_start
        attention = sampler.attend(torch.cat([scores, bias[..., -1:].expand(*scores.shape[:-1], 1)], -1))
        return (attention[..., :-1] * picked[1]).sum(-1) + attention[..., -1] * (picks[:, :, 1] @ zeros)[..., None]


class SubMLPs(nn.Module):
    """Small MLPs that each pick k columns and compute one, from ReLUs and a product of two linear forms."""

    def __init__(self, seeds: int, count: int, size: Size, allowed: Sequence[bool]) -> None:
        super().__init__()
        self.count, self.standardises = count, size.layers >= MANY_LAYERS
        self.choice = AnnealedChoice((seeds, count * size.arity), allowed)
        self.weights = nn.Parameter(torch.randn(seeds, count, size.hidden + 2, size.arity) / size.arity**0.5)
        self.bias = nn.Parameter(torch.randn(seeds, count, size.hidden + 2, 1) / 2)
        self.mix = nn.Parameter(torch.randn(seeds, count, 1, size.hidden + 1) / size.hidden**0.5)

    def forward(self, stream: Tensor, sampler: Sampler) -> Tensor:
        """Return the sub-MLPs' columns [P, H, N], given the stream [P, C, N]."""
        picked = (self.choice(sampler) @ stream).unflatten(1, (self.count, -1))
        hidden, left, right = (self.weights @ picked + self.bias).split([self.mix.shape[-1] - 1, 1, 1], dim=2)
        columns = (self.mix @ torch.cat([hidden.relu(), left * right], dim=2)).squeeze(2)
        return (
            nn.functional.layer_norm(columns, columns.shape[-1:], eps=LEAST_VARIANCE) if self.standardises else columns
        )


@dataclass(frozen=True)
class TrainingBatch:
    """Rows of the search space's matrix, which come as windows of `steps` consecutive steps."""

    sources: Tensor  # [N, C]
    options: dict[Kind, Tensor]  # [N, options]
    past: Tensor | None  # [N, inputs, W]
    step: Tensor  # [N], the position in the sequence
    target: Tensor  # [N, outputs]
    weight: Tensor  # [N], which sums to 1
    steps: int


@dataclass(frozen=True)
class StreamLayout:
    """The columns that the stream starts with, and the options that heads choose from."""

    sources: tuple[Kind, ...]
    zeros: tuple[float, ...]  # The standardised value of a raw zero in each source column.
    priors: dict[Kind, Tensor]  # The prior logits of the options, for each kind of picking head.
    reach: int
    outputs: int


class Layer(nn.Module):
    """One layer, in which heads route and then sub-MLPs compute. Each appends a column to the stream."""

    def __init__(self, kinds: list[Kind], first: bool, size: Size, training: Training, layout: StreamLayout) -> None:
        super().__init__()
        seeds, self.first = training.seeds, first
        self.width = 1 + (layout.reach if first else min(layout.reach, DEEP_REACH))
        # The columns that this layer's heads can route.
        routable = [i for i, kind in enumerate(kinds) if kind in ("input", "mlp") and (first or size.deep_heads)]
        self.routed = {head: [i for i in routable if training.allows(kinds[i], head)] for head in _ROUTING_HEADS}
        counts = size.heads
        priors = layout.priors if first else {}
        if not first and self.routed["offset"]:
            priors = {"offset": -torch.arange(2.0, self.width + 1).log().repeat(len(self.routed["offset"]))}
        self.picking = [PickingHeads(seeds, counts[kind], kind, priors[kind]) for kind in priors if counts[kind]]
        self.picking_heads = nn.ModuleList(self.picking)
        kinds += [heads.kind for heads in self.picking for _ in range(heads.count)]
        self.content = self.sub_mlps = None
        if size.content_heads and self.routed["content"]:
            self.content = ContentHeads(
                seeds, size.content_heads, len(self.routed["content"]), self.width, size.queries
            )
            kinds += ["content"] * size.content_heads
        if size.sub_mlps and any(allowed := [training.allows(kind, "mlp") for kind in kinds]):
            self.sub_mlps = SubMLPs(seeds, size.sub_mlps * layout.outputs, size, allowed)
            kinds += ["mlp"] * self.sub_mlps.count

    def forward(self, stream: Tensor, zeros: Tensor, batch: TrainingBatch, sampler: Sampler) -> Tensor:
        """Return `stream` [P, C, N] with a further column for each head and sub-MLP."""
        columns = [stream]
        for heads in self.picking:
            if self.first:
                columns.append(heads(batch.options[heads.kind], sampler))
            else:
                columns.append(heads(self._past(stream, zeros, batch, "offset")[..., 1:].flatten(2), sampler))
        if self.content is not None:
            before_start = batch.step[:, None] < torch.arange(self.width, device=stream.device)
            past = self._past(stream, zeros, batch, "content")
            columns.append(self.content(past, before_start, zeros[self.routed["content"]], sampler))
        stream = torch.cat(columns, dim=1)
        return stream if self.sub_mlps is None else torch.cat([stream, self.sub_mlps(stream, sampler)], dim=1)

    def _past(self, stream: Tensor, zeros: Tensor, batch: TrainingBatch, head: Kind) -> Tensor:
        """Return the routable columns at offsets 0, 1 and so on, with shape [P, N, C, W]."""
        routed = self.routed[head]
        if self.first and batch.past is not None:
            return batch.past[:, routed].expand(len(stream), -1, -1, -1)
        raw = (stream[:, routed] - zeros[routed, None]).unflatten(2, (-1, batch.steps))
        windows = nn.functional.pad(raw, (self.width - 1, 0)).unfold(-1, self.width, 1).flip(-1)
        return windows.flatten(2, 3).transpose(1, 2) + zeros[routed, None]


_ROUTING_HEADS: tuple[Kind, ...] = ("offset", "content")


class Population(nn.Module):
    """Networks of one architecture, one for each seed. Each is a stack of layers under a linear head."""

    zeros: Tensor
    read: Tensor

    def __init__(self, size: Size, training: Training, layout: StreamLayout) -> None:
        super().__init__()
        self.seeds = training.seeds
        kinds = list(layout.sources)
        self.stack = [Layer(kinds, depth == 0, size, training, layout) for depth in range(size.layers)]
        self.layers = nn.ModuleList(self.stack)
        zeros = torch.tensor([*layout.zeros, *[0.0] * (len(kinds) - len(layout.zeros))])
        read = torch.tensor([float(training.allows(kind, "output")) for kind in kinds])
        self.register_buffer("zeros", zeros, persistent=False)
        self.register_buffer("read", read[:, None], persistent=False)

    def forward(self, batch: TrainingBatch, sampler: Sampler) -> Tensor:
        """Return each seed's loss, [P], under the linear head that ridge regression fits to this batch."""
        stream = batch.sources.T.expand(self.seeds, -1, -1)
        for layer in self.stack:
            stream = layer(stream, self.zeros, batch, sampler)
        # Solving the head at every step, instead of learning it, keeps heads from collapsing onto the padding.
        design = torch.cat([stream * self.read, torch.ones_like(stream[:, :1])], dim=1)
        with torch.no_grad():
            weighted = design * batch.weight
            gram = weighted @ design.mT
            gram.diagonal(dim1=1, dim2=2).mul_(1 + 1e-5).add_(RIDGE)
            head = torch.linalg.solve_ex(gram, weighted @ batch.target).result.nan_to_num_(0.0, 0.0, 0.0)
        return ((head.mT @ design - batch.target.T).square() @ batch.weight).mean(-1)
