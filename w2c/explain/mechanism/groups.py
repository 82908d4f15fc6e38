"""Tests each head group of a program: what patching it alone does, and whether it attends where its heads read."""

from collections.abc import Mapping, Sequence

import numpy as np

from w2c.explain.effects import Effects, estimate, numbered, resampled
from w2c.explain.experiment.evidence import RecordedEvidence
from w2c.explain.metrics import Estimate, GroupResult
from w2c.explain.output.scoring import CircuitProgram
from w2c.explain.trials import PATCHED, Trial

_LEAST_SHARE = 0.1  # A group with less of both the real and the claimed effect is too noisy to judge.
_COVERED = 0.5  # The judged groups have this much of each effect, so that splitting groups cannot excuse them.


def patch_groups(program: CircuitProgram, evidence: RecordedEvidence, variations: Sequence[Trial]) -> list[GroupResult]:
    """Patch each group alone on every variation. A group's effect is the root of its summed squared changes."""
    effects = []
    for heads in program.groups.values():
        trials = [variation.patching(heads) for variation in variations]
        effects.append(Effects.of(trials, evidence.logits(trials), program.logits(trials), PATCHED))
    sizes = np.array([[np.linalg.norm(effect.real), np.linalg.norm(effect.predicted)] for effect in effects])
    shares = sizes / sizes.sum(axis=0).clip(1e-12)
    in_larger_groups = (shares[None] * (shares[None] > shares[:, None])).sum(axis=1)
    judged = ((shares >= _LEAST_SHARE) | ((in_larger_groups < _COVERED) & (shares > 0))).any(axis=1)
    return [
        GroupResult(name=name, heads=list(heads), r2=effect.r2(), real_share=real, claimed_share=claimed, judged=counts)
        for (name, heads), effect, (real, claimed), counts in zip(
            program.groups.items(), effects, shares, judged.tolist(), strict=True
        )
    ]


def source_attention(
    program: CircuitProgram,
    evidence: RecordedEvidence,
    variations: Sequence[Trial],
    claims: Sequence[Mapping[str, np.ndarray]],
) -> tuple[Estimate, dict[str, Estimate]]:
    """Return the overlap of the program's attention with the model's source attention, less that of uniform attention.

    Each query of each group counts by the size of its source attention. The first token is left out of all three.
    `claims` has the program's attention on each variation's prompt, by group. The result is for the whole program, and
    then for each group.
    """
    names = list(map(str, program.heads))
    gains, weights = np.zeros((2, len(program.groups), len(variations)))
    for at, (sources, claimed) in enumerate(zip(evidence.sources(variations, program.heads), claims, strict=True)):
        visible = np.tri(sources.shape[-1])[:, 1:]
        for row, (name, heads) in enumerate(program.groups.items()):
            real = np.abs(sources[list(map(names.index, heads))].sum(axis=0, dtype=float))[:, 1:]
            gains[row, at] = _overlap(real, claimed[name][:, 1:] * visible) - _overlap(real, visible)
            weights[row, at] = real.sum()
    prompts = numbered([variation.prompt for variation in variations])
    whole, *each = (
        estimate(resampled(lambda gain, weight: gain / weight.clip(1e-12), prompts, *columns))
        for columns in ((gains.sum(axis=0), weights.sum(axis=0)), *zip(gains, weights, strict=True))
    )
    return whole, dict(zip(program.groups, each, strict=True))


def _overlap(real: np.ndarray, attention: np.ndarray) -> float:
    """Return how much of `real` is covered by `attention`, once each of its rows has the same sum."""
    scale = real.sum(axis=1, keepdims=True) / attention.sum(axis=1, keepdims=True).clip(1e-30)
    return float(np.minimum(real, attention * scale).sum())
