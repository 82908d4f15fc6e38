"""Infers the settings that a file of weights leaves open, such as its activation, by which fit the task's targets."""

from collections import Counter
from collections.abc import Sequence
from functools import partial

from w2c.decompile.inputs import TaskInputs
from w2c.decompile.output.outcomes import is_allowed, predict
from w2c.models.small.importers.saved_model import SavedModel
from w2c.models.small.network import Network
from w2c.models.small.options import as_keys
from w2c.runs.errors import UserError
from w2c.tasks.tokens.base import Decision, Example

SAMPLE_TOKENS, MIN_SAMPLE = 4000, 32  # Each reading is run on about so many tokens, in at least so many sequences.
# Another reading can suit a poor model by luck. So it replaces the usual one only if, of the validation sequences, it
# gets this share more right, and at most this share as many wrong. With a smaller gain it is only suggested.
CLEAR_GAIN, ERRORS_LEFT, SUGGESTED_GAIN = 0.1, 0.2, 0.03


def best_reading(saved: SavedModel, inputs: TaskInputs) -> Network:
    """Return the network of the usual reading, unless another one clearly fits the targets that it misses."""
    fit, validation = _sample(inputs.splits.fit), _sample(inputs.splits.validation)
    if not fit or not validation:
        return saved.load()
    padding = [Counter(example.input_ids[-1] for example in fit).most_common(1)[0][0]]
    best, *equals = saved.search(partial(_wrong_positions, fit, inputs.rule), 0, padding)
    wrong_sequences = partial(_wrong_sequences, validation, inputs.rule)
    # Without a number of heads there is no usual reading, so the best one must fit by itself.
    usual, found = (
        1.0 if "heads" in saved.open else saved.error({}, wrong_sequences),
        saved.error(best, wrong_sequences),
    )
    finding = f"With {as_keys(best)} the model is right on {1 - found:.0%} of {len(validation)} validation sequences"
    finding += "." if "heads" in saved.open else f", and with the usual values on {1 - usual:.0%}."
    if usual - found < CLEAR_GAIN or found > ERRORS_LEFT * usual:
        advice = f"{finding} The usual values were kept. Give those keys if they describe your model."
        return saved.load(notes=[advice] if usual - found >= SUGGESTED_GAIN else [])
    if len({reading.get("heads") for reading in (best, *equals)}) > 1:
        return saved.load()  # The targets leave the number of heads open, so the user is asked for it.
    notes = [f"{finding} So it was read that way."]
    if equals:
        notes.append(f"The targets fit as well with {', or '.join(map(as_keys, equals[:3]))}.")
    try:
        return saved.load(best, notes)
    except UserError as error:
        raise UserError(f"{finding} {error}") from None


def _sample(examples: Sequence[Example]) -> list[Example]:
    labelled = [example for example in examples if example.target is not None]
    tokens = sum(len(example.input_ids) for example in labelled)
    return labelled[:: max(1, min(tokens // SAMPLE_TOKENS, len(labelled) // MIN_SAMPLE))]


def _wrong_positions(examples: Sequence[Example], rule: Decision, network: Network) -> float:
    outcomes = predict(None, network, examples, rule)
    return sum(not is_allowed(*pair, rule) for one in outcomes for pair in zip(one.model, one.targets, strict=True))


def _wrong_sequences(examples: Sequence[Example], rule: Decision, network: Network) -> float:
    return sum(not one.is_right(one.model, rule) for one in predict(None, network, examples, rule)) / len(examples)
