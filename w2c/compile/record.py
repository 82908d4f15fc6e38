"""A `compile` run directory: the names of its files, its metrics, and the verdict that follows from them."""

from typing import Literal

from pydantic import PositiveInt

from w2c.compile.edit import record as edit
from w2c.drasp.learnt import FILE_NAME as LEARNT
from w2c.models.small.options import MODEL_CONFIG, WEIGHTS
from w2c.runs.record import Conclusion, Criterion, Record, Stored
from w2c.runs.store import Run
from w2c.tasks.tokens.base import Alphabet, Decision

PROGRAM, TEST, MODEL = "program.py", "test.jsonl", "model"
BUILT_FILES = (PROGRAM, LEARNT, TEST, f"{MODEL}/{MODEL_CONFIG}", f"{MODEL}/{WEIGHTS}")
FILES = (*BUILT_FILES, *edit.FILES)

# Both are shares of the program's largest logit at that position, or of 1 if that is more.
MAX_LOGIT_ERROR = 1e-2  # Rounding and piecewise linear functions stay well below this, and a missed threshold does not.
NEAR_TIE = 1e-4  # A prediction that leads by less may be lost to rounding.

Dtype = Literal["float32", "float64"]


class ProgramShape(Stored):
    """The sizes of a program, the names of its statements, and the ids that its file calls BOS and EOS."""

    vocabulary: PositiveInt
    positions: PositiveInt
    outputs: PositiveInt
    padding: int | None
    both_ways: bool
    statements: list[str]
    bos: int | None = None
    eos: int | None = None


class ModelSize(Stored):
    """The compiled model. `heads` and `neurons` say what each statement became, and `sha256` is of its weights."""

    dtype: Dtype
    layers: int
    heads_per_layer: int
    width: int
    parameters: int
    heads: dict[str, str]
    neurons: dict[str, int]
    sha256: str


class DifferingInput(Stored):
    """An input on which model and program differ, with what each gives at the first position where they do."""

    input_ids: list[int]
    position_offset: int
    position: int
    model: str
    program: str
    near_tie: bool


class LogitAgreement(Stored):
    """How model and program compare on some inputs.

    Attributes:
        sequences: The number of inputs on which the program has a result.
        undefined: The number of those on which it raises an error, or gives no finite logits.
        agreement: The share of `sequences` with the same prediction at every supervised position.
        near_ties: How many differ only where the program's logits are all but tied, or a value lies on a threshold.
        wrong: How many differ otherwise, or have a logit that is off by more than `MAX_LOGIT_ERROR`.
        logit_error: The largest difference between a logit of the model and the program's, relative to their size.
    """

    sequences: int
    undefined: int
    agreement: float
    near_ties: int
    wrong: int
    logit_error: float | None


class CompileRecord(LogitAgreement, Record):
    """The content of `metrics.json`. Its own agreement is that on the test inputs."""

    inputs: str  # What the inputs are. It completes "on fresh ...".
    decision: Decision
    alphabet: Alphabet
    program: ProgramShape
    model: ModelSize
    search: LogitAgreement  # On the inputs that the search for counterexamples tried.
    differences: list[DifferingInput]

    def conclusion(self) -> Conclusion:
        right = [
            Criterion.above("inputs on which the program has a result", self.sequences, 0),
            Criterion.at_most("largest relative error of a logit", self.logit_error, MAX_LOGIT_ERROR),
            Criterion.at_most("counterexamples, but for near ties", self.wrong + self.search.wrong, 0),
        ]
        exact = [
            Criterion.at_least("agreement on fresh inputs", self.agreement, 1),
            Criterion.at_most("near ties decided otherwise", self.near_ties + self.search.near_ties, 0),
        ]
        same = round(self.agreement * self.sequences)
        measured = f"The model predicts as the program does on {same:,} of {self.sequences:,} fresh {self.inputs}."
        if not all(criterion.passed for criterion in right):
            verdict, more = "failed", "It does not compute the program, and the page shows where."
        elif not all(criterion.passed for criterion in exact):
            verdict, more = "approximate", "They were found to differ only where rounding errors decide."
        else:
            verdict, more = "exact", f"A search of {self.search.sequences:,} more found no difference."
        headline = {
            "agreement": self.agreement,
            "logit error": self.logit_error,
            "layers": self.model.layers,
            "width": self.model.width,
            "parameters": self.model.parameters,
            "dtype": self.model.dtype,
        }
        skipped = f"The program has no result on {self.undefined:,} of the test inputs, so the model's is arbitrary."
        cautions = [skipped] if self.undefined else []
        return Conclusion(verdict, f"{measured} {more}", self.agreement, headline, (), [*right, *exact], cautions)


class _EitherRecord:
    """The two kinds of run have metrics of their own."""

    @staticmethod
    def of(run: Run) -> Record:
        return edit.EditRecord.of(run) if edit.is_edit(run) else CompileRecord.of(run)


RECORD = _EitherRecord
