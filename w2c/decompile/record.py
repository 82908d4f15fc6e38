"""A `decompile` run directory: the names of its files, and the types of what they hold."""

from typing import Literal, Self

from pydantic import model_validator

from w2c.decompile.figures import Figures
from w2c.decompile.verdict import conclude, failed_stage
from w2c.drasp.learnt import FILE_NAME
from w2c.models.small.options import MODEL_CONFIG, WEIGHTS
from w2c.runs.emitted import before_edits, program_sources
from w2c.runs.record import Conclusion, Record, Stored
from w2c.runs.store import METRICS, Run

PROGRAM = "program.py"
TEST, CHECKSUMS = "test.jsonl", "checksums.npz"
LINES, PICTURES, TRAINING = "lines.json", "pictures.npz", "training.json"
FILES = (PROGRAM, FILE_NAME, MODEL_CONFIG, WEIGHTS, TEST, CHECKSUMS, LINES, PICTURES, TRAINING)


class DecompileRecord(Figures, Record):
    """`metrics.json`."""

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        added: dict[str, object] = {
            "constant": self.constant,
            "at_chance": self.at_chance,
            "out_of_time": self.out_of_time,
        }
        if self.program is not None:
            added |= {"program.reads_token": self.program.reads_token, "swaps": self.swaps}
        missing = [key for key, value in added.items() if value is None]
        missing += {"swap_agreement", "min_swap_agreement"} - self.model_fields_set
        if self.format_version > 1 and missing:
            raise ValueError(f"it has no {min(missing)}")
        return self

    @classmethod
    def of(cls, run: Run) -> Self:
        """Migrates format 1, which kept two things that its verdict rests on in the config and in the program."""
        metrics = dict(run.metrics)
        if metrics["format_version"] == 1:
            metrics["min_match"] = run.config["min_match"]
            if isinstance(metrics.get("program"), dict):
                metrics["program"] = metrics["program"] | {"code_bytes": code_bytes(emitted_source(run))}
        return cls.parse(metrics, run.path / METRICS)

    def due_failed_stage(self) -> str | None:
        """What `failed_stage` must be, given the other figures."""
        return failed_stage(self, self.format_version)

    def conclusion(self) -> Conclusion:
        return conclude(self, self.format_version)


RECORD = DecompileRecord


def emitted_source(run: Run) -> str:
    """The text of the run's program before any edit; empty if it has none."""
    return (program_sources(run.path) | before_edits(run.path)).get(PROGRAM, "")


def code_bytes(source: str) -> int:
    """The size of an emitted program without its docstring."""
    return len(source.partition('\n"""\n\n')[2].encode())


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
