"""The metrics of an `explain` run, under the keys that they have in `metrics.json`."""

from typing import Literal

from pydantic import Field, PositiveInt

from w2c.explain.trials import RankedHead
from w2c.models.pretrained.record import ModelEntry
from w2c.runs.record import Stored

# What is new in the test prompts. "words" needs an operator, such as copying, that leads from the prompt to the answer.
# With "templates", the program's table covers all words, and is read from the model in the training templates.
HeldOut = Literal["words", "templates", "groups", "prompts"]


class Behaviour(Stored):
    """How the model itself does on some training and validation prompts."""

    prompts: PositiveInt
    accuracy: float  # The share with a logit difference above 0.
    lowered: float  # The share on which the counterfactual lowers it.
    logit_difference: float
    counterfactual_logit_difference: float
    worst: str  # Where the prompt with the lowest logit difference stands in its file.


class Fit(Stored):
    """How the program's changes of the centred logits agree with the model's. The error is over prompts."""

    correlation: float
    standard_error: float
    r2: float


class Estimate(Stored):
    """A statistic and its standard error over prompts."""

    value: float
    standard_error: float


class GroupResult(Stored):
    """How well a program predicts the effect of patching one of its head groups alone."""

    name: str
    heads: list[str]
    r2: Estimate
    real_share: float  # The group's share of all the groups' effects in the model.
    claimed_share: float  # The same in the program.
    judged: bool  # Whether either share is large enough for the group to count in the verdict.


class HeadResult(Stored):
    """The effect of patching one head alone, as a share of all the heads' effects, in the model and in the program."""

    name: str
    real_share: float
    claimed_share: float
    idle: bool


class SingleHeads(Stored):
    """The results of patching each of a program's heads alone."""

    working: Estimate  # The share of heads that are not idle, by number or by claimed effect, whichever is lower.
    each: list[HeadResult]


class EdgeResult(Stored):
    """The program's claim that one head group reads another. The last two fields are None if it was not patched."""

    source: str
    reader: str
    layer_order: Estimate  # The share of their pairs of heads, by weight, whose source lies in an earlier layer.
    correlation: Estimate | None  # Between the predicted and the real effects of path patching.
    holds: bool | None


class Mechanism(Stored):
    """The tests of the main program's mechanism. Those that need its head groups are None if it hides them."""

    shows_groups: bool
    groups: list[GroupResult] | None
    source_attention: Estimate | None
    distractors: Estimate  # R² of the response.
    distractor_trials: int  # With none, `distractors` was measured on the usual variations.
    edges: list[EdgeResult]
    heads: SingleHeads | None = None
    group_sources: dict[str, Estimate] = Field(default_factory=dict)  # Source attention, for each group alone.

    @property
    def worst_group(self) -> GroupResult | None:
        """The judged head group with the lowest R², if any is judged."""
        return min((group for group in self.groups or () if group.judged), key=lambda one: one.r2.value, default=None)

    @property
    def worst_edge(self) -> EdgeResult | None:
        """The edge with the lowest layer order, if there are edges."""
        return min(self.edges, key=lambda one: one.layer_order.value, default=None)

    @property
    def layer_order(self) -> Estimate | None:
        """The layer order of the worst edge. A program whose groups are known to have no edge has none out of order."""
        no_edges = Estimate(value=1, standard_error=0) if self.shows_groups else None
        return self.worst_edge.layer_order if self.worst_edge else no_edges

    @property
    def unconfirmed(self) -> list[str]:
        """The edges that fail path patching, in words."""
        return [f"`{edge.reader}` reads `{edge.source}`" for edge in self.edges if edge.holds is False]


class NeuronResult(Stored):
    """How well a program predicts the effect of patching one of its neurons alone."""

    name: str
    r2: Estimate
    real_share: float  # The neuron's share of all the neurons' effects in the model.
    claimed_share: float  # The same in the program.
    judged: bool  # Whether either share is large enough for the neuron to count in the verdict.
    # The head groups that it reads though they lie mostly in later layers, each with its share that does not.
    reads_later: dict[str, float] = Field(default_factory=dict)


