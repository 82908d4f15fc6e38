"""Finds which head groups of a program read which, and tests each such edge by layer order and by path patching.

The path patch of an edge patches its source, and holds the other groups that its reader depends on. The edge's effect
is what is lost when the reader is held too. Heads that the program does not name, and MLPs, may relay it. Model and
program undergo the same two trials, so any program that takes `swap` can be tested.
"""

from collections.abc import Sequence
from functools import cache, cached_property
from itertools import permutations

import numpy as np

from w2c.explain.effects import Effects, changes, estimate, numbered, resampled
from w2c.explain.experiment.evidence import NotRecordedError, RecordedEvidence
from w2c.explain.metrics import EdgeResult, Estimate
from w2c.explain.output.parsing import parse
from w2c.explain.output.scoring import CircuitProgram
from w2c.explain.trials import PATCHED, VARIATION, Trial
from w2c.models.sites import parse_head

_NO_EFFECT = 1e-4  # A change that is this share of the program's response may be rounding.
_LEAST_CORRELATION = 0.3  # An edge holds if its effects correlate this much, and by two standard errors above 0.


class ProgramEdges:
    """The edges of a program, found by executing it on `variations`."""

    def __init__(self, program: CircuitProgram, variations: Sequence[Trial]) -> None:
        self._program, self._variations, self._groups = program, variations, program.groups
        self._rounding = _NO_EFFECT * np.abs(changes(program.logits(variations), VARIATION)).max()
        self._effect_sizes = cache(self._measure_effect_sizes)

    @cached_property
    def paths(self) -> dict[tuple[str, str], tuple[list[Trial], list[Trial]]]:
        """The two lists of trials that patch each edge, by the names of its source and its reader.

        An edge is one whose path patch changes the program's scores, or one that its code spells out.
        """
        reaching = [edge for edge in permutations(self._groups, 2) if self._differ(*self._path(*edge, []))]
        parsed = parse(self._program.source)
        written = {
            (name, group.name) for group in (parsed.groups if parsed else ()) for name, sign in group.reads if sign
        }
        paths = {}
        for source, reader in permutations(self._groups, 2):
            others = [name for name, reached in reaching if reached == reader and name != source]
            path = self._path(source, reader, others)
            if (source, reader) in written or ((source, reader) in reaching and self._differ(*path)):
                paths[source, reader] = path
        return paths

    @property
    def trials(self) -> list[Trial]:
        """The trials of all the path patches."""
        return [trial for path in self.paths.values() for side in path for trial in side]

    def test(self, evidence: RecordedEvidence) -> list[EdgeResult]:
        """Return every edge's results. One whose path patch is not in `evidence` has only its layer order."""
        edges = []
        for (source, reader), path in self.paths.items():
            try:
                free, held = (
                    Effects.of(trials, evidence.logits(trials), self._program.logits(trials), PATCHED)
                    for trials in path
                )
                found = estimate((free - held).correlations())
            except NotRecordedError:
                found = None
            holds = found.value >= max(_LEAST_CORRELATION, 2 * found.standard_error) if found else None
            order = self._layer_order(source, reader)
            edges.append(EdgeResult(source=source, reader=reader, layer_order=order, correlation=found, holds=holds))
        return edges

    def _path(self, source: str, reader: str, others: Sequence[str]) -> tuple[list[Trial], list[Trial]]:
        held = [head for name in others for head in self._groups[name]]
        return (
            [variation.patching(self._groups[source], held) for variation in self._variations],
            [
                variation.patching(self._groups[source], [*held, *self._groups[reader]])
                for variation in self._variations
            ],
        )

    def _differ(self, free: Sequence[Trial], held: Sequence[Trial]) -> bool:
        gaps = (np.ptp(np.subtract(*self._program.logits(both))[PATCHED]) for both in zip(free, held, strict=True))
        return any(gap > self._rounding for gap in gaps)

    def _layer_order(self, source: str, reader: str) -> Estimate:
        """Return the share of pairs of heads whose source lies in an earlier layer, by their effects in the program."""
        below, above = ([parse_head(head).layer for head in self._groups[name]] for name in (source, reader))
        in_order = np.less.outer(below, above)
        return estimate(np.einsum("sb,rb,sr->b", self._effect_sizes(source), self._effect_sizes(reader), in_order))

    def _measure_effect_sizes(self, name: str) -> np.ndarray:
        """Return each head's share of the group's effect (heads, resamples). Without any effect, all are equal."""
        prompts, sizes = numbered([variation.prompt for variation in self._variations]), []
        for head in self._groups[name]:
            logits = self._program.logits([variation.patching([head]) for variation in self._variations])
            sizes.append([np.abs(changes([trial_logits], PATCHED)).sum() + 1e-12 for trial_logits in logits])
        return resampled(lambda *sums: np.array(sums) / sum(sums), prompts, *np.array(sizes))
