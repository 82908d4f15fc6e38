"""A `decompile` run directory: the names of its files, and the types of what they hold."""

from typing import Literal, Self

from w2c.decompile.metrics import DecompileMetrics
from w2c.decompile.verdict import conclude
from w2c.drasp.learnt import FILE_NAME
from w2c.models.small.options import MODEL_CONFIG, WEIGHTS
from w2c.runs.migrate import never_stored
from w2c.runs.record import Conclusion, Record, Stored
from w2c.runs.store import METRICS, Run, damaged

PROGRAM = "program.py"
TEST, CHECKSUMS = "test.jsonl", "checksums.npz"
LINES, PICTURES, TRAINING = "lines.json", "pictures.npz", "training.json"
CIRCUIT_PROGRAM, CIRCUIT_ARRAYS = f"circuit/{PROGRAM}", f"circuit/{FILE_NAME}"
FILES = (
    *(PROGRAM, FILE_NAME, MODEL_CONFIG, WEIGHTS, TEST, CHECKSUMS, LINES, PICTURES, TRAINING),
    *(CIRCUIT_PROGRAM, CIRCUIT_ARRAYS),
)


class DecompileRecord(DecompileMetrics, Record):
    """The content of `metrics.json`."""

    @classmethod
    def of(cls, run: Run) -> Self:
        """Read a finished run's metrics. A null counts as damage where the run must have had a value."""
        record = super().of(run)
        needed = {key: getattr(record, key) for key in ("constant", "at_chance", "out_of_time")}
        if record.program is not None:
            needed |= {"program.reads_token": record.program.reads_token, "swaps": record.swaps}
        if missing := [key for key, value in needed.items() if value is None and key not in never_stored(run)]:
            raise damaged(run.path / METRICS, f"it has no {missing[0]}.")
        return record

    def conclusion(self) -> Conclusion:
        return conclude(self)


RECORD = DecompileRecord


class ShownLine(Stored):
    """One statement on the page. `rows` and `columns` say what the axes of its tensor, or of its values, stand for."""

    name: str
    kind: Literal["select", "aggregate", "element_wise_op", "project"]
    rows: str
    columns: str
    learnt: bool
    examples: list[str]


class ShownLines(Stored):
    """`lines.json`: the statements, and the input on which `pictures.npz` has their values."""

    input_ids: list[int]
    position_offset: int
    lines: list[ShownLine]
    both_ways: bool = False  # Whether a selector's scores for later keys count.


class TrainingRound(Stored):
    """The mean loss of a round, and the validation accuracy after it on training lengths and on all."""

    step: int
    loss: float | None
    short_accuracy: float
    accuracy: float


class TrainingLog(Stored):
    """`training.json`. `kept` is the round whose weights were kept."""

    steps: int
    kept: TrainingRound
    rounds: list[TrainingRound]