class NeuronMetrics(Stored):
    """The tests of the main program's neurons, which are patched at the last position."""

    patching: Fit  # When one to four of them are patched.
    equal_shares: Fit  # The same for a baseline that gives each an equal share of their predicted joint effect.
    each: list[NeuronResult]
    carried: float | None  # The logit difference that they recover together, as for the heads in `Pathways`.
    share_of_response: float  # The same for the response to the variations.

    @property
    def worst(self) -> NeuronResult | None:
        return min((result for result in self.each if result.judged), key=lambda one: one.r2.value, default=None)


class NeuronSearch(Stored):
    """How the search for neurons ended.

    Without any, the model's MLPs have no neurons to patch (`unreachable`), no few neurons carry the effect (`spread`),
    no terms predict what they do (`unreadable`), or they made the program worse (`harmful`).
    """

    outcome: Literal["found", "unreachable", "spread", "unreadable", "harmful"]
    share: float | None = None  # The share of the response that is attributed to the 25 leading neurons.


class Disagreement(Stored):
    """A test prompt, and the logit differences of the model and the program on it."""

    prompt: str
    model: float
    program: float


class Construction(Stored):
    """The results on the test prompts of one group or template. A tie counts as a wrong answer."""

    name: str
    prompts: int
    model_accuracy: float
    program_accuracy: float
    top1: float | None  # How often both rank the same candidate first, on the variations and distractors.
    disagreements: list[Disagreement]  # The prompts on which they differ most.


class ProgramMetrics(Stored):
    """One program's size and scores. `lines`, `rules` and `composed` are None if it has no head groups to parse."""

    file: str
    heads: list[str]
    lines: int | None  # The number of head groups.
    rules: int | None
    composed: bool | None  # Whether any head reads another.
    has_table: bool
    responds: bool  # Whether any variation changes its scores for the candidates.
    response: Fit  # When the prompt is varied.
    swaps: Fit  # When heads are patched.
    top1: float  # How often it ranks the same candidate first as the model does.


class Pathways(Stored):
    """What the program's heads do in the model, when all are patched with their outputs on the counterfactual."""

    carried: float | None  # The logit difference recovered, as a share of what the counterfactual changes.
    through_mlps: float | None  # The share of that which is lost when every MLP keeps its output.


class PromptMetrics(Stored):
    """The numbers of prompts. `fit`, `choose` and `test` count distinct training, validation and test texts."""

    name: str
    usable: int
    left_out: int
    fit: int
    choose: int
    test: int
    trials: int
    held_out: HeldOut


class Measurements(Stored):
    """What `measure` finds. `program` is None if the model does not show the behaviour, or no operator fits it."""

    behaviour: Behaviour
    program: ProgramMetrics | None
    pathways: Pathways | None
    baseline: ProgramMetrics | None  # The best program in which no head group reads another.
    gain_standard_error: float | None  # The error of the program's patching correlation less the baseline's.
    front: list[ProgramMetrics]  # Programs of other sizes, from the Pareto front.
    mechanism_tests: Mechanism | None = None  # Format 2 has neither this nor the constructions.
    constructions: list[Construction] = Field(default_factory=list)
    neurons: NeuronMetrics | None = None  # None if the main program has none.

    @property
    def programs(self) -> list[ProgramMetrics]:
        return [program for program in (self.program, self.baseline, *self.front) if program]

    @property
    def uncomposed_swaps(self) -> float | None:
        """The highest patching correlation among the run's programs in which no head reads another."""
        chosen = self.program if self.baseline is not None else None  # It counts only beside a baseline.
        programs = filter(None, [self.baseline, *self.front, chosen])
        return max((program.swaps.correlation for program in programs if program.composed is False), default=None)


class RunMetrics(Measurements):
    """The measurements, and what they were made on."""

    model: ModelEntry
    prompts: PromptMetrics
    notes: list[str]  # What was left out of the user's prompts, added to them, or doubtful in them.
    attribution: list[RankedHead]
    given: bool  # Whether the program is the user's own.
    neuron_search: NeuronSearch | None = None
