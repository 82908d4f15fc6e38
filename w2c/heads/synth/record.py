"""The directory of a `synth-heads` run: its typed figures and documents, and the verdict that follows from them.

The names of its files, which `replace-eval` reads and writes too, are in `w2c.models.pretrained.record`.
"""

from typing import Any, Self

from pydantic import Field, model_validator

from w2c.check.margins import Margin
from w2c.heads.wording import counted, first_reasons, ignoring_note
from w2c.models.pretrained.record import (
    EXAMPLE,
    HEAD_RUN_FILES,
    PROGRAMS,
    HeadName,
    ModelEntry,
    TextEntry,
    TokenIds,
    UsedDocuments,
)
from w2c.runs.record import Conclusion, Record, Stored

BASELINES = {
    "text_blind": "a mean matrix blind to the text",
    "uniform": "uniform attention",
    "first_token": "all attention on the first token",
}
LEAST_MARGIN = 0.001  # Of IoU: the last digit that the verdict shows.
_ADVICE = "The programs explain little beyond position. Try more text, or backend=search with a lower min_gain."


class StoredPrompt(Stored):
    """A test prompt, with all that decides which of its rows matter."""

    ids: TokenIds
    counterfactual: TokenIds
    answers: TokenIds
    rivals: TokenIds


class HeadsDocuments(UsedDocuments):
    """documents.json. Format 1 has only the test documents, `scored`."""

    scored: list[TokenIds] = Field(min_length=1)
    long_test: list[TokenIds] = Field(default_factory=list)
    fitting: list[TokenIds] = Field(default_factory=list)  # The text-blind baseline is their mean.
    prompts: list[StoredPrompt] = Field(default_factory=list)  # For a task of prompts: those of `scored`.


class Overlaps(Stored):
    """Mean IoU with the model's attention, of the programs and of each baseline."""

    iou: float
    iou_without_first: float
    text_blind: float
    text_blind_without_first: float
    uniform: float
    first_token: float


class HeadFigures(Overlaps):
    """One head's scores on the test documents, and what its program does."""

    category: str
    summary: str
    rules: int | None  # None for a program that is not a list of rules.
    ignores_tokens: bool | None = None  # Whether its matrix depends on the length of the text alone. Not in format 1.


class MeanFigures(Overlaps):
    """Means over all heads and one set of documents. A head without a working program counts with an IoU of 0."""

    iou_standard_error: float | None
    documents: int
    mean_tokens: float
    # The mean when each head takes whichever baseline suits it best, and the programs' lead. Not in format 1.
    best_baseline: float | None = None
    margin: float | None = None
    margin_standard_error: float | None = None

    @property
    def lead(self) -> Margin:
        """The margin together with its error."""
        return Margin(mean=self.margin, standard_error=self.margin_standard_error, documents=self.documents)

    def __repr__(self) -> str:
        return f"<IoU {self.iou:.3f}, text-blind {self.text_blind:.3f}, on {self.documents} documents>"


class ProgramFigures(Stored):
    """All that comes from executing the programs on held-out documents."""

    test: MeanFigures
    long_test: MeanFigures | None
    median_rules: int | float | None
    max_rules: int | None
    categories: dict[str, int]
    heads: dict[HeadName, HeadFigures]


def most_telling_program(heads: dict[str, HeadFigures]) -> str | None:
    """The file that the terminal shows. The program that gains most over the text-blind mean explains most."""
    shown = max(heads, key=lambda name: heads[name].iou - heads[name].text_blind, default=None)
    return shown and f"{PROGRAMS}/{shown}.py"


class SplitSizes(Stored):
    """How many documents had each role."""

    fit: int
    choose: int
    test: int


class HeadsRecord(ProgramFigures, Record):
    """metrics.json. `heads` has those with a working program, and `rejected` the reason for each other one."""

    model: ModelEntry
    text: TextEntry
    documents: SplitSizes
    rejected: dict[HeadName, str]
    backend: dict[str, Any]  # Whatever the back end reports.
    shown_program: str | None = None
    peak_memory_mb: int
    weighted_rows: bool = False  # Whether every IoU weights the rows by how much they matter for a prompt's answer.
    notes: list[str] = Field(default_factory=list)  # From the back end, and on prompts that were left out.

    @model_validator(mode="after")
    def _has_heads_of_its_model(self) -> Self:
        self.model.check_has([*self.heads, *self.rejected])
        return self

    def conclusion(self) -> Conclusion:
        test = self.test
        headline = {
            "programs": len(self.heads),
            "mean IoU": test.iou,
            "text-blind IoU": test.text_blind,
            "IoU without first column": test.iou_without_first,
            "text-blind without first column": test.text_blind_without_first,
            "median rules": self.median_rules,
        }
        if self.format_version > 1:
            headline |= {"best baseline's IoU": test.best_baseline, "margin over it": test.margin}
        if not self.heads:
            explanation = f"No program passed validation. {first_reasons(self.rejected)} Try backend=search."
            return Conclusion("no programs", explanation, test.iou, headline, self.notes)
        wins, comparison = self._released_comparison() if self.format_version == 1 else self._comparison()
        sentences = [comparison]
        if self.rejected:
            total = len(self.heads) + len(self.rejected)
            sentences.append(f"{len(self.rejected)} of {total} heads have no working program, and count as 0.")
            sentences.append(first_reasons(self.rejected))
        if wins:
            return Conclusion("beats text-blind", " ".join(sentences), test.iou, headline, self.notes)
        return Conclusion("no better than text-blind", " ".join([*sentences, _ADVICE]), test.iou, headline, self.notes)

    def _comparison(self) -> tuple[bool, str]:
        """Whether the programs read the text and clearly beat every baseline, and the sentences that say so."""
        test, best = self.test, max(BASELINES, key=lambda name: getattr(self.test, name))
        rows, unit = (" on the rows that matter for the answer", "prompt") if self.weighted_rows else ("", "document")
        clear = test.lead.is_clear(LEAST_MARGIN)
        text = (
            f"Mean IoU{rows} is {test.iou:.3f}, against {getattr(test, best):.3f} for {BASELINES[best]}. "
            f"The margin over each head's best baseline is {test.lead.text('.3f')} on "
            f"{counted(test.documents, unit)}{'' if clear else ', which is no clear lead'}."
        )
        ignoring = sum(bool(head.ignores_tokens) for head in self.heads.values())
        return clear and ignoring < len(self.heads), text + ignoring_note(ignoring, len(self.heads))

    def _released_comparison(self) -> tuple[bool, str]:
        """The rule of format 1: any lead over the text-blind mean counts."""
        iou, blind = self.test.iou, self.test.text_blind
        return iou > blind, f"Mean IoU is {iou:.3f}, against {blind:.3f} for a mean matrix blind to the text."


RECORD = HeadsRecord
FILES = (*HEAD_RUN_FILES, EXAMPLE)
