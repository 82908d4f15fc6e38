"""Plans the architecture search: which of the model's architectures suit the data, and in which order they are tried.

The paper (arXiv 2601.05770) trains one architecture that the user sizes. We add the search from small to large.
"""

from dataclasses import replace

import numpy as np

from w2c.discrete.sizes import Size, Training
from w2c.discrete.train.rates import Samples
from w2c.discrete.train.space import SearchSpace, search_space
from w2c.discrete.train.traces import Traces, input_levels, traces_of
from w2c.runs.errors import UserError
from w2c.tasks.numeric.data import Dataset

# This many architectures are tried on words before the state head, since a formula reads better than a table.
FORMULAS_FIRST = 3
ALIKE = 0.5  # The correlation of neighbouring rows above which an input follows a trajectory.
# If a rounded linear head over all options leaves more than this share of the variance, no subset of them is exact.
LINEAR_SLIPS = 0.1
HELPED = 0.95  # An architecture has helped if it leaves less than this share of the best error so far.


class ArchitecturePlan:
    """The architectures that are still to be tried, given the data and the errors of the earlier ones.

    An architecture is named by its index in `model.sizes`, which stored runs call its `rung`.
    """

    def __init__(self, data: Dataset, model: Training) -> None:
        self._data, self._model = data, model
        self._latest: dict[int, SearchSpace | Traces | None] = {}
        # The error of the best network of each architecture that was tried, in order.
        self.errors: dict[int, float] = {}
        self._whole = not np.any(data.train.outputs[data.train.scored] % 1)
        order = planned_architectures(data, model)
        plain = [index for index in order if len(order) > 1 and self._is_too_plain(index)]
        only_words = bool(data.input_names) and bool(data.words.codes) and all(data.words.inputs)
        others = [index for index in order if index not in plain]
        self._order = others if only_words and others else others + plain

    def waiting(self) -> list[int]:
        """Return the indices of the architectures that are still worth trying, the next one first."""
        return [index for index in self._order if index not in self.errors and not self._is_more_of_the_same(index)]

    def space(self, index: int) -> SearchSpace | Traces | None:
        """Return the search space of an architecture, or None if it has nothing to choose from on this data."""
        if index not in self._latest:
            self._latest = {index: _space(self._data, self._model.sizes[index], self._model)}
        return self._latest[index]

    def _is_too_plain(self, index: int) -> bool:
        """Return whether a linear architecture cannot be exact, whatever its heads choose. It is then tried last."""
        size = self._model.sizes[index]
        if not self._whole or size.sub_mlps or size.smooth_units or size.content_heads or size.layers > 1:
            return False
        if not isinstance(space := self.space(index), SearchSpace):
            return False
        design = np.column_stack([space.values(space.readable("output")), np.ones(len(space.target))])
        fitted = design @ np.linalg.lstsq(design, space.target)[0]
        return bool(
            np.any(np.mean((np.rint(fitted) - space.target) ** 2, axis=0) > LINEAR_SLIPS * space.target.var(axis=0))
        )

    def _is_more_of_the_same(self, index: int) -> bool:
        """Return whether an architecture adds no kind of module, and its smaller versions have stopped helping.

        This applies only to real outputs. A rule on integers, such as a parity, shows no gain until it is complete.
        """
        sizes = self._model.sizes
        own, tried = _kinds(sizes[index]), list(self.errors)
        if self._whole or sizes[index].warm_up or not own <= set().union(*(_kinds(sizes[other]) for other in tried)):
            return False
        smaller = [other for other in tried if sizes[other].sub_mlps and _kinds(sizes[other]) <= own][-2:]
        before = ([self.errors[earlier] for earlier in tried[: tried.index(other)]] for other in smaller)
        helped = (self.errors[o] < HELPED * min(b, default=np.inf) for o, b in zip(smaller, before, strict=True))
        # A sub-MLP that could not see the previous outputs says nothing of one that can.
        return any(sizes[other].feedback == sizes[index].feedback for other in smaller) and not any(helped)


def _kinds(size: Size) -> set[str]:
    counts = {"mlp": size.sub_mlps, "feedback": size.feedback, "step": size.position, "floor": size.floor}
    return {kind for kind, count in (*size.heads.items(), *counts.items()) if count}


def _space(data: Dataset, size: Size, model: Training) -> SearchSpace | Traces | None:
    if size.states:
        return traces_of(data, size, model)
    rows = Samples.of(data.train).as_rows() if data.flow else data.train
    space = search_space(rows, size, model, from_zeros=data.generated, words=data.words)
    if space and data.flow:
        return replace(space, whole=(False,) * len(space.whole))  # Rates are never rounded.
    return None if len(model.sizes) > 1 and space and any(size.heads.values()) and not space.options else space


def planned_architectures(data: Dataset, model: Training) -> list[int]:
    """Return the indices of the architectures that suit the data, in the order in which to try them.

    A model with a single architecture is trained whatever the data, as long as it can read it.
    """
    sizes = dict(enumerate(model.sizes))
    usable = [
        index for index, size in sizes.items() if _can_read(size, data) and (len(sizes) == 1 or _helps(size, data))
    ]
    if not usable:
        raise UserError(_why_none(data))
    smooth = [index for index in usable if sizes[index].smooth_units]
    states = [index for index in usable if sizes[index].states]
    others = [index for index in usable if index not in smooth + states]
    linear = next((place for place, index in enumerate(others) if sizes[index].sub_mlps), len(others))
    # Along a trajectory, lags can stand in for a rule of the present row. So that rule gets the first try.
    first = [index for index in smooth if not sizes[index].feedback and _on_trajectories(data)]
    order = first + others[:linear] + [index for index in smooth if index not in first] + others[linear:]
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
    """Return whether the architecture's special modules can be of any use on this data."""
    if size.warm_up:
        return not data.generated and len(data.train) > 1 and bool(data.input_names)
    if size.floor:
        return not np.any(data.train.inputs % 1)
    if size.smooth_units and not data.flow:
        chosen_by_words = any(data.words.inputs) and not all(data.words.inputs) and not size.feedback
        return chosen_by_words or bool(np.any(data.train.outputs[data.train.scored] % 1))
    return True


def _on_trajectories(data: Dataset) -> bool:
    """Return whether some input changes slowly from row to row, as a sampled trajectory does."""
    inside = np.arange(1, data.train.inputs.shape[1]) < data.train.lengths[:, None]
    now, before = data.train.inputs[:, 1:][inside], data.train.inputs[:, :-1][inside]
    return len(now) > 0 and bool(np.any(np.mean((now - before) ** 2, axis=0) < 2 * (1 - ALIKE) * now.var(axis=0)))


def _why_none(data: Dataset) -> str:
    """Return the error message for data that none of the model's architectures can read."""
    if data.flow:
        return "A flow needs smooth units that read the present row, and this model has none. Use model=ladder."
    if not data.input_names:
        return "With no inputs, the network needs its previous outputs. Use model=ladder, or set model.feedback=true."
    return (
        "This model cannot read this data. A state head needs one output, and columns of words or of a few whole "
        "numbers; smooth units cannot give words, and content heads cannot read them. Use model=ladder."
    )
