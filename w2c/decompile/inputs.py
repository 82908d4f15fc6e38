"""What a run starts from: a model and sequences that fit each other, checked before any weight is loaded."""

import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from w2c.decompile.model.architecture import Unsaid, check_architecture, read_config
from w2c.decompile.record import WEIGHTS
from w2c.decompile.source import Gpt2, InMemory, SmallTransformer
from w2c.lm.source import Pretrained
from w2c.runs.catalog import resolve
from w2c.runs.devices import pick_device
from w2c.runs.errors import UserError
from w2c.runs.store import is_finished, load_config
from w2c.tasks.tokens.base import Alphabet, Decision, Example, Splits, SplitSizes, TokenTask
from w2c.tasks.tokens.generated import GeneratedTask
from w2c.tasks.tokens.sequences import MIN_SEQUENCES

if TYPE_CHECKING:
    from w2c.decompile.model.network import Network

MAX_LOGITS = 50_000_000  # Of the model's, kept in memory for each of fitting and validation.


@dataclass(frozen=True)
class ModelOrigin:
    """Where the model comes from: `load` gives one that exists, and without that one of `config` is to be trained.

    `stored` is the run directory that already holds the model, if there is one.
    """

    source: SmallTransformer | InMemory
    stored: Path | None
    config: Mapping[str, Any]
    load: "Callable[[], Network] | None"

    @property
    def trained(self) -> bool:
        """Whether w2c trains the model, or did so in the stored run."""
        return isinstance(self.source, SmallTransformer) and self.source.path is None


@dataclass(frozen=True)
class TaskInputs:
    """A task's sequences, in the alphabet of one model."""

    task: TokenTask
    rule: Decision
    alphabet: Alphabet
    splits: Splits


def find_model(model: object, task: TokenTask, checkpoint: Path | None, device: str) -> ModelOrigin:
    """Read the config of the model in `checkpoint` or at its path, or make that of a model for `task`.

    A file or a model in memory has no config apart from its weights, so it is loaded at once.
    """
    if isinstance(model, Mapping) or hasattr(model, "state_dict"):
        from w2c.decompile.model.importers.loading import from_memory

        network = from_memory(model, pick_device(device))
        stored = None if checkpoint is None or is_finished(checkpoint) else _stored_model(checkpoint, None)
        model = InMemory(name="in a state dict" if isinstance(model, Mapping) else type(model).__name__)
        if stored is None:
            return ModelOrigin(model, None, network.config, lambda: network)
    source: SmallTransformer | Pretrained | InMemory = resolve("model", model, SmallTransformer | Pretrained | InMemory)
    if isinstance(source, Pretrained):
        source = Gpt2(path=source.path, revision=source.revision, lora_alpha=source.lora_alpha)
    if isinstance(source, InMemory):
        if (stored := _stored_model(checkpoint, None)) is None:
            raise UserError("The model of that run was in memory, and the run has no copy of it yet. Pass it again.")
        return ModelOrigin(source, stored, read_config(str(stored)), partial(_load, stored, device, Unsaid()))
    stored = _stored_model(checkpoint, source.path, source.revision, source.lora_alpha)
    unsaid = Unsaid(source.heads, source.activation, source.causal, source.pad_token, source.norm, source.parallel)
    unsaid = replace(unsaid, revision=source.revision, lora_alpha=source.lora_alpha)
    if (location := stored or source.location) is None:
        config = source.config(task)
        return ModelOrigin(source, None, config | unsaid.changes(config), None)
    if Path(location).is_file():
        network = _load(location, device, unsaid)
        return ModelOrigin(source, None, network.config, lambda: network)
    config = read_config(str(location), source.revision)
    return ModelOrigin(source, stored, config | unsaid.changes(config), partial(_load, location, device, unsaid))


def _load(location: str | Path, device: str, unsaid: Unsaid) -> "Network":
    from w2c.decompile.model.importers.loading import load_network

    return load_network(location, pick_device(device), unsaid)


def draw_inputs(task: TokenTask, origin: ModelOrigin, sizes: SplitSizes, seed: int) -> TaskInputs:
    """Draw or read the task's sequences, and split them. Refuses a model that does not fit the task."""
    shape = check_architecture(origin.config, getattr(origin.source, "path", None) or "The model")
    alphabet = task.alphabet(shape.vocabulary, shape.positions, shape.markers)
    alphabet = replace(alphabet, outputs=None if shape.outputs == shape.vocabulary else shape.outputs)
    if shape.rotary and isinstance(task, GeneratedTask):
        task = replace(task, random_offsets=False)  # At another offset, a test sequence is the same input.
        drawn = task.splits(alphabet, sizes, seed, never_test=_MostInputs())
        splits = Splits(*map(_different_tokens, (drawn.fit, drawn.validation, drawn.test)))
        _check_enough(splits.test, f"The test of task={task.name} would have", "Raise task.max_length.")
    else:
        splits = task.splits(alphabet, sizes, seed)
        splits = _split_by_tokens(splits) if shape.rotary else splits
    alphabet = task.with_markers(alphabet, splits.fit)
    splits = Splits(_thinned(splits.fit, shape.outputs), _thinned(splits.validation, shape.outputs), splits.test)
    return TaskInputs(task, task.rule, alphabet, splits)


def _different_tokens(examples: Sequence[Example]) -> list[Example]:
    """Each string of tokens once, at offset 0."""
    return list({example.input_ids: replace(example, position_offset=0) for example in examples}.values())


def _split_by_tokens(splits: Splits) -> Splits:
    """The same examples split anew, so that no two differ only in their offset."""
    pool = _different_tokens([*splits.test, *splits.validation, *splits.fit])
    _check_enough(pool, "The task has", "Bring more sequences.")
    test = min(len(splits.test), len(pool) // 3)
    held_out = test + min(len(splits.validation), len(pool) // 3)
    return Splits(pool[held_out:], pool[test:held_out], pool[:test])


def _check_enough(examples: Sequence[Example], subject: str, advice: str) -> None:
    if len(examples) < MIN_SEQUENCES:
        raise UserError(
            f"{subject} {len(examples)} different sequences, and needs at least {MIN_SEQUENCES}. "
            f"To a rotary model, the same tokens at another offset are the same input. {advice}"
        )


class _MostInputs:
    """Two in three of all inputs. Short ones are few, and a test that could draw any would leave none to fit on."""

    def __contains__(self, key: object) -> bool:
        return zlib.crc32(repr(key).encode()) % 3 > 0


def _stored_model(
    checkpoint: Path | None, path: str | None, revision: str | None = None, lora_alpha: float | None = None
) -> Path | None:
    """`checkpoint`, if it holds the model: a run keeps its own copy, so the original need not exist any more."""
    if checkpoint is None:
        return None
    stored = load_config(checkpoint)
    named = {"path": path, "revision": revision, "lora_alpha": lora_alpha}
    differs = any(value not in (None, stored.get("model", {}).get(key)) for key, value in named.items())
    other_model = is_finished(checkpoint) and differs
    usable = stored["command"] == "decompile" and (checkpoint / WEIGHTS).is_file()
    return checkpoint if usable and not other_model else None


def _thinned(examples: Sequence[Example], outputs: int) -> list[Example]:
    """Every n-th example, so that the model's logits on them fit into memory."""
    logits = outputs * sum(sum(example.supervised) for example in examples)
    return list(examples[:: 1 + logits // MAX_LOGITS])
