"""The interface of a `synth-heads` back end: the attention that it may see, and the programs that it returns.

Recording attention is step 1 of Hayes, Li and Andreas (arXiv 2606.19317). A back end never sees the test documents.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol, runtime_checkable

import numpy as np

from w2c.heads.overlap import TextBlind, iou_with_and_without_first
from w2c.models.sites import Head
from w2c.runs.journal import Journal

if TYPE_CHECKING:
    from w2c.models.pretrained.model import LanguageModel

Ids = tuple[int, ...]


class Evidence:
    """A model and the documents that programs may be made from.

    Attributes:
        heads: The heads to explain.
        fitting: The training sequences, as token ids. Some exceed `max_tokens`, so that programs hold on long texts.
        choosing: The validation sequences, for choosing among programs.
        importance: For each prompt, how much each row of each head matters to the answer (heads, n). Empty for text.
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
        """Return the token strings that a program receives for these ids."""
        return self.model.tokenizer.strings(ids)

    def attention(self, sequences: Sequence[Ids]) -> Iterator[np.ndarray]:
        """Yield the model's attention (heads, n, n) on each sequence in turn."""
        for ids, attention in zip(sequences, self.model.attention(sequences, self.heads), strict=True):
            if ids in self._uncounted:  # Fit the baseline now, which saves a second forward pass.
                self._uncounted.remove(ids)
                self._baseline(long=len(ids) > self.max_tokens).add(attention)
            yield attention

    def overlaps(self, ids: Ids, predicted: np.ndarray, actual: np.ndarray) -> np.ndarray:
        """Return each head's IoU (2, heads), with and without the first token. Rows are weighted by importance.

        `actual` is the model's attention on `ids` (heads, n, n), and `predicted` broadcasts to that shape.
        """
        predicted = self.model.confine(predicted, self.heads)
        if ids not in self.importance:
            return iou_with_and_without_first(predicted, actual)
        weights = self.importance[ids][..., None]
        return iou_with_and_without_first(predicted * weights, actual * weights)

    def text_blind(self, *, long: bool) -> TextBlind:
        """Return the baseline that ignores the text: the mean attention on the usual or long training sequences."""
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
    """What a back end returns.

    Attributes:
        programs: For each head, source code that defines `attend`.
        failures: For each head without a program, the reason.
        figures: The back end's own metrics, which metrics.json stores under `backend`.
    """

    programs: dict[Head, str]
    failures: dict[Head, str]
    figures: dict[str, object]
    notes: Sequence[str] = ()  # Shown to the user at the end of the run.


@runtime_checkable
class HeadBackend(Protocol):
    """Anything that writes head programs. What it puts in `journal` is there again when a run is resumed."""

    def synthesise(self, evidence: Evidence, seed: int, journal: Journal) -> Synthesis: ...
