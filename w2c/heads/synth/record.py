"""The files and typed metrics of a `synth-heads` run, and the criteria of its verdict."""

from typing import Any

from pydantic import Field

from w2c.check.margins import Margin
from w2c.heads.record import HEAD_RUN_FILES, HeadName, HeadRunRecord, TokenIds, UsedDocuments, reading_criterion
from w2c.heads.wording import counted, explanation_and_details, ignoring_note
from w2c.runs.record import Conclusion, Criterion, Stored

EXAMPLE = "example.npz"
FILES = (*HEAD_RUN_FILES, EXAMPLE)
BASELINES = {
    "text_blind": "a mean matrix blind to the text",
    "uniform": "uniform attention",
    "first_token": "all attention on the first token",
}
LEAST_MARGIN = 0.001  # A smaller lead in IoU would not show in the three digits of the verdict.
_ADVICE = "The programs explain little beyond position, so try more text, or backend=search with a lower min_gain."


class StoredPrompt(Stored):
    """A test prompt, with all that decides which of its rows matter."""

    ids: TokenIds
    counterfactual: TokenIds
    answers: TokenIds
    rivals: TokenIds


class HeadsDocuments(UsedDocuments):
    """The content of documents.json. `scored` holds the test documents, and `fitting` gives the text-blind baseline."""

    scored: list[TokenIds] = Field(min_length=1)
    long_test: list[TokenIds] = Field(default_factory=list)
    prompts: list[StoredPrompt] = Field(default_factory=list)  # For a task of prompts: those of `scored`.


class Overlaps(Stored):
    """Mean IoU with the model's attention, of the programs and of each baseline."""

    iou: float
    iou_without_first: float
    text_blind: float
    text_blind_without_first: float
    uniform: float
    first_token: float


class HeadMetrics(Overlaps):
    """One head's scores on the test documents, and what its program does."""

    category: str
    summary: str
    rules: int | None  # None for a program that is not a list of rules.
    ignores_tokens: bool | None = None  # Whether its matrix depends on the length of the text alone.


class MeanMetrics(Overlaps):
    """Means over all heads and one set of documents. A head without a working program counts with an IoU of 0."""

    iou_standard_error: float | None
    documents: int
    mean_tokens: float
    # The mean when each head takes whichever baseline suits it best, and the programs' lead over it.
    best_baseline: float | None = None
    margin: float | None = None
    margin_standard_error: float | None = None

    @property
    def lead(self) -> Margin:
        """The margin together with its error."""
        return Margin(mean=self.margin, standard_error=self.margin_standard_error, documents=self.documents)

    @property
    def best_single_baseline(self) -> str:
        """The name of the baseline with the highest mean IoU over all heads."""
        return max(BASELINES, key=lambda name: getattr(self, name))

    def lead_criterion(self) -> Criterion:
        """Return the criterion that the programs clearly beat the baselines."""
        name = "IoU margin over each head's best baseline"
        if self.margin is not None:
            return self.lead.criterion(name, LEAST_MARGIN)
        # The lead over one baseline for all heads is an upper bound, so it can only show a miss.
        bound = Criterion.at_least(name, self.iou - getattr(self, self.best_single_baseline), LEAST_MARGIN)
        return bound if bound.missed else bound.unchecked()

    def __repr__(self) -> str:
        return f"<IoU {self.iou:.3f}, text-blind {self.text_blind:.3f}, on {self.documents} documents>"


class DocumentsPerSplit(Stored):
    """How many documents are in the training, validation and test splits."""

    fit: int
    choose: int
    test: int


class SynthesisMetrics(Stored):
    """The metrics that come from executing the programs on held-out documents."""

    test: MeanMetrics
    long_test: MeanMetrics | None
    median_rules: int | float | None
    max_rules: int | None
    categories: dict[str, int]
    heads: dict[HeadName, HeadMetrics]
    documents: DocumentsPerSplit
    shown_program: str | None = None  # The file of the program that gains most over its text-blind mean.


class HeadsRecord(SynthesisMetrics, HeadRunRecord):
    """The content of metrics.json."""

    heads: dict[HeadName, HeadMetrics]
    backend: dict[str, Any]  # Whatever the back end reports.
    peak_memory_mb: int
    weighted_rows: bool = False  # Whether every IoU weights the rows by how much they matter for a prompt's answer.

    def conclusion(self) -> Conclusion:
        test, ignoring = self.test, [head.ignores_tokens for head in self.heads.values()]
        headline = {
            "programs": len(self.heads),
            "mean IoU": test.iou,
            "text-blind IoU": test.text_blind,
            "IoU without first column": test.iou_without_first,
            "text-blind without first column": test.text_blind_without_first,
            "median rules": self.median_rules,
            "best baseline's IoU": test.best_baseline,
            "margin over it": test.margin,
        }
        criteria = [Criterion.at_least("working programs", len(self.heads), 1)]
        if criteria[0].missed:
            explanation = "No program passed validation. Try backend=search."
            return Conclusion("no programs", explanation, test.iou, headline, (), criteria, self.cautions())
        lead = test.lead_criterion()
        criteria += [lead, reading_criterion(ignoring)]
        wins = not any(criterion.missed for criterion in criteria)

        rows, unit = (" on the rows that matter for the answer", "prompt") if self.weighted_rows else ("", "document")
        best, total = test.best_single_baseline, len(self.heads) + len(self.rejected)
        margin = f"The margin over each head's best baseline is {test.lead.text('.3f')}"
        margin += f" on {counted(test.documents, unit)}{', which is no clear lead' if lead.missed else ''}."
        sentences = [
            f"Mean IoU{rows} is {test.iou:.3f}, against {getattr(test, best):.3f} for {BASELINES[best]}.",
            "" if test.margin is None else margin,
            f"{len(self.rejected)} of {total} heads have no working program, and count as 0." if self.rejected else "",
            ignoring_note(ignoring.count(True), len(self.heads)),
            "" if wins else _ADVICE,
        ]
        explanation, details = explanation_and_details(sentences)
        verdict = "beats text-blind" if wins else "no better than text-blind"
        return Conclusion(verdict, explanation, test.iou, headline, details, criteria, self.cautions())


RECORD = HeadsRecord
