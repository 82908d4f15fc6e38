"""Builds the search space: the columns that one architecture can choose from on one training set.

The first layer's offset heads, counting heads and registers read only the data. So their options are computed once, as
columns of one matrix. A soft head is a mixture of those columns, and a training step costs the same however long the
series is.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from weakref import WeakKeyDictionary

import numpy as np

from w2c.discrete.network.graph import Stream, upstream
from w2c.discrete.network.modules import CountHead, Input, Module, OffsetHead, Previous, Step, SumHead, sharp_head
from w2c.discrete.network.smooth import ONE
from w2c.discrete.sizes import Kind, Size, Training
from w2c.discrete.train.registers import floored_counters, solve_registers
from w2c.discrete.train.smooth_options import smooth_options
from w2c.expr.words import Vocabulary
from w2c.tasks.numeric.data import Sequences

MOST_TRAINING_STEPS = 8192  # Training reads at most this many steps. More would add time, not knowledge.
PADDING = 4  # With padding, those steps may take this many times the memory.
LONG_SERIES = 128  # Four times the default reach, so that leaving out the first rows costs little.
MOST_LEVELS = 6  # Columns with more distinct values are not counted value by value.
SHARP_WINDOWS = (2, 3, 4, 5, 6, 7, 8, 10, 12, 14, 16, 20, 24, 30)  # The windows of the maxima and minima on offer.
SMOOTH_REACH = 2  # The longest lag that a smooth unit reads.
ANNEALED_UNITS = 128  # Annealing chooses among only the simplest smooth terms, as its cost grows with their number.
LARGEST_UNIT = 1e150  # The variance of a column with larger values overflows.
LEAST_ROWS = 8  # With fewer rows, any network fits.
KEPT_BY_LAGS = 0.7  # Each lag of an output with gaps makes rows unusable. This share of the rows must remain.
KEPT_BY_CUT = 0.9  # The longest cut is taken that keeps this share of the most rows that any cut keeps.


def first_steps(data: Sequences, most_steps: int) -> Sequences:
    """Return the first sequences of `data`, cut so that they hold about `most_steps` steps and little padding."""
    known = np.asarray(data.scored.any(axis=-1))
    longest = max(most_steps // min(len(data), 8), 1)
    first_known = int(np.argmax(known.any(axis=0)))
    begin = first_known - longest // 8 if first_known > longest // 2 else 0
    lengths = np.maximum(data.lengths - begin, 0)

    def shape(length: int) -> tuple[int, int]:
        fitting = np.searchsorted(np.cumsum(np.minimum(lengths, length)), most_steps, side="right")
        return max(min(int(fitting), PADDING * most_steps // length), 1), length

    # One long sequence among short ones must not crowd them out, so shorter cuts compete.
    cuts = np.unique(np.quantile(lengths, (0.5, 0.75, 0.9, 0.97, 1)).clip(1, longest).astype(int))[::-1]
    steps = {(n, t): int(known[:n, begin : begin + t].sum()) for n, t in map(shape, cuts.tolist())}
    count, length = next(cut for cut, kept in steps.items() if kept >= KEPT_BY_CUT * max(steps.values()))
    window = (slice(count), slice(begin, begin + length))
    scored_from = np.maximum(data.scored_from - begin, 0)
    return Sequences(
        data.inputs[window], data.outputs[window], np.minimum(lengths, length)[:count], scored_from[:count]
    )


@dataclass(frozen=True, eq=False)
class SearchSpace:
    """The training rows, and the columns that a network of one architecture can choose from on them."""

    size: Size
    training: Training
    stream: Stream
    scored: np.ndarray  # [sequence, step]: the rows that count in the loss.
    sources: tuple[Module, ...]  # The columns that the stream starts with.
    options: tuple[Module, ...]  # The modules that first-layer heads can become.
    reach: int
    skipped: int  # Steps left out at the start of each sequence.
    whole: tuple[bool, ...]
    # The whole library of smooth terms, for the local search. `options` has only the simplest.
    smooth_terms: tuple[Module, ...] = ()
    _rows: WeakKeyDictionary[Module, np.ndarray] = field(default_factory=WeakKeyDictionary)

    @cached_property
    def target(self) -> np.ndarray:
        """The labels of the scored rows: [row, output]."""
        return np.asarray(self.stream.outputs[self.scored])

    def values(self, modules: Sequence[Module]) -> np.ndarray:
        """Return the modules' columns on the scored rows, with shape [row, module]."""
        return np.array([self._column(module) for module in modules]).reshape(len(modules), len(self.target)).T

    def _column(self, module: Module) -> np.ndarray:
        # Training replaces sub-MLPs all the time, so their columns are cached weakly and not in the stream.
        if module not in self._rows:
            if module.kind == "mlp":
                self._rows[module] = module.compute(*map(self._column, module.sources))
            else:
                stream = self.stream
                if any(part.kind == "mlp" for part in upstream([module])):
                    stream = Stream(stream.inputs, stream.outputs)
                self._rows[module] = stream[module][self.scored]
        return self._rows[module]

    def readable(self, reader: Kind) -> list[Module]:
        """Return the sources and options that a module of the kind `reader` may read."""
        return [module for module in (*self.sources, *self.options) if self.training.allows(module.kind, reader)]

    def fits(self, modules: Sequence[Module]) -> bool:
        """Return whether a network that reads `modules` has no more heads than this architecture allows."""
        kinds = [module.kind for module in upstream(modules)]
        layers = self.size.layers if self.size.deep_heads else 1
        return all(kinds.count(kind) <= count * layers for kind, count in self.size.heads.items())


