"""Holds what the measurements of one `replace-eval` run share, and starts them again if a program fails."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from w2c.heads.overlap import TextBlind, iou
from w2c.heads.programs import HeadPrograms, prefix_cuts
from w2c.heads.replace.losses import Example
from w2c.heads.replace.replacements import ProgramLostError, Replacements, baseline_replacements, program_replacements
from w2c.models.pretrained.batches import Batch
from w2c.models.pretrained.model import LanguageModel
from w2c.models.sites import Head, parse_head
from w2c.runs.journal import Journal
from w2c.runs.progress import track

T = TypeVar("T")


@dataclass(frozen=True)
class ReplacementSetup:
    """The model, programs and documents that the measurements of one run share.

    `heads` are those whose programs have not been rejected so far.
    """

    model: LanguageModel
    programs: HeadPrograms[Head]
    heads: list[Head]
    calibration: Sequence[Example]
    test: Sequence[Example]
    journal: Journal

    def retrying(self, measure: Callable[["ReplacementSetup"], T]) -> T:
        """Return the result of `measure`. If a program fails, start again without it: all metrics share their heads."""
        earlier = self.journal.get("rejected") or {}
        self.programs.rejected |= {parse_head(name): reason for name, reason in earlier.items()}
        while True:
            try:
                return measure(replace(self, heads=sorted(self.programs.accepted)))
            except ProgramLostError:
                self.journal.put("rejected", self.programs.rejected)

    def step(self, key: str, compute: Callable[..., T], *arguments: Any) -> T:
        """Take a step of the journal. Its result holds for one set of heads, which can only shrink."""
        return self.journal.step(f"{len(self.heads)}-{key}", compute, *arguments)

    def admit(self) -> None:
        """Try the programs on the test documents and on prefixes of them, before the long measurements start."""
        if self.heads:
            self.step("admitted", self._admit)

    @cached_property
    def iou(self) -> np.ndarray:
        """The programs' IoU on the calibration documents (documents, heads)."""
        if not self.heads:
            return np.zeros((len(self.calibration), 0))
        return np.array(self.step("iou", lambda: self._survey[0]))

    def ignoring_tokens(self) -> list[Head]:
        """Return the heads whose programs, on the test documents, depend on the length of the text alone."""
        return self.programs.ignoring_tokens([self.model.tokenizer.strings(example.ids) for example in self.test])

    def replacements(self, name: str, batch: Batch) -> Replacements:
        """Return what takes the place of each head's attention on `batch`. `name` is "programs" or a baseline."""
        if name == "programs":
            return program_replacements(self.model, self.programs, batch, self.heads)
        return baseline_replacements(self.model, name, batch, self.heads, lambda: self._survey[1])

    def _admit(self) -> bool:
        with track("Checking the programs", len(self.test)) as progress:
            for index, example in enumerate(self.test):
                self._attend(example, prefix_cuts(len(example.ids), index))
                progress.advance()
        return True

    @cached_property
    def _survey(self) -> tuple[list[np.ndarray], TextBlind]:
        longest = max(len(example.ids) for example in (*self.calibration, *self.test))
        scores, blind = [], TextBlind(len(self.heads), longest, self.model.causal)
        with track("Reading attention on the calibration documents", len(self.calibration)) as progress:
            for example, actual in self._captured():
                blind.add(actual)
                scores.append(iou(self._attend(example, []), actual))
                progress.advance()
        return scores, blind

    def _captured(self) -> Iterator[tuple[Example, np.ndarray]]:
        attention = self.model.attention([example.ids for example in self.calibration], self.heads)
        return zip(self.calibration, attention, strict=True)

    def _attend(self, example: Example, cuts: list[int]) -> np.ndarray:
        matrices = self.programs.attend_checked(self.model.tokenizer.strings(example.ids), cuts)
        if len(matrices) < len(self.heads):
            raise ProgramLostError
        return self.model.confine(np.array([matrices[head] for head in self.heads]), self.heads)
