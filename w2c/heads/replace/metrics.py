"""The types of the metrics of a `replace-eval` run, as metrics.json has them."""

from typing import Annotated, Literal, get_args

from pydantic import Field, NonNegativeInt

from w2c.check.margins import Margin
from w2c.heads.record import HeadName
from w2c.runs.record import Stored, Unbounded

Baseline = Literal["text_blind", "uniform", "first_token", "removed"]
BASELINES: tuple[Baseline, ...] = get_args(Baseline)


class AnswerMetrics(Stored):
    """How the model answers a set of prompts. A logit difference is the answers' mean logit less the rivals'."""

    logit_difference: Unbounded
    logit_difference_stderr: float | None
    kept: Unbounded  # As a share of the original model's, on the same prompts.
    kept_stderr: float | None
    change: Unbounded  # How far a prompt's logit difference lies from the original's, on average.
    accuracy: float  # The share of the prompts on which an answer is likelier than every rival.


class LossMetrics(Stored):
    """How well the model predicts a set of documents with some heads replaced. Loss and KL are in nats a token."""

    loss: Unbounded
    perplexity: Unbounded
    added_perplexity: Unbounded  # As a share of the original's.
    added_perplexity_stderr: float | None
    kl: Unbounded
    answers: AnswerMetrics | None = None  # For prompts, whose loss and KL are those of the one next token.


class BaselineMetrics(LossMetrics):
    """A baseline in the place of the programs, or the programs themselves on the baselines' documents."""

    kl_margin: Margin | None = None  # A baseline's KL less the programs'.
    change_margin: Margin | None = None  # The same for `answers.change`.


class CurvePoint(LossMetrics):
    """The first `heads` of the order replaced by their programs."""

    fraction: float
    heads: NonNegativeInt
    mean_iou: float | None
    baselines: dict[Baseline | Literal["programs"], BaselineMetrics]
    # Each baseline in the place of as many heads, but those that come first in its own order.
    own_order: dict[Baseline, BaselineMetrics] = Field(default_factory=dict)

    @property
    def compared(self) -> dict[str, BaselineMetrics]:
        """The baselines, without the programs."""
        return {name: metrics for name, metrics in self.baselines.items() if name != "programs"}


class QuestionScores(Stored):
    """The share of `n` questions answered rightly with `heads` heads replaced."""

    fraction: float
    heads: NonNegativeInt
    n: int
    acc: float
    acc_stderr: float | None
    acc_norm: float
    acc_norm_stderr: float | None


class HeadDamage(Stored):
    """One program on the calibration documents: its IoU, and what it costs when it alone is replaced."""

    iou: float
    added_loss: Unbounded
    kl: Unbounded
    ignores_tokens: bool | None = None  # Whether its matrix depends on the length of the text alone.


class DocumentTotals(Stored):
    """How many documents had each role, and how many tokens of the test documents were scored."""

    test: int
    scored_tokens: int
    baselines: int
    calibration: int


class RankCorrelations(Stored):
    """Spearman correlations of IoU with damage. Each is None if there are too few values, or all are equal."""

    head_by_head_kl: float | None
    head_by_head_loss: float | None
    along_curve: float | None


class ReplacementMetrics(Stored):
    """The metrics that come from running the model with programs and baselines in the place of heads."""

    documents: DocumentTotals
    order: list[HeadName]
    baseline_orders: dict[Baseline, list[HeadName]] = Field(default_factory=dict)
    curve: list[CurvePoint] = Field(min_length=1)  # The first point is the original model.
    rank_correlation: RankCorrelations
    questions: dict[str, Annotated[list[QuestionScores], Field(min_length=1)]]
    heads: dict[HeadName, HeadDamage]
