"""A task whose outputs come from a Python function, on inputs drawn at random."""

import importlib
from collections.abc import Callable
from dataclasses import field
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from w2c.runs.errors import UserError
from w2c.runs.seeds import stream
from w2c.runs.settings import settings
from w2c.tasks.numeric.data import Dataset, Sequences

TRAIN_COUNT = 4096  # The number of training sequences.
VALIDATION_COUNTS = (512, 128)  # These are the counts at the training length and at the long one.
TEST_COUNTS = (10_000, 1_000)  # The numbers of test sequences at the training length and at the longer one.
MAX_LENGTH = 200
MAX_LONG_LENGTH = 2_000
OWN_RULES = "w2c.tasks.numeric.rules."  # A stored run may import functions from this package only.
_LARGEST_EXACT_INTEGER = 2**53


@settings
class RuleTask:
    """A task whose outputs are computed by a Python function of random inputs.

    `rule(*columns, **params)` gets one list for each input, and returns a list, or one list for each output.
    `inputs` gives each input's range, both ends included: `[0, 9]` draws integers, and `[0.0, 9.0]` reals.
    `sampler(rng, count, length)`, if named, draws the inputs instead, as an array [count, length, inputs].
    With `long_length: null` the task is judged at the training length only.
    """

    name: str
    rule: str
    params: dict[str, Any] = field(default_factory=dict)
    inputs: Annotated[dict[str, tuple[int | float, int | float]], Field(min_length=1)]
    outputs: Annotated[tuple[str, ...], Field(min_length=1)] = ("y",)
    length: Annotated[int, Field(ge=2, le=MAX_LENGTH)] = 10
    long_length: Annotated[int, Field(le=MAX_LONG_LENGTH)] | None = 50
    sampler: str | None = None

    def __post_init__(self) -> None:
        for name, (low, high) in self.inputs.items():
            if not -_LARGEST_EXACT_INTEGER <= low <= high <= _LARGEST_EXACT_INTEGER:
                raise UserError(f"task.inputs.{name} is [{low}, {high}]. Give [lowest, highest], each within ±2^53.")
        names = [*self.inputs, *self.outputs]
        if len(set(names)) < len(names):
            raise UserError(f"The inputs and outputs of task {self.name} need different names; they are {names}.")
        if self.long_length is not None and self.long_length <= self.length:
            raise UserError(
                f"task.long_length ({self.long_length}) must be more than task.length ({self.length}), or null."
            )

    def load(self, seed: int) -> Dataset:
        """Draw the three splits, each part from a random stream of its own."""
        lengths = [self.length] if self.long_length is None else [self.length, self.long_length]

        def draw(split: str, count: int, length: int) -> Sequences:
            inputs = self.draw_inputs(stream(seed, f"{split} sequences of length {length}"), count, length)
            return Sequences.whole(inputs, self.apply_rule(inputs))

        return Dataset(
            input_names=tuple(self.inputs),
            output_names=self.outputs,
            train=draw("train", TRAIN_COUNT, self.length),
            validation=tuple(draw("validation", *shape) for shape in zip(VALIDATION_COUNTS, lengths, strict=False)),
            test=tuple(draw("test", *shape) for shape in zip(TEST_COUNTS, lengths, strict=False)),
            generated=True,
        )

    def draw_inputs(self, rng: np.random.Generator, count: int, length: int) -> NDArray[np.float64]:
        """Draw new input sequences, with shape (count, length, inputs)."""
        if self.sampler is not None:
            return self._call_sampler(self.sampler, rng, count, length)
        columns = [
            rng.integers(int(low), int(high), (count, length), endpoint=True)
            if whole
            else rng.uniform(low, high, (count, length))
            for (low, high), whole in zip(self.inputs.values(), self.integer_inputs, strict=True)
        ]
        return np.stack(columns, axis=-1).astype(np.float64)

    @property
    def integer_inputs(self) -> tuple[bool, ...]:
        """Say for each input whether it takes whole numbers only."""
        return tuple(isinstance(low, int) and isinstance(high, int) for low, high in self.inputs.values())

    def apply_rule(self, inputs: NDArray[np.float64]) -> NDArray[np.float64]:
        """Return the rule's outputs, (count, length, outputs), for inputs of shape (count, length, inputs)."""
        rule = _import_function("task.rule", self.rule)
        count, length, _ = inputs.shape
        columns = [
            inputs[:, :, index].astype(np.int64 if whole else np.float64).tolist()
            for index, whole in enumerate(self.integer_inputs)
        ]
        try:
            results = [rule(*sequence, **self.params) for sequence in zip(*columns, strict=True)]
        except Exception as error:
            raise UserError(f"The rule {self.rule} failed: {type(error).__name__}: {error}") from error
        wanted = f"The rule {self.rule} must return {length} numbers for each of {list(self.outputs)}"
        try:
            outputs = np.array(results, dtype=np.float64)
        except (TypeError, ValueError, OverflowError) as error:
            raise UserError(f"{wanted}, but it returned {results[0]!r:.200}.") from error
        if outputs.ndim == 2:
            outputs = outputs[:, None, :]
        if outputs.shape != (count, len(self.outputs), length):
            raise UserError(f"{wanted}, but it returned {results[0]!r:.200}.")
        if np.isinf(outputs).any():
            raise UserError(f"{wanted}, but it returned an infinity at length {length}.")
        return np.ascontiguousarray(outputs.transpose(0, 2, 1))

    def _call_sampler(self, path: str, rng: np.random.Generator, count: int, length: int) -> NDArray[np.float64]:
        """Return the inputs that the user's sampler draws, once their shape and values have been checked."""
        sampler = _import_function("task.sampler", path)
        try:
            inputs = np.asarray(sampler(rng, count, length), dtype=np.float64)
        except Exception as error:
            raise UserError(f"The sampler {path} failed: {type(error).__name__}: {error}") from error
        shape = (count, length, len(self.inputs))
        if inputs.shape != shape or not np.isfinite(inputs).all():
            raise UserError(f"The sampler {path} must return finite numbers of shape {shape}; it gave {inputs.shape}.")
        if (inputs[:, :, list(self.integer_inputs)] % 1).any():
            raise UserError(
                f"The sampler {path} drew fractions for an input whose range is given in whole numbers. "
                "Write the range of a real input with a decimal point, as in [0.0, 1.0]."
            )
        return inputs


def _import_function(key: str, path: str) -> Callable[..., Any]:
    module_name, _, name = path.rpartition(".")
    if not module_name or module_name.startswith("."):
        raise UserError(f"{key} is {path!r}. Name a function as module.function.")
    try:
        function = getattr(importlib.import_module(module_name), name)
    except Exception as error:
        raise UserError(f"{key} is {path!r}, which cannot be imported: {type(error).__name__}: {error}") from error
    if not callable(function):
        raise UserError(f"{key} is {path!r}, which is not a function.")
    return function  # type: ignore[no-any-return]
