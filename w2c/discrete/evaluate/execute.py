"""Running a program's source, in the sandbox, on sequences."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from w2c.discrete.extract.emit import takes_start, to_source
from w2c.discrete.extract.program import StepProgram
from w2c.discrete.extract.reading import lags
from w2c.discrete.figures import CallingConvention
from w2c.sandbox import Program, ProgramError
from w2c.tasks.numeric.data import Sequences

MOST_SINGLE_STEPS = 2000  # Each is a call of its own, and this many give the error to a few percent.


def calling_of(program: StepProgram, warm_up: int, from_middle: bool) -> CallingConvention:
    """How to call `program`. Of its network's `warm_up`, it is spared only the steps that its own lags cannot reach."""
    return CallingConvention(
        input_lag=program.input_lag,
        output_lag=program.output_lag,
        warm_up=min(warm_up, max(lags(to_source(program, from_middle)).values(), default=0)),
        start=takes_start(program, from_middle),
    )


def run_free(loaded: Program, calling: CallingConvention, data: Sequences) -> np.ndarray:
    """The program's outputs, with its own fed back, in the shape of `data.outputs`.

    Steps that it was not asked for are NaN, and those on which it overflowed are infinite. Where it starts in the
    middle of a series, it is told the outputs before that point, and none after.
    """
    spans = [(index, _first_step(calling, data, index), int(data.lengths[index])) for index in range(len(data))]
    return _run(loaded, calling, data, [span for span in spans if span[1] < span[2]])


def run_one_step(loaded: Program, calling: CallingConvention, data: Sequences) -> np.ndarray:
    """The same, but told the true outputs before every step. For programs with an `input_lag`."""
    return _run(loaded, calling, data, list(_single_steps(calling, data)))


def _knows_history(calling: CallingConvention, data: Sequences, index: int, step: int) -> bool:
    history = data.outputs[index, max(step - calling.output_lag, 0) : step]
    return step >= calling.warm_up and not np.isnan(history).any()


def _first_step(calling: CallingConvention, data: Sequences, index: int) -> int:
    known = np.flatnonzero(~np.isnan(data.outputs[index, data.scored_from[index] :]).any(axis=-1))
    steps = (int(step) for step in known + data.scored_from[index])
    if calling.input_lag is None:
        return next((step for step in steps if step >= calling.warm_up), int(data.lengths[index]))
    return next((step for step in steps if _knows_history(calling, data, index, step)), int(data.lengths[index]))


def _single_steps(calling: CallingConvention, data: Sequences) -> Iterator[tuple[int, int, int]]:
    for index, step in np.argwhere(data.scored.all(axis=-1))[:MOST_SINGLE_STEPS].tolist():
        if _knows_history(calling, data, index, step):
            yield index, step, step + 1


def as_lists(columns: np.ndarray) -> list[list[Any]]:
    """[step, column] as users would pass it: whole numbers as ints."""
    whole = np.all((columns % 1 == 0) & (np.abs(columns) < 2**53), axis=0)
    return [
        (column.astype(np.int64) if ints else column).tolist() for column, ints in zip(columns.T, whole, strict=True)
    ]


def _run(loaded: Program, calling: CallingConvention, data: Sequences, spans: list[tuple[int, int, int]]) -> np.ndarray:
    """Each span is a sequence's index, and the steps from and up to which its outputs are wanted."""
    arguments, keywords = [], []
    for index, first, end in spans:
        begin = 0 if calling.input_lag is None else max(first - calling.input_lag, 0)
        extra: dict[str, Any] = {}
        if first and calling.output_lag and calling.input_lag is not None:
            history = as_lists(data.outputs[index, max(first - calling.output_lag, 0) : first])
            extra = {"history": history if len(history) > 1 else history[0]}
            extra |= {"start": first - begin} if calling.start else {}
        arguments.append(as_lists(data.inputs[index, begin:end]))
        keywords.append(extra)
    outputs = np.full(data.outputs.shape, np.nan)
    results = loaded.map("run", arguments, keywords)
    for (index, first, end), columns, extra, result in zip(spans, arguments, keywords, results, strict=True):
        values = as_array(result, len(columns[0]) - extra.get("start", 0), data.outputs.shape[-1])
        outputs[index, first:end] = values[first - end :]
    return outputs


def as_array(result: Any, steps: int, outputs: int) -> np.ndarray:
    """What `run` returned, as [step, output]."""
    try:
        values = np.array(result, dtype=float)
    except OverflowError:
        values = np.clip(np.array(result, dtype=object), -1e300, 1e300).astype(float)
    except (TypeError, ValueError):
        values = np.zeros(())
    if values.shape != ((steps,) if outputs == 1 else (outputs, steps)):
        raise ProgramError(f"does not return {steps} numbers for each output, but {result!r:.80}")
    return np.where(np.isnan(values), np.inf, values).reshape(outputs, steps).T
