"""The metrics of a `train-discrete` run, as `metrics.json` holds them.

An error is a root mean square, as a share of the output's standard deviation. With several outputs it is the worst.
A wrong word is off by 1, and the spread of words is the error of always answering the commonest.
"""

import math
from typing import Literal

from pydantic import Field, NonNegativeInt

from w2c.check.proof import Proof
from w2c.discrete.sizes import Wiring
from w2c.expr.words import Vocabulary
from w2c.runs.reading import FileReading
from w2c.runs.record import Record, Stored, Unbounded

REAL_TOLERANCE = 1e-6  # A real output may be off by this share of its standard deviation.
FLOW_TOLERANCE = 1e-3  # A flow's tolerance is wider, since its samples carry the error of the solver that made them.

Baseline = Literal["the mean", "the median", "repeating the last output"]
# "merged" is one formula for several sub-MLPs, and "weights" one that was read off the weights, with no regression.
Method = Literal["linear", "modules", "merged", "weights"]


class Score(Stored):
    """How well two sets of outputs match."""

    steps: int
    agreement: float  # The share of steps with every output right: equal, or for reals within the tolerance.
    error: Unbounded
    exact: bool


class CallingConvention(Stored):
    """What it takes to call a program on data that may not start from zeros."""

    input_lag: NonNegativeInt | None  # None: it must see a sequence from the first step.
    output_lag: NonNegativeInt
    warm_up: NonNegativeInt  # Steps at a sequence's start on which it is not scored.
    start: bool  # It takes the `start` argument.
    words: Vocabulary = Vocabulary()
    flow: bool = False  # Its first input is the time, and `history` is the state at the first of those times.
    # The places among a flow's inputs of those that keep their value until the next row. The others are ramped.
    held: tuple[NonNegativeInt, ...] = ()
    chaotic: bool = False  # It magnifies any error, so it is judged one step ahead.


class Equation(Stored):
    """The rate of one variable of a flow."""

    variable: str
    sympy: str
    latex: str


class MachineMetrics(Stored):
    """The table of a state head. A transition that training never took is named by its state and its input."""

    states: int
    untaken: list[str]
    # The counts of the rarest state and of the rarest transition, in the whole table or in a rule's training rows.
    fewest_visits: int | None = None
    fewest_uses: int | None = None


class OpenQuestion(Stored):
    """A part of the program that could be otherwise, with every row still right."""

    kind: Literal["case", "constant", "equation", "transition"]
    subject: str
    rival: str | None = None  # What fits as well in its place.
    settled_by: str  # New data on which the two differ.


class ExtractedProgram(Stored):
    """What extraction says of a program. `variables` gives the place of each variable's module in the network."""

    formula: str
    size: int
    method: Method
    calling: CallingConvention
    variables: dict[str, int]


class StepProgramMetrics(ExtractedProgram):
    """An extracted program, with what was read from its emitted file and its network."""

    file: str
    lines: int
    reads_input: bool | None = None
    equations: list[Equation] = Field(default_factory=list)
    machine: MachineMetrics | None = None


class ChosenNetwork(Stored):
    """The network that the program comes from, and its score one step ahead on the validation split."""

    size: str
    rung: int
    seed: int
    validation: Score
    wiring: Wiring | None = None


class WrongStep(Stored):
    """The earliest wrong step, with one list for each input of the values that lead up to it."""

    step: int
    inputs: list[list[int | float | str]]
    program: list[Unbounded | str]
    expected: list[Unbounded | str]


class Lead(Stored):
    """How far the program is ahead of a baseline, from -1 to 1, and how much of that sampling error could explain."""

    baseline: Baseline
    lead: float
    margin: Unbounded  # Infinite if the baseline is undefined on these rows.


class ScoresAtLength(Stored):
    """Scores of the emitted file against the task and the network, running free on test sequences of one length."""

    length: int
    sequences: int
    task: Score
    network: Score
    counterexample: WrongStep | None
    network_counterexample: WrongStep | None
    failure: str | None
    target_varies: bool
    one_step_error: float | None = None  # This and the next are measured only on tables.
    repeat_last_error: float | None = None
    leads: list[Lead] | None = None  # None if the run does not hold them.
    scatters: bool = False  # The errors on a table look like noise, since alike rows miss in unrelated ways.


