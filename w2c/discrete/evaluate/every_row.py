"""Checks the emitted file on every row of a table, since `exact` is a claim about all of them."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
from scipy.ndimage import maximum_filter1d, median_filter

from w2c.discrete.criteria import ROUNDING_GROWTH
from w2c.discrete.evaluate.baselines import leads
from w2c.discrete.evaluate.chaos import Trajectories
from w2c.discrete.evaluate.execute import as_shown, run_as_judged, run_one_step
from w2c.discrete.evaluate.scores import Comparison, decimal_step, labels, output_scale, resolution, score
from w2c.discrete.metrics import REAL_TOLERANCE, CallingConvention, TableMetrics, WholeTableScores, WrongRow
from w2c.discrete.train.rates import Samples
from w2c.sandbox import LoadedProgram, ProgramError
from w2c.tasks.numeric.data import Dataset, Sequences

NAMED_ROWS = 8  # The verdict names at most this many wrong rows, which fit into a sentence.
NEIGHBOURS = 33  # A value near 0 is judged by the median size of this many rows around it.
ROUND_OFF = 1e-14  # Where large numbers cancel, this share of the largest of them is left as round-off.
# A row may be off by this many units in the file's last decimal place, since the values that it reads are rounded too.
LAST_PLACES = 2
AT_REST = 0.2  # Held-out rows lie at rest if their spread is less than this share of that of the training rows.


def measure_table(loaded: LoadedProgram, calling: CallingConvention, data: Dataset, by: Comparison) -> TableMetrics:
    """Run the program through each series, and compare every target cell that has a value.

    Rows that come from no file are counted from 1.
    """
    pieces, counted = [], 0
    for part in data.whole:
        rows = part.scored.any(axis=-1)
        places = counted + 1 + np.arange(rows.sum()) if part.places is None else part.places[rows]
        pieces.append((_outputs(loaded, calling, part)[rows], labels(part)[rows], places))
        counted += len(places)
    given, expected, places = (np.concatenate(arrays) for arrays in zip(*pieces, strict=True))
    with np.errstate(all="ignore"):
        errors = np.nan_to_num(by.misses(given, expected) / by.scale(expected), nan=0.0, posinf=np.inf)
    missed = _wrong_even_from_true_outputs(loaded, calling, data, given, expected, by)
    wrong, row = np.sort(places[missed]), int(np.argmax(errors.max(axis=-1) * missed))
    worst = WrongRow(
        place=places[row],
        error=errors[row].max(),
        program=as_shown(given[row], calling.words),
        expected=[value if value == value else None for value in as_shown(expected[row], calling.words)],
    )
    trajectories = Trajectories.of(loaded, calling, data)
    free_steps, steps_run_free = trajectories.free_steps() if trajectories else (None, None)
    return TableMetrics(
        unit=data.row_unit,
        rows=len(places),
        scored=np.sum(~np.isnan(given).any(axis=-1)),
        wrong=len(wrong),
        first_wrong=wrong[:NAMED_ROWS].tolist(),
        last_wrong=wrong[-1] if len(wrong) else None,
        worst=worst if len(wrong) else None,
        rounding=resolution(data.train),
        free_steps=free_steps,
        steps_run_free=steps_run_free,
        noise=0.0 if by.flow_spread is None else np.max(_noise(loaded, calling, data.train) / by.flow_spread),
        at_rest=_on_whole_table(loaded, calling, data, by) if _lies_at_rest(data, by) else None,
    )


def _lies_at_rest(data: Dataset, by: Comparison) -> bool:
    """Return whether a series has settled before the held-out rows, which then vary far less than training's."""
    if any(by.words) or not data.test or not data.test[0].scored.all(axis=-1).any():
        return False
    held_out, trained = (labels(part)[part.scored.all(axis=-1)] for part in (data.test[0], data.train))
    spread = held_out.std(axis=0)
    if by.flow:  # One trajectory may be at rest while another moves, and then the median is as hard to beat.
        spread = np.minimum(spread, np.median(np.abs(held_out - np.median(held_out, axis=0)), axis=0))
    still = spread < AT_REST * trained.std(axis=0)
    return bool(still.all() if by.flow else still.any())  # Only a flow's errors are shares of the training spread.


