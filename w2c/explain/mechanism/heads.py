"""Tests each head of a program alone, since a group's test cannot tell its working heads from idle ones beside them."""

from collections.abc import Sequence

import numpy as np

from w2c.explain.effects import changes, estimate, numbered, resampled
from w2c.explain.experiment.evidence import RecordedEvidence
from w2c.explain.metrics import HeadResult, SingleHeads
from w2c.explain.output.scoring import CircuitProgram
from w2c.explain.trials import PATCHED, Trial

_IDLE = 0.05  # A head is idle if its real effect is below this share of the largest among the program's heads.


def patch_heads(program: CircuitProgram, evidence: RecordedEvidence, variations: Sequence[Trial]) -> SingleHeads:
    """Patch each head alone on every variation. A head's effect is the root of its summed squared changes."""
    names, count = list(map(str, program.heads)), len(program.heads)
    trials = [variation.patching([name]) for name in names for variation in variations]
    squares = [
        [np.square(changes([logits], PATCHED)).sum() for logits in side.logits(trials)] for side in (evidence, program)
    ]
    prompts = numbered([variation.prompt for variation in variations])
    sizes = np.sqrt(resampled(lambda *sums: np.array(sums), prompts, *np.reshape(squares, (2 * count, -1))))
    real, claimed = (own / own.sum(axis=0).clip(1e-12) for own in (sizes[:count], sizes[count:]))  # (heads, resamples)
    works = real > _IDLE * real.max(axis=0)
    return SingleHeads(
        working=estimate(np.minimum(works.mean(axis=0), (works * claimed).sum(axis=0))),
        each=[
            HeadResult(name=name, real_share=real[at, 0], claimed_share=claimed[at, 0], idle=not works[at, 0])
            for at, name in enumerate(names)
        ],
    )