def search_space(
    data: Sequences, size: Size, training: Training, *, from_zeros: bool = True, words: Vocabulary | None = None
) -> SearchSpace | None:
    """Return an architecture's search space on the training rows `data`, or None if too few of them are usable.

    `from_zeros` says that everything before a sequence's start is known to be 0. A row is unusable if feedback needs
    a previous output that is not known.
    """
    stream, scored = Stream(data.inputs, data.outputs), np.asarray(data.scored.all(axis=-1))
    length, known = scored.shape[1], data.outputs[data.scored.any(axis=-1)]
    whole = tuple(bool(np.all((column % 1 == 0) & (np.abs(column) < 2**53))) for column in np.nan_to_num(known).T)
    # A table's long series seldom start from zeros, and can spare their first rows, unless heads must count from there.
    only_lags = sum(size.heads.values()) == size.offset_heads and not size.position
    spare = len(data) == 1 or (only_lags and np.median(data.lengths) >= LONG_SERIES)
    from_middle = size.warm_up or ((spare or not data.inputs.shape[-1]) and not from_zeros)
    reach = max(min(training.reach, length // 3 if from_middle else length - 1), 1)
    skipped = reach if from_middle else 0
    if size.smooth_units:  # Products of many lags would be too many, and a quotient cannot read a 0 before the start.
        reach = min(training.reach, SMOOTH_REACH) if size.offset_heads else int(size.feedback)
        skipped = 0 if from_zeros else reach
    scored[:, :skipped] = False

    inputs: list[Module] = [Input(index=index) for index in range(data.inputs.shape[-1])]
    previous: list[Module] = [Previous(index=index) for index in range(len(whole) * size.feedback)]
    for column in previous:
        scored &= np.isfinite(stream[column])
    if scored.sum() < LEAST_ROWS:
        return None
    lags = [OffsetHead((column,), offset) for offset in range(1, reach + 1) for column in inputs]
    least = KEPT_BY_LAGS * scored.sum()
    for lag in (OffsetHead((column,), offset) for offset in range(1, reach) for column in previous):
        if (remaining := scored & np.isfinite(stream[lag])).sum() >= least:
            scored = remaining
            lags.append(lag)

    options: list[Module] = list(lags) if size.offset_heads else []
    if size.content_heads:
        options += _sharp_heads(stream, inputs, reach)
    if size.sum_heads:
        options += [SumHead((column,), None) for column in (*inputs, *previous)]
        options += [SumHead((column,), window) for column in inputs for window in range(3, reach + 1)]
    if size.count_heads:
        options += [head for column in inputs for head in _counting_heads(column, stream[column][scored])]
    if size.registers:
        fed = [column for column in (*inputs, *previous) if training.allows(column.kind, "register")]
        options += floored_counters(stream, inputs, scored) if size.floor else solve_registers(stream, fed, scored)
    words = words or Vocabulary()
    of_words = [column for index, column in enumerate(inputs) if words.of_input(index)]
    of_words += [column for index, column in enumerate(previous) if words.of_output(index)]
    options = [
        option
        for option in options
        if all(training.allows(source.kind, option.kind) for source in option.sources)
        # The codes of words must not be summed.
        and (option.kind == "offset" or not set(option.sources) & set(of_words))
        and np.isfinite(stream[option][scored]).all()
    ]
    sources = (*inputs, *previous, *([Step()] if size.position else []))
    terms: list[Module] = []
    if size.smooth_units:
        columns = {column: stream[column][scored] for column in (*sources, *options)}
        terms = smooth_options(columns, [column for column in columns if upstream([column])[0] in of_words])
        terms = [term for term in terms if _is_allowed(term, training)]
        units = [term for term in terms if term.kind == "smooth" and term != ONE][:ANNEALED_UNITS]
        options += [unit for unit in units if np.all(np.abs(stream[unit][scored]) < LARGEST_UNIT)]
    return SearchSpace(size, training, stream, scored, sources, tuple(options), reach, skipped, whole, tuple(terms))


def _is_allowed(term: Module, training: Training) -> bool:
    """Return whether a smooth term respects every mask in `model.forbid`."""
    parts = upstream([term]) if training.forbid else []
    flows = [(source.kind, part.kind) for part in parts for source in part.sources if source.kind != part.kind]
    return training.allows(term.kind, "output") and all(training.allows(*flow) for flow in flows)


def _sharp_heads(stream: Stream, inputs: Sequence[Module], reach: int) -> list[Module]:
    """Return the content heads for windowed maxima and minima that differ on the training rows."""
    windows = [None, *(window for window in SHARP_WINDOWS if window <= reach)]
    heads: dict[bytes, Module] = {}
    for head in (
        sharp_head(column, slope, window, padded)
        for padded in (False, True)
        for column in inputs
        for slope in (1.0, -1.0)
        for window in windows
    ):
        heads.setdefault(stream[head].tobytes(), head)
    return list(heads.values())


def _counting_heads(column: Module, values: np.ndarray) -> list[Module]:
    levels = np.unique(values)
    if np.any(levels % 1):
        return []
    counted = [int(level) for level in levels] if len(levels) <= MOST_LEVELS else []
    return [CountHead((column,), level) for level in (*counted, None)]
