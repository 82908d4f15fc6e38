"""The typed form of `metrics.json`: measured figures, and the conclusion that follows from them."""

import json
import math
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Self

import pydantic

from w2c.runs.directory import RunDirectory
from w2c.runs.store import FORMAT_VERSION, METRICS, Run, damaged, read_json, strict_json

# A figure that may be infinite, and is then stored as null.
Unbounded = Annotated[float, pydantic.BeforeValidator(lambda value: math.inf if value is None else value)]


class Stored(pydantic.BaseModel):
    """A JSON object in a run directory. An undefined or infinite figure is stored as null, and reads as None."""

    model_config = pydantic.ConfigDict(frozen=True, protected_namespaces=())  # Figures may be named model_*.

    @classmethod
    def read(cls, path: Path) -> Self:
        return cls.parse(read_json(path), path)

    @classmethod
    def parse(cls, content: object, path: Path) -> Self:
        """`content` as this type. What is missing or of the wrong type is reported as damage to the file `path`."""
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


@dataclass(frozen=True)
class Conclusion:
    """What a run says about its figures. Each field is stored under its own name in `metrics.json`."""

    verdict: str
    explanation: str
    objective: float  # For sweepers.
    headline: Mapping[str, Any]  # The few figures that the terminal, the page and the tables show, by label.
    details: Sequence[str] = ()  # Further lines for the terminal.


class Summary(Stored):
    """The keys of `metrics.json` that every kind of run has, as they are stored, whether or not they are due."""

    verdict: str
    explanation: str = ""
    objective: float | None = None
    headline: dict[str, Any] = pydantic.Field(default_factory=dict)
    details: tuple[str, ...] = ()
    shown_program: str | None = None  # The program to show, of a run that has many.
    seed: int | None = None
    seconds: float | None = None
    resumed: bool = False
    versions: dict[str, str] = pydantic.Field(default_factory=dict)

    @classmethod
    def of(cls, run: Run) -> Self:
        return cls.parse(run.metrics, run.path / METRICS)


class Record(Stored):
    """A route's measured figures. Each route has one subclass, `RECORD` in its `record.py`."""

    format_version: int = FORMAT_VERSION

    @abstractmethod
    def conclusion(self) -> Conclusion:
        """A function of the figures alone, by the rule of this record's `format_version`."""

    @classmethod
    def of(cls, run: Run) -> Self:
        return cls.parse(run.metrics, run.path / METRICS)

    def write(self, run: RunDirectory) -> Run:
        """Finish the run. The conclusion is drawn from the figures as they will read back, as `verify` will draw it."""
        figures = json.loads(strict_json(self.model_dump(by_alias=True)))
        conclusion = self.model_validate(figures).conclusion()
        return run.finish(
            verdict=conclusion.verdict,
            explanation=conclusion.explanation,
            objective=conclusion.objective,
            headline=conclusion.headline,
            figures=figures | ({"details": conclusion.details} if conclusion.details else {}),
        )

    def contradictions(self, run: Run) -> dict[str, tuple[Any, Any]]:
        """The parts of the run's stored conclusion that do not follow from these figures: key -> (stored, due)."""
        due = json.loads(strict_json(vars(self.conclusion())))
        stored = {"details": [], **run.metrics}
        return {key: (stored.get(key), value) for key, value in due.items() if stored.get(key) != value}


def in_words(contradictions: Mapping[str, tuple[Any, Any]]) -> str:
    """What `Record.contradictions` found, as part of a sentence; empty if it found nothing."""
    return "; ".join(_difference(key, *pair) for key, pair in contradictions.items())


def _difference(key: str, stored: object, due: object) -> str:
    if isinstance(stored, dict) and isinstance(due, dict):
        label = next(label for label in {**due, **stored} if stored.get(label, ...) != due.get(label, ...))
        return _difference(f"{key} {label!r}", stored.get(label), due.get(label))
    return f"the run has the {key} {stored!r}, but its figures give {due!r}"
