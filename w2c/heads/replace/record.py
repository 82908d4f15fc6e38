"""The files of a `replace-eval` run. `metrics` has the types of its metrics, and `verdict` has its criteria."""

import math
from typing import Self

from pydantic import Field, NonNegativeInt, model_validator

from w2c.heads.record import HEAD_RUN_FILES, HeadName, HeadRunRecord, TokenIds, UsedDocuments
from w2c.heads.replace.metrics import HeadDamage, ReplacementMetrics
from w2c.heads.replace.verdict import cost, headline, judge
from w2c.heads.wording import explanation_and_details
from w2c.runs.record import Conclusion, Stored
from w2c.tasks.questions import Question

_OBJECTIVE_FRACTION = 0.25  # Where Hayes, Li and Andreas (2026) report added perplexity.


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
    """The content of documents.json. `scored` has the ids of `calibration`."""

    scored: list[TokenIds] = Field(min_length=1)
    test: list[ScoredText] = Field(min_length=1)
    calibration: list[ScoredText] = Field(default_factory=list)
    questions: dict[str, list[Question]] = Field(default_factory=dict)


class ReplaceRecord(ReplacementMetrics, HeadRunRecord):
    """The content of metrics.json."""

    heads: dict[HeadName, HeadDamage]
    ordered_by: str

    @model_validator(mode="after")
    def _has_parts_that_agree(self) -> Self:
        """Refuse a record whose orders or points do not all have the same heads, baselines and measures."""
        if any(sorted(order) != sorted(self.heads) for order in (self.order, *self.baseline_orders.values())):
            raise ValueError("an order does not list each of the heads once")
        if any(point.baselines.keys() != {"programs", *self.curve[0].baselines} for point in self.curve):
            raise ValueError("the points of the curve do not have the same baselines")
        if any(point.own_order.keys() != self.baseline_orders.keys() for point in self.curve):
            raise ValueError("the points of the curve do not have the baselines of baseline_orders")
        parts = [one for point in self.curve for one in (point, *point.baselines.values(), *point.own_order.values())]
        if len({part.answers is None for part in parts}) > 1:
            raise ValueError("only some points of the curve have answers")
        return self

    def conclusion(self) -> Conclusion:
        verdict, criteria, sentences = judge(self, self.model.layers * self.model.heads_per_layer)
        explanation, details = explanation_and_details(sentences)
        nearest = min(self.curve[1:], key=lambda point: abs(point.fraction - _OBJECTIVE_FRACTION), default=None)
        objective = math.nan if nearest is None else cost(nearest)
        return Conclusion(verdict, explanation, objective, headline(self), details, criteria, self.cautions())


RECORD = ReplaceRecord
FILES = HEAD_RUN_FILES
