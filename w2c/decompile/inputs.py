"""What a run starts from: a model and sequences that fit each other, checked before any weight is loaded."""

import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from w2c.decompile.source import Gpt2, InMemory, SmallTransformer
from w2c.models.pretrained.locations import ADAPTER_CONFIG
from w2c.models.pretrained.source import Pretrained
from w2c.models.small.architecture import check_architecture, config_changes, is_checkpoint_file, read_config
from w2c.models.small.options import LOADER_KEYS, MODEL_CONFIG, WEIGHTS
from w2c.runs.catalog import resolve
from w2c.runs.devices import pick_device
from w2c.runs.errors import UserError
from w2c.runs.store import is_finished, load_config
from w2c.tasks.tokens.base import Alphabet, Decision, Example, Splits, SplitSizes, TokenTask
from w2c.tasks.tokens.generated import GeneratedTask
from w2c.tasks.tokens.sequences import MIN_SEQUENCES

if TYPE_CHECKING:
    from w2c.models.small.importers.saved_model import SavedModel
    from w2c.models.small.network import Network

MAX_LOGITS = 50_000_000  # So many of the model's logits are kept in memory for fitting, and again for validation.


@dataclass(frozen=True)
class ModelOrigin:
    """Where the model comes from: `load` gives one that exists, and without that one of `config` is to be trained.

    `stored` is the run directory that already holds the model, if there is one. `saved` is the state dict that it
    comes from, which may be read in more than one way.
    """

    source: SmallTransformer | InMemory
    stored: Path | None
    config: Mapping[str, Any]
    load: "Callable[[], Network] | None"
    saved: "SavedModel | None" = None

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
    output_position: int | None = None

    @property
    def ruling_task(self) -> TokenTask | None:
        """The task, unless its own examples would score other outputs than these do."""
        return self.task if self.output_position is None else None


def find_model(model: object, task: TokenTask, checkpoint: Path | None, device: str) -> ModelOrigin:
    """Read the config of the model in `checkpoint` or at its path, or make that of a model for `task`.

    A file or a model in memory has no config apart from its weights, so it is loaded at once.
    """
    if isinstance(model, Mapping) or hasattr(model, "state_dict"):
        return _model_in_memory(model, checkpoint, device)
    source: SmallTransformer | Pretrained | InMemory = resolve("model", model, SmallTransformer | Pretrained | InMemory)
    if isinstance(source, Pretrained):
        source = Gpt2(path=source.path, revision=source.revision, lora_alpha=source.lora_alpha)
    if isinstance(source, InMemory):
        if (stored := _stored_model(checkpoint)) is None:
            raise UserError("The model of that run was in memory, and the run has no copy of it yet. Pass it again.")
        return _folder(source, stored, stored, device, {})
    stored, location, options = _stored_model(checkpoint, source), source.location, source.options
    if stored is not None and location is not None and _holds_model(Path(location)):
        from w2c.models.small.importers.loading import check_unchanged

        check_unchanged(location, stored, options, pick_device(device))
        # A new run reads the model anew, since its keys and targets may differ from those of the finished one.
        stored = None if is_finished(stored) and Path(location).is_file() else stored
    if stored is not None:
        return _folder(source, stored, stored, device, options)
    if location is None:
        config = source.config(task)
        return ModelOrigin(source, None, config | config_changes(options, config), None)
    if not is_checkpoint_file(Path(location)):
        return _folder(source, None, Path(location).parent if Path(location).is_file() else location, device, options)
    from w2c.models.small.importers.loading import open_file

    return _state_dict(source, open_file(Path(location), pick_device(device), options))


def _model_in_memory(model: object, checkpoint: Path | None, device: str) -> ModelOrigin:
    """Return the origin of a torch module or a state dict. A resumed run uses its own copy, which must be the same."""
    from w2c.models.small.importers.in_memory import from_memory
    from w2c.models.small.importers.loading import check_unchanged, open_state_dict

    target = pick_device(device)
    if isinstance(model, Mapping):
        origin = _state_dict(InMemory(name="in a state dict"), saved := open_state_dict(model, target))
    else:
        network = from_memory(model, target)
        origin = ModelOrigin(InMemory(name=type(model).__name__), None, network.config, lambda: network)
    if checkpoint is None or is_finished(checkpoint) or (stored := _stored_model(checkpoint)) is None:
        return origin
    check_unchanged(saved if isinstance(model, Mapping) else network, stored, {}, target)
    return _folder(origin.source, stored, stored, device, {})


