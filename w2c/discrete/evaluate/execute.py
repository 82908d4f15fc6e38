"""Runs an emitted program on sequences in the sandbox: free, one step ahead, or in the stretches of a flow."""

import ast
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from w2c.discrete.evaluate.flows import STRETCH
from w2c.discrete.extract.emit import takes_start, to_source
from w2c.discrete.extract.program import StepProgram
from w2c.discrete.extract.reading import lags
from w2c.discrete.metrics import CallingConvention
from w2c.expr.words import NO_WORD, Vocabulary
from w2c.sandbox import LoadedProgram, ProgramError
from w2c.tasks.numeric.data import Sequences

MOST_SINGLE_STEPS = 2000  # Each single step is a call of its own, and this many give the error to a few percent.


def calling_of(program: StepProgram, warm_up: int, from_middle: bool) -> CallingConvention:
    """Return how to call `program`. It is spared its network's `warm_up` only as far as its own lags reach back."""
    if program.rates:
        return CallingConvention(input_lag=1, output_lag=1, warm_up=1, start=False, flow=True, held=program.held)
    return CallingConvention(
        input_lag=program.input_lag,
        output_lag=program.output_lag,
        warm_up=min(warm_up, max(lags(to_source(program, from_middle)).values(), default=0)),
        start=takes_start(program, from_middle),
        words=program.words,
    )


def run_as_judged(loaded: LoadedProgram, calling: CallingConvention, data: Sequences) -> np.ndarray:
    """Return the outputs by which a program is judged, with shape [sequence, step, output].

    Most programs run free. A chaotic one runs one step ahead, and a flow in short stretches from true states.
    """
    if calling.chaotic:
        return run_one_step(loaded, calling, data, most=None)
    if not calling.flow:
        return run_free(loaded, calling, data)
    ends = enumerate(data.lengths.tolist())
    spans = [(index, first, min(first + STRETCH, end)) for index, end in ends for first in range(1, end, STRETCH)]
    return _run(loaded, calling, data, spans)


def run_free(loaded: LoadedProgram, calling: CallingConvention, data: Sequences) -> np.ndarray:
    """Return the program's outputs when it is fed its own, in the shape of `data.outputs`.

    Steps that it was not asked for are NaN, and those on which it overflowed are infinite. Where it starts in the
    middle of a series, it is given the true outputs before that point, and none after.
    """
    ready = _can_start(calling, data)
    firsts, ends = ready.argmax(axis=1).tolist(), data.lengths.tolist()
    spans = [(index, firsts[index], ends[index]) for index in np.flatnonzero(ready.any(axis=1)).tolist()]
    return _run(loaded, calling, data, spans)


def run_one_step(
    loaded: LoadedProgram, calling: CallingConvention, data: Sequences, most: int | None = MOST_SINGLE_STEPS
) -> np.ndarray:
    """Return the program's outputs under teacher forcing, on the first `most` scored steps, and NaN elsewhere.

    The program must have an `input_lag`, so that it can start at any step.
    """
    steps = np.argwhere(data.scored.all(axis=-1))[:most]
    steps = steps[_can_start(calling, data)[tuple(steps.T)]]
    return _run(loaded, calling, data, [(index, step, step + 1) for index, step in steps.tolist()])


def _can_start(calling: CallingConvention, data: Sequences) -> np.ndarray:
    """Return where a program can start, [sequence, step]: at scored steps past the warm-up whose history is known."""
    steps = np.arange(data.outputs.shape[1])
    gaps = np.pad(np.cumsum(np.isnan(data.outputs).any(axis=-1), axis=1), ((0, 0), (1, 0)))
    told = 0 if calling.input_lag is None else calling.output_lag
    knows_history = gaps[:, steps] == gaps[:, np.maximum(steps - told, 0)]
    return np.asarray(data.scored.all(axis=-1) & (steps >= calling.warm_up) & knows_history)