class WrongRow(Stored):
    """A row of the user's table, with what the program gives there. An empty target is None."""

    place: int
    error: Unbounded
    program: list[Unbounded | str]
    expected: list[float | str | None]


class WholeTableScores(Stored):
    """How a program compares with the labels and the baselines on every row of a table, those of training included."""

    task: Score
    leads: list[Lead]


class TableMetrics(Stored):
    """Scores of the emitted file, running free over every row of a table. Places are the file's, counted in `unit`."""

    unit: str
    rows: int  # How many rows have a target.
    scored: int  # The others come before the program's lags reach known values.
    wrong: int
    first_wrong: list[int]
    last_wrong: int | None
    worst: WrongRow | None
    rounding: float  # The step to which real targets were rounded, as a share of their spread; or 0.
    free_steps: int | None = None  # For how long a free run stays with the data, out of so many steps.
    steps_run_free: int | None = None
    noise: float = 0.0  # A flow's noise as a share of its spread, estimated from the samples' roughness.
    # These stand in for the test scores if the held-out rows lie at rest, where nothing can beat a constant.
    at_rest: WholeTableScores | None = None


class SelectionMetrics(Stored):
    """What was known of the chosen program before it saw the test split."""

    error: float  # The error on the validation split, and on the training rows where those were consulted.
    exact: bool
    training_error: Unbounded | None  # None if it is exact on the training rows, or they were not consulted.
    within_rounding: bool  # It is not exact, but as good as the rounding of the data allows.
    a_network_is_exact: bool
    problem: str  # Why there is no program.


class SeedMetrics(Stored):
    """What became of one seed of the chosen size, on the validation split."""

    seed: int
    network_error: Unbounded
    outcome: Literal["exact", "did not extract", "did not train"]
    formula: str | None
    wiring: Wiring | None = None
    table: str | None = None  # A digest that tells machines apart, as their formula only names their table.


class SeedFormula(Stored):
    """A formula, and how many seeds found it."""

    formula: str
    seeds: int
    exact: bool


class PopulationMetrics(Stored):
    """The outcomes of all seeds of the chosen architecture."""

    succeeded: int
    total: int
    each: list[SeedMetrics]
    programs: list[SeedFormula]


class FrontEntry(Stored):
    """A program on the Pareto front of size against error."""

    file: str
    formula: str
    size: int
    validation_error: Unbounded
    test_error: Unbounded
    calling: CallingConvention | None = None


class DiscreteMetrics(Record):
    """All that a run measured. `table` is None for data that a rule made."""

    task: str
    inputs: list[str]
    outputs: list[str]
    generated: bool
    whole_numbers: bool  # Every output is a whole number.
    program: StepProgramMetrics | None
    network: ChosenNetwork
    selection: SelectionMetrics
    tests: list[ScoresAtLength]
    table: TableMetrics | None
    seeds: PopulationMetrics
    front: list[FrontEntry]
    reading: FileReading = FileReading()
    proof: Proof | None = None  # Whether the file equals the hardened network. None if there is no program.
    open_questions: list[OpenQuestion] | None = None  # They are sought only if the program is right on every row.

    @property
    def is_flow(self) -> bool:
        """Whether the program integrates rates. The first input is then the time."""
        return self.program is not None and self.program.calling.flow

    @property
    def held_out_exact(self) -> bool:
        """Whether the program is exact on every part of the test split."""
        return all(part.task.exact for part in self.tests)

    @property
    def fits_every_row(self) -> bool:
        """Whether there is a program, and no row is known on which it is wrong."""
        return bool(self.tests) and self.held_out_exact and not (self.table and self.table.wrong)

    @property
    def test_error(self) -> float:
        """The program's error on the worst part of the test split."""
        return max((part.task.error for part in self.tests), default=math.inf)