def _state_dict(source: SmallTransformer | InMemory, saved: "SavedModel") -> ModelOrigin:
    return ModelOrigin(source, None, saved.load(saved.first_guess).config, saved.load, saved)


def _folder(
    source: SmallTransformer | InMemory,
    stored: Path | None,
    location: str | Path,
    device: str,
    options: Mapping[str, Any],
) -> ModelOrigin:
    """Return the origin of a model in a folder or on the Hub. Only its config is read now."""

    def load() -> "Network":
        from w2c.models.small.importers.loading import load_network

        return load_network(location, pick_device(device), options)

    config = read_config(str(location), options.get("revision"))
    return ModelOrigin(source, stored, config | config_changes(options, config), load)


def _holds_model(path: Path) -> bool:
    return any(file.is_file() for file in (path, path / MODEL_CONFIG, path / ADAPTER_CONFIG))


def draw_inputs(
    task: TokenTask, origin: ModelOrigin, sizes: SplitSizes, seed: int, output_position: int | None = None
) -> TaskInputs:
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
    splits = Splits(*(one_output(split, output_position) for split in (splits.fit, splits.validation, splits.test)))
    splits = Splits(_thinned(splits.fit, shape.outputs), _thinned(splits.validation, shape.outputs), splits.test)
    is_real = shape.outputs == 1 and task.rule == "argmax"  # The largest of one logit would say nothing.
    return TaskInputs(task, "real" if is_real else task.rule, alphabet, splits, output_position)


def one_output(examples: Sequence[Example], position: int | None) -> list[Example]:
    """Return the examples with only this one of their outputs scored, but for those that have too few."""
    if position is None:
        return list(examples)
    kept = []
    for example in examples:
        places = [at for at, flag in enumerate(example.supervised) if flag]
        if -len(places) <= position < len(places):
            flags = tuple(at == places[position] for at in range(len(example.supervised)))
            target = example.target and tuple(example.target[at] if flag else None for at, flag in enumerate(flags))
            kept.append(replace(example, supervised=flags, target=target))
    if len(kept) < min(len(examples), MIN_SEQUENCES):
        raise UserError(
            f"output_position={position} leaves {len(kept)} of {len(examples)} sequences, which is too few. It counts "
            "the scored outputs of a sequence: 0 is the first, and -1 the last."
        )
    return kept


def _different_tokens(examples: Sequence[Example]) -> list[Example]:
    """Return each string of tokens once, at offset 0."""
    return list({example.input_ids: replace(example, position_offset=0) for example in examples}.values())


def _split_by_tokens(splits: Splits) -> Splits:
    """Return the same examples split anew, so that no two differ only in their offset."""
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
    """Keeps two thirds of all inputs from the test, which would otherwise leave no short ones to train on."""

    def __contains__(self, key: object) -> bool:
        return zlib.crc32(repr(key).encode()) % 3 > 0


def _stored_model(checkpoint: Path | None, source: SmallTransformer | None = None) -> Path | None:
    """Return `checkpoint` if it holds the model: a run keeps its own copy, so the original need not exist any more."""
    if checkpoint is None:
        return None
    stored = load_config(checkpoint)
    if source is not None and source.path is not None and is_finished(checkpoint):
        earlier = stored.get("model", {})
        if any(getattr(source, key) not in (None, earlier.get(key)) for key in ("path", *LOADER_KEYS)):
            return None
    return checkpoint if stored["command"] == "decompile" and (checkpoint / WEIGHTS).is_file() else None


def _thinned(examples: Sequence[Example], outputs: int) -> list[Example]:
    """Return every n-th example, so that the model's logits on them fit into memory."""
    logits = outputs * sum(sum(example.supervised) for example in examples)
    return list(examples[:: 1 + logits // MAX_LOGITS])
