"""Loads the data of a run, from its task or from the run directory that it resumes."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from w2c.discrete.record import DATA
from w2c.discrete.stored import read_data
from w2c.discrete.train.space import MOST_TRAINING_STEPS, first_steps
from w2c.discrete.train.traces import MOST_TRACE_STEPS, input_levels
from w2c.runs.errors import UserError
from w2c.runs.progress import say
from w2c.runs.settings import to_config
from w2c.runs.store import load_config
from w2c.tasks.numeric.data import Dataset, NumericTask

MOST_INPUTS, MOST_OUTPUTS = 32, 8  # The search space grows with inputs × lags, and the sub-MLPs with outputs.
_GONE = "The file was not found, so this verdict is about the copy of it that the checkpoint held."


def load_data(task: NumericTask, seed: int, checkpoint: Path | None, *, named: bool, resumed: bool) -> Dataset:
    """Return the task's data, ready for training.

    Args:
        task: The source of the data.
        seed: The run's seed.
        checkpoint: The run that this one goes on from, if any.
        named: Whether the user named the task. Its table is then read again, if it still exists.
        resumed: Whether `checkpoint` is unfinished. Its data must then be the same as before.
    """
    stored = read_data(checkpoint) if checkpoint is not None and (checkpoint / DATA).exists() else None
    if checkpoint and stored and not stored.generated and (not named or _is_gone(task, checkpoint)):
        say(f"Using the copy of the table that {checkpoint} holds.")
        if named and _GONE not in stored.reading.remarks:
            stored = replace(stored, reading=replace(stored.reading, remarks=(*stored.reading.remarks, _GONE)))
        return stored if stored.whole else _with_whole_table(stored, task, seed)
    data = task.load(seed)
    for note in data.notes:
        say(note)
    data = for_training(data)
    if resumed and stored and not stored.generated and not _same_rows(stored, data):
        raise UserError(
            f"{getattr(task, 'path', task.name)} does not read as it did when the run in {checkpoint} was started. "
            "Start a new run without checkpoint=. To go on with the run's own copy, give checkpoint= without a task."
        )
    shape = len(data.input_names), len(data.output_names)
    if shape[0] > MOST_INPUTS or shape[1] > MOST_OUTPUTS:
        raise UserError(
            f"{task.name} has {shape[0]} inputs and {shape[1]} outputs, and the limits are {MOST_INPUTS} and "
            f"{MOST_OUTPUTS}. Choose some with task.inputs=[...]."
        )
    if stored and shape != (len(stored.input_names), len(stored.output_names)):
        raise UserError(f"The networks in {checkpoint} have other numbers of inputs and outputs than {task.name}.")
    if stored and (stored.words, stored.flow) != (data.words, data.flow):
        raise UserError(
            f"The networks in {checkpoint} were trained on other words, or another task.time, than {task.name}."
        )
    _mention_unseen_words(data)
    return data


def for_training(data: Dataset) -> Dataset:
    """Return `data` with its training split cut to what training reads. A table keeps all its rows in `whole`."""
    whole = () if data.generated else data.whole or (data.train, *data.validation, *data.test)
    cut = replace(data, train=first_steps(data.train, MOST_TRAINING_STEPS), whole=whole)
    if data.train.lengths.sum() > MOST_TRAINING_STEPS and input_levels(cut) is not None:
        return replace(cut, long_train=first_steps(data.train, MOST_TRACE_STEPS))
    return cut


def _mention_unseen_words(data: Dataset) -> None:
    train, words = data.long_train or data.train, data.words
    sides = ((data.input_names, words.inputs, train.inputs), (data.output_names, words.outputs, train.outputs))
    for names, columns, values in sides:
        for index, column in enumerate(columns):
            seen = set(np.unique(values[..., index]).tolist())
            if unseen := ", ".join(repr(word) for word in column if words.codes[word] not in seen):
                say(
                    f"In {names[index]!r}, training never sees {unseen:.300}. The program can only guess in those rows."
                )


def _is_gone(task: NumericTask, checkpoint: Path) -> bool:
    """Return whether `task` names the same file and columns as the checkpoint, and that file does not exist."""
    stored, given = load_config(checkpoint)["task"], to_config(task)
    same = all(stored.get(key) == given.get(key) for key in ("path", "target", "inputs", "sequence", "time"))
    return same and "path" in given and not Path(given["path"]).expanduser().exists()


def _same_rows(stored: Dataset, data: Dataset) -> bool:
    """Return whether `data` has the words and the splits that a run was started with."""
    old, new = ((side.train, *side.validation, *side.test) for side in (stored, data))
    return (stored.words, len(old)) == (data.words, len(new)) and all(
        np.array_equal(one.inputs, other.inputs) and np.array_equal(one.outputs, other.outputs, equal_nan=True)
        for one, other in zip(old, new, strict=True)
    )


def _with_whole_table(stored: Dataset, task: NumericTask, seed: int) -> Dataset:
    """Complete a run that kept only part of a long table, from the file if that is still the same."""
    try:
        data = for_training(task.load(seed))
    except UserError:
        data = stored
    if data.whole and _same_rows(stored, data):
        return replace(stored, whole=data.whole, row_unit=data.row_unit)
    say("The table has moved or changed, so the verdict covers the rows that the run directory holds.")
    test = stored.test[0]
    by_time = (replace(test, scored_from=np.zeros_like(test.scored_from)),)  # Its context is all the earlier rows.
    return replace(stored, whole=by_time if test.scored_from.any() else (stored.train, *stored.validation, test))
