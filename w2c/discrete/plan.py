"""Which of a ladder's sizes suit some data, and in which order they are tried."""

import numpy as np

from w2c.discrete.sizes import Size, Training
from w2c.discrete.train.traces import input_levels
from w2c.runs.errors import UserError
from w2c.tasks.numeric.data import Dataset

FORMULAS_FIRST = 3  # Sizes that are tried on words before the state head, as a formula reads better than a table.
ALIKE = 0.5  # The correlation of neighbouring rows above which an input follows a trajectory.


def planned_rungs(data: Dataset, model: Training) -> list[int]:
    """Places in `model.sizes`. A model of one size is trained whatever the data, as long as it can read that."""
    sizes = dict(enumerate(model.sizes))
    usable = [rung for rung, size in sizes.items() if _can_read(size, data) and (len(sizes) == 1 or _helps(size, data))]
    if not usable:
        raise UserError(_why_none(data))
    smooth = [rung for rung in usable if sizes[rung].smooth_units]
    states = [rung for rung in usable if sizes[rung].states]
    others = [rung for rung in usable if rung not in smooth + states]
    linear = next((place for place, rung in enumerate(others) if sizes[rung].sub_mlps), len(others))
    # Along a trajectory, lags can stand in for a rule of the present row. So that rule gets the first try.
    first = [rung for rung in smooth if not sizes[rung].feedback and _on_trajectories(data)]
    order = first + others[:linear] + [rung for rung in smooth if rung not in first] + others[linear:]
    if not (states and data.words.codes):
        return order + states
    # Arithmetic on the codes of words alone means nothing.
    rest = [] if all(data.words.inputs) else order[FORMULAS_FIRST:]
    return order[:FORMULAS_FIRST] + states + rest


def _can_read(size: Size, data: Dataset) -> bool:
    if data.flow:
        return bool(size.smooth_units) and not size.feedback and not size.offset_heads
    if size.states:
        return input_levels(data) is not None
    if (size.smooth_units and any(data.words.outputs)) or (size.content_heads and any(data.words.inputs)):
        return False
    return bool(data.input_names) or ((size.feedback or size.position) and not size.content_heads)


def _helps(size: Size, data: Dataset) -> bool:
    if size.warm_up:
        return not data.generated and len(data.train) > 1 and bool(data.input_names)
    if size.smooth_units and not data.flow:
        chosen_by_words = any(data.words.inputs) and not all(data.words.inputs) and not size.feedback
        return chosen_by_words or bool(np.any(data.train.outputs[data.train.scored] % 1))
    return True


def _on_trajectories(data: Dataset) -> bool:
    inside = np.arange(1, data.train.inputs.shape[1]) < data.train.lengths[:, None]
    now, before = data.train.inputs[:, 1:][inside], data.train.inputs[:, :-1][inside]
    return len(now) > 0 and bool(np.any(np.mean((now - before) ** 2, axis=0) < 2 * (1 - ALIKE) * now.var(axis=0)))


def _why_none(data: Dataset) -> str:
    if data.flow:
        return "A flow needs smooth units that read the present row. Use model=ladder, or set model.smooth_units."
    if not data.input_names:
        return "With no inputs, the network needs its previous outputs. Use model=ladder, or set model.feedback=true."
    return (
        "This model cannot read this data. A state head needs one output, and columns of words or of a few whole "
        "numbers; smooth units cannot give words, and content heads cannot read them. Use model=ladder."
    )
