"""The run directory of `explain`: its files, and the types of what they hold."""

from pydantic import Field

from w2c.explain.metrics import RunMetrics
from w2c.explain.trials import Trial
from w2c.explain.verdict import conclude
from w2c.models.pretrained.pairs import Ids, PromptPair
from w2c.models.pretrained.record import MODEL_FILES
from w2c.runs.record import Conclusion, Record, Stored

PROGRAM = "program.py"
BASELINE = "baseline.py"
FRONT = "front"
TRIALS = "trials.json"
EFFECTS = "effects.npz"
EXAMPLE = "example.json"
EVIDENCE = "evidence.npz"
GRAPH = "graph.json"
MAX_PROGRAM_BYTES = 1 << 20
FILES = (PROGRAM, BASELINE, f"{FRONT}/[0-9]*.py", TRIALS, EFFECTS, EXAMPLE, EVIDENCE, GRAPH, *MODEL_FILES)


class ExplainRecord(RunMetrics, Record):
    """`metrics.json`: the metrics, and the conclusion that follows from them."""

    def conclusion(self) -> Conclusion:
        return conclude(self)


class HeldOutTrials(Stored):
    """`trials.json`: what `verify` needs to measure again."""

    behaviour: list[PromptPair]
    test: list[PromptPair]
    trials: list[Trial]
    used: list[Ids]  # The training and validation prompts, and their variations.
    distractors: list[Trial] = Field(default_factory=list)

    @property
    def variations(self) -> list[Trial]:
        """A trial with no group for each usual variation."""
        return list(dict.fromkeys(trial.patching(()) for trial in self.trials))

    @property
    def counts(self) -> dict[str, int]:
        """The numbers of test prompts and trials, under their keys in `PromptMetrics`."""
        return {"test": len({trial.prompt for trial in self.trials}), "trials": len(self.trials)}


class TracedVariable(Stored):
    """A head group's attention on one prompt, and the token that it fetches at each position."""

    heads: list[str]
    where: list[list[float]]
    token: list[str | None]


class TracedPrompt(Stored):
    """`example.json`: the program's variables on one test prompt."""

    tokens: list[str]
    variables: dict[str, TracedVariable]
    scores: dict[str, float]


RECORD = ExplainRecord
