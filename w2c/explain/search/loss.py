"""The loss that the search lowers. Its parts follow the criteria of the verdict, on the training trials.

The first part is the unexplained variance of the model's effects: its response to variations and to distractors, and
what patching does. Each head group that is patched alone has a term of its own, so that the largest cannot hide the
others. The second part is the error in each group's attention, and in how patching changes that attention. It keeps a
group attending as its heads do, even where the logits alone would not require it. The third is the error against source
attention.
"""

import torch

from w2c.explain.circuit import CircuitTree
from w2c.explain.search.forward import CircuitPass
from w2c.explain.search.trial_data import ALONE, DISTRACTED, LOGITS, MIXED, RESPONSE, TrialBatch, TrialData
from w2c.explain.trials import PATCHED, PROMPT, VARIATION
from w2c.models.sites import Head

_EFFECTS = {LOGITS: 0.05, RESPONSE: 0.35, DISTRACTED: 0.3, MIXED: 0.5}  # The weight of each kind of effect.
_ALONE = 0.8  # The weight of all the groups that are patched alone.
_SMALL_GROUP = 0.1  # A group with less than this share of all the groups' effects counts for less.
_ATTENTION = 0.08  # The weight of the squared error in each group's attention.
_ATTENTION_CHANGE = 1.0  # The weight of how patching changes attention, which shows what a group reads.
_SOURCE_ATTENTION = 0.3  # The weight of the error against source attention.
_FLOOR = 1e-3  # Added to attention under a square root, whose slope at 0 is infinite.
RIDGE = 2e-5  # Keeps weights finite, so that they cannot magnify the little attention that escapes the sink.


def effect_weights(data: TrialData) -> torch.Tensor:
    """Return the factor for each kind of effect, such that the squared errors add up to the loss."""
    sizes = (data.scales / data.counts.clamp(min=1))[ALONE:].sqrt()
    importance = (sizes / (_SMALL_GROUP * sizes.sum())).clamp(max=1) ** 2
    weights = torch.cat(
        [torch.tensor([_EFFECTS[kind] for kind in range(ALONE)]), _ALONE * importance / importance.sum()]
    )
    return (weights / data.scales).sqrt()


def residuals_of(circuit: CircuitTree, forward: CircuitPass, logits: torch.Tensor, data: TrialData) -> torch.Tensor:
    """Return the residuals (T, residuals) of a pass that gave `logits`. Their squares are its part of the loss."""
    batch = forward.batch
    if batch.sources is not None:
        parts = [
            _source_errors(batch, group.heads, forward.attention[at], data) for at, group in circuit.groups.items()
        ]
        return torch.cat([0 * logits[:, PROMPT], *parts], dim=1)
    parts = [(batch.effects(logits) - batch.targets) * effect_weights(data)[batch.kinds][:, :, None]]
    for number, group in circuit.groups.items():
        attention = forward.attention[number]
        real, weights, change = _attention_target(batch, group.heads, attention.shape[2])
        # Square roots, as in Hellinger distance, make the small weights count when most attention is on the sink.
        errors = ((attention + _FLOOR).sqrt() - real[:, : attention.shape[1]]) * weights
        parts.append(errors[:, :PATCHED] * (_ATTENTION / 2 / data.size) ** 0.5)
        moved = errors[:, PATCHED:] - errors[:, :VARIATION] if attention.shape[1] > PATCHED else change
        parts.append(moved * (_ATTENTION_CHANGE / data.patches) ** 0.5)
    return torch.cat([part.flatten(1) for part in parts], dim=1)


def loss_of(circuit: CircuitTree, data: TrialData) -> float:
    """Return the loss alone, at a third of the cost of its gradient and curvature."""
    parameters = circuit.parameters()
    loss, shared = RIDGE * float(parameters @ parameters), torch.tensor(parameters, dtype=torch.float32)[None]
    for forward in map(CircuitPass, (*data.batches, *data.traced)):
        loss += float(residuals_of(circuit, forward, forward.run(circuit, shared), data).square().sum())
    return loss


def source_attention(batch: TrialBatch, heads: tuple[Head, ...]) -> torch.Tensor:
    """Return the size of a head group's source attention (T, n, n), on one of the traced batches."""
    assert batch.sources is not None
    return batch.sources[:, batch.head_slots(heads)].sum(dim=1).abs()


def _attention_target(batch: TrialBatch, heads: tuple[Head, ...], rows: int) -> tuple[torch.Tensor, ...]:
    """Return the roots of the model's attention in the last `rows` and of their weights, and its change by patching."""
    if (heads, rows) not in batch.cached:
        real = (batch.real_attention(heads)[:, :, -rows:] + _FLOOR).sqrt()
        weights = batch.row_weights(heads)[:, None, -rows:, None].sqrt()
        change = ((real[:, PATCHED:] - real[:, :VARIATION]) * weights).flatten(1).norm(dim=1, keepdim=True)
        batch.cached[heads, rows] = real, weights, change
    return batch.cached[heads, rows]


def _source_errors(
    batch: TrialBatch, heads: tuple[Head, ...], attention: torch.Tensor, data: TrialData
) -> torch.Tensor:
    """Return how far a group's attention, without the sink, is from its source attention. Rows count by their size."""
    if heads not in batch.cached:
        real = source_attention(batch, heads)
        mass = real.sum(dim=2, keepdim=True)
        batch.cached[heads] = (
            (real / mass.clamp(min=1e-12) + _FLOOR).sqrt(),
            (_SOURCE_ATTENTION * mass / data.source_mass).sqrt(),
        )
    roots, weights = batch.cached[heads]
    own = attention[:, PROMPT] * batch.ordinary[:, 0]
    return (((own / (own.sum(dim=2, keepdim=True) + 1e-9) + _FLOOR).sqrt() - roots) * weights).flatten(1)
