"""What the stages of `explain` hand on to each other."""

from collections.abc import Sequence
from dataclasses import dataclass

from w2c.explain.experiment.plan import Plan
from w2c.explain.experiment.splitting import Split
from w2c.explain.record import Behaviour
from w2c.models.pretrained.model import LanguageModel
from w2c.models.pretrained.pairs import PromptPair
from w2c.models.pretrained.prompts import EncodedPrompts
from w2c.models.pretrained.source import Pretrained
from w2c.runs.directory import RunDirectory
from w2c.runs.journal import Journal


@dataclass(frozen=True)
class Study:
    """One model and one set of prompts, ready for experiments. `behaviour` was measured on the `checked` prompts."""

    run: RunDirectory
    journal: Journal
    model: LanguageModel
    source: Pretrained
    task: str
    encoded: EncodedPrompts
    split: Split
    plan: Plan
    checked: list[PromptPair]
    behaviour: Behaviour
    seed: int


@dataclass(frozen=True)
class Sources:
    """The code to score: the program, the best one without composition, and other sizes of the front."""

    program: str | None = None
    baseline: str | None = None
    others: Sequence[str] = ()
    given: bool = False  # Whether the program is the user's own.
