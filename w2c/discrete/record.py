"""A `train-discrete` run directory: the names of its files, and the record that `metrics.json` holds."""

import math
import re
from typing import Any

from pydantic import computed_field, model_validator

from w2c.discrete import verdict
from w2c.discrete.figures import CallingConvention, Figures
from w2c.runs.record import Conclusion, Stored
from w2c.runs.store import Run

PROGRAM = "program.py"
FRONT = "front/{place}.py"
SEED_PROGRAMS = "seed_programs.json"
MODEL = "model.safetensors"  # The network that program.py comes from.
POPULATION = "population.safetensors"  # The hardened networks of every size that was tried.
CURVES = "curves.npz"  # The training curves, with keys "<rung>.<curve>".
DATA = "data.npz"
TRAJECTORIES = "trajectories.npz"  # The program running free beside the data, for the page.
FILES = (PROGRAM, FRONT.format(place="[0-9]*"), SEED_PROGRAMS, MODEL, POPULATION, CURVES, DATA, TRAJECTORIES)


class SeedProgram(Stored):
    """The source that was extracted from one seed's network."""

    source: str
    calling: CallingConvention


class SeedPrograms(Stored):
    """`seed_programs.json`, with which `verify` counts the seeds that succeeded again."""

    by_seed: dict[int, SeedProgram]


class DiscreteRecord(Figures):
    """The metrics of a run, with the verdict that follows from them."""

    @model_validator(mode="before")
    @classmethod
    def _upgrade(cls, content: Any) -> Any:
        if isinstance(content, dict) and content.get("format_version") == 1:
            return {**content, **_told_in_words(content)}
        return content

    @computed_field
    def solved(self) -> bool:
        """Whether the verdict is `exact`."""
        return verdict.decide(self).word == "exact"

    @computed_field
    def solved_at_training_length(self) -> bool:
        """Whether the program is exact, leaving the longer sequences aside."""
        return bool(self.tests) and self.tests[0].task.exact and verdict.table_is_right(self)

    @computed_field
    def failed_stage(self) -> str | None:
        """The stage that fell short."""
        return verdict.decide(self).stage

    def conclusion(self) -> Conclusion:
        decided = verdict.decide(self)
        shown = verdict.headline(self), verdict.details(self)
        return Conclusion(decided.word, decided.explanation, self.selection.error, *shown)

    def contradictions(self, run: Run) -> dict[str, tuple[Any, Any]]:
        due = self.model_dump(include=set(type(self).model_computed_fields))
        stored = {key: run.metrics.get(key) for key in due}
        return super().contradictions(run) | {key: (stored[key], due[key]) for key in due if stored[key] != due[key]}


def _told_in_words(metrics: dict[str, Any]) -> dict[str, Any]:
    """Recover the metrics that format 1 kept only in its explanation. `verify` measures them again."""
    stage, explanation = metrics.get("failed_stage"), str(metrics.get("explanation"))
    training_error = None
    if found := re.search(r"has an error of (inf|\d+(?:\.\d+)?(?:e[+-]\d+)?) on the rows", explanation):
        training_error = float(found[1])
        if training_error == verdict.USEFUL_ERROR and metrics.get("verdict") == "approximate":
            training_error = math.nextafter(training_error, 0)  # It was rounded up for print.
    elif stage == "data":
        training_error = math.inf  # The run does not give it, and is not exact in any case.
    problem = re.match(r"Extraction fell short: (.*)\. Try another seed", explanation, re.DOTALL)
    return {
        "generated": "error one step ahead" not in str(metrics.get("headline")),
        "whole_numbers": "is right at all" in explanation,
        "table": None,
        "selection": {
            "error": metrics.get("objective"),
            "exact": stage == "validation",
            "training_error": training_error,
            "within_rounding": stage == "data",
            "a_network_is_exact": stage == "extraction",
            "problem": problem[1] if problem else "",
        },
    }


RECORD = DiscreteRecord