def _on_whole_table(
    loaded: LoadedProgram, calling: CallingConvention, data: Dataset, by: Comparison
) -> WholeTableScores:
    part = max(data.whole, key=lambda part: part.scored.sum())
    given, one_step = _outputs(loaded, calling, part), None
    if calling.input_lag is not None and not by.flow:
        with suppress(ProgramError):
            one_step = run_one_step(loaded, calling, part)
    return WholeTableScores(task=score(given, labels(part), by), leads=leads(part, given, one_step, by))


def _noise(loaded: LoadedProgram, calling: CallingConvention, train: Sequences) -> np.ndarray:
    """Return the noise of each variable of a flow, which is at least that of its rounding."""
    samples, explained = Samples.of(train), None
    if calling.held:  # The jumps of a held input make the state rough, and are no noise.
        with suppress(ProgramError):
            ahead = run_one_step(loaded, calling, train, most=None)[train.scored.all(axis=-1)]
            explained = np.nan_to_num(ahead[samples.steps + 1] - samples.state[samples.steps], posinf=0, neginf=0)
    steps = [decimal_step(values) if np.any(values % 1) else 1.0 for values in samples.state.T]
    return np.asarray(np.maximum(samples.noise(explained), np.array(steps) / np.sqrt(12)))


def _wrong_even_from_true_outputs(
    loaded: LoadedProgram,
    calling: CallingConvention,
    data: Dataset,
    given: np.ndarray,
    expected: np.ndarray,
    by: Comparison,
) -> np.ndarray:
    """Return which rows are wrong.

    A row that may be off only by the round-off of much earlier rows gets a second try, one step ahead.
    """
    near, far = wrong_rows(given, expected, by), wrong_rows(given, expected, by, carried=True)
    if calling.input_lag is None:  # The program keeps state of its own, so it cannot be restarted from true outputs.
        return far
    if not calling.output_lag or np.array_equal(near, far):
        return near
    try:
        ahead = [run_one_step(loaded, calling, part, most=None)[part.scored.any(axis=-1)] for part in data.whole]
    except ProgramError:
        return near
    return np.asarray(far | (near & wrong_rows(np.concatenate(ahead), expected, by)))


def wrong_rows(given: np.ndarray, expected: np.ndarray, by: Comparison, carried: bool = False) -> np.ndarray:
    """Return which rows of [row, output] are wrong in any cell that has a value on both sides.

    With `carried`, the round-off of all earlier rows is allowed for, and not only that of the neighbours.
    """
    if by.flow:
        return np.asarray((by.misses(given, expected) > by.tolerance * by.scale(expected)).any(axis=-1))
    wrong = np.zeros(len(given), dtype=bool)
    for ours, theirs, equal in zip(given.T, expected.T, by.whole, strict=True):
        if (known := ~np.isnan(theirs)).any():
            limits = 0.0 if equal else _tolerances(theirs[known], carried)
            wrong[known] |= np.abs(ours[known] - theirs[known]) > limits
    return wrong


def _tolerances(values: np.ndarray, carried: bool) -> np.ndarray:
    """Return each row's tolerance: a millionth of the column's spread, or of the row's own size if that is less.

    Growth, or one spike, can make the spread so large that it would hide any error in the other rows.
    """
    sizes = np.maximum(np.abs(values), median_filter(np.abs(values), NEIGHBOURS, mode="mirror"))
    largest = maximum_filter1d(sizes, NEIGHBOURS)
    largest, places = (np.maximum.accumulate(largest), ROUNDING_GROWTH) if carried else (largest, LAST_PLACES)
    unseen = np.maximum(ROUND_OFF * largest, places * decimal_step(values))
    return np.asarray(
        np.minimum(np.maximum(REAL_TOLERANCE * sizes, unseen), REAL_TOLERANCE * output_scale(values[:, None]))
    )


def _outputs(loaded: LoadedProgram, calling: CallingConvention, part: Sequences) -> np.ndarray:
    """Return the program's outputs, which are infinite if it fails.

    A program that reads no earlier outputs is run on every row, whatever gaps the targets have.
    """
    shown = part if calling.output_lag else replace(part, outputs=np.zeros(part.outputs.shape))
    try:
        return run_as_judged(loaded, calling, shown)
    except ProgramError:
        return np.full(part.outputs.shape, np.inf)
