"""A `train-discrete` run directory: the names of its files, and the record that `metrics.json` holds."""

from pydantic import computed_field

from w2c.discrete import criteria, wording
from w2c.discrete.metrics import CallingConvention, DiscreteMetrics
from w2c.runs.record import Conclusion, Stored

PROGRAM = "program.py"
FRONT = "front/{place}.py"
SEED_PROGRAMS = "seed_programs.json"
MODEL = "model.safetensors"  # The network that program.py comes from.
POPULATION = "population.safetensors"  # The hardened networks of every size that was tried.
CURVES = "curves.npz"  # The training curves, with keys "<architecture>.<curve>".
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


class DiscreteRecord(DiscreteMetrics):
    """The metrics of a run, with the verdict that follows from them."""

    @computed_field
    def solved(self) -> bool:
        """Return whether the verdict is `exact`."""
        return criteria.verdict(self) == "exact"

    @computed_field
    def solved_at_training_length(self) -> bool:
        """Return whether the program is exact, leaving the longer sequences aside."""
        return bool(self.tests) and self.tests[0].task.exact and (self.generated or not criteria.every_row(self).missed)

    @computed_field
    def failed_stage(self) -> str | None:
        """The stage that fell short."""
        return criteria.failed_stage(self)

    def conclusion(self) -> Conclusion:
        explanation, details = wording.findings(self)
        return Conclusion(
            verdict=criteria.verdict(self),
            explanation=explanation,
            objective=self.selection.error,
            headline=wording.headline(self),
            details=details,
            criteria=criteria.criteria(self),
            cautions=list(wording.cautions(self)),
        )


RECORD = DiscreteRecord
