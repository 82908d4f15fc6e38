"""The directory of a `replace-eval` run: its record and its documents. `schema` has the types of the figures.

The names of its files, which are those of `synth-heads`, are in `w2c.models.pretrained.record`.
"""

import math
from dataclasses import replace
from typing import Any, Self

from pydantic import Field, NonNegativeInt, model_validator

from w2c.heads.replace.schema import SwapFigures
from w2c.heads.replace.verdict import SHARE, cost_of, released_verdict_of, verdict_of
from w2c.heads.wording import first_reasons
from w2c.models.pretrained.record import HEAD_RUN_FILES, HeadName, ModelEntry, TextEntry, TokenIds, UsedDocuments
from w2c.runs.record import Conclusion, Record, Stored
from w2c.runs.store import Run
from w2c.tasks.questions import Question

_OBJECTIVE_FRACTION = 0.25  # Where the paper reports added perplexity.


class ScoredText(Stored):
    """A document: the model reads `ids`, and its outputs at `positions` are scored against `targets`.

    A prompt has `rivals`, and one position, at which each of the `targets` is a right answer.
    """

    ids: TokenIds
    positions: tuple[NonNegativeInt, ...]
    targets: TokenIds
    rivals: tuple[NonNegativeInt, ...] = ()

    @model_validator(mode="after")
    def _has_a_target_for_each_position(self) -> Self:
        if len(self.positions) != (1 if self.rivals else len(self.targets)) or max(self.positions) >= len(self.ids):
            raise ValueError("its positions do not fit its ids and targets")
        return self


class ReplaceDocuments(UsedDocuments):
    """documents.json. `scored` has the ids of `calibration`. Format 1 has no `calibration` and no `questions`."""

    scored: list[TokenIds] = Field(min_length=1)
    test: list[ScoredText] = Field(min_length=1)
    calibration: list[ScoredText] = Field(default_factory=list)
    questions: dict[str, list[Question]] = Field(default_factory=dict)


class ReplaceRecord(SwapFigures, Record):
    """metrics.json. `heads` and `order` have those with a working program, and `rejected` the reason for the others."""

    model: ModelEntry
    text: TextEntry
    ordered_by: str
    rejected: dict[HeadName, str]
    notes: list[str] = Field(default_factory=list)  # On prompts that were left out, or look wrong.

    @model_validator(mode="after")
    def _has_parts_that_agree(self) -> Self:
        self.model.check_has(self.heads)
        if sorted(self.order) != sorted(self.heads):
            raise ValueError("order does not list each of the heads once")
        if any(point.baselines.keys() != {"programs", *self.curve[0].baselines} for point in self.curve):
            raise ValueError("the points of the curve do not have the same baselines")
        if len({one.answers is None for point in self.curve for one in (point, *point.baselines.values())}) > 1:
            raise ValueError("only some points of the curve have answers")
        return self

    def conclusion(self) -> Conclusion:
        cost, points = cost_of(self), self.curve[1:]
        if self.format_version == 1:
            verdict, explanation = released_verdict_of(self)
        else:
            verdict, explanation = verdict_of(self, self.model.layers * self.model.heads_per_layer)
        headline = cost.headline(points)
        for name, scores in self.questions.items():
            headline |= {f"{name} acc at {point.fraction:.0%}": point.acc for point in scores}
        nearest = min(points, key=lambda point: abs(point.fraction - _OBJECTIVE_FRACTION), default=None)
        objective = math.nan if nearest is None else cost.size(nearest)
        return Conclusion(
            verdict, f"{explanation} {first_reasons(self.rejected)}".strip(), objective, headline, self.notes
        )

    def contradictions(self, run: Run) -> dict[str, tuple[Any, Any]]:
        """Some runs of format 1 label added perplexity without saying that it is a share."""
        if self.format_version == 1 and isinstance(stored := run.metrics.get("headline"), dict):
            labels = [key + SHARE * (key.startswith("added perplexity") and key.endswith("%")) for key in stored]
            run = replace(run, metrics={**run.metrics, "headline": dict(zip(labels, stored.values(), strict=True))})
        return super().contradictions(run)


RECORD = ReplaceRecord
FILES = HEAD_RUN_FILES
