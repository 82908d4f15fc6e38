"""The run directory of an edit to a language model: its files, its metrics, and the verdict that follows from them."""

from w2c.explain.metrics import Estimate, Fit
from w2c.models.pretrained.pairs import Ids, PromptPair
from w2c.models.pretrained.record import MODEL_FILES, ModelEntry
from w2c.runs.record import Conclusion, Criterion, Record, Stored
from w2c.runs.store import Run

PROGRAM, BASE, ORIGINAL, TEST = "program.py", "base.py", "original.npz", "test.json"
FILES = (PROGRAM, BASE, ORIGINAL, TEST, *MODEL_FILES)

MIN_CORRELATION = 0.8  # Between the predicted and the real change of the logits.
MIN_R2 = 0.4  # A real change that is 1.6 times smaller than the predicted one passes, and half of it does not.
MAX_ADDED_PERPLEXITY = 0.05  # As for `replace-eval`.


class Edit(Stored):
    """What an edit changes: the factor on each head's output, and what is added to each neuron's write, by token."""

    scales: dict[str, float]
    writes: dict[str, dict[str, float]]

    @property
    def summary(self) -> str:
        counts = {"head": len(self.scales), "neuron": len(self.writes)}
        return " and ".join(f"{count} {kind}{'s' if count > 1 else ''}" for kind, count in counts.items() if count)


class HeldOut(Stored):
    """`test.json`: the test prompts of the `explain` run, and the documents on which perplexity is measured."""

    prompts: list[PromptPair]
    documents: list[Ids]


class TextSource(Stored):
    """Where the documents come from, and how much of each is read."""

    name: str
    max_tokens: int


class Shift(Stored):
    """The behaviour of the model or of the program on the test prompts, before and after the edit."""

    accuracy_before: float
    accuracy_after: float
    logit_difference_before: float
    logit_difference_after: float
    flipped: float  # The share of prompts that were answered rightly, and are now answered wrongly.


class EditMeasurements(Stored):
    """What the edit does. `change` compares the changes in centred logits on the prompts and their counterfactuals."""

    prompts: int
    change: Fit
    slope: float  # The real change for each unit of the predicted one.
    real: Shift
    predicted: Shift
    documents: int
    perplexity_before: float
    perplexity_after: float
    added_perplexity: Estimate  # As a share of the perplexity before.


class EditRecord(EditMeasurements, Record):
    """The content of `metrics.json`. `model` is the edited copy, and the hash is of the weights before the edit."""

    edit: Edit
    model: ModelEntry
    original_sha256: str
    text: TextSource
    base_verdict: str

    def conclusion(self) -> Conclusion:
        change, cost = self.change, self.added_perplexity
        predicted = [
            Criterion.at_least(
                "predicted against real change", change.correlation, MIN_CORRELATION, change.standard_error
            ),
            Criterion.at_least("R² of the predicted change", change.r2, MIN_R2),
        ]
        cheap = Criterion.at_most("added perplexity", cost.value, MAX_ADDED_PERPLEXITY)
        verdict = "as predicted" if cheap.passed else "costly"
        sentences = (
            f"With {self.edit.summary} edited, the logit difference on {self.prompts} test prompts goes from "
            f"{self.real.logit_difference_before:.1f} to {self.real.logit_difference_after:.1f}, where the program's "
            f"goes from {self.predicted.logit_difference_before:.1f} to {self.predicted.logit_difference_after:.1f}.",
            f"The model's accuracy goes from {self.real.accuracy_before:.0%} to {self.real.accuracy_after:.0%}.",
            f"Its perplexity changes by {cost.value:+.1%} on {self.text.name}.",
        )
        headline = {
            "predicted against real": change.correlation,
            "slope": self.slope,
            "answers flipped": self.real.flipped,
            "added perplexity": cost.value,
        }
        doubt = f"The program that was edited has the verdict `{self.base_verdict}`."
        return Conclusion(
            verdict if all(criterion.passed for criterion in predicted) else "not as predicted",
            " ".join(sentences),
            change.correlation,
            headline,
            criteria=[*predicted, cheap],
            cautions=[doubt] if self.base_verdict != "explained" else [],
        )


def is_edit(run: Run) -> bool:
    """Return whether a run of `compile` edited a language model, rather than built a model from D-RASP."""
    return run.config.get("base") is not None