def as_lists(
    columns: np.ndarray, words: Vocabulary | None = None, kinds: Sequence[Sequence[str]] = ()
) -> list[list[Any]]:
    """Return `columns` [step, column] as the lists that users would pass, with ints for integer columns.

    `kinds` holds the words of each column. A column that has any is given as words, and not as their codes.
    """
    whole = np.all((columns % 1 == 0) & (np.abs(columns) < 2**53), axis=0)
    lists = [(own.astype(np.int64) if ints else own).tolist() for own, ints in zip(columns.T, whole, strict=True)]
    if words is None or not kinds:
        return lists
    return [[words.shown(value, kind) for value in values] for values, kind in zip(lists, kinds, strict=True)]


def as_arguments(inputs: np.ndarray, words: Vocabulary) -> list[Any]:
    """Return the arguments of `run` for `inputs` [step, input]: one list each, or the step count if there are none."""
    return as_lists(inputs, words, words.inputs) if inputs.shape[1] else [len(inputs)]


def as_shown(outputs: np.ndarray, words: Vocabulary) -> list[Any]:
    """Return the outputs of one step, with words in place of their codes."""
    return [words.shown(value, words.of_output(index)) for index, value in enumerate(outputs.tolist())]


@dataclass(frozen=True)
class _WithOtherWords(Vocabulary):
    others: tuple[str, ...] = ()

    @cached_property
    def codes(self) -> dict[str, int]:
        return {word: ~place for place, word in enumerate(self.others)} | Vocabulary(self.inputs, self.outputs).codes


def with_words_of(sources: Sequence[str], words: Vocabulary) -> Vocabulary:
    """Return `words` with negative codes for the files' other texts, so that an edited answer keeps its name."""
    constants = (node.value for own in sources for node in ast.walk(ast.parse(own)) if isinstance(node, ast.Constant))
    return _WithOtherWords(words.inputs, words.outputs, tuple(value for value in constants if isinstance(value, str)))


def _run(
    loaded: LoadedProgram, calling: CallingConvention, data: Sequences, spans: list[tuple[int, int, int]]
) -> np.ndarray:
    """Run the program on spans, each of which is a sequence's index, its first wanted step and its end."""
    arguments: list[list[Any]] = []
    keywords, steps, words = [], [], calling.words
    length = data.inputs.shape[1]
    columns = as_lists(data.inputs.reshape(len(data) * length, -1), words, words.inputs) if data.inputs.size else []
    for index, first, end in spans:
        begin = 0 if calling.input_lag is None else max(first - calling.input_lag, 0)
        extra: dict[str, Any] = {}
        if first and calling.output_lag and calling.input_lag is not None:
            history = as_lists(data.outputs[index, max(first - calling.output_lag, 0) : first], words, words.outputs)
            extra = {"history": history if len(history) > 1 else history[0]}
            extra |= {"start": first - begin} if calling.start else {}
        rows = slice(index * length + begin, index * length + end)
        arguments.append([column[rows] for column in columns] if columns else [end - begin])
        steps.append(end - begin - extra.get("start", 0))
        keywords.append(extra)
    outputs = np.full(data.outputs.shape, np.nan)
    results = loaded.map("run", arguments, keywords)
    for (index, first, end), count, result in zip(spans, steps, results, strict=True):
        values = as_array(result, count, data.outputs.shape[-1], words)
        outputs[index, first:end] = values[first - end :]
    return outputs


def as_array(result: Any, steps: int, outputs: int, words: Vocabulary) -> np.ndarray:
    """Convert what `run` returned to an array [step, output], with codes in place of words."""
    try:
        if any(words.outputs):
            columns = zip([result] if outputs == 1 else result, words.outputs, strict=True)
            coded = [[words.codes.get(word, NO_WORD) for word in column] if own else column for column, own in columns]
            result = coded[0] if outputs == 1 else coded
        values = np.array(result, dtype=float)
    except OverflowError:
        values = np.clip(np.array(result, dtype=object), -1e300, 1e300).astype(float)
    except (TypeError, ValueError):
        values = np.zeros(())
    if values.shape != ((steps,) if outputs == 1 else (outputs, steps)):
        raise ProgramError(f"does not return {steps} values for each output, but {result!r:.80}")
    return np.where(np.isnan(values), np.inf, values).reshape(outputs, steps).T
