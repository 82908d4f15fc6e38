"""The first stage of a run: load or train the model, keep a copy of it, and hide the labels from all that follows."""

from w2c.decompile.counterexamples import domain_of
from w2c.decompile.inputs import ModelOrigin, TaskInputs
from w2c.decompile.measure import is_at_chance
from w2c.decompile.metrics import ModelProvenance
from w2c.decompile.output.artifacts import write_model
from w2c.decompile.output.outcomes import predict
from w2c.decompile.prune.subject import ModelAndInputs
from w2c.decompile.readings import best_reading
from w2c.decompile.record import TRAINING
from w2c.decompile.source import SmallTransformer
from w2c.decompile.training import Trainer
from w2c.decompile.verdict import AT_CHANCE, reading_sentences
from w2c.models.small.architecture import ASSUMED, NOTES
from w2c.models.small.network import Network
from w2c.models.small.options import WEIGHTS
from w2c.runs.devices import pick_device
from w2c.runs.directory import RunDirectory
from w2c.runs.progress import say
from w2c.runs.store import read_json
from w2c.tasks.tokens.generated import GeneratedTask

WARNING_SEQUENCES = 100  # This many are enough to tell a model that is at chance.


def load_or_train(
    run: RunDirectory, origin: ModelOrigin, inputs: TaskInputs, seed: int, device: str
) -> tuple[Network, ModelProvenance]:
    """Return the model and its entry for `metrics.json`. Any caution about it is shown at once, before the search."""
    if origin.load is None:
        assert isinstance(inputs.task, GeneratedTask) and isinstance(origin.source, SmallTransformer)
        target = pick_device(device)
        trainer = Trainer(origin.source, origin.config, inputs.task, inputs.alphabet, inputs.splits.test, seed, target)
        model = trainer.train(run)
    else:
        model = origin.load() if origin.saved is None else best_reading(origin.saved, inputs)
    if origin.stored is not None and (origin.stored / TRAINING).is_file():
        run.write_json(TRAINING, read_json(origin.stored / TRAINING))
    if not (run.resumed and (run.path / WEIGHTS).is_file()):
        write_model(run, model)
    assumed, notes = model.config.get(ASSUMED, {}), model.config.get(NOTES, [])
    entry = ModelProvenance(name=origin.source.name, trained=origin.trained, assumed=assumed, notes=notes)
    for sentence in reading_sentences(entry):
        say(sentence)
    some = inputs.splits.validation[:: 1 + len(inputs.splits.validation) // WARNING_SEQUENCES]
    if is_at_chance(list(predict(None, model, some, inputs.rule)), inputs.rule):
        say(AT_CHANCE)
    return model, entry


def without_labels(model: Network, inputs: TaskInputs) -> ModelAndInputs:
    """Return all that extraction may see: the model, and the training and validation sequences without targets."""
    fit, validation = ([one.unlabelled() for one in split] for split in (inputs.splits.fit, inputs.splits.validation))
    domain = domain_of(inputs.ruling_task, inputs.alphabet, [*fit, *validation]).for_training(inputs.splits.test)
    return ModelAndInputs(model, inputs.alphabet, inputs.rule, fit, validation, domain)
