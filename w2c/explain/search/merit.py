"""Estimates how a circuit will do under the criteria of the verdict. Reported metrics come from the emitted file."""

from typing import NamedTuple

import numpy as np
import torch
from scipy.special import ndtr

from w2c.explain import thresholds
from w2c.explain.circuit import CircuitTree
from w2c.explain.search.forward import CircuitPass
from w2c.explain.search.loss import effect_weights, source_attention
from w2c.explain.search.trial_data import ALONE, DISTRACTED, MIXED, RESPONSE, TrialData
from w2c.explain.trials import PROMPT

_JUDGED = 0.085  # The verdict judges a group with a tenth of the effect, and this leaves room for sampling error.
_MARGIN = 0.1  # A criterion should be cleared by this much, since the test prompts are another sample.
_SHORTFALL = 0.5  # The merit that is lost for each unit by which a criterion is not.
# A group's R² on test prompts lies about this far below its estimate, with about this much spread.
_OPTIMISM, _SPREAD = 0.07, 0.13
_MISSED = 0.4  # The merit that is lost for a group that is sure to miss its criterion.
_UPSTREAM = 0.25  # The merit of explaining all of the change in the heads' attention, which logits hardly show.


class Estimates(NamedTuple):
    """A circuit's correlations with the model's effects, and its expected results in the four criteria."""

    response: float
    distracted: float
    patching: float
    alone: float  # For head groups that are patched alone, whether the circuit has them or not.
    groups: dict[int, float]  # R² of group patching, for each group that is large enough to be judged.
    sources: float
    distractors: float  # R² of the response to distractors.
    order: float
    steering: float = 0.0  # The share of the change in attention that the circuit's upstream heads cause.

    @property
    def merit(self) -> float:
        """The score by which programs are chosen: the mean correlation, less a price for each doubtful criterion."""
        shortfalls = (
            thresholds.MIN_RESPONSE + _MARGIN / 2 - self.response,
            thresholds.MIN_PATCHING + _MARGIN / 2 - self.patching,
            thresholds.MIN_GROUP_R2 - min(self.groups.values(), default=0),
            thresholds.MIN_SOURCE_OVERLAP + _MARGIN / 2 - self.sources,
            thresholds.MIN_DISTRACTOR_R2 + _MARGIN - self.distractors,
            thresholds.MIN_LAYER_ORDER + _MARGIN / 2 - self.order,
        )
        mean = (self.response + self.distracted + self.patching + self.alone) / 4
        missed = ndtr((thresholds.MIN_GROUP_R2 + _OPTIMISM - np.array(list(self.groups.values()))) / _SPREAD).sum()
        return float(mean + _UPSTREAM * self.steering - _SHORTFALL * np.clip(shortfalls, 0, 1).sum() - _MISSED * missed)


def estimate(circuit: CircuitTree, train: TrialData, validation: TrialData) -> Estimates:
    """Return the estimates. The validation trials alone are too few for each group, so the training ones count too."""
    counts = (train.counts + validation.counts).numpy()
    means = (_sums(circuit, train) + _sums(circuit, validation)) / counts.clip(1)
    distracted = means[:, DISTRACTED if counts[DISTRACTED] else RESPONSE]
    alone = means[:, ALONE:] @ (effect_weights(train).square() * train.counts)[ALONE:].numpy()
    return Estimates(
        response=_correlation(means[:, RESPONSE]),
        distracted=_correlation(distracted),
        patching=_correlation(means[:, MIXED]),
        alone=_correlation(alone),
        groups=_group_r2(circuit, train, means[:, ALONE:]),
        sources=_source_overlap(circuit, train),
        distractors=_r2(distracted),
        order=min(map(circuit.layer_order, circuit.edges), default=1.0),
        steering=sum(
            train.heads[train.slots[head]].steers for group in circuit.groups.values() for head in group.heads
        ),
    )


def _sums(circuit: CircuitTree, data: TrialData) -> np.ndarray:
    """Return the sums of real × predicted, real² and predicted² for each kind of effect (3, kinds)."""
    shared, sums = torch.tensor(circuit.parameters(), dtype=torch.float32)[None], torch.zeros(3, len(data.scales))
    for batch in data.batches:
        real, own = batch.targets, batch.effects(CircuitPass(batch).run(circuit, shared))
        sums += torch.stack(
            [data.by_kind(batch, products.sum(dim=2)) for products in (real * own, real * real, own * own)]
        )
    return sums.double().numpy()


def _correlation(sums: np.ndarray) -> float:
    return float(sums[0] / max(np.sqrt(sums[1] * sums[2]), 1e-12))


def _r2(sums: np.ndarray) -> float:
    return float((2 * sums[0] - sums[2]) / max(sums[1], 1e-12))


def _group_r2(circuit: CircuitTree, data: TrialData, means: np.ndarray) -> dict[int, float]:
    """Return R² for each judged group. One that has adopted others pools the trials that patched any of them alone."""
    within = np.array(
        [
            [np.dot(part.shares, [head in group.heads for head in part.heads]) > 0.5 for part in data.groups]
            for group in circuit.groups.values()
        ]
    ).reshape(len(circuit.groups), len(data.groups))
    sizes = within @ np.sqrt(means[1:]).T
    judged = (sizes / sizes.sum(axis=0).clip(1e-12)).max(axis=1, initial=0) >= _JUDGED
    return {at: _r2(means @ own) for at, own, counts in zip(circuit.groups, within, judged, strict=True) if counts}


def _source_overlap(circuit: CircuitTree, data: TrialData) -> float:
    """Return the overlap of the circuit's attention with source attention, less that of uniform attention."""
    gain, mass = 0.0, 1e-12
    for batch in data.traced:
        forward = CircuitPass.through(circuit.groups, batch)
        for number, group in circuit.groups.items():
            real = source_attention(batch, group.heads)
            for sign, attention in ((1, forward.attention[number]), (-1, batch.visible)):
                own = (attention * batch.ordinary)[:, PROMPT]
                own = own * real.sum(dim=2, keepdim=True) / own.sum(dim=2, keepdim=True).clamp(min=1e-30)
                gain += sign * float(torch.minimum(real, own).sum())
            mass += float(real.sum())
    return gain / mass
