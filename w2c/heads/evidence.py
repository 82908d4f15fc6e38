"""What a back end may look at, and what it must return. The test documents are not here."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol, runtime_checkable

import numpy as np

from w2c.lm.names import Head
from w2c.lm.overlap import TextBlind, iou_with_and_without_first
from w2c.runs.journal import Journal

if TYPE_CHECKING:
    from w2c.lm.model import LanguageModel

Ids = tuple[int, ...]


class Evidence:
    """A model, the heads to explain, and token ids: `fitting` to make programs, `choosing` to pick among them.

    Some of the fitting sequences may be longer than `max_tokens`, so that programs hold up on long texts.
    For prompts, `importance` has for each sequence how much each row of each head matters to the answer (heads, n).
    """

    def __init__(
        self,
        model: "LanguageModel",
        heads: Sequence[Head],
        fitting: list[Ids],
        choosing: list[Ids],
        max_tokens: int,
        importance: Mapping[Ids, np.ndarray] | None = None,
    ) -> None:
        self.model, self.heads, self.fitting, self.choosing = model, heads, fitting, choosing
        self.max_tokens = max_tokens
        self.importance = dict(importance or {})
        self._uncounted = set(fitting)
        self._blind: dict[bool, TextBlind] = {}

    def tokens(self, ids: Ids) -> list[str]:
        """The strings that a program gets for these ids."""
        return self.model.tokenizer.strings(ids)

    def attention(self, sequences: Sequence[Ids]) -> Iterator[np.ndarray]:
        """The attention (heads, n, n) on each sequence in turn."""
        for ids, attention in zip(sequences, self.model.attention(sequences, self.heads), strict=True):
            if ids in self._uncounted:  # The baseline learns from the same pass, which saves a second one.
                self._uncounted.remove(ids)
                self._baseline(long=len(ids) > self.max_tokens).add(attention)
            yield attention

    def overlaps(self, ids: Ids, predicted: np.ndarray, actual: np.ndarray) -> np.ndarray:
        """Each head's IoU on `ids`, over all keys and over all but the first (2, heads). Rows count by importance."""
        predicted = self.model.confine(predicted, self.heads)
        if ids not in self.importance:
            return iou_with_and_without_first(predicted, actual)
        weights = self.importance[ids][..., None]
        return iou_with_and_without_first(predicted * weights, actual * weights)

    def text_blind(self, *, long: bool) -> TextBlind:
        """The mean attention over the fitting sequences of the usual length, or over the long ones."""
        for _ in self.attention([ids for ids in self.fitting if ids in self._uncounted]):
            pass
        return self._baseline(long=long)

    def _baseline(self, *, long: bool) -> TextBlind:
        if long not in self._blind:
            size = max(map(len, self.fitting)) if long else self.max_tokens
            self._blind[long] = TextBlind(len(self.heads), size, self.model.causal)
        return self._blind[long]


@dataclass(frozen=True)
class Synthesis:
    """Source code that defines `attend` for each head, the reason for any head without, and figures for the run."""

    programs: dict[Head, str]
    failures: dict[Head, str]
    figures: dict[str, object]
    notes: Sequence[str] = ()  # For the user, at the end of the run.


@runtime_checkable
class HeadBackend(Protocol):
    """Writes programs from the evidence. What it puts in the journal is there again when a run is resumed."""

    def synthesise(self, evidence: Evidence, seed: int, journal: Journal) -> Synthesis: ...
