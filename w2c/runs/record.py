"""The typed form of `metrics.json`: measured metrics, and the conclusion that follows from them."""

import json
import math
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import pydantic

from w2c.runs.directory import RunDirectory
from w2c.runs.migrate import upgraded_metrics
from w2c.runs.store import METRICS, Run, damaged, read_json, strict_json

# A metric that may be infinite, and is then stored as null.
Unbounded = Annotated[float, pydantic.BeforeValidator(lambda value: math.inf if value is None else value)]


class Stored(pydantic.BaseModel):
    """A JSON object in a run directory. An undefined or infinite metric is stored as null, and reads as None."""

    model_config = pydantic.ConfigDict(frozen=True, protected_namespaces=())  # Metrics may be named model_*.

    @classmethod
    def read(cls, path: Path) -> Self:
        return cls.parse(read_json(path), path)

    @classmethod
    def parse(cls, content: object, path: Path) -> Self:
        """Return `content` as this type. What is missing or of the wrong type counts as damage to the file `path`."""
        try:
            return cls.model_validate(content)
        except pydantic.ValidationError as error:
            first = error.errors()[0]
            key = ".".join(map(str, first["loc"]))
            cause = f"{key or 'its content'}: {first['msg']}"
            if first["type"] == "missing":
                parent, _, name = key.rpartition(".")
                cause = f"it has no {name} in {parent}" if parent else f"it has no {name}"
            raise damaged(path, f"{cause}.") from None


class Criterion(Stored):
    """One named requirement of a verdict.

    `passed` is None only for a run from an earlier release that holds too little to tell.
    """

    name: str
    value: float | None  # None if it is undefined.
    threshold: Unbounded
    passed: bool | None
    comparison: Literal["at least", "at most", "above"] = "at least"
    standard_error: float | None = None

    @classmethod
    def at_least(cls, name: str, value: float | None, threshold: float, standard_error: float | None = None) -> Self:
        """Return the criterion that `value` reaches `threshold`. An undefined value fails."""
        passed = value is not None and bool(value >= threshold)
        return cls(name=name, value=value, threshold=threshold, passed=passed, standard_error=standard_error)

    @classmethod
    def at_most(cls, name: str, value: float | None, threshold: float) -> Self:
        """Return the criterion that `value` does not exceed `threshold`. An undefined value fails."""
        passed = value is not None and bool(value <= threshold)
        return cls(name=name, value=value, threshold=threshold, passed=passed, comparison="at most")

    @classmethod
    def above(cls, name: str, value: float | None, threshold: float, standard_error: float | None = None) -> Self:
        """Return the criterion that `value` exceeds `threshold`. An undefined value fails."""
        reached = cls.at_least(name, value, threshold, standard_error)
        return reached.model_copy(update={"passed": reached.passed and value != threshold, "comparison": "above"})

    def unchecked(self) -> Self:
        """Return this criterion for a run that does not hold its value."""
        return self.model_copy(update={"value": None, "passed": None, "standard_error": None})

    @property
    def missed(self) -> bool:
        """Whether the run is known to fail it. One that cannot be checked does not count against an earlier verdict."""
        return self.passed is False


@dataclass(frozen=True)
class Conclusion:
    """What follows from a run's metrics. Each field is stored under its own name in `metrics.json`."""

    verdict: str  # A word or two, which follow from the criteria alone.
    explanation: str  # At most three plain sentences.
    objective: float  # The number that sweepers optimise.
    headline: Mapping[str, Any]  # The few metrics that the page and the tables show, by label.
    details: Sequence[str] = ()  # Further findings, for the page.
    criteria: Sequence[Criterion] = ()
    # What was assumed about the user's model or left out of their data, which the terminal shows too.
    cautions: Sequence[str] = ()

    def as_stored(self) -> dict[str, Any]:
        """Return the fields as they read back from `metrics.json`."""
        fields = vars(self) | {"criteria": [criterion.model_dump() for criterion in self.criteria]}
        return dict(json.loads(strict_json(fields)))


class Summary(Stored):
    """The keys of `metrics.json` that every run has, as they are stored."""

    verdict: str
    mechanism: str | None = None  # Whether the program works as the network does, if the command tests that.
    explanation: str = ""
    objective: float | None = None  # The number that a sweeper optimises.
    headline: dict[str, Any] = pydantic.Field(default_factory=dict)
    details: tuple[str, ...] = ()
    criteria: tuple[Criterion, ...] = ()
    cautions: tuple[str, ...] = ()
    shown_program: str | None = None  # The program to show, of a run that has many.
    seed: int | None = None
    seconds: float | None = None  # For a resumed run, this covers only its last stretch.
    resumed: bool = False
    versions: dict[str, str] = pydantic.Field(default_factory=dict)

    @classmethod
    def of(cls, run: Run) -> Self:
        return cls.parse(run.metrics, run.path / METRICS)

    @property
    def outcome(self) -> str:
        """The verdict, with the mechanism beside it if there is one."""
        return self.verdict if self.mechanism is None else f"{self.verdict}, mechanism {self.mechanism}"


class Record(Stored):
    """A command's measured metrics. Each command has one subclass, `RECORD` in its `record.py`."""

    @abstractmethod
    def conclusion(self) -> Conclusion:
        """Return the verdict and all else that follows from these metrics alone."""

    @classmethod
    def of(cls, run: Run) -> Self:
        """Read the metrics of a finished run, of any format."""
        return cls.parse(upgraded_metrics(run), run.path / METRICS)

    def as_stored(self) -> dict[str, Any]:
        """Return the metrics with their conclusion, which is drawn from them as they will read back."""
        metrics = json.loads(strict_json(self.model_dump(by_alias=True)))
        return self.model_validate(metrics).conclusion().as_stored() | dict(metrics)

    def write(self, run: RunDirectory) -> Run:
        """Finish the run with these metrics."""
        return run.finish(self.as_stored())
