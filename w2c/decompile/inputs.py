"""What a run starts from: a model and sequences that fit each other, checked before any weight is loaded."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from w2c.decompile.model.architecture import alphabet_of, read_config
from w2c.decompile.record import WEIGHTS
from w2c.decompile.source import Gpt2
from w2c.lm.source import Pretrained
from w2c.runs.store import is_finished, load_config
from w2c.tasks.tokens.base import Alphabet, Decision, Example, Splits, SplitSizes, TokenTask

MAX_LOGITS = 50_000_000  # Of the model's, kept in memory for each of fitting and validation.


@dataclass(frozen=True)
class ModelOrigin:
    """Where the model comes from. `stored` is the run directory that already holds it, if there is one."""

    source: Gpt2
    stored: Path | None
    config: Mapping[str, Any]

    @property
    def location(self) -> str | Path | None:
        """Where to load the model from, or None if it is to be trained."""
        return self.stored or self.source.location


@dataclass(frozen=True)
class TaskInputs:
    """A task's sequences, in the alphabet of one model."""

    task: TokenTask
    rule: Decision
    alphabet: Alphabet
    splits: Splits


def find_model(source: Gpt2 | Pretrained, task: TokenTask, checkpoint: Path | None) -> ModelOrigin:
    """Read the config of the model in `checkpoint` or at the source's path, or make that of a model for `task`."""
    source = source if isinstance(source, Gpt2) else Gpt2(path=source.path)
    stored = _stored_model(checkpoint, source)
    location = stored or source.location
    return ModelOrigin(source, stored, source.config(task) if location is None else read_config(str(location)))


def draw_inputs(task: TokenTask, origin: ModelOrigin, sizes: SplitSizes, seed: int) -> TaskInputs:
    """Draw or read the task's sequences, and split them. Refuses a model that does not fit the task."""
    alphabet = alphabet_of(origin.config, task, origin.source.path or "The model")
    splits = task.splits(alphabet, sizes, seed)
    alphabet = task.with_markers(alphabet, splits.fit)
    vocabulary = len(alphabet.tokens)
    splits = Splits(_thinned(splits.fit, vocabulary), _thinned(splits.validation, vocabulary), splits.test)
    return TaskInputs(task, task.rule, alphabet, splits)


def _stored_model(checkpoint: Path | None, source: Gpt2) -> Path | None:
    """`checkpoint`, if it holds the model: a run keeps its own copy, so the original need not exist any more."""
    if checkpoint is None:
        return None
    stored = load_config(checkpoint)
    other_model = is_finished(checkpoint) and source.path not in (None, stored.get("model", {}).get("path"))
    usable = stored["command"] == "decompile" and (checkpoint / WEIGHTS).is_file()
    return checkpoint if usable and not other_model else None


def _thinned(examples: Sequence[Example], vocabulary: int) -> list[Example]:
    """Every n-th example, so that the model's logits on them fit into memory."""
    logits = vocabulary * sum(sum(example.supervised) for example in examples)
    return list(examples[:: 1 + logits // MAX_LOGITS])
